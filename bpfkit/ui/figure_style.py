"""The look that all figures share, and their way into PNG and PDF. Importing this loads matplotlib."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure

from bpfkit.common.spelling import suggestion
from bpfkit.errors import InputError
from bpfkit.storage import write_atomically

# Okabe and Ito's colours, which colour-blind readers can tell apart, and three more.
BLUE = "#0072B2"
VERMILION = "#D55E00"
ORANGE = "#E69F00"
GREY = "#777777"
COLOURS = (BLUE, VERMILION, "#009E73", "#CC79A7", ORANGE, "#56B4E9", "#000000", GREY, "#882255", "#999933")
MARKERS = "os^DvP<"  # These tell curves apart in a grey print.

_DOTS_PER_INCH = 300
_KINDS_OF_FONT = ("serif", "sans-serif", "monospace")
_FONT_FOR_THE_REST = "DejaVu Sans"  # for the signs that another lacks; it comes with matplotlib
_STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": "medium",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#E3E3E3",
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "legend.fontsize": 7,
    "legend.columnspacing": 1.2,
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # Publishers refuse Type 3.
    "text.hinting": "no_hinting",  # so that text is as wide in the PNG and the PDF as where it was laid out
    "text.parse_math": False,
    "text.usetex": False,
}


class Images(NamedTuple):
    """One figure, in both formats."""

    png: bytes
    pdf: bytes

    def write(self, folder: Path, name: str) -> list[Path]:
        png, pdf = folder / f"{name}.png", folder / f"{name}.pdf"
        write_atomically(png, self.png)
        write_atomically(pdf, self.pdf)
        return [png, pdf]


def installed_font(name: str) -> str:
    """Spell a font's name as matplotlib does, which would quietly take another for one that it lacks."""
    fonts = font_manager.fontManager

    def known() -> dict[str, str]:
        names = (*_KINDS_OF_FONT, *sorted(font.name for font in fonts.ttflist))
        return {one.lower(): one for one in names}

    if name.lower() not in known():  # it may have been installed after matplotlib made its list
        for path in set(font_manager.findSystemFonts()) - {font.fname for font in fonts.ttflist}:
            with suppress(OSError, RuntimeError, NotImplementedError):
                fonts.addfont(path)
    if name.lower() not in known():
        raise InputError(f"the font {name!r} is not installed. {suggestion(name, known().values())}")
    return known()[name.lower()]


@contextmanager
def figure_style(font: str | None = None, size: float | None = None) -> Iterator[None]:
    """Apply the style to the figures that are built and rendered in the block."""
    style = _STYLE | ({"font.size": size} if size else {})
    if font:
        style["font.family"] = [installed_font(font), _FONT_FOR_THE_REST]
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def render(figure: Figure) -> Images:
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", dpi=_DOTS_PER_INCH)
    figure.set_layout_engine("none")  # laying it out again would take as long as drawing it
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Images(png.getvalue(), pdf.getvalue())
