"""Runs the search for metrics in a process of its own, so that no pattern or output holds the launcher up."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import traceback

from bpfkit.job.launcher.metric_watch import MetricWatch
from bpfkit.job.writing import say

AT_TARGET = signal.SIGUSR1
_LOOK_EVERY_S = 0.05
_NICENESS = 5


class MetricProcess:
    """A fork of the launcher. It sends that `AT_TARGET` when the job is to end."""

    def __init__(self, watch: MetricWatch) -> None:
        launcher = os.getpid()
        job_has_ended, self._job_runs = os.pipe()
        self._has_ended, lives = os.pipe()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                os.close(self._job_runs)
                _search(watch, launcher, job_has_ended)
            except Exception:
                say(f"the search for metrics has failed: {traceback.format_exc()}")
            finally:
                os._exit(0)
        os.close(job_has_ended)
        os.close(lives)

    def ask_to_finish(self) -> None:
        os.close(self._job_runs)

    @property
    def is_running(self) -> bool:
        return not select.select([self._has_ended], [], [], 0)[0]

    def kill(self) -> None:
        if self.is_running:
            with contextlib.suppress(ProcessLookupError, ChildProcessError):
                os.kill(self._pid, signal.SIGKILL)
                os.waitpid(self._pid, 0)


def _search(watch: MetricWatch, launcher: int, job_has_ended: int) -> None:
    def end_if_orphaned(*_: object) -> None:
        if os.getppid() != launcher:
            os._exit(0)

    signal.set_wakeup_fd(-1)  # the launcher's handlers remain, and do nothing here
    signal.signal(signal.SIGALRM, end_if_orphaned)  # a signal breaks into a match that never ends
    signal.setitimer(signal.ITIMER_REAL, 1, 1)
    os.nice(_NICENESS)  # values are dated by the ranks, so only the job's end can be late
    has_told = False
    while not select.select([job_has_ended], [], [], 0 if watch.look() else _LOOK_EVERY_S)[0]:
        if watch.ends_the_job and not has_told:
            has_told = True
            end_if_orphaned()
            os.kill(launcher, AT_TARGET)
    watch.finish()
