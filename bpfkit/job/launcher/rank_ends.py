"""What the launcher learns from its ranks' info files: which of them have trained all that they will."""

from __future__ import annotations

import contextlib
import json
import re
import signal
from pathlib import Path

from bpfkit.job.launch_spec import PlannedProcess

_CRASHES = (signal.SIGABRT, signal.SIGSEGV)
_TAIL_BYTES = 8192


def ends_in(out: Path) -> dict[int, str | None]:
    """Tell for each rank what has ended its training, if anything has."""
    ends = {}
    for path in out.glob("rank*.info.json"):
        with contextlib.suppress(OSError, ValueError):
            ends[int(path.name[len("rank") :].partition(".")[0])] = json.loads(path.read_bytes()).get(
                "ended_by"
            )
    return ends


def have_had_their_steps(out: Path) -> bool:
    ends = ends_in(out)
    return set(ends.values()) == {"steps"}


def crashed_in_teardown(out: Path, process: PlannedProcess, code: int) -> bool:
    """Tell a crash after the script's last line from a failure, and from an exit code that it chose."""
    ends = ends_in(out)
    if "BPFKIT_ADOPT" not in process.env:
        return process.rank is not None and bool(ends.get(process.rank)) and code - 128 in _CRASHES
    # Another launcher stands for all of the host's ranks, and has an exit code of its own.
    if not ends or not all(ends.values()):
        return False
    return code - 128 in _CRASHES or _tells_of_a_crash(out / process.log)


def _tells_of_a_crash(log: Path) -> bool:
    """Look for the signal in the last words of torchrun or mpirun."""
    numbers = "|".join(str(int(number)) for number in _CRASHES)
    with contextlib.suppress(OSError), log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _TAIL_BYTES))
        return bool(
            re.search(rf"(exitcode\s*: -|on signal )({numbers})\b", file.read().decode(errors="replace"))
        )
    return False
