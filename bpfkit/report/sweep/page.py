"""The HTML page of a sweep."""

import base64
import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

from bpfkit.report.sweep import tables
from bpfkit.report.sweep.methods import methods
from bpfkit.sweeps.results import Results
from bpfkit.ui import html
from bpfkit.ui.html import Html, section, tag

if TYPE_CHECKING:
    from bpfkit.report.sweep.figures import Drawn

_PIXELS_PER_INCH = 145  # two figures of a column's width side by side


def sweep_page(results: Results, figures: Sequence["Drawn"]) -> str:
    points = tables.points(results)
    runs = tables.runs(results)
    gallery = tag("div", map(_figure, figures), style="display:flex;flex-wrap:wrap;gap:20px 32px")
    return html.document(
        points.title,
        html.remarks([shlex.join(results.journal.state.identity.job["command"])]),
        html.verdict_box(tables.verdict(results), alarming=not all(r["valid"] for r in results.rows)),
        section("Figures", gallery) if figures else Html(),
        section(
            "Points",
            html.table_body(points),
            tag("details", tag("summary", runs.title), html.table_body(runs)),
        ),
        html.notes_section(tables.notes(results, most=None)),
        section("Methods", tag("p", methods(results))),
    )


def _figure(figure: "Drawn") -> Html:
    def url(kind: str, data: bytes) -> str:
        return f"data:{kind};base64,{base64.b64encode(data).decode()}"

    image = tag("img", src=url("image/png", figure.images.png), alt=figure.caption).removesuffix("</img>")
    link = tag("a", "PDF", href=url("application/pdf", figure.images.pdf), download=f"{figure.name}.pdf")
    return tag(
        "figure",
        Html(image),
        tag("figcaption", f"{figure.caption} ", link, class_="remark"),
        style=f"margin:0;max-width:100%;width:{figure.inches * _PIXELS_PER_INCH:.0f}px",
    )
