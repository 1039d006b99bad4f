"""Whether a run's hosts were emulated on one machine, and what its ranks had to share there. Pure."""

from collections.abc import Iterable, Sequence, Set
from typing import NamedTuple

from bpfkit.common.format import counted, listed
from bpfkit.protocol.record import RecordedHost


class Emulated(NamedTuple):
    ranks: int
    cores: int  # physical ones, of all its hosts together
    gpus: int
    shared: list[str]  # "cores" and "GPUs", where some rank did not have its own

    @property
    def sharing(self) -> str | None:
        amounts = {"cores": counted(self.cores, "core"), "GPUs": counted(self.gpus, "GPU")}
        what = listed(amounts[name] for name in self.shared)
        return f"{self.ranks} ranks shared {what}" if what else None

    def __str__(self) -> str:
        return "; ".join(filter(None, ["emulated on one machine", self.sharing]))


def emulation_of(hosts: Sequence[RecordedHost]) -> Emulated | None:
    parts = [part for host in hosts if (part := (host["connection"] or {}).get("emulation"))]
    if not parts:
        return None
    ranks = [len(host.get("ranks", [])) for host in hosts]
    cores = [{tuple(core) for core in part["cores"]} for part in parts]
    gpus = [{gpu["uuid"] for gpu in host.get("gpus", [])} for host in hosts]
    shared = [name for name, held in (("cores", cores), ("GPUs", gpus)) if _are_shared(held, ranks)]
    return Emulated(sum(ranks), _count(cores), _count(gpus), shared)


def _count(by_host: Sequence[Set[object]]) -> int:
    return len({thing for held in by_host for thing in held})


def _are_shared(by_host: Sequence[Set[object]], ranks: Sequence[int]) -> bool:
    is_short = any(0 < len(held) < count for held, count in zip(by_host, ranks, strict=True))
    return is_short or _count(by_host) < sum(map(len, by_host))


def remark_on(runs: Iterable[Emulated | None]) -> str | None:
    """Word it for a table or a figure of these runs."""
    every = list(runs)
    emulated = list(filter(None, every))
    if not emulated:
        return None
    remark = f"{'Hosts' if len(emulated) == len(every) else 'Some hosts'} were emulated on one machine"
    sharing = [one for one in emulated if one.shared]
    if not sharing:
        return f"{remark}."
    what = listed(name for one in sharing for name in one.shared)
    return f"{remark}; ranks shared {what}{'' if len(sharing) == len(emulated) else ' in some runs'}."
