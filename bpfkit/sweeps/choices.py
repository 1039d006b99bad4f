"""Reads AXIS=LEVEL, as `--baseline` and `--rerun` take it. `whose` names the choice in errors."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from bpfkit.common.format import first_few
from bpfkit.common.spelling import suggestion
from bpfkit.config.axes import Level, axis_of, slug
from bpfkit.errors import InputError
from bpfkit.sweeps import grid

SWEEP = "sweep"  # the axis, and the column, that tells the sweeps of a combined report apart

# "method=ddp", "ddp", several of those, or {"method": "ddp"}.
Choice = str | Sequence[str] | Mapping[str, object]


def is_named(axis: str) -> bool:
    """Whether the levels are the user's own texts, as those of `--arg` are."""
    return axis == SWEEP or axis_of(axis).column != axis


def read_levels(choice: Choice, axes: grid.Axes, whose: str) -> list[tuple[str, Level]]:
    if not axes:
        raise InputError(f"a {whose} is a level of an axis, and this sweep has no axis")
    if isinstance(choice, Mapping):
        return [
            level_named(axis_named(name, axes, whose), "unlimited" if v is None else str(v), axes, whose)
            for name, v in choice.items()
        ]
    return [_typed(text, axes, whose) for text in ([choice] if isinstance(choice, str) else choice)]


def axes_called(name: str, axes: grid.Axes) -> list[str]:
    return [name] if name in axes else [axis for axis in axes if slug(name).lower() in _spellings(axis)]


def axis_named(name: str, axes: grid.Axes, whose: str) -> str:
    found = axes_called(name, axes)
    if not found:
        raise InputError(f"the {whose}'s {name!r} is no axis here. {suggestion(name, map(name_of, axes))}")
    if len(found) > 1:
        raise InputError(f"the {whose}'s {name!r} fits several axes; write {' or '.join(found)}")
    return found[0]


def level_named(axis: str, text: str, axes: grid.Axes, whose: str) -> tuple[str, Level]:
    levels = matches(text, axis, axes[axis])
    if len(levels) != 1:
        known = first_few([spelled(axis, level) for level in axes[axis]], 40)
        raise InputError(f"the {whose}'s {text!r} is no level of {name_of(axis)}. Choose from: {known}")
    return axis, levels[0]


def matches(text: str, axis: str, levels: Sequence[Level]) -> list[Level]:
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


def name_of(axis: str) -> str:
    if axis == SWEEP:
        return SWEEP
    return grid.title(axis) if is_named(axis) else axis_of(axis).flag.removeprefix("--")


def spelled(axis: str, level: Level) -> str:
    return str(level) if axis == SWEEP else grid.amount(axis, level)


def _typed(text: str, axes: grid.Axes, whose: str) -> tuple[str, Level]:
    alone = [(axis, level) for axis in axes if is_named(axis) for level in matches(text, axis, axes[axis])]
    if len(alone) == 1:
        return alone[0]
    name, equals, value = text.partition("=")
    if not equals:
        axis = next(filter(is_named, axes), next(iter(axes)))
        example = f"{name_of(axis)}={spelled(axis, axes[axis][0])}" if axes[axis] else "method=ddp"
        raise InputError(f"the {whose} {text!r} is not AXIS=LEVEL; write one such as {example!r}")
    return level_named(axis_named(name, axes, whose), value, axes, whose)


def _spellings(axis: str) -> set[str]:
    return {slug(name).lower() for name in (axis, name_of(axis))}
