"""Chooses how a file's program is made."""

from bpfkit.traces.replay.cpu_program import cpu_program
from bpfkit.traces.replay.program import NotReplayable, Program
from bpfkit.traces.spans import DEVICE_WORK, Trace


def program_of(trace: Trace) -> Program | str:
    """Make a rank's program, or say why its trace holds none."""
    try:
        if trace.of(*DEVICE_WORK).any():
            raise NotReplayable("it is a GPU's trace")
        return cpu_program(trace)
    except NotReplayable as reason:
        return str(reason)
