"""Whether a run's hosts were emulated on one machine, and what its ranks had to share there. Pure."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from bpfkit.common.format import counted, listed
from bpfkit.protocol.record import RecordedHost


class Emulated(NamedTuple):
    ranks: int
    cores: int  # physical ones, of all its hosts together
    gpus: int

    @property
    def shared(self) -> list[str]:
        """Name what there was too little of for each rank to have its own."""
        return [
            name for name, count in (("cores", self.cores), ("GPUs", self.gpus)) if 0 < count < self.ranks
        ]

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
    return Emulated(
        ranks=sum(len(host.get("ranks", [])) for host in hosts),
        cores=len({tuple(core) for part in parts for core in part["cores"]}),
        gpus=len({gpu["uuid"] for host in hosts for gpu in host.get("gpus", [])}),
    )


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
