"""A sweep's points, the order of their runs, and their names. Pure."""

import hashlib
import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from bpfkit.config.axes import Level, Point, Variation, all_axes, axis_of
from bpfkit.config.axes.hosts import Hosts
from bpfkit.config.job import Job
from bpfkit.config.sweep import Sweep
from bpfkit.errors import InputError
from bpfkit.protocol.jobs import HostCheck
from bpfkit.protocol.timeline import BandwidthTrace
from bpfkit.records.redaction import is_credential

Axes = Mapping[str, Sequence[Level]]  # by column

HOSTS = Hosts.column
MOST_RUNS = 10_000


class Trial(NamedTuple):
    """One of a point's repeats, which count from 1."""

    point: Point
    repeat: int

    @property
    def key(self) -> str:
        return f"{key_of(self.point)} {self.repeat}"


def axes_of(sweep: Sweep) -> Axes:
    if not sweep.axes and sweep.repeats == 1:
        raise InputError(
            "there is nothing to sweep; give an axis such as --bandwidth 1,10,unlimited or "
            "--arg batch-size=16,32, or `sweep:` in bpfkit.yml"
        )
    if (count := sweep.repeats * math.prod(map(len, sweep.axes.values()))) > MOST_RUNS:
        raise InputError(f"that makes {count:,} runs, and a sweep holds {MOST_RUNS:,}; list fewer values")
    for column, levels in sweep.axes.items():
        if any(is_credential(column.partition(":")[2], str(level)) for level in levels):
            raise InputError(f"a value of {title(column)} looks like a secret, and would be in every result")
    return sweep.axes


def combinations(axes: Axes) -> Iterator[Point]:
    return (dict(zip(axes, levels, strict=True)) for levels in itertools.product(*axes.values()))


def as_run(point: Point) -> Point:
    """Give the point that stands for this one. One host has no link to limit, so all its rates are one."""
    if point.get(HOSTS) != 1:
        return point
    return {column: None if axis_of(column).needs_link else level for column, level in point.items()}


def points_of(axes: Axes) -> list[Point]:
    return list({key_of(point): point for point in map(as_run, combinations(axes))}.values())


def fields_of(columns: Iterable[str]) -> set[str]:
    """Name what columns vary, also where that is on some hosts only."""
    return {axis_of(column).column for column in columns}


def key_of(point: Point) -> str:
    return json.dumps(point, sort_keys=True)


def vary(
    job: Job, point: Point, survey: Mapping[str, HostCheck], traces: Mapping[str, BandwidthTrace] = {}
) -> Variation:
    """Make a point's job, and choose its hosts from those of the survey."""
    variation = Variation(job, survey, traces)
    for axis in all_axes():
        if any(map(axis.owns, point)):
            variation = axis.apply(variation, point)
    return variation


def schedule(points: Iterable[Point], repeats: int, seed: int) -> list[Trial]:
    """Order the runs in rounds of all points, each shuffled anew, so that a drift of the hosts favours none.

    A trial's place follows from itself and the seed: adding a level leaves the others in their order.
    """
    trials = (Trial(point, repeat) for point in points for repeat in range(1, repeats + 1))
    return sorted(trials, key=lambda t: (t.repeat, hashlib.sha256(f"{seed} {t.key}".encode()).digest()))


def as_number(level: Level) -> float | None:
    """Place a level on a scale. No limit is above every limit, and an argument such as 1e-3 is a number."""
    if isinstance(level, str):
        is_number = re.fullmatch(r"[-+]?(\d{1,30}\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", level, re.ASCII)
        return float(level) if is_number else None
    return math.inf if level is None else level


def in_order(levels: Iterable[Level]) -> list[Level]:
    """Sort distinct levels: numbers from low to high, and words as they were given."""
    distinct = list(dict.fromkeys(levels))
    if any(as_number(level) is None for level in distinct):
        return distinct
    return sorted(distinct, key=lambda level: as_number(level) or 0)


def title(column: str) -> str:
    return axis_of(column).title_of(column)


def slug(column: str) -> str:
    return axis_of(column).slug_of(column)


def amount(column: str, level: Level) -> str:
    return axis_of(column).amount(level)


def describe(point: Point) -> str:
    """Word a point, as in `10 Gbit/s, 2 hosts, --batch-size=32`."""
    return ", ".join(axis_of(column).phrase(column, level) for column, level in point.items()) or "the job"
