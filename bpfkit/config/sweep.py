"""The `sweep:` section: which values to try."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar, get_args

from msgspec import Struct, convert

from bpfkit.config.job import Limiter
from bpfkit.config.settings import Keys, read_clock, read_fields, read_name, read_power, variable_name
from bpfkit.config.units import parse_bandwidth, parse_duration, parse_size
from bpfkit.config.value import Value

T = TypeVar("T")

# Outside the section, `hosts`, `gpus` and `env` are the job's own, so these axes go by other names there.
_RENAMED = {"hosts": "num_hosts", "gpus": "gpus_per_host", "env": "variables"}


class Sweep(Struct, frozen=True, kw_only=True):
    """An empty axis is not swept. None on an axis is a point with no limit."""

    name: str | None = None
    repeats: int = 1
    seed: int = 0
    timeout_s: float = 3600  # per run
    patience_s: float = 1800  # with hosts that are out of reach or busy
    retries: int = 1
    limiter: Limiter | None = None  # None takes the job's

    bandwidth_bps: tuple[int | None, ...] = ()
    gpu_clock_mhz: tuple[int | None, ...] = ()
    gpu_power_w: tuple[int | None, ...] = ()
    hosts: tuple[int, ...] = ()  # how many
    gpus: tuple[int, ...] = ()  # how many per host
    cpus_per_gpu: tuple[float, ...] = ()
    memory_per_gpu_bytes: tuple[int, ...] = ()
    args: dict[str, tuple[str, ...]] = {}
    env: dict[str, tuple[str, ...]] = {}


def read_sweep(given: Mapping[str, Value]) -> Sweep:
    return convert(read_fields(given, SWEEP_KEYS), Sweep)


def as_overrides(settings: Mapping[str, object]) -> dict[str, object]:
    """From the flags of `bpfkit sweep`, or the arguments of `bpfkit.sweep`, to keys of bpfkit.yml."""
    keys = {_RENAMED.get(key, key): key for key in SWEEP_KEYS}
    section = {key: _with_words(settings[name]) for name, key in keys.items() if name in settings}
    return {name: value for name, value in settings.items() if name not in keys} | {"sweep": section}


def _with_words(axis: object) -> object:
    """In Python an axis is any iterable, and None on it is no limit."""
    if isinstance(axis, Mapping):
        return {name: values if isinstance(values, str) else _listed(values) for name, values in axis.items()}
    if isinstance(axis, Iterable) and not isinstance(axis, str):
        return ["unlimited" if value is None else value for value in axis]
    return axis


def _listed(values: object) -> list[str]:
    return [str(value) for value in values] if isinstance(values, Iterable) else [str(values)]


def _axis(value: Value, read: Callable[[Value], T]) -> tuple[T, ...]:
    return _distinct([item for group in value.items() for item in _split(group)], read)


def _split(value: Value) -> list[Value]:
    return [value.holding(value.holding(text).text()) for text in value.text().split(",")]


def _distinct(items: list[Value], read: Callable[[Value], T]) -> tuple[T, ...]:
    points: dict[T, Value] = {}
    for item in items:
        if (first := points.setdefault(read(item), item)) is not item:
            item.fail(f"{item.data!r} repeats {first.data!r}. Use repeats to run a point several times")
    return tuple(points)


def _or_unlimited(read: Callable[[Value], int]) -> Callable[[Value], int | None]:
    return lambda value: None if value.text().lower() in ("unlimited", "default") else read(value)


def _named_axes(value: Value, check_name: Callable[[str, Value], str]) -> dict[str, tuple[str, ...]]:
    """From {NAME: values} or NAME=A,B texts. The items of a YAML list may hold commas."""
    pairs = list(value.data.items()) if isinstance(value.data, dict) else []
    for item in [] if isinstance(value.data, dict) else value.items():
        name, equals, values = item.text().partition("=")
        if not equals:
            item.fail(f"{name!r} has no values. Write {name}=A,B")
        pairs.append((name.strip(), item.holding(values)))
    axes: dict[str, tuple[str, ...]] = {}
    for name, axis in pairs:
        if check_name(name, axis) in axes:
            axis.fail(f"{name!r} is given twice")
        axes[name] = _distinct(_split(axis) if isinstance(axis.data, str) else axis.items(), Value.verbatim)
        if not axes[name]:
            axis.fail("the list of values is empty")
    return axes


def _argument_name(name: str, at: Value) -> str:
    if len(name.split()) != 1:
        at.fail(f"{name!r} is not an argument's name. Write one such as --batch-size")
    return name


SWEEP_KEYS: Keys = {
    "name": ("name", read_name),
    "repeats": ("repeats", lambda value: value.integer(1, 10_000)),
    "seed": ("seed", lambda value: value.integer(0, 2**63 - 1)),
    "timeout": ("timeout_s", lambda value: value.parse(parse_duration)),
    "patience": ("patience_s", lambda value: value.parse(parse_duration)),
    "retries": ("retries", lambda value: value.integer(0, 100)),
    "limiter": ("limiter", lambda value: value.choice(get_args(Limiter))),
    "bandwidth": ("bandwidth_bps", lambda value: _axis(value, lambda item: item.parse(parse_bandwidth))),
    "gpu_clock": ("gpu_clock_mhz", lambda value: _axis(value, _or_unlimited(read_clock))),
    "gpu_power": ("gpu_power_w", lambda value: _axis(value, _or_unlimited(read_power))),
    "hosts": ("hosts", lambda value: _axis(value, Value.integer)),
    "gpus": ("gpus", lambda value: _axis(value, Value.integer)),
    "cpus_per_gpu": ("cpus_per_gpu", lambda value: _axis(value, Value.number)),
    "memory_per_gpu": ("memory_per_gpu_bytes", lambda value: _axis(value, lambda i: i.parse(parse_size))),
    "args": ("args", lambda value: _named_axes(value, _argument_name)),
    "env": ("env", lambda value: _named_axes(value, variable_name)),
}
