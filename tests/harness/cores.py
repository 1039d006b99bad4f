"""Other work on the cores, and what a host would report of it."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager

_SPIN = """
import os, sys
parent = os.getppid()
os.sched_setaffinity(0, [int(sys.argv[1])])
if sys.argv[2:]:
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    if os.path.exists("/proc/self/autogroup"):  # or its session would get a fair share all the same
        with open("/proc/self/autogroup", "w") as group:
            group.write("19")
while os.getppid() == parent:
    pass
"""


@contextmanager
def busy_cores(cores=None, *, yielding=False):
    """Keep these cores busy, or all. Loops that are `yielding` take only the time that nobody wants."""
    with ExitStack() as loops:
        for core in cores or os.sched_getaffinity(0):
            command = [sys.executable, "-c", _SPIN, str(core), *(["yielding"] if yielding else [])]
            loop = loops.enter_context(subprocess.Popen(command, start_new_session=True))
            loops.callback(loop.kill)
        yield


def core_use(cores=4, *, busy, **fields):
    """A host's means over ten seconds, in cores."""
    nothing = dict.fromkeys(["stolen", "by_helpers", "throttled", "waited"], 0)
    whole = {"machine": "m", "cores": list(range(cores)), "seconds": 10, "busy": busy, "idle": cores - busy}
    return whole | nothing | fields
