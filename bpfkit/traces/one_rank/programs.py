"""Chooses how a file's program is made."""

from bpfkit.traces.one_rank.cpu_program import cpu_program
from bpfkit.traces.one_rank.gpu_program import gpu_program
from bpfkit.traces.one_rank.program import NotReplayable, Program
from bpfkit.traces.spans import DEVICE_WORK, Trace


def program_of(trace: Trace) -> Program | str:
    """Make a rank's program, or say why its trace holds none."""
    try:
        return gpu_program(trace) if trace.of(*DEVICE_WORK).any() else cpu_program(trace)
    except NotReplayable as reason:
        return str(reason)
