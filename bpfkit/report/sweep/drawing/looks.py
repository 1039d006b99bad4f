"""The colour and the marker of a curve. Each means one thing in all of a study's figures."""

from typing import Any

from matplotlib import colormaps
from matplotlib.colors import to_hex

from bpfkit.config.axes import Point
from bpfkit.report.sweep.curves import curve_axes
from bpfkit.report.sweep.study import Study
from bpfkit.ui.figure_style import COLOURS, MARKERS

Look = dict[str, Any]

ALONE: Look = {"color": "#22384F", "marker": "o"}  # of a curve that stands for no level
_SECOND_MARKERS = "p>hd*8H"
_LIGHTEST_SHADE = 0.5


def look_of(study: Study, levels: Point) -> Look:
    """Give the levels of the first axis of curves the colours, and those of the second shades of purple."""
    for rank, axis in enumerate(curve_axes(study)):
        if axis in levels:
            at, last = study.axes[axis].index(levels[axis]), len(study.axes[axis]) - 1
            if rank == 0:
                return {"color": COLOURS[at % len(COLOURS)], "marker": MARKERS[at % len(MARKERS)]}
            shade = colormaps["Purples"](_LIGHTEST_SHADE + (1 - _LIGHTEST_SHADE) * at / last)
            return {"color": to_hex(shade), "marker": _SECOND_MARKERS[at % len(_SECOND_MARKERS)]}
    return ALONE


def look_of_method(study: Study, point: Point) -> Look:
    method = study.method_axis
    return look_of(study, {method: point[method]}) if method and method in point else ALONE
