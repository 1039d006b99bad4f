"""The few sentences that a report opens with."""

from collections.abc import Callable, Iterable, Iterator

from bpfkit.common.format import format_microseconds, format_milliseconds, format_rate, printable
from bpfkit.records.withheld import by_reason
from bpfkit.report.run import bottleneck, recovery
from bpfkit.report.run.parts import PART_LABELS, mean_parts
from bpfkit.traces.all_ranks.algorithms import Range
from bpfkit.traces.analysis import Analysis
from bpfkit.traces.decoding.messages import POINT_TO_POINT

AT_THE_LIMIT = 0.8  # From this share of a limit on, the limit is what sets the transfers' pace.
PROFILER_COST = 1.1  # A profiled step that is so many times as long gets the measured one beside it.


def verdict(analysis: Analysis, *, with_warnings: bool = True) -> list[str]:
    topics = [
        _validity,
        _warnings,
        recovery.sentences,
        _time,
        _withheld,
        _why_no_breakdown,
        bottleneck.stragglers,
        bottleneck.bottleneck,
        bottleneck.waiting,
        _no_communication,
        bottleneck.no_straggler,
        _bandwidth,
        _profiler_cost,
    ]
    if not with_warnings:
        topics = [topic for topic in topics if topic not in (_warnings, _withheld, recovery.sentences)]
    return [printable(sentence) for topic in topics for sentence in topic(analysis)]


def _validity(analysis: Analysis) -> Iterator[str]:
    if analysis.invalid_because is not None:
        yield f"This run is not valid: {joined_reasons(analysis.invalid_because)}."


def _warnings(analysis: Analysis) -> Iterator[str]:
    return (f"Warning: {warning.rstrip('.')}." for warning in analysis.warnings)


def joined_reasons(reasons: Iterable[str]) -> str:
    return "; ".join(reason.rstrip(".") for reason in reasons) or "no reason was recorded"


def measured_step_ms(analysis: Analysis) -> float | None:
    """Give the run's own step time, which leaves out warm-up and the profiled steps."""
    return analysis.run.step_time_ms if analysis.run else None


def _time(analysis: Analysis) -> Iterator[str]:
    mean = analysis.mean
    parts = mean_parts(analysis)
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
        yield f"A {_kept(analysis)}step takes {format_milliseconds(measured)}."
    elif not (analysis.profiler or analysis.step_logs):
        yield "The run recorded no step times and no traces. Loop over bpfkit.steps() to time its steps."
    elif not analysis.withheld:
        yield "There is no step time: that takes a run's result, and steps beyond the warm-up."


def _kept(analysis: Analysis) -> str:
    """After a restart, the step time covers the downtime and the steps that were repeated."""
    return "kept " if analysis.run and analysis.run.is_timed_by_kept_steps else ""


def _withheld(analysis: Analysis) -> Iterator[str]:
    for figures, why in by_reason(analysis.withheld):
        yield f"Withheld ({figures}): {why}."


def _why_no_breakdown(analysis: Analysis) -> Iterator[str]:
    if analysis.ranks and not (analysis.doubt or mean_parts(analysis)):
        reasons = analysis.ranks[0].unavailable
        if reason := reasons.get("compute_us") or reasons.get("exposed_comm_ms"):
            yield f"There is no breakdown: {reason}."


def _no_communication(analysis: Analysis) -> Iterator[str]:
    if analysis.lacks_communication:
        yield (
            "The job has several ranks, but its traces show no communication. "
            "If a kernel or operator of its own does that, name it with --comm. "
            "If the ranks exchange only every few steps, profile more steps."
        )


def format_range(figure: Range, spell: Callable[[float], str]) -> str:
    return " to ".join(dict.fromkeys(map(spell, figure)))


def _bandwidth(analysis: Analysis) -> Iterator[str]:
    bus, link, limit = analysis.bus_bps, analysis.link_bps, analysis.limit_bps
    what = "Messages" if all(row.op in POINT_TO_POINT for row in analysis.collectives) else "Collectives"
    if not analysis.has_sums:
        what = "Transfers"
    if link and limit:
        is_at_it = link.low / limit >= AT_THE_LIMIT and link.high / limit <= 1 / AT_THE_LIMIT
        share = f"{format_range(link, lambda bps: f'{bps / limit:.0%}')} of the {format_rate(limit)} limit"
        reached = ", so the limit sets their pace" if is_at_it else ""
        verb = "move" if link.low == link.high == bus else "leave a host"
        yield f"{what} {verb} at {format_range(link, format_rate)}, {share}{reached}."
    elif bus:
        alone = not analysis.stalls and all(row.wait_us is None for row in analysis.collectives)
        caveat = ", waiting included" if alone else ""
        yield f"{what} move at {format_rate(bus)} (bus bandwidth{caveat})."


def _profiler_cost(analysis: Analysis) -> Iterator[str]:
    measured, profiled = measured_step_ms(analysis), analysis.mean.step_ms
    if analysis.has_course:  # events have set that step's length too
        return
    if not (analysis.profiler and measured) or analysis.doubt:
        return
    if not analysis.steps or (profiled or 0) > PROFILER_COST * measured:
        unprofiled = analysis.state_of("profiler_came_last") == "held"
        step = "Without the profiler a step" if unprofiled else "A measured step"
        yield f"{step} takes {format_milliseconds(measured)}."
