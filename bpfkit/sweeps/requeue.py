"""Has Slurm start a sweep's batch job again, when its time is up or it is preempted."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from bpfkit.errors import BpfkitError
from bpfkit.slurm.jobs import look_up, requeue
from bpfkit.sweeps.runner import Runner

_BEFORE_THE_LIMIT_S = 10
_LOOK_EVERY_S = 120  # the limit can be changed meanwhile


@contextmanager
def requeued_if_cut_short(runner: Runner) -> Iterator[None]:
    """A requeue ends the job as a cancel does, so the sweep winds up in the same way for both."""
    allotment, has_ended = runner.starter.cluster.inventory.slurm, threading.Event()
    assert allotment, "a batch job's hosts are Slurm's"
    timer = threading.Thread(target=_requeue_in_time, args=(runner, allotment.job, has_ended), daemon=True)
    timer.start()
    try:
        yield
    except BaseException:
        with suppress(BpfkitError):  # some clusters cancel what they preempt
            job = look_up(allotment.job)
            if job.is_preempted and job.restarts == allotment.restarts:
                requeue(job.id)
        raise
    finally:
        has_ended.set()


def _requeue_in_time(runner: Runner, job: int, has_ended: threading.Event) -> None:
    """Slurm's own warning signal may come a minute early, so this goes by the clock."""
    due = math.inf
    while True:
        with suppress(BpfkitError):
            due = (look_up(job).end_time or math.inf) - _BEFORE_THE_LIMIT_S
        if time.time() >= due:
            break
        if has_ended.wait(min(due - time.time(), _LOOK_EVERY_S)):
            return
    if not runner.runs_made:
        runner.listener.note(
            "the job's time is up before one run has ended, so it is not requeued; ask for more time"
        )
        return
    runner.listener.note("the job's time is nearly up, so it is requeued, and the sweep will go on")
    try:
        requeue(job)
    except BpfkitError as refusal:
        runner.listener.note(f"{refusal}\nsubmit the same command again to resume the sweep")
