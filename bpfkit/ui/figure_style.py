"""The look that all figures share, and their way into PNG and PDF. Importing this loads matplotlib."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure

from bpfkit.storage import write_atomically

# Okabe and Ito's colours, which colour-blind readers can tell apart, and three more.
BLUE = "#0072B2"
VERMILION = "#D55E00"
ORANGE = "#E69F00"
GREY = "#777777"
COLOURS = (BLUE, VERMILION, "#009E73", "#CC79A7", ORANGE, "#56B4E9", "#000000", GREY, "#882255", "#999933")
MARKERS = "os^DvP<"  # These tell curves apart in a grey print.

_DOTS_PER_INCH = 300
_STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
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


@contextmanager
def figure_style() -> Iterator[None]:
    """Apply the style to the figures that are built and rendered in the block."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def render(figure: Figure) -> Images:
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", dpi=_DOTS_PER_INCH)
    figure.set_layout_engine("none")  # laying it out again would take as long as drawing it
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Images(png.getvalue(), pdf.getvalue())
