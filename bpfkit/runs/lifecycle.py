"""A run from its start on: following it, recording its result, collecting it and reading its traces."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from statistics import fmean
from typing import TYPE_CHECKING

from bpfkit.config.job import Collect
from bpfkit.errors import BpfkitError, InputError
from bpfkit.host.checks import BREAKDOWN
from bpfkit.host.conditions.watcher import undo_overdue
from bpfkit.host.jobs.stop import interrupt_job
from bpfkit.protocol.files import Fetched
from bpfkit.protocol.hosts import Nothing
from bpfkit.protocol.jobs import RunRequest
from bpfkit.protocol.record import Breakdown
from bpfkit.records.checks import add_check
from bpfkit.records.results import add_results, describe_overrun
from bpfkit.records.run import Run
from bpfkit.remote.cluster import Cluster
from bpfkit.remote.replies import Replies
from bpfkit.remote.transports import Interference
from bpfkit.runs import collect, connections, follow, ownership
from bpfkit.runs.follow import AT_ONCE_S, Follower
from bpfkit.runs.listener import SILENT, Listener, Task
from bpfkit.runs.user_tasks import run_users_tasks

if TYPE_CHECKING:
    from bpfkit.traces.analysis import Analysis

_FIRST_RANKS_LOG = r"rank0\.log"
_INTERRUPT_TAKES_S = 20
_HOSTS_STOP_IT_WITHIN_S = 45


def follow_and_collect(
    cluster: Cluster,
    run: Run,
    listener: Listener = SILENT,
    *,
    show_log: bool = False,
) -> "Analysis | None":
    """See a started job to its end, and bring everything back. Returns what its traces show, if any."""
    timeout_s = run.record["job"]["timeout_s"]
    follower = Follower(cluster, run, listener, _FIRST_RANKS_LOG if show_log else None)
    interrupted = False
    in_time = True
    try:
        in_time = follower.see_it_through(timeout_s + _HOSTS_STOP_IT_WITHIN_S if timeout_s else None)
    except KeyboardInterrupt:
        interrupted = True
        _interrupt(follower)
    reachable = cluster.without(follower.lost)
    record_result(reachable, run, listener)
    try:
        _run_after_tasks(reachable, run, listener)
    except BpfkitError as error:  # no reason to leave the files behind
        listener.note(str(error))
        run.result["after_tasks_failed"] = True
        run.save()
    if not in_time and timeout_s and describe_overrun(timeout_s) not in run.result["reasons"]:
        run.mark_invalid(describe_overrun(timeout_s))
    fetched = collect.collect(reachable, run, collect.patterns_of(run), listener)
    analysis = add_trace_results(run, listener)
    if interrupted:
        raise KeyboardInterrupt
    if fetched.failed and run.result["state"] != "cancelled":
        raise fetched.error()
    return analysis


def wait_for(cluster: Cluster, run: Run, listener: Listener) -> None:
    """See a job to its end, and record its result without collecting it."""
    follower = Follower(cluster, run, listener)
    follower.see_it_through()
    record_uncollected(cluster.without(follower.lost), run, listener)


def record_if_cut_off(cluster: Cluster, run: Run, listener: Listener = SILENT) -> None:
    """Record and collect a run whose hosts were taken away with nobody there to do that."""
    if _interference(run).cut_off:
        record_result(cluster, run, listener)
        collect.collect(cluster, run, collect.patterns_of(run), listener)
        add_trace_results(run, listener)


def collect_and_record(
    cluster: Cluster, run: Run, patterns: Collect, listener: Listener, *, dry_run: bool
) -> Replies[Fetched]:
    """Collect a run. Its result is brought up to date too, if all of its hosts have answered."""
    fetched = collect.collect(cluster, run, patterns, listener, dry_run=dry_run)
    if not dry_run and len(fetched.ok) == len(run.hosts):
        record_result(cluster, run, listener)
        add_trace_results(run, listener)
    return fetched


def record_result(cluster: Cluster, run: Run, listener: Listener = SILENT) -> None:
    """Ask the hosts for their results, and put those in the run's record."""
    results = follow.results(cluster, run, listener)
    absent = cluster.subset(name for name, found in results.items() if found["state"] == "absent")
    if not run.is_final:
        ownership.refuse_a_colleagues(run, absent.probe().ok)
    cut_off, halt = _interference(run)
    add_results(run.record, results, cut_off)
    run.save()
    if halt:
        run.mark_invalid(halt)
    left = {name: found["still_set"] for name, found in results.items() if found["state"] == "exited"}
    _undo_leftovers(cluster, {name: kinds for name, kinds in left.items() if kinds}, listener)


def _interference(run: Run) -> Interference:
    """Ask the lender of a run's hosts what it has done to it, unless the result is final."""
    loan = None if run.is_final else connections.loan_of_run(run)
    if loan is None:
        return Interference()
    return loan.interference(since=datetime.fromisoformat(run.record["created"]).timestamp())


def _undo_leftovers(cluster: Cluster, left: Mapping[str, Sequence[str]], listener: Listener) -> None:
    """Undo the conditions that have outlived their run, where that needs no password that we lack."""
    undone = cluster.subset(left).ask(undo_overdue, Nothing()).ok
    for name, kinds in left.items():
        what = f"{name}: the run's {', '.join(dict.fromkeys(kinds))}"
        if name in undone:
            listener.note(f"{what} outlived it, as its watcher was stuck or dead, and has now been undone")
        else:
            listener.note(f"{what} is still set; run `bpfkit reset`")


def record_uncollected(cluster: Cluster, run: Run, listener: Listener = SILENT) -> None:
    """Wind up a run that has ended and is not being collected. A profiled one's row waits for its traces."""
    record_result(cluster, run, listener)
    _run_after_tasks(cluster, run, listener)
    if not run.is_profiled:
        add_trace_results(run, listener)


def add_trace_results(run: Run, listener: Listener = SILENT) -> "Analysis | None":
    """Add what the collected traces show to a final result, and give the run its row in results.csv."""
    if not run.is_final:
        return None
    analysis = _analyse(run, listener) if run.is_profiled and run.result["steps"] else None
    if analysis and analysis.trust:
        # An earlier `collect` may have judged fewer files.
        run.record["result"] = {
            **run.result,
            **_breakdown(analysis),
            "checks": [check for check in run.checks if check["name"] != analysis.trust["name"]],
            "withheld": {key: why for key, why in run.withheld.items() if key not in BREAKDOWN},
        }
        add_check(run.result, [("", analysis.trust)])
        run.save()
    try:
        run.add_to_results()
    except InputError as error:  # no fault of the run's
        listener.note(str(error))
    return analysis


def _interrupt(follower: Follower) -> None:
    """Send SIGINT. After a second Ctrl-C, or a while, SIGTERM and then SIGKILL follow."""
    try:
        cut_off = _interference(follower.run).cut_off
        follower.listener.note(
            cut_off["why"] if cut_off else "interrupting the job; press Ctrl-C again to kill it"
        )
        follower.cluster.ask(interrupt_job, RunRequest(run=follower.run.id))
        follower.until_it_ends(_INTERRUPT_TAKES_S)
    except KeyboardInterrupt:
        pass
    follower.logs = None  # it may be far behind, and is collected anyway
    follower.stop_the_rest(AT_ONCE_S)


def _run_after_tasks(cluster: Cluster, run: Run, listener: Listener) -> None:
    """Run the user's `after:` tasks once. Those of a playbook's run are left to the playbooks."""
    tasks = run.record["job"]["after"]
    is_due = not run.record.get("after_tasks_ran") and run.result["state"] not in ("running", "cancelled")
    if tasks and is_due and cluster.hosts and not run.is_by_playbook:
        run.record["after_tasks_ran"] = True
        run.save()
        run_users_tasks(cluster, "after", tasks, run.id, listener)


def _analyse(run: Run, listener: Listener) -> "Analysis | None":
    from bpfkit.traces.analysis import measure

    try:
        with listener.progress(Task("reading the traces")):
            return measure(run.path, afresh=True)
    except BpfkitError as error:
        listener.note(str(error))
        return None


def _breakdown(analysis: "Analysis") -> Breakdown:
    ranks = analysis.ranks
    on_gpus = [rank for rank in ranks if rank.device == "gpu"]
    return {
        "compute_ms": _combined(fmean, [rank.compute_ms for rank in ranks]),
        "exposed_comm_ms": _combined(fmean, [rank.exposed_comm_ms for rank in ranks]),
        "idle_ms": _combined(fmean, [rank.idle_ms for rank in ranks]),
        "gpu_active_ms": _combined(sum, [rank.gpu_active_ms for rank in on_gpus]),
        "gpu_idle_ms": _combined(sum, [rank.idle_ms for rank in on_gpus]),
    }


def _combined(combine: Callable[[list[float]], float], values: list[float | None]) -> float | None:
    """Combine the ranks' figures, unless one of them has none."""
    known = [value for value in values if value is not None]
    return round(combine(known), 3) if known and len(known) == len(values) else None
