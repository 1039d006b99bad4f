"""Fits text into the room that it has, by its measured width in the figure's font."""

import itertools
import math
import re
from collections.abc import Sequence

from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.container import ErrorbarContainer
from matplotlib.font_manager import FontProperties
from matplotlib.text import Annotation, Text
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Bbox

POINTS_PER_INCH = 72
LINE_HEIGHT = 1.25  # in font sizes
_SLACK = 1.02
_LONGEST_SLANTED = 7.5  # in font sizes, as the next two
_LONGEST_UPRIGHT = 11
_GAP = 0.6


def size_of(share: float = 1) -> float:
    """Give a size in points, as a share of the font's."""
    return share * float(rcParams["font.size"])


def width_of(text: str, size: float) -> float:
    """Measure the widest line, in points."""
    font = FontProperties(size=size)
    widths = (text_to_path.get_text_width_height_descent(line, font, False)[0] for line in text.splitlines())
    return _SLACK * float(max(widths, default=0))


def wrapped(text: str, room: float, size: float) -> str:
    """Break a text into lines of `room` points, with the signs that a paper would print."""
    text = text.replace(" <= ", " \u2264 ").replace(" >= ", " \u2265 ")
    if width_of(text, size) <= room:
        return text
    lines: list[str] = []
    for word in re.split(r"(?<!, log)\s+", text.strip()):  # "log scale" stays together
        if lines and width_of(f"{lines[-1]} {word}", size) <= room:
            lines[-1] += f" {word}"
        else:
            lines += _broken(word, room, size)
    return "\n".join(lines)


def _broken(word: str, room: float, size: float) -> list[str]:
    """Break a word that is too long for a line, after a dash or the like if it has one."""
    if len(word) == 1 or (width := width_of(word, size)) <= room:
        return [word]
    end = max(1, int(len(word) * room / width))
    while end > 1 and width_of(word[:end], size) > room:
        end -= 1
    end = next((at for at in range(end, end // 2, -1) if word[at - 1] in "-_/=,."), end)
    return [word[:end], *_broken(word[end:], room, size)]


def set_ticks(axes: Axes, ticks: dict[float, str], room: float, *, may_skip: bool) -> None:
    """Label the horizontal axis, which is `room` points long, so that no two labels touch.

    Numbers may be skipped. Names are wrapped or turned.
    """
    left, right = axes.get_xlim()
    centres = [room * (place - left) / (right - left) for place in ticks]
    slot = min((abs(b - a) for a, b in itertools.pairwise(centres)), default=room)
    size, labels = size_of(), list(ticks.values())
    turn, side = 0, "center"
    if may_skip:
        labels = _skipping(labels, centres, size)
    elif all(width_of(word, size) + _GAP * size <= slot for label in labels for word in label.split()):
        labels = [wrapped(label, slot - _GAP * size, size) for label in labels]
    elif slot > 2.2 * size and all(width_of(label, size) <= _LONGEST_SLANTED * size for label in labels):
        labels, turn, side = [" ".join(label.split()) for label in labels], 35, "right"
    else:
        labels, turn = [wrapped(label, _LONGEST_UPRIGHT * size, size) for label in labels], 90
        if LINE_HEIGHT * size * max(label.count("\n") + 1 for label in labels) > slot:
            labels, size = (
                [" ".join(label.split()) for label in ticks.values()],
                min(size, slot / LINE_HEIGHT),
            )
    mode = "anchor" if side == "right" else "default"
    axes.set_xticks(list(ticks), labels, rotation=turn, ha=side, rotation_mode=mode, fontsize=size)


def _skipping(labels: Sequence[str], centres: Sequence[float], size: float) -> list[str]:
    """Keep the last label, which may be `unlimited`, and the others as far as there is room."""
    kept: dict[int, float] = {}
    for at in (len(labels) - 1, *range(len(labels) - 1)):
        half = (width_of(labels[at], size) + _GAP * size) / 2
        if all(abs(centres[at] - centres[other]) >= half + its for other, its in kept.items()):
            kept[at] = half
    return [label if at in kept else "" for at, label in enumerate(labels)]


def keep_apart(axes: Axes) -> None:
    """Move each note in a panel to a free side of its point. One with no room is left to the tables."""
    frame, pixels = axes.get_window_extent().padded(1), axes.figure.dpi / POINTS_PER_INCH
    marks = (
        xy for bars in axes.containers if isinstance(bars, ErrorbarContainer) for xy in bars[0].get_xydata()
    )
    centres = [axes.transData.transform(xy) for xy in marks if math.isfinite(xy[1])]
    taken = [Bbox([centre, centre]).padded(2 * pixels) for centre in centres]

    frame.x1 = axes.figure.bbox.x1

    def is_free(text: Text) -> bool:
        box = text.get_window_extent()
        return frame.contains(*box.p0) and frame.contains(*box.p1) and not box.count_overlaps(taken)

    for text in filter(Text.get_visible, axes.texts):
        if isinstance(text, Annotation):
            aside = text.get_window_extent().width / pixels / 2 + 4
            for place in (text.xyann, (aside, -2), (-aside, -2), (0, -size_of(1.3))):
                text.xyann = place
                if is_free(text):
                    break
        if is_free(text):
            taken.append(text.get_window_extent())
        else:
            text.set_visible(False)
