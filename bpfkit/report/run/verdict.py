"""The few sentences that a report opens with."""

import statistics
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from bpfkit.common.format import (
    counted,
    format_microseconds,
    format_milliseconds,
    format_rate,
    numbered,
    printable,
)
from bpfkit.records.withheld import by_reason
from bpfkit.traces.all_ranks.algorithms import Range
from bpfkit.traces.all_ranks.rows import Breakdown, RankRow, StallRow
from bpfkit.traces.all_ranks.stragglers import ENOUGH_STEPS
from bpfkit.traces.analysis import Analysis, mean_of
from bpfkit.traces.decoding.messages import POINT_TO_POINT

NOTABLE_SHARE = 0.25
AT_THE_LIMIT = 0.8
PROFILER_COST = 1.1


class Parts(NamedTuple):
    """Milliseconds that add up to a step, or to a recording that marks no steps."""

    compute: float
    communication: float
    memory: float
    idle: float


PART_NAMES = Parts._fields
PART_LABELS = ("compute", "exposed communication", "memory copies", "idle")


def parts_of_step(step: Breakdown) -> Parts | None:
    figures = (step.compute_ms, step.exposed_comm_ms, step.memory_ms, step.idle_ms)
    known = [figure for figure in figures if figure is not None]
    return Parts(*known) if len(known) == len(figures) and any(known) else None


def parts_of_rank(rank: RankRow) -> Parts | None:
    if rank.steps:
        return parts_of_step(rank)
    if not rank.kernel_us or rank.exposed_comm_us is None:
        return None
    compute, other, idle = (us or 0 for us in (rank.compute_us, rank.non_compute_us, rank.idle_us))
    return Parts(compute / 1e3, rank.exposed_comm_us / 1e3, (other - rank.exposed_comm_us) / 1e3, idle / 1e3)


def verdict(analysis: Analysis, *, with_warnings: bool = True) -> list[str]:
    topics = (
        _validity,
        *([_warnings] if with_warnings else []),
        _time,
        *([_withheld] if with_warnings else []),
        _why_no_breakdown,
        _bottleneck,
        _no_communication,
        _slow_stages,
        _stragglers,
        _bubbles,
        _bandwidth,
        _profiler_cost,
    )
    return [printable(sentence) for topic in topics for sentence in topic(analysis)]


def _validity(analysis: Analysis) -> Iterator[str]:
    if analysis.invalid_because is not None:
        yield f"This run is not valid: {joined_reasons(analysis.invalid_because)}."


def _warnings(analysis: Analysis) -> Iterator[str]:
    return (f"Warning: {warning.rstrip('.')}." for warning in analysis.warnings)


def joined_reasons(reasons: Iterable[str]) -> str:
    return "; ".join(reason.rstrip(".") for reason in reasons) or "no reason was recorded"


def _mean_parts(analysis: Analysis) -> Parts | None:
    if analysis.steps:
        return parts_of_step(analysis.mean)
    known = [parts for rank in analysis.ranks if (parts := parts_of_rank(rank))]
    return Parts(*map(statistics.fmean, zip(*known, strict=True))) if known else None


def measured_step_ms(analysis: Analysis) -> float | None:
    """Give the run's own step time, which leaves out warm-up and the profiled steps."""
    return analysis.run.step_time_ms if analysis.run else None


def _time(analysis: Analysis) -> Iterator[str]:
    mean = analysis.mean
    parts = _mean_parts(analysis)
    measured = measured_step_ms(analysis)
    step = "profiled step" if measured else "step"
    if parts:
        shares = (round(100 * part / sum(parts)) for part in parts)
        listed = ", ".join(
            f"{share}% {label}" for share, label in zip(shares, PART_LABELS, strict=True) if share
        )
        opening = f"A {step} takes" if analysis.steps else "No steps are marked. The recorded work takes"
        yield f"{opening} {format_milliseconds(sum(parts))}: {listed}."
    elif analysis.steps and mean.step_ms:
        busy = ""
        if mean.comm_ms:
            busy = f", with communication in flight for {mean.comm_ms / mean.step_ms:.0%} of it"
        yield f"A {step} takes {format_milliseconds(mean.step_ms)}{busy}."
    elif analysis.profiler and not analysis.doubt:
        total = sum(row.total_us for row in analysis.collectives)
        yield "No steps are marked." + (f" Collectives take {format_microseconds(total)}." if total else "")
    elif measured:
        yield f"A step takes {format_milliseconds(measured)}."
    elif not (analysis.profiler or analysis.step_logs):
        yield "The run recorded no step times and no traces. Loop over bpfkit.steps() to time its steps."
    elif not analysis.withheld:
        yield "There is no step time: that takes a run's result, and steps beyond the warm-up."


def _withheld(analysis: Analysis) -> Iterator[str]:
    return (f"Withheld ({figures}): {why}." for figures, why in by_reason(analysis.withheld))


def _why_no_breakdown(analysis: Analysis) -> Iterator[str]:
    if analysis.ranks and not (analysis.doubt or _mean_parts(analysis)):
        reasons = analysis.ranks[0].unavailable
        if reason := reasons.get("compute_us") or reasons.get("exposed_comm_ms"):
            yield f"There is no breakdown: {reason}."


def _network_and_waiting(analysis: Analysis, parts: Parts) -> tuple[float, float]:
    """Split the exposed communication. Where no ranks were matched, it cannot be told from waiting."""
    if not analysis.stalls:
        return parts.communication, 0
    network = statistics.fmean(row.network_ms for row in analysis.stalls)
    return network, statistics.fmean(row.waiting_ms for row in analysis.stalls)


def _communication(analysis: Analysis, network_share: float) -> str:
    if _pipeline(analysis):
        return (
            f"Communication holds it back: the stages wait for the network {network_share:.0%} of the time."
        )
    overlap = mean_overlap_pct(analysis)
    hidden = "" if overlap is None else f": compute hides {overlap:.0f}% of it"
    if not analysis.stalls and analysis.collectives:
        return f"Communication or waiting for other ranks holds it back{hidden}."
    return f"Communication holds it back{hidden}."


def _bottleneck(analysis: Analysis) -> Iterator[str]:
    parts = _mean_parts(analysis)
    if not parts:
        return
    network, waiting = _network_and_waiting(analysis, parts)
    notable = NOTABLE_SHARE * sum(parts)
    if analysis.late_ranks and analysis.mean.step_ms:
        if analysis.stalls and network >= max(notable, waiting):
            yield _communication(analysis, network / sum(parts))
        return
    on_gpu = any(rank.device == "gpu" for rank in analysis.ranks)
    largest = max(network, waiting, parts.memory, parts.idle)
    if largest < notable:
        yield f"It is bound by compute on the {'GPU' if on_gpu else 'CPU'}."
    elif largest == network:
        yield _communication(analysis, network / sum(parts))
    elif largest == waiting and _pipeline(analysis):
        yield "Bubbles hold it back: try more microbatches, or a schedule that interleaves."
    elif largest == waiting:
        yield "Ranks wait for each other in turn, and not for the network: look for uneven work."
    elif largest == parts.memory:
        yield "Memory copies and synchronisation hold it back."
    elif on_gpu:
        yield "The GPU often waits for the host: look at data loading, synchronisation and small kernels."
    else:
        yield "Much time passes outside operators: look at data loading and Python code."


def _no_communication(analysis: Analysis) -> Iterator[str]:
    if analysis.lacks_communication:
        yield (
            "The job has several ranks, but its traces show no communication. "
            "If a kernel or operator of its own does that, name it with --comm. "
            "If the ranks exchange only every few steps, profile more steps."
        )


def mean_overlap_pct(analysis: Analysis) -> float | None:
    overlaps = [rank.overlap_pct for rank in analysis.ranks if rank.overlap_pct is not None]
    return statistics.fmean(overlaps) if overlaps else None


def _ranks_and_hosts(analysis: Analysis, ranks: list[int]) -> str:
    hosts = sorted({rank.host for rank in analysis.ranks if rank.host and rank.rank in ranks})
    return numbered("rank", ranks) + (f" on {', '.join(hosts)}" if hosts else "")


def _slow_stages(analysis: Analysis) -> Iterator[str]:
    """Name those that the others wait for at messages. A straggler at collectives has its own sentence."""
    slow = [row for row in analysis.stalls if row.slow]
    stages = sorted({row.stage for row in slow if row.stage is not None})
    if not stages and all(row.rank in analysis.stragglers for row in slow):
        return
    ranks = _ranks_and_hosts(analysis, [row.rank for row in slow])
    who = f"{numbered('stage', stages)} ({ranks})" if stages else ranks
    holds, its = ("holds", "its") if len(stages or slow) == 1 else ("hold", "their")
    worst = max(slow, key=lambda row: row.own_ms)
    usual_ms = statistics.median(row.own_ms for row in analysis.stalls if not row.slow)
    own, usual = format_milliseconds(worst.own_ms), format_milliseconds(usual_ms)
    yield (
        f"{_opening(who)} {holds} the {'pipeline' if stages else 'others'} up: "
        f"{its} own work takes {own}{' a step' if analysis.steps else ''}, against {usual} for the others."
    )
    steps = max(rank.steps for rank in analysis.ranks if rank.files)
    if steps < ENOUGH_STEPS:
        yield f"That rests on {_thin_evidence(analysis, steps)}."
    elif worst.rank not in analysis.stragglers:
        yield from _cause(analysis, worst.rank, worst.own_ms - usual_ms)


def _opening(phrase: str) -> str:
    return phrase[:1].upper() + phrase[1:]


def _pipeline(analysis: Analysis) -> list[StallRow]:
    return [row for row in analysis.stalls if row.stage is not None]


def _bubbles(analysis: Analysis) -> Iterator[str]:
    if rows := _pipeline(analysis):
        stages = counted(len({row.stage for row in rows}), "stage")
        share = statistics.fmean(row.waiting_pct for row in rows)
        yield f"In its bubbles, the pipeline's {stages} wait for each other {share:.0f}% of the time."


def _stragglers(analysis: Analysis) -> Iterator[str]:
    late = [row for row in analysis.arrivals if row.straggler]
    steps = max((row.steps for row in analysis.arrivals), default=0)
    if not late:
        if analysis.late_ranks or analysis.lacks_communication or analysis.doubt:
            return
        if steps >= ENOUGH_STEPS:
            yield "No rank holds the others up."
        elif analysis.arrivals:
            yield f"No straggler shows, but that rests on {_thin_evidence(analysis, steps)}."
        elif not analysis.stalls and sum(bool(rank.files) for rank in analysis.ranks) > 1:
            yield "Stragglers cannot be told: no collective could be matched between ranks on one clock."
        return
    who = _opening(_ranks_and_hosts(analysis, analysis.stragglers))
    holds, one = ("holds", "it") if len(late) == 1 else ("hold", "one of them")
    worst = max(late, key=lambda row: row.delay_ms or 0)
    delay_ms = worst.delay_ms or 0
    per_step = " a step" if analysis.steps else ""
    yield (
        f"{who} {holds} the others up by {format_milliseconds(delay_ms)}{per_step}: "
        f"{one} arrives last at {sum(row.times_last for row in late):,} of {worst.collectives:,} collectives."
    )
    if worst.steps < ENOUGH_STEPS:
        yield f"That rests on {_thin_evidence(analysis, worst.steps)}."
    else:
        yield from _cause(analysis, worst.rank, delay_ms)


def _thin_evidence(analysis: Analysis, steps: int) -> str:
    if not analysis.steps:
        return f"a recording without steps; mark {ENOUGH_STEPS} or more to be sure"
    return f"the arrivals of {counted(steps, 'step')}; it takes {ENOUGH_STEPS} or more to be sure"


def _cause(analysis: Analysis, straggler: int, delay_ms: float) -> Iterator[str]:
    """Say what the straggler does for longer than the others, if that explains much of its delay."""
    own = parts_of_step(mean_of(rank for rank in analysis.ranks if rank.rank == straggler))
    others = parts_of_step(mean_of(rank for rank in analysis.ranks if rank.rank not in analysis.late_ranks))
    if own and others:
        extra, doing = max(
            (
                own.compute - others.compute,
                "computes for {} more than they do: a slower device, or more work",
            ),
            (own.memory - others.memory, "copies memory for {} more than they do"),
            (own.idle - others.idle, "idles for {} more than they do: look at its data loading and its host"),
        )
        if extra >= delay_ms / 3:
            yield f"Rank {straggler} {doing.format(format_milliseconds(extra))}."


def format_range(figure: Range, spell: Callable[[float], str]) -> str:
    return " to ".join(dict.fromkeys(map(spell, figure)))


def _bandwidth(analysis: Analysis) -> Iterator[str]:
    bus, link, limit = analysis.bus_bps, analysis.link_bps, analysis.limit_bps
    what = "Messages" if all(row.op in POINT_TO_POINT for row in analysis.collectives) else "Collectives"
    if link and limit:
        is_at_it = link.low / limit >= AT_THE_LIMIT and link.high / limit <= 1 / AT_THE_LIMIT
        share = f"{format_range(link, lambda bps: f'{bps / limit:.0%}')} of the {format_rate(limit)} limit"
        reached = ", so the limit sets their pace" if is_at_it else ""
        verb = "move" if link.low == link.high == bus else "leave a host"
        yield f"{what} {verb} at {format_range(link, format_rate)}, {share}{reached}."
    elif bus:
        alone = all(row.wait_us is None for row in analysis.collectives)
        caveat = ", waiting included" if alone else ""
        yield f"{what} move at {format_rate(bus)} (bus bandwidth{caveat})."


def _profiler_cost(analysis: Analysis) -> Iterator[str]:
    measured, profiled = measured_step_ms(analysis), analysis.mean.step_ms
    if not (analysis.profiler and measured) or analysis.doubt:
        return
    if not analysis.steps or (profiled or 0) > PROFILER_COST * measured:
        unprofiled = analysis.state_of("profiler_came_last") == "held"
        step = "Without the profiler a step" if unprofiled else "A measured step"
        yield f"{step} takes {format_milliseconds(measured)}."
