"""A whole run: start, follow, undo, collect, and the result."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import TYPE_CHECKING

from bpfkit.errors import BpfkitError
from bpfkit.host.base import Json
from bpfkit.remote.cluster import Cluster
from bpfkit.runs import collect, follow
from bpfkit.runs.follow import Follower
from bpfkit.runs.listener import SILENT, Listener
from bpfkit.runs.run import Run
from bpfkit.runs.start import run_users_tasks

if TYPE_CHECKING:
    from bpfkit.traces.analysis import Analysis

_FIRST_RANKS_LOG = r"rank0\.log"
_INTERRUPT_TAKES_S = 20


def attend(
    cluster: Cluster,
    run: Run,
    listener: Listener = SILENT,
    *,
    timeout_s: float | None = None,
    show_log: bool = False,
) -> "Analysis | None":
    """See a started job to its end, and bring everything back. Returns what its traces show, if any."""
    follower = Follower(cluster, run, listener, _FIRST_RANKS_LOG if show_log else None)
    interrupted, in_time = False, True
    try:
        in_time = follower.see_it_through(timeout_s)
    except KeyboardInterrupt:
        interrupted = True
        _interrupt(follower)
    reachable = cluster.without(follower.lost)
    try:
        finish(reachable, run, listener)
    except BpfkitError as error:  # of the user's tasks: no reason to leave the results behind
        listener.note(str(error))
        run.result["after_tasks_failed"] = True
        run.save()
    if not in_time:
        mark_invalid(run, f"it was stopped at its time limit of {timeout_s:g} s")
    fetched = collect.collect(reachable, run, collect.patterns_of(run), listener)
    analysis = conclude(run, listener)
    if interrupted:
        raise KeyboardInterrupt
    if fetched.failed:
        raise fetched.error()
    return analysis


def _interrupt(follower: Follower) -> None:
    """SIGINT first. After a second Ctrl-C, or a while, SIGTERM and then SIGKILL."""
    try:
        follower.listener.note("interrupting the job; press Ctrl-C again to kill it")
        follower.cluster.ask("signal_job", {"run": follower.run.id, "signal": "interrupt"})
        follower.until_it_ends(_INTERRUPT_TAKES_S)
    except KeyboardInterrupt:
        pass
    follower.stop_the_rest(patience_s=0.1)


def finish(cluster: Cluster, run: Run, listener: Listener = SILENT) -> None:
    """Once a job has ended: its results, and the user's `after:` tasks."""
    follow.record_results(cluster, run, listener)
    tasks = run.record["job"].get("after")
    if tasks and not run.record.get("after_tasks_ran") and run.result["state"] != "running" and cluster.hosts:
        run.record["after_tasks_ran"] = True
        run.save()
        run_users_tasks(cluster, "after", tasks, run.id, listener)


def settle(cluster: Cluster, run: Run, listener: Listener = SILENT) -> None:
    """`finish`, for a run that is not being collected. A profiled one's row must wait for its traces."""
    finish(cluster, run, listener)
    if not run.record["job"].get("profile"):
        conclude(run, listener)


def mark_invalid(run: Run, reason: str) -> None:
    run.result.update(valid=False, reasons=[reason, *run.result["reasons"]])
    run.save()


def conclude(run: Run, listener: Listener = SILENT) -> "Analysis | None":
    """Once a run's files are here: what its traces add to the result, and its row in results.csv."""
    if not run.is_final:
        return None
    analysis = _analyse(run, listener) if run.record["job"].get("profile") and run.result["steps"] else None
    if analysis:
        run.result.update(_breakdown(analysis))
        run.save()
    run.add_to_results()
    return analysis


def _analyse(run: Run, listener: Listener) -> "Analysis | None":
    from bpfkit.traces.analysis import measure

    try:
        with listener.progress("reading the traces"):
            return measure(run.path)
    except BpfkitError as error:
        listener.note(str(error))
        return None


def _breakdown(analysis: "Analysis") -> Json:
    """Per step: the mean over the ranks, and for GPU time the sum."""

    def over_ranks(
        combine: Callable[[list[float]], float], key: str, ranks: Sequence[object]
    ) -> float | None:
        values = [getattr(rank, key) for rank in ranks]
        return round(combine(values), 3) if values and None not in values else None

    on_gpus = [rank for rank in analysis.ranks if rank.device == "gpu"]
    return {
        **{
            key: over_ranks(fmean, key, analysis.ranks)
            for key in ("compute_ms", "exposed_comm_ms", "idle_ms")
        },
        "gpu_active_ms": over_ranks(sum, "gpu_active_ms", on_gpus),
        "gpu_idle_ms": over_ranks(sum, "idle_ms", on_gpus),
    }
