"""The sentences of a verdict that say what sets a step's pace, and which rank holds the others up."""

import statistics
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from bpfkit.common.format import counted, format_milliseconds, listed, numbered
from bpfkit.report.run.parts import mean_overlap_pct, mean_parts, parts_of_step
from bpfkit.traces.all_ranks.rows import Arrivals, StallRow
from bpfkit.traces.all_ranks.stragglers import ENOUGH_STEPS, LEAST_DELAY
from bpfkit.traces.analysis import Analysis, CriticalPath, mean_of

_NOTABLE_SHARE = 0.25  # Of a step.
_MOSTLY = 2 / 3


class _Cause(NamedTuple):
    name: str
    advice: str = ""


# By the critical path's kind.
_CAUSES = {
    "compute": _Cause("compute on the GPU"),
    "transfer": _Cause("communication"),
    "host": _Cause("the host", "Look at Python code, synchronisation and the number of small kernels."),
    "data": _Cause("data loading", "Try more workers, or prefetching."),
    "launch": _Cause("the gaps between kernels", "Try fewer and larger kernels, or CUDA graphs."),
    "copy": _Cause("memory copies"),
    "other": _Cause("delays that the traces do not explain"),
}
_CAUSES_ON_CPUS = _CAUSES | {
    "compute": _Cause("compute on the CPU"),
    "host": _Cause("time outside operators", "Look at Python code, sleeps and data loading."),
}


def bottleneck(analysis: Analysis) -> Iterator[str]:
    """Only the critical path tells what bounds a step: a GPU can be busy, and yet wait for its host."""
    path = analysis.critical_path
    return _from_the_path(analysis, path) if path else _from_the_breakdown(analysis)


def _on_gpus(analysis: Analysis) -> bool:
    return any(rank.device == "gpu" for rank in analysis.ranks)


def _from_the_path(analysis: Analysis, path: CriticalPath) -> Iterator[str]:
    causes = _CAUSES if _on_gpus(analysis) else _CAUSES_ON_CPUS
    shares = Counter({kind: ms / path.step_ms for kind, ms in path.ms_by_kind.items()})
    (kind, share), *others = shares.most_common()
    how_much = f"{share:.0%} of the critical path"
    if kind == "transfer":
        yield f"{_communication(analysis)} holds it back: {_network(analysis, how_much)}."
    else:
        yield f"It is bound by {causes[kind].name}{_whose(analysis, kind, path)}: that is {how_much}."
    if notable := [f"{part:.0%} is {causes[other].name}" for other, part in others if part >= _NOTABLE_SHARE]:
        yield f"Another {listed(notable)}."
    if advice := causes[kind].advice:
        yield advice


def _whose(analysis: Analysis, kind: str, path: CriticalPath) -> str:
    by_rank = analysis.critical_path_by_rank
    if len(by_rank) < 2 or not analysis.stalls:
        return ""
    rank = max(by_rank, key=lambda rank: by_rank[rank].get(kind, 0))
    # Among ranks that are alike, the path stays with one of them by chance.
    is_late = any(row.rank == rank and _is_late(analysis, row) for row in analysis.arrivals)
    has_most = by_rank[rank].get(kind, 0) >= _MOSTLY * path.ms_by_kind[kind]
    return f", mostly rank {rank}'s" if is_late and has_most else ""


def _communication(analysis: Analysis) -> str:
    """Where no ranks were matched, communication cannot be told from waiting."""
    return "Communication" if analysis.stalls else "Communication or waiting for other ranks"


def _network(analysis: Analysis, how_much: str) -> str:
    if _stages(analysis):
        return f"the stages wait for the network, which is {how_much}"
    overlap = mean_overlap_pct(analysis)
    return f"it is {how_much}" + ("" if overlap is None else f", and compute hides {overlap:.0f}% of it")


def _from_the_breakdown(analysis: Analysis) -> Iterator[str]:
    parts = mean_parts(analysis)
    if analysis.doubt or not parts:
        return
    stalls = analysis.stalls
    network = statistics.fmean(row.network_ms for row in stalls) if stalls else parts.communication
    share = max(network, parts.idle) / sum(parts)
    unknown = "There is no critical path to tell what bounds it"
    if share < _NOTABLE_SHARE:
        yield f"{unknown}."
    elif network >= parts.idle:
        yield f"{unknown}. {_communication(analysis)} stalls it for {share:.0%} of the time."
    elif _on_gpus(analysis):
        yield f"{unknown}. The GPU is often idle: look at data loading, synchronisation and small kernels."
    else:
        yield f"{unknown}. Much time passes outside operators: look at data loading and Python code."


def _stages(analysis: Analysis) -> list[StallRow]:
    return [row for row in analysis.stalls if row.stage is not None]


def waiting(analysis: Analysis) -> Iterator[str]:
    """Tell of the time in which ranks wait for each other's work."""
    if not analysis.stalls:
        return
    rows = _stages(analysis)
    percent = statistics.fmean(row.waiting_pct for row in rows or analysis.stalls)
    is_uneven = percent >= 100 * _NOTABLE_SHARE and not analysis.stragglers
    if rows:
        stages = counted(len({row.stage for row in rows}), "stage")
        yield f"In its bubbles, the pipeline's {stages} wait for each other {percent:.0f}% of the time."
        if is_uneven:
            yield "Bubbles hold it back too: try more microbatches, or a schedule that interleaves."
    elif is_uneven:
        yield f"Ranks wait for each other's work {percent:.0f}% of the time: look for uneven work."


def stragglers(analysis: Analysis) -> Iterator[str]:
    late = [row for row in analysis.arrivals if row.straggler]
    if not late:
        return
    worst = max(late, key=lambda row: row.delay_ms or 0)
    stages = sorted({row.stage for row in _stages(analysis) if row.slow and row.stage is not None})
    hosts = sorted({rank.host for rank in analysis.ranks if rank.host and rank.rank in analysis.stragglers})
    who = numbered("rank", analysis.stragglers) + (f" on {', '.join(hosts)}" if hosts else "")
    if stages:
        who = f"{numbered('stage', stages)} ({who})"
    opening = f"{who[0].upper()}{who[1:]} {'holds' if len(stages or late) == 1 else 'hold'}"
    if worst.collectives and not stages:
        one = "it" if len(late) == 1 else "one of them"
        last = f"{sum(row.times_last for row in late):,} of {worst.collectives:,} collectives"
        delay = _per_step(analysis, worst.delay_ms)
        yield f"{opening} the others up by {delay}: {one} arrives last at {last}."
    else:
        own_work = _own_work(analysis, len(stages or late))
        yield f"{opening} the {'pipeline' if stages else 'others'} up{own_work}."
    if worst.steps < ENOUGH_STEPS:
        yield f"That rests on {_thin_evidence(analysis, worst.steps)}."
    else:
        yield from _why_it_is_late(analysis, worst)


def _per_step(analysis: Analysis, ms: float | None) -> str:
    return format_milliseconds(ms or 0) + (" a step" if analysis.steps else "")


def _own_work(analysis: Analysis, culprits: int) -> str:
    slow = [row.own_ms for row in analysis.stalls if row.slow]
    others = [row.own_ms for row in analysis.stalls if not row.slow]
    if not (slow and others):
        return ""
    own, usual = _per_step(analysis, max(slow)), format_milliseconds(statistics.median(others))
    return f": {'its' if culprits == 1 else 'their'} own work takes {own}, against {usual} for the others"


def no_straggler(analysis: Analysis) -> Iterator[str]:
    if analysis.stragglers or analysis.lacks_communication or analysis.doubt:
        return
    if not analysis.arrivals:
        if sum(bool(rank.files) for rank in analysis.ranks) > 1:
            yield "Stragglers cannot be told: no transfer could be matched between ranks on one clock."
        return
    latest = max(analysis.arrivals, key=lambda row: row.delay_pct or 0)
    if _is_late(analysis, latest):
        host = next((f" on {row.host}" for row in analysis.ranks if row.rank == latest.rank and row.host), "")
        yield (
            f"Rank {latest.rank}{host} keeps the others waiting for {_per_step(analysis, latest.delay_ms)}, "
            "but it takes more steps to tell a straggler from chance."
        )
    elif (steps := max(row.steps for row in analysis.arrivals)) < ENOUGH_STEPS:
        yield f"No straggler shows, but that rests on {_thin_evidence(analysis, steps)}."
    else:
        yield "No rank holds the others up."


def _is_late(analysis: Analysis, row: Arrivals) -> bool:
    """Tell whether a rank's mean delay stands out, be that by chance."""
    usual_pct = statistics.median_low(other.delay_pct or 0 for other in analysis.arrivals)
    return (row.delay_pct or 0) - usual_pct >= 100 * LEAST_DELAY


def _thin_evidence(analysis: Analysis, steps: int) -> str:
    if not analysis.steps:
        return f"a recording without steps; mark {ENOUGH_STEPS} or more to be sure"
    return f"the arrivals of {counted(steps, 'step')}; it takes {ENOUGH_STEPS} or more to be sure"


def _why_it_is_late(analysis: Analysis, straggler: Arrivals) -> Iterator[str]:
    """Say what the straggler does for longer than the others, if that is a third of its delay or more."""
    own = parts_of_step(mean_of(rank for rank in analysis.ranks if rank.rank == straggler.rank))
    others = parts_of_step(mean_of(rank for rank in analysis.ranks if rank.rank not in analysis.stragglers))
    if not (own and others):
        return
    extra_ms, doing = max(
        (own.compute - others.compute, "computes for {} more than they do: a slower device, or more work"),
        (own.memory - others.memory, "copies memory for {} more than they do"),
        (own.idle - others.idle, "idles for {} more than they do: look at its data loading and its host"),
    )
    if extra_ms >= (straggler.delay_ms or 0) / 3:
        yield f"Rank {straggler.rank} {doing.format(format_milliseconds(extra_ms))}."
