"""A sweep's axes, their points, and the order of the runs. Pure."""

import hashlib
import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from bpfkit.common.format import format_rate, format_size
from bpfkit.common.record import HIDDEN, without_secrets
from bpfkit.config.sweep import Sweep
from bpfkit.errors import InputError

# An axis goes by its column in results.csv. None is a value: no limit.
Value = float | str | None
Point = Mapping[str, Value]
Axes = Mapping[str, Sequence[Value]]

BANDWIDTH, CLOCK, POWER = "bandwidth_bps", "gpu_clock_mhz", "gpu_power_w"
HOSTS, GPUS = "hosts", "gpus_per_host"
CORES, MEMORY = "cpus_per_gpu", "memory_per_gpu_bytes"
ARGUMENT, VARIABLE = "arg:", "env:"  # followed by the name

MOST_RUNS = 10_000
_TITLES = {
    BANDWIDTH: "bandwidth",
    CLOCK: "GPU clock",
    POWER: "power limit",
    HOSTS: "hosts",
    GPUS: "GPUs per host",
    CORES: "cores per GPU",
    MEMORY: "memory per GPU",
}
_SINGULARS = {HOSTS: "host", GPUS: "GPU per host", CORES: "core per GPU"}
_UNITS = {CLOCK: " MHz", POWER: " W"}


class Trial(NamedTuple):
    """One of a point's repeats, which count from 1."""

    point: Point
    repeat: int

    @property
    def key(self) -> str:
        return f"{key_of(self.point)} {self.repeat}"


def axes_of(sweep: Sweep) -> Axes:
    given: Axes = {
        BANDWIDTH: sweep.bandwidth_bps,
        CLOCK: sweep.gpu_clock_mhz,
        POWER: sweep.gpu_power_w,
        HOSTS: sweep.hosts,
        GPUS: sweep.gpus,
        CORES: sweep.cpus_per_gpu,
        MEMORY: sweep.memory_per_gpu_bytes,
        **{ARGUMENT + name: values for name, values in sweep.args.items()},
        **{VARIABLE + name: values for name, values in sweep.env.items()},
    }
    axes = {axis: values for axis, values in given.items() if values}
    if not axes and sweep.repeats == 1:
        raise InputError(
            "there is nothing to sweep; give an axis such as --bandwidth 1,10,unlimited or "
            "--arg batch-size=16,32, or `sweep:` in bpfkit.yml"
        )
    if (count := sweep.repeats * math.prod(map(len, axes.values()))) > MOST_RUNS:
        raise InputError(f"that makes {count:,} runs, and a sweep holds {MOST_RUNS:,}; list fewer values")
    for axis, values in axes.items():
        if HIDDEN in without_secrets(values):
            raise InputError(f"a value of {title(axis)} looks like a secret, and would be in every result")
    return axes


def combinations(axes: Axes) -> Iterator[Point]:
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))


def as_run(point: Point) -> Point:
    """One host has no link to limit, so all its rates are one point."""
    return {**point, BANDWIDTH: None} if point.get(HOSTS) == 1 and BANDWIDTH in point else point


def points_of(axes: Axes) -> list[Point]:
    return list({key_of(point): point for point in map(as_run, combinations(axes))}.values())


def key_of(point: Point) -> str:
    return json.dumps(point, sort_keys=True)


def schedule(points: Iterable[Point], repeats: int, seed: int) -> list[Trial]:
    """Round after round of all points, each shuffled anew, so that a drift of the hosts favours no point.

    A trial's place follows from itself and the seed: adding a value leaves the others in their order.
    """
    trials = (Trial(point, repeat) for point in points for repeat in range(1, repeats + 1))
    return sorted(trials, key=lambda t: (t.repeat, hashlib.sha256(f"{seed} {t.key}".encode()).digest()))


def as_number(value: Value) -> float | None:
    """No limit is above every limit, and an argument such as 1e-3 is a number too."""
    if isinstance(value, str):
        is_number = re.fullmatch(r"[-+]?(\d{1,30}\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", value, re.ASCII)
        return float(value) if is_number else None
    return math.inf if value is None else value


def in_order(values: Iterable[Value]) -> list[Value]:
    """Distinct values: numbers from low to high, and words as they were given."""
    distinct = list(dict.fromkeys(values))
    if any(as_number(value) is None for value in distinct):
        return distinct
    return sorted(distinct, key=lambda value: as_number(value) or 0)


def title(axis: str) -> str:
    return _TITLES.get(axis) or axis.partition(":")[2]


def slug(axis: str) -> str:
    """For the name of a file."""
    name = title(axis).lower() if axis in _TITLES else title(axis)
    return re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:40] or "argument"


def amount(axis: str, value: Value) -> str:
    if isinstance(value, str):
        return value or '""'
    if value is None:
        return "default" if axis in _UNITS else "unlimited"
    if axis in (BANDWIDTH, MEMORY):
        return format_rate(value) if axis == BANDWIDTH else format_size(value)
    return f"{value:g}{_UNITS.get(axis, '')}"


def describe(point: Point) -> str:
    """Such as `10 Gbit/s, 2 hosts, --batch-size=32`."""

    def phrase(axis: str, value: Value) -> str:
        shown = amount(axis, value)
        if axis not in _TITLES:
            return f"{title(axis)}={shown}"
        if value is None:
            return f"{shown} {title(axis)}"
        if axis == MEMORY:
            return f"{shown} per GPU"
        if axis in _SINGULARS:
            return f"{shown} {_SINGULARS[axis] if value == 1 else title(axis)}"
        return shown

    return ", ".join(phrase(axis, value) for axis, value in point.items()) or "the job"
