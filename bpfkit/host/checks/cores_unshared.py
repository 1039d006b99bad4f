"""No other work kept the job's threads waiting for a core."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from bpfkit.errors import fold
from bpfkit.host.checks import Doubt, WholeRunCheck, failed, unchecked, warning
from bpfkit.host.checks._disturbance import Disturbance
from bpfkit.host.evidence import RunEvidence

if TYPE_CHECKING:
    from bpfkit.protocol.samples import CoreUse

_HARMFUL_SHARE = 0.04  # of the steps' time
_SHORTEST_HARM_S = 0.02  # the kernel counts a core's time in hundredths of a second


class Harm(NamedTuple):
    """The shares of the time for which the job was held up."""

    by_processes: float
    by_hypervisor: float
    others: float  # the cores that other processes took


def harm_to(use: CoreUse, sharers: Sequence[CoreUse]) -> Harm:
    """Find how long others held a host's threads up. `sharers` are the job's hosts on its cores, with it."""
    count = len({core for sharer in sharers for core in sharer["cores"]})
    wanted = sorted((share for sharer in sharers for share in sharer["wanted"]), reverse=True)[:count]
    ours = sum(sharer["by_job"] + sharer["by_helpers"] for sharer in sharers)
    others = max(use["busy"] - ours, 0)
    waited = min(use["waited"], others)
    # A job's threads also wait for each other. But on N cores, any N of them can run at once. So what the
    # N keenest wanted, beyond all that the job and bpfkit got, must have gone to somebody else.
    certain = min(sum(wanted) - ours - sum(sharer["throttled"] for sharer in sharers), waited)
    # That overlooks brief work beside a job with many threads, which hurts whenever no core is free.
    # But if none ever was, the others may be of the lowest priority, and have taken only what was left.
    likely = min(use["waited"] - use["throttled"], others) * max(1 - use["idle"], 0) if use["idle"] else 0
    stolen_share = use["stolen"] / (use["busy"] + use["stolen"]) if use["stolen"] else 0
    return Harm(max(certain, likely, 0), stolen_share * max(use["wanted"], default=0), others)


class CoresUnshared(Disturbance, WholeRunCheck):
    claim = "no other work kept the job waiting for a core"
    order = 35

    def applies(self, evidence: RunEvidence) -> bool:
        ranks = [rank for seen in evidence.results.values() for rank in seen["ranks"]]
        return any(rank["steps"] if evidence.job["until"] else rank["measured_steps"] for rank in ranks)

    def doubts(self, evidence: RunEvidence) -> Iterator[Doubt]:
        uses = {name: result["core_use"] for name, result in evidence.results.items()}
        if any(uses[name] is None for name in evidence.with_ranks):
            yield unchecked("the steps were too short to sample, or the kernel counts no waiting for a core")
        said = held_up(uses)
        if not said:
            return
        if evidence.job["shared_cores"]:
            yield warning(said)
        else:
            yield failed(f"{said}. If that is part of the experiment, give --shared-cores")


def held_up(by_host: Mapping[str, CoreUse | None]) -> str | None:
    """Say how others kept the job waiting, if that did harm."""
    uses = {name: use for name, use in by_host.items() if use}
    found = []
    for name, use in uses.items():
        harm = harm_to(use, [other for other in uses.values() if _share_cores(use, other)])
        share = harm.by_processes + harm.by_hypervisor
        if share >= _HARMFUL_SHARE and share * use["seconds"] >= _SHORTEST_HARM_S:
            found.append((share, name, _worded(harm, len(use["cores"]))))
    if not found:
        return None
    # One line, as the hosts wait for the one that was held up most.
    worst = max(found)[2]
    (said,) = fold((name, worst) for _, name, _ in found)
    return said


def _share_cores(one: CoreUse, other: CoreUse) -> bool:
    return one["machine"] == other["machine"] and not set(one["cores"]).isdisjoint(other["cores"])


def _worded(harm: Harm, cores: int) -> str:
    cause = (
        f"other processes took {harm.others:.1f} of {cores} cores"
        if harm.by_processes >= harm.by_hypervisor
        else "the hypervisor gave the cores to other virtual machines"
    )
    return (
        f"{cause}, and held the job up for {min(harm.by_processes + harm.by_hypervisor, 1):.0%} of the time"
    )
