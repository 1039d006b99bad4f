"""The launcher's part in metrics: it finds them in the ranks' output, and sees the target reached."""

from __future__ import annotations

import contextlib
import json
import math
import operator
import os
import re
from pathlib import Path
from typing import Iterator, NamedTuple, Sequence

from bpfkit.job.launch_spec import LaunchError, PlannedProcess, Spec
from bpfkit.job.rank import metric_log
from bpfkit.job.writing import write_json

_RELATIONS = {"<=": operator.le, "<": operator.lt, ">=": operator.ge, ">": operator.gt}
_LONGEST_LINE = 4096
_MOST_AT_ONCE = 4 << 20
_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class Tail:
    """Reads the whole lines that have been added to a file. A progress bar's redraw counts as a line."""

    def __init__(self, path: Path) -> None:
        self.written_at = 0.0
        self._path = path
        self._offset = 0

    def new_lines(self, *, to_the_end: bool) -> Iterator[str]:
        with contextlib.suppress(OSError):
            while self._offset < self._path.stat().st_size:
                with self._path.open("rb") as file:
                    file.seek(self._offset)
                    data = file.read(_MOST_AT_ONCE)
                    self.written_at = os.fstat(file.fileno()).st_mtime
                whole = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
                if not whole and not to_the_end and len(data) < _MOST_AT_ONCE:
                    return
                self._offset += whole or len(data)
                yield from data[: whole or None].decode(errors="replace").splitlines()


class Sighting(NamedTuple):
    """target.json: the lowest rank here that gives the target's metric, and when that reached it."""

    rank: int
    time: float | None = None
    step: int | None = None


class MetricWatch:
    def __init__(self, spec: Spec, ranks: Sequence[PlannedProcess]) -> None:
        self.sighting: Sighting | None = None
        self._spec = spec
        try:
            self._patterns = {name: re.compile(pattern) for name, pattern in spec.metrics.items()}
        except re.error as error:
            raise LaunchError(f"the job's Python cannot read the pattern of a metric: {error}") from None
        self._logs = {process.rank or 0: Tail(spec.out / process.log) for process in ranks if self._patterns}
        local = range(spec.first_rank, spec.first_rank + spec.host.nproc) if spec.until else ()
        self._readings = {rank: Tail(self._file_of(rank)) for rank in local}

    @property
    def ends_the_job(self) -> bool:
        """Whether the target is reached. Only for rank 0 can one host know that no lower rank has a say."""
        return self.sighting is not None and self.sighting.rank == 0 and self.sighting.time is not None

    def look(self, *, for_the_last_time: bool = False) -> None:
        for rank, log in self._logs.items():
            for line in log.new_lines(to_the_end=for_the_last_time):
                for name, value in self._values_in(line):
                    with contextlib.suppress(OSError):
                        metric_log.append(self._file_of(rank), name, value, log.written_at, None)
        before = self.sighting
        for rank, readings in self._readings.items():
            for line in readings.new_lines(to_the_end=False):
                with contextlib.suppress(ValueError):  # a full disk has cut it short
                    self._judge(rank, **json.loads(line))
        if self.sighting and (self.sighting != before or for_the_last_time):
            with contextlib.suppress(OSError):
                write_json(self._spec.control / "target.json", self.sighting._asdict())

    def _values_in(self, line: str) -> Iterator[tuple[str, float]]:
        plain = _COLOURS.sub("", line[:_LONGEST_LINE])
        for name, pattern in self._patterns.items():
            if found := pattern.search(plain):
                with contextlib.suppress(ValueError):
                    yield name, float((found[1] or "").rstrip(".,;"))

    def _judge(self, rank: int, name: str, value: float | str, step: int | None, time: float) -> None:
        until = self._spec.until
        if until is None or name != until["metric"]:
            return
        if self.sighting is None or rank < self.sighting.rank:
            self.sighting = Sighting(rank)
        is_met = math.isfinite(float(value)) and _RELATIONS[until["relation"]](float(value), until["bound"])
        if is_met and self.sighting == Sighting(rank):
            self.sighting = Sighting(rank, time, step)

    def _file_of(self, rank: int) -> Path:
        return self._spec.out / f"rank{rank}.metrics.jsonl"
