"""The step times that each rank of a run logs, whether or not it is profiled."""

from pathlib import Path

import msgspec

from bpfkit.traces.decoding.stream import UNDECODABLE


class LoggedStep(msgspec.Struct, frozen=True, gc=False):
    step: int
    ms: float
    phase: str = "measured"
    traced: bool = False
    sent_bytes: int | None = None  # By its whole host.
    end: float = 0  # On its host's clock, as the next.
    born: float | None = None  # When its process started, if this is the first step of that.


def read_step_log(path: Path) -> tuple[list[LoggedStep], int]:
    """Read the steps, and count the unreadable lines: a rank that is killed leaves half a line."""
    decoder, steps, unreadable = msgspec.json.Decoder(LoggedStep), [], 0
    for line in filter(bytes.strip, path.read_bytes().splitlines()):
        try:
            steps.append(decoder.decode(line))
        except UNDECODABLE:
            unreadable += 1
    return steps, unreadable
