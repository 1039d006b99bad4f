"""The limit on what a compressed file may hold. Without it, a few kilobytes can fill a disk or the memory."""

from pathlib import Path

from bpfkit.common.format import format_size
from bpfkit.errors import InputError

MOST_TIMES_LARGER = 200
FREE_BYTES = 128 << 20  # A file of any size may hold this much besides.


class TooInflated(InputError):
    """The message says how, and leaves it to the catcher to name the file."""


class Allowance:
    """Counts the bytes that come out of one file."""

    def __init__(self, packed: Path, free_bytes: int = FREE_BYTES) -> None:
        self._packed_bytes = packed.stat().st_size
        self._most_bytes = free_bytes + MOST_TIMES_LARGER * self._packed_bytes
        self._spent_bytes = 0

    def spend(self, count: int) -> None:
        self._spent_bytes += count
        if self._spent_bytes > self._most_bytes:
            raise TooInflated(
                f"its {format_size(self._packed_bytes)} unpack to more than {format_size(self._most_bytes)}, "
                "which real traces do not. If you trust it, unpack it yourself and name the result"
            )
