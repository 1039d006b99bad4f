"""A sweep as an HTML page, and as the output of a notebook's cell."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from bpfkit.common.format import counted
from bpfkit.report.sweep import tables
from bpfkit.report.sweep.crossings import crossings
from bpfkit.report.sweep.methods import methods
from bpfkit.report.sweep.mismatches import mismatches
from bpfkit.report.sweep.notes import notes
from bpfkit.report.sweep.study import Study
from bpfkit.report.sweep.verdict import verdict
from bpfkit.ui import html, notebook
from bpfkit.ui.html import Html, section, tag

if TYPE_CHECKING:
    from bpfkit.report.sweep.figures import Drawn


def sweep_page(study: Study, figures: Sequence["Drawn"]) -> str:
    points, *comparisons = tables.summary(study)
    runs = tables.runs(study)
    is_alarming = bool(mismatches(study)) or not all(row["valid"] for row in study.rows)
    crossed = [tag("li", crossing.sentence(study)) for crossing in crossings(study)]
    return html.document(
        points.title,
        html.verdict_box(verdict(study), alarming=is_alarming),
        _figures(figures),
        section(
            "Points",
            html.table_body(points),
            tag("details", tag("summary", runs.title), html.table_body(runs)),
        ),
        html.table_sections(comparisons),
        section("Where methods change places", tag("ul", crossed)) if crossed else Html(),
        html.notes_section(notes(study, most=None)),
        section("Methods", (tag("p", paragraph) for paragraph in methods(study))),
    )


def sweep_cell(study: Study, figures: Sequence["Drawn"]) -> str:
    shown = (html.figure(one.name, one.caption, one.images.png, None, one.inches) for one in figures)
    return notebook.output(None, verdict(study), tables.summary(study), notes(study), shown)


def _figures(figures: Sequence["Drawn"]) -> Html:
    """Show the figures that answer the question, and fold the others."""
    if not figures:
        return Html()
    others = [figure for figure in figures if not figure.is_leading]
    folded = tag("details", tag("summary", counted(len(others), "more figure")), _gallery(others))
    leading = [figure for figure in figures if figure.is_leading]
    leading.sort(key=lambda figure: figure.inches != figures[0].inches)  # two narrow ones share a row
    return section("Figures", _gallery(leading), folded if others else Html())


def _gallery(figures: Sequence["Drawn"]) -> Html:
    return tag("div", map(_figure, figures), style="display:flex;flex-wrap:wrap;gap:20px 32px")


def _figure(figure: "Drawn") -> Html:
    return html.figure(figure.name, figure.caption, *figure.images, figure.inches)
