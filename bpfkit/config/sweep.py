"""The `sweep:` section: which levels to try, and how."""

from collections.abc import Iterable, Mapping

from msgspec import Struct, convert
from msgspec.structs import replace

from bpfkit.common.parse import parse_duration
from bpfkit.config.axes import Level, PerHostAxis, all_axes
from bpfkit.config.axes.arguments import Arguments
from bpfkit.config.axes.bandwidth_trace import Traces
from bpfkit.config.settings import Keys, read_fields, read_limiter, read_name
from bpfkit.config.value import Value
from bpfkit.outages import USUAL_PATIENCE_S
from bpfkit.protocol.timeline import BandwidthTrace


def _argument_name(value: Value) -> str:
    Arguments().check_name(value.text(), value)
    return value.text()


_SETTINGS: Keys = {
    "name": ("name", read_name),
    "repeats": ("repeats", lambda value: value.integer(1, 10_000)),
    "seed": ("seed", lambda value: value.integer(0, 2**63 - 1)),
    "seed_arg": ("seed_arg", _argument_name),
    "timeout": ("timeout_s", lambda value: value.parse(parse_duration)),
    "patience": ("patience_s", lambda value: value.parse(parse_duration)),
    "retries": ("retries", lambda value: value.integer(0, 100)),
    "limiter": ("limiter", read_limiter),
}
SWEEP_KEYS = (*_SETTINGS, *(axis.key for axis in all_axes()))


class Sweep(Struct, frozen=True, kw_only=True):
    name: str | None = None
    repeats: int = 1
    seed: int = 0  # of the order of the runs
    seed_arg: str | None = None  # the job's argument that gets the repeat's number
    timeout_s: float | None = None  # per run; None takes the job's, or else an hour
    patience_s: float = USUAL_PATIENCE_S  # with hosts that are out of reach or busy, and with their scheduler
    retries: int = 1
    limiter: str | None = None  # None takes the job's
    axes: dict[str, tuple[Level, ...]] = {}  # by column
    trace_files: Value | None = None  # until `with_traces` has read them
    traces: dict[str, BandwidthTrace] = {}  # by their level

    def with_traces(self) -> "Sweep":
        """Read the files of the axis of traces. Only a sweep that runs needs them, and not an artifact's."""
        if self.trace_files is None:
            return self
        return replace(self, traces=Traces().read_traces(self.trace_files), trace_files=None)


def read_sweep(given: Mapping[str, Value]) -> Sweep:
    axes: dict[str, tuple[Level, ...]] = {}
    for axis in all_axes():
        if axis.key in given:
            axes |= axis.read(given[axis.key])
    sweep = convert(read_fields(given, _SETTINGS), Sweep)
    if sweep.seed_arg:
        names = (column.removeprefix(Arguments.column) for column in axes if Arguments().owns(column))
        if sweep.seed_arg.lstrip("-") in (name.lstrip("-") for name in names):
            given["seed_arg"].fail(
                f"{sweep.seed_arg!r} is also an axis. Leave the axis out, and give --repeats for more seeds"
            )
    axes = {column: levels for column, levels in axes.items() if levels}
    return replace(sweep, axes=axes, trace_files=given.get(Traces.key))


def as_overrides(settings: Mapping[str, object]) -> dict[str, object]:
    """Turn the flags of `bpfkit sweep`, or the arguments of `bpfkit.sweep`, into keys of bpfkit.yml."""
    keys = {key: key for key in _SETTINGS} | {axis.parameter: axis.key for axis in all_axes()}
    by_host = [axis.key for axis in all_axes() if isinstance(axis, PerHostAxis)]
    section = {
        key: with_words(settings[name], is_by_host=key in by_host)
        for name, key in keys.items()
        if name in settings
    }
    return {name: value for name, value in settings.items() if name not in keys} | {"sweep": section}


def with_words(levels: object, *, is_by_host: bool = False) -> object:
    """Spell an axis from Python as a file would. It may be any iterable, and None on it is no limit."""
    if isinstance(levels, Mapping) and is_by_host:
        return {hosts: with_words(listed) for hosts, listed in levels.items()}
    if isinstance(levels, Mapping):
        return {name: texts if isinstance(texts, str) else _listed(texts) for name, texts in levels.items()}
    if isinstance(levels, Iterable) and not isinstance(levels, str):
        return ["unlimited" if level is None else level for level in levels]
    return levels


def _listed(levels: object) -> list[str]:
    return [str(level) for level in levels] if isinstance(levels, Iterable) else [str(levels)]
