"""The strip above a panel, off its scale, that counts the repeats with no figure."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.transforms import ScaledTranslation, blended_transform_factory

from bpfkit.report.sweep.drawing.lettering import POINTS_PER_INCH, size_of
from bpfkit.report.sweep.drawing.looks import Look
from bpfkit.report.sweep.drawing.sheet import SMALL
from bpfkit.report.sweep.targets import DIVERGED, GIVEN_UP, NOT_REACHED, WITHHELD, Misses

_ROW_HEIGHT = 1.3  # in font sizes
_COUNTS: dict[str, Callable[[Misses], int]] = {
    NOT_REACHED: lambda misses: misses.not_reached,
    DIVERGED: lambda misses: misses.diverged,
    WITHHELD: lambda misses: misses.withheld,
    GIVEN_UP: lambda misses: misses.given_up,
}


class Missed(NamedTuple):
    curve: int  # which of the panel's
    place: float
    look: Look
    misses: Misses


def rows_for(every: Sequence[Missed]) -> Mapping[tuple[str, int], int]:
    """Give each kind of miss a row for each curve that has it, so that no two counts meet."""
    curves = sorted({one.curve for one in every})
    found = {(kind, one.curve) for one in every for kind, count in _COUNTS.items() if count(one.misses)}
    ordered = [(kind, curve) for kind in _COUNTS for curve in curves if (kind, curve) in found]
    return {row: at for at, row in enumerate(ordered)}


def draw_strip(
    axes: Axes, missed: Sequence[Missed], rows: Mapping[tuple[str, int], int], *, is_labelled: bool
) -> Axes:
    corner = ScaledTranslation(0, 1, axes.transAxes)  # type: ignore[arg-type]  # the stubs are too narrow
    place = blended_transform_factory(axes.transAxes, axes.figure.dpi_scale_trans + corner)
    inches = len(rows) * size_of(_ROW_HEIGHT) / POINTS_PER_INCH
    strip = axes.inset_axes((0, 0.07, 1, inches), transform=place, facecolor="#F1F1F1")
    strip.set(xlim=axes.get_xlim(), ylim=(len(rows) - 0.5, -0.5), xticks=[])
    kinds = [kind if is_labelled else "" for kind, _ in rows]
    strip.set_yticks(range(len(rows)), kinds, fontsize=size_of(SMALL))
    strip.tick_params(length=0, pad=8)
    strip.spines[:].set_visible(False)
    for (kind, curve), row in rows.items():
        counts = [
            (one, count) for one in missed if one.curve == curve and (count := _COUNTS[kind](one.misses))
        ]
        for one, count in counts:
            words = f"{count}/{one.misses.runs}"
            left = -size_of(SMALL) * (0.3 * len(words) + 0.6) / POINTS_PER_INCH
            beside = strip.transData + ScaledTranslation(left, 0, axes.figure.dpi_scale_trans)
            strip.plot([one.place], [row], transform=beside, clip_on=False, **one.look)  # whose count it is
            strip.text(one.place, row, words, ha="center", va="center_baseline", fontsize=size_of(SMALL))
    return strip
