"""Reads `--baseline`: the levels that the other points are set against."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from bpfkit.common.format import first_few
from bpfkit.common.spelling import suggestion
from bpfkit.config.axes import Level, Point, axis_of, slug
from bpfkit.errors import InputError
from bpfkit.report.sweep.levels import SWEEP, is_named
from bpfkit.sweeps import grid
from bpfkit.sweeps.journal import Journal, is_sweep

# "method=ddp", "ddp", several of those, or {"method": "ddp"}.
Choice = str | Sequence[str] | Mapping[str, object]


def read_baseline(choice: Choice, axes: grid.Axes) -> Point:
    if not axes:
        raise InputError("a baseline is a level of an axis, and this sweep has no axis")
    pairs: Iterable[tuple[str, Level]]
    if isinstance(choice, Mapping):
        pairs = [_named(name, "unlimited" if v is None else str(v), axes) for name, v in choice.items()]
    else:
        pairs = [_typed(text, axes) for text in ([choice] if isinstance(choice, str) else choice)]
    baseline: dict[str, Level] = {}
    for axis, level in pairs:
        if baseline.setdefault(axis, level) != level:
            raise InputError(f"the baseline has two levels of {_name(axis)}; give one")
    return baseline


def check_baseline(choice: Choice | None, axes: grid.Axes, folder: Path) -> None:
    """Refuse a wrong baseline before a sweep runs. It may be a level that the sweep has from before."""
    if choice:
        earlier = Journal.open(folder).state.axes if is_sweep(folder) else {}
        known = {axis: grid.in_order([*earlier.get(axis, []), *levels]) for axis, levels in axes.items()}
        read_baseline(choice, known)


def _typed(text: str, axes: grid.Axes) -> tuple[str, Level]:
    alone = [(axis, level) for axis in axes if is_named(axis) for level in _matches(text, axis, axes[axis])]
    if len(alone) == 1:
        return alone[0]
    name, equals, value = text.partition("=")
    if not equals:
        axis = next(filter(is_named, axes), next(iter(axes)))
        example = f"{_name(axis)}={_spelled(axis, axes[axis][0])}" if axes[axis] else "method=ddp"
        raise InputError(f"the baseline {text!r} is not AXIS=LEVEL; write one such as {example!r}")
    return _named(name, value, axes)


def _named(name: str, value: str, axes: grid.Axes) -> tuple[str, Level]:
    found = [name] if name in axes else [axis for axis in axes if slug(name).lower() in _spellings(axis)]
    if not found:
        raise InputError(f"the baseline's {name!r} is no axis here. {suggestion(name, map(_name, axes))}")
    if len(found) > 1:
        raise InputError(f"the baseline's {name!r} fits several axes; write {' or '.join(found)}")
    axis = found[0]
    levels = _matches(value, axis, axes[axis])
    if len(levels) != 1:
        known = first_few([_spelled(axis, level) for level in axes[axis]], 40)
        raise InputError(f"the baseline's {value!r} is no level of {_name(axis)}. Choose from: {known}")
    return axis, levels[0]


def _matches(text: str, axis: str, levels: Sequence[Level]) -> list[Level]:
    if text in levels:
        return [text]
    text = text.strip()
    if is_named(axis):
        number = grid.as_number(text)
        if number is not None:
            return [level for level in levels if grid.as_number(level) == number]
        return [level for level in levels if str(level).lower() == text.lower()]
    with suppress(InputError):  # the caller lists the levels, which helps more
        wanted = axis_of(axis).parse(text)
        return [level for level in levels if level == wanted]
    return []


def _name(axis: str) -> str:
    if axis == SWEEP:
        return SWEEP
    return grid.title(axis) if is_named(axis) else axis_of(axis).flag.removeprefix("--")


def _spellings(axis: str) -> set[str]:
    return {slug(name).lower() for name in (axis, _name(axis))}


def _spelled(axis: str, level: Level) -> str:
    return str(level) if axis == SWEEP else grid.amount(axis, level)
