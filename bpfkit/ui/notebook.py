"""The output of a notebook's cell. It has only inline styles, so it changes nothing else on the page."""

from collections.abc import Iterable, Sequence

from bpfkit.ui.html import Html, tag
from bpfkit.ui.table import Column, Table

# Without these, Jupyter takes the text between two dollar signs of a command for a formula.
_NO_FORMULAS = "tex2jax_ignore mathjax_ignore"
_LINE = "margin:0.2em 0"
_FAINT = f"{_LINE};opacity:0.7;font-size:0.9em"


def output(
    title: str | None,
    sentences: Sequence[str],
    tables: Iterable[Table],
    notes: Sequence[str],
    figures: Iterable[Html] = (),
) -> str:
    """Join the parts of a report, as `layout` does for the terminal."""
    parts = [_heading(title)] if title else []
    parts += [tag("p", sentence, style=_LINE) for sentence in sentences]
    parts += [_table(table.without_empty_columns()) for table in tables if table.rows]
    if notes:
        parts += [_heading("Notes"), tag("ul", (tag("li", note) for note in notes))]
    if shown := list(figures):
        parts.append(tag("div", shown, style="display:flex;flex-wrap:wrap;gap:1em 2em;margin-top:1em"))
    return str(tag("div", parts, class_=_NO_FORMULAS))


def _heading(text: str) -> Html:
    return tag("p", tag("strong", text), style="margin:0.8em 0 0.2em")


def _table(table: Table) -> Html:
    def row(element: str, texts: Iterable[str]) -> Html:
        return tag("tr", (_cell(element, *pair) for pair in zip(texts, table.columns, strict=True)))

    head = tag("thead", row("th", (column.heading for column in table.columns)))
    grid = tag("table", head, tag("tbody", (row("td", texts) for texts in table.rows)), style="margin:0")
    footnotes = (tag("p", text, style=_FAINT) for text in table.footnotes)
    return tag("div", _heading(table.title), tag("div", grid, style="overflow-x:auto"), footnotes)


def _cell(element: str, text: str, column: Column) -> Html:
    style = "text-align:left" if column.is_text else "text-align:right;white-space:nowrap"
    return tag(element, text, style=style)
