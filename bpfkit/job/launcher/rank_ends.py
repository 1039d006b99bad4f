"""What the ranks' files tell the launcher: which have trained all that they will, and how they ended."""

from __future__ import annotations

import contextlib
import json
import re
import signal
from pathlib import Path
from typing import TYPE_CHECKING

from bpfkit.job.launch_spec import PlannedProcess
from bpfkit.job.writing import write_json

if TYPE_CHECKING:
    from bpfkit.protocol.results import RankInfo

_CRASHES = (signal.SIGABRT, signal.SIGSEGV)
_TAIL_BYTES = 8192
_NCCL_WARNINGS_SHOWN = 5


def ends_in(out: Path) -> dict[int, str | None]:
    """Tell for each rank what has ended its training, if anything has."""
    return {rank: info.get("ended_by") for rank, info in _infos_in(out).items()}


def pids_in(out: Path) -> set[int]:
    """Give the processes that are this host's ranks, or were so last."""
    return {info["pid"] for info in _infos_in(out).values() if "pid" in info}


def forget_ends(out: Path) -> None:
    """Before a restart, take back what the ranks have said of their ends and their stalls."""
    for rank, info in _infos_in(out).items():
        with contextlib.suppress(OSError):
            kept = {key: value for key, value in info.items() if key not in ("ended_by", "ended_at")}
            write_json(out / f"rank{rank}.info.json", kept)
    for path in out.glob("rank*.stack.json"):
        path.unlink()


def _infos_in(out: Path) -> dict[int, RankInfo]:
    infos = {}
    for path in out.glob("rank*.info.json"):
        with contextlib.suppress(OSError, ValueError):
            infos[int(path.name[len("rank") :].partition(".")[0])] = json.loads(path.read_bytes())
    return infos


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


def nccl_warnings(out: Path) -> list[str]:
    """Gather the last warnings from NCCL's own logs, which often explain a failure."""
    warnings: list[str] = []
    for path in sorted(out.glob("nccl.*.log")):
        with contextlib.suppress(OSError), path.open(errors="replace") as lines:
            warnings += [line.rstrip() for line in lines if "NCCL WARN" in line]
    return list(dict.fromkeys(warnings))[-_NCCL_WARNINGS_SHOWN:]


def _tells_of_a_crash(log: Path) -> bool:
    """Look for the signal in the last words of torchrun or mpirun."""
    numbers = "|".join(str(int(number)) for number in _CRASHES)
    with contextlib.suppress(OSError), log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _TAIL_BYTES))
        return bool(
            re.search(rf"(exitcode\s*: -|on signal )({numbers})\b", file.read().decode(errors="replace"))
        )
    return False
