"""The one check of whether traces show the job's steps: with all of their work and traffic, and as usual."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean

from bpfkit.common.format import counted, format_milliseconds, format_size
from bpfkit.host.checks import BREAKDOWN, Doubt, unchecked, withheld
from bpfkit.host.checks.profiler_came_last import ProfilerCameLast
from bpfkit.host.jobs.periods import CHATTER_BYTES
from bpfkit.protocol.results import CheckResult
from bpfkit.records.run import Run
from bpfkit.traces.all_ranks.algorithms import Range
from bpfkit.traces.all_ranks.whole_steps import WholeSteps
from bpfkit.traces.files.sources import Sources
from bpfkit.traces.one_rank.file_summary import FileSummary
from bpfkit.traces.one_rank.program import Program
from bpfkit.traces.replay.model import LEAST_HOST_WORK

NAME = "traces_trusted"

# Ratios beyond which two accounts of a step differ by more than noise, or than packets' headers.
_TIMES_APART = 1.25
_TIMES_APART_ON_SHARED_CORES = 2  # Other work is then part of the experiment, and comes and goes.
_BYTES_APART = 1.5
_NEGLIGIBLE = 0.05  # Of the timed steps: with no warm-up, an event at 0s comes a moment after their start.
_WHOLE_PERIODS = "Give more --profile-steps: a multiple of the period, if some work comes every few steps"


def check(
    summaries: Sequence[FileSummary], whole: WholeSteps, shown: Range | None, sources: Sources
) -> CheckResult:
    """Judge one profiler's files. `shown` is the bytes that they show leaving a host in a step."""
    run = sources.run
    why = next(_doubts(summaries, shown, sources), None) if whole.confirmed else whole.doubt
    unconfirmed = tuple(key for key in BREAKDOWN if key.replace("gpu_idle", "idle") not in whole.confirmed)
    if why:
        found = withheld(BREAKDOWN, why)
    elif whole.doubt:
        found = withheld(unconfirmed, whole.doubt)
    elif not (run and run.step_time_ms):
        found = unchecked("there are no measured steps to compare the profiled ones with")
    elif len(run.hosts) > 1 and not (shown and (_rdma_bytes(run) or _sent_bytes(sources, traced=True))):
        found = unchecked("the traces' bytes cannot be compared with the hosts' own count")
    else:
        found = Doubt("held", "the steps that count are whole, and like the measured ones")
    return found.as_result(NAME)


def doubt_of(checked: CheckResult | None) -> str | None:
    return checked["detail"] if checked and "withholds" in checked else None


def doubt_of_predictions(summaries: Sequence[FileSummary]) -> str | None:
    """A wait that cost nothing leaves the recorded figures right, but decides what a slower link costs."""
    programs = [summary.program for summary in summaries if isinstance(summary.program, Program)]
    if unawaited := sum(program.unawaited_transfers for program in programs):
        return (
            f"the traces show nobody waiting for {counted(unawaited, 'transfer')}, so they do not tell how "
            "much of a longer one would be hidden; profile the job under the tightest limit that matters"
        )
    return None


def _doubts(summaries: Sequence[FileSummary], shown: Range | None, sources: Sources) -> Iterator[str]:
    if shown and any(summary.moves_on_gpu for summary in summaries):
        shown = shown._replace(high=2 * shown.high)  # NCCL's LL protocol sends a flag beside each word.
    yield from _under_events(sources)
    yield from _over_sockets(shown, sources)
    if run := sources.run:
        yield from _over_rdma(shown, run)
        yield from _against_the_step_time(summaries, run)


def _stretch_s(sources: Sources, *phases: str) -> tuple[float, float] | None:
    """Find when the steps of some phases began and ended, on the clock of the run's events."""
    run, times = sources.run, []
    for rank, log in sources.step_logs.items():
        origin = run.result.get("origins", {}).get(run.host_of(rank) or "") if run else None
        if origin is not None and (steps := [step for step in log if step.phase in phases]):
            times += [steps[0].end - steps[0].ms / 1000 - origin, steps[-1].end - origin]
    return (min(times), max(times)) if times else None


def _under_events(sources: Sources) -> Iterator[str]:
    """A profile stands for the run only if no event touched it, or one slowed a host in all of its steps."""
    run, profiled = sources.run, _stretch_s(sources, "profiled")
    if not (run and profiled and (timed := _stretch_s(sources, "measured", "profiled"))):
        return
    advice = "Profile a run without that, or one in which a host is slowed from 0s to the end"
    if any(at_s < profiled[1] for at_s in run.result.get("restarted_s", [])):
        yield f"the profiled steps are not typical: the job was restarted before they ended. {advice}"
    if run.record["job"]["bandwidth_trace"]:
        yield f"the profiled steps are not typical: the bandwidth followed a trace. {advice}"
    for event in run.result.get("events", []):
        began_s, ended_s = event["happened_s"], event["ended_s"] or math.inf
        if began_s is None or began_s >= profiled[1] or ended_s <= profiled[0]:
            continue
        is_throughout = began_s <= timed[0] + _NEGLIGIBLE * (timed[1] - timed[0]) and ended_s >= timed[1]
        if not (is_throughout and event["name"] == "slow" and began_s <= profiled[0]):
            yield f"the profiled steps are not typical: '{event['what']}' touched them. {advice}"


def _exceeds(more_bytes: float, fewer_bytes: float) -> bool:
    return more_bytes > _BYTES_APART * fewer_bytes + CHATTER_BYTES


def _sent_bytes(sources: Sources, *, traced: bool) -> dict[int, float]:
    """Give what each rank's host sent in a profiled step, or in those that the step time covers."""
    ranks = sources.run.result.get("ranks", []) if sources.run else []
    covered = {rank["rank"]: rank["measured_steps"] for rank in ranks}  # The last ones, in whole periods.
    means = {}
    for rank, log in sources.step_logs.items():
        if traced:
            steps = [step for step in log if step.traced]
        else:
            steps = [step for step in log if step.phase == "measured"][-covered.get(rank, 0) :]
        if counts := [step.sent_bytes for step in steps if step.sent_bytes is not None]:
            means[rank] = fmean(counts)
    return means


def _over_sockets(shown: Range | None, sources: Sources) -> Iterator[str]:
    traced, measured = _sent_bytes(sources, traced=True), _sent_bytes(sources, traced=False)
    # The quietest host speaks for all, since a colleague's traffic is in a host's count too.
    sent = min(traced.values(), default=0)
    if shown and _exceeds(sent, shown.high):
        yield (
            f"each host sent at least {format_size(sent)} in a profiled step, and the traces show "
            f"{format_size(shown.low) if shown.low else 'none'} of that. The profiler misses transfers that "
            "a library or a hook's callback makes in a thread of its own, so measure with `bpfkit sweep`"
        )
    for rank, usual in measured.items():
        if rank in traced and _exceeds(max(traced[rank], usual), min(traced[rank], usual)):
            yield (
                f"the profiled steps are not typical: they sent {format_size(traced[rank])} each, and the "
                f"measured ones {format_size(usual)}. {_WHOLE_PERIODS}"
            )


def _rdma_bytes(run: Run) -> list[float]:
    """Give what each host sent in a step. RDMA is counted only over the whole run, with its start."""
    if "rdma" not in (run.result.get("transport") or "") or not run.result["steps"]:
        return []
    counts = (host.get("rdma_bytes") for host in run.hosts)
    return [count / run.result["steps"] for count in counts if count is not None]


def _over_rdma(shown: Range | None, run: Run) -> Iterator[str]:
    sent = _rdma_bytes(run)
    if shown and sent and (_exceeds(min(sent), shown.high) or _exceeds(shown.low, max(sent))):
        yield (
            f"over the whole run a host sent {format_size(min(sent))} a step by RDMA, and the traces show "
            f"{format_size(shown.low)}. If the job's start sent the rest, give more --steps. {_WHOLE_PERIODS}"
        )


def _against_the_step_time(summaries: Sequence[FileSummary], run: Run) -> Iterator[str]:
    for checked in run.checks:
        # What puts the measured steps in doubt does so for the profiled ones, unless it is the profiler.
        if "step_ms" in checked.get("withholds", ()) and checked["name"] != ProfilerCameLast().name:
            yield run.withheld["step_ms"]
    timed = [summary for summary in summaries if summary.step_times and not summary.no_compute]
    if not (timed and run.step_time_ms):
        return
    traced_ms = fmean(step.length for summary in timed for step in summary.step_times) / 1e6
    unprofiled_ms = traced_ms - (1 - LEAST_HOST_WORK) * max(map(_host_work_ms, timed))
    apart = _TIMES_APART_ON_SHARED_CORES if run.record["job"]["shared_cores"] else _TIMES_APART
    # An event that was over before the profile has lengthened the mean, and not the usual step.
    usual_ms = (run.step_time_ms, run.result.get("undisturbed_step_ms") or run.step_time_ms)
    if all(ms > apart * traced_ms or unprofiled_ms > apart * ms for ms in usual_ms):
        yield (
            f"the profiled steps are not typical: they took {format_milliseconds(traced_ms)} each, and the "
            f"measured ones {format_milliseconds(run.step_time_ms)}. {_WHOLE_PERIODS}"
        )


def _host_work_ms(summary: FileSummary) -> float:
    """Give the part of a step that a profiler slows: all that is neither a kernel nor a transfer."""
    steps = summary.step_times
    return fmean(one.length - one.busy + (0 if summary.on_gpu else one.compute) for one in steps) / 1e6
