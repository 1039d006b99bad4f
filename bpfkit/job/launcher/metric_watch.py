"""The launcher's part in metrics: it finds them in the ranks' output, and sees the target reached.

Values come from the ranks' copies of their output, which have steps and times. The logs are the second
account: they show a match that no rank's copy has.
"""

from __future__ import annotations

import contextlib
import json
import math
import operator
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, Iterable, Mapping, NamedTuple, Sequence

from bpfkit.job.journal import Journal, Tail
from bpfkit.job.launch_spec import PlannedProcess, Spec
from bpfkit.job.launcher.printed_values import Patterns, Stream, Value
from bpfkit.job.rank.metric_log import metric_line
from bpfkit.job.writing import wait_for_room, write_json

_RELATIONS = {"<=": operator.le, "<": operator.lt, ">=": operator.ge, ">": operator.gt}
_LOWER_RANKS_FOLLOW_WITHIN_S = 2.0  # with their first value, which then counts instead
_SEARCHED_FOR_NEAREST_BYTES = 128 << 10


def meets(until: Mapping[str, Any], value: float) -> bool:
    return math.isfinite(value) and _RELATIONS[until["relation"]](value, until["bound"])


class Sighting(NamedTuple):
    """target.json: the lowest rank here that gives the target's metric, and when that reached it."""

    rank: int
    time: float | None = None
    step: int | None = None


class MetricWatch:
    def __init__(self, spec: Spec, ranks: Sequence[PlannedProcess]) -> None:
        self._spec = spec
        self._patterns = Patterns(spec.metrics)
        self._logs = {process.rank or 0: Tail(spec.out / process.log) for process in ranks if spec.metrics}
        self._log_streams = {rank: Stream(self._patterns) for rank in self._logs}
        self._copies: dict[int, Tail] = {}
        self._streams: dict[tuple[int, int], Stream] = defaultdict(lambda: Stream(self._patterns))
        self._journals: dict[int, Journal] = {}
        self._drawn: dict[tuple[int, str], float | str] = {}  # what each progress bar shows
        self._in_copies: Counter[str] = Counter()
        self._in_logs: Counter[str] = Counter()
        self._undated: dict[str, list[tuple[int, Value]]] = defaultdict(list)
        local = range(spec.first_rank, spec.first_rank + spec.host.nproc) if spec.until else ()
        self._readings = {rank: Tail(self._file_of(rank)) for rank in local}
        self._sighting: Sighting | None = None
        self._published: Sighting | None = None

    @property
    def ends_the_job(self) -> bool:
        """Whether the target is reached. Only the first host knows that no other has a lower rank."""
        seen = self._sighting
        if self._spec.first_rank != 0 or seen is None or seen.time is None:
            return False
        return seen.rank == 0 or time.time() > seen.time + _LOWER_RANKS_FOLLOW_WITHIN_S

    def look(self) -> bool:
        """Read a piece of what is new. Returns whether there was any."""
        sizes = {rank: log.size() for rank, log in self._logs.items()}  # the copies have all this by now
        has_read = self._read_copies() or self._read_logs(sizes)
        for journal in self._journals.values():
            journal.flush()
        has_read |= self._read_values()
        self._publish()
        return has_read

    def finish(self) -> None:
        """Read all that is left once the ranks have ended, and write down that this was done."""
        while self.look():
            pass
        for (rank, _), stream in self._streams.items():
            self._take_dated(rank, stream.end_line())
        for rank, stream in self._log_streams.items():
            self._take_undated(rank, stream.end_line())
        for values in self._undated.values():
            for rank, value in values:
                self._store(rank, value)
        wait_for_room(self._spec.control / "output.json")
        while self.look():
            pass
        # mpirun brings the other hosts' output into the first host's log.
        is_shared = self._spec.launch == "mpi" and len(self._spec.hosts) > 1
        strays = {} if is_shared else self._in_logs - self._in_copies
        unmatched = self._spec.metrics.keys() - {*self._in_copies, *self._in_logs}
        account = {
            "is_copy_whole": not any(self._spec.printed.glob("*.unwritten")),
            "strays": {name: count for name, count in strays.items() if name in self._in_copies},
            "nearest": {name: self._patterns.nearest_line(name, self._ends_of_logs()) for name in unmatched},
        }
        with contextlib.suppress(OSError):
            write_json(self._spec.control / "output.json", account)

    def _read_copies(self) -> bool:
        for path in self._spec.printed.glob("rank*"):
            if not path.suffix:
                self._copies.setdefault(int(path.name[len("rank") :]), Tail(path))
        has_read = False
        for rank, copy in sorted(self._copies.items()):
            for line in copy.read_lines():
                has_read = True
                number, step, at, text = json.loads(line)
                self._take_dated(rank, self._streams[rank, number].write(text, step, at))
        return has_read

    def _read_logs(self, sizes: dict[int, int]) -> bool:
        has_read = False
        for rank, log in self._logs.items():
            if text := log.read(sizes[rank]).decode(errors="replace"):
                has_read = True
                self._take_undated(rank, self._log_streams[rank].write(text, None, time.time()))
        return has_read

    def _take_dated(self, rank: int, values: Iterable[Value]) -> None:
        for value in values:
            self._in_copies[value.name] += 1
            if self._undated.pop(value.name, None) and self._is_target(value.name):
                self._sighting = None  # those were printed before the first step, and the copy has them too
            self._store(rank, value)

    def _take_undated(self, rank: int, values: Iterable[Value]) -> None:
        for value in values:
            self._in_logs[value.name] += 1
            if value.name not in self._in_copies:
                self._undated[value.name].append((rank, value))
                if not isinstance(value.number, str):
                    self._judge(rank, value.name, value.number, None, value.time)

    def _store(self, rank: int, value: Value) -> None:
        """Write a value down, unless a progress bar is only showing it again."""
        if value.is_redraw and self._drawn.get((rank, value.name)) == value.number:
            return
        self._drawn[rank, value.name] = value.number
        if rank not in self._journals:
            self._journals[rank] = Journal(self._file_of(rank))
        self._journals[rank].add(metric_line(value.name, value.number, value.step, value.time))

    def _read_values(self) -> bool:
        has_read = False
        for rank, readings in self._readings.items():
            for line in map(json.loads, readings.read_lines()):
                has_read = True
                if line["value"] is not None:
                    self._judge(rank, line["name"], float(line["value"]), line["step"], line["time"])
        return has_read

    def _is_target(self, name: str) -> bool:
        return self._spec.until is not None and name == self._spec.until["metric"]

    def _judge(self, rank: int, name: str, value: float, step: int | None, at: float) -> None:
        until = self._spec.until
        if until is None or not self._is_target(name):
            return
        if self._sighting is None or rank < self._sighting.rank:
            self._sighting = Sighting(rank)
        if meets(until, value) and self._sighting == Sighting(rank):
            self._sighting = Sighting(rank, at, step)

    def _publish(self) -> None:
        if self._sighting and self._sighting != self._published:
            with contextlib.suppress(OSError):
                write_json(self._spec.control / "target.json", self._sighting._asdict())
                self._published = self._sighting

    def _ends_of_logs(self) -> str:
        pieces = []
        for log in list(self._logs.values())[:2]:
            for offset in (0, max(log.size() - _SEARCHED_FOR_NEAREST_BYTES, 0)):
                log.offset = offset
                pieces.append(log.read(offset + _SEARCHED_FOR_NEAREST_BYTES))
        return b"\n".join(pieces).decode(errors="replace")

    def _file_of(self, rank: int) -> Path:
        return self._spec.out / f"rank{rank}.metrics.jsonl"
