"""The shell of a self-contained page, and elements in which every string is text unless it is `Html`."""

import base64
import hashlib
import html
from collections.abc import Iterable, Sequence
from importlib import resources

from bpfkit import __version__
from bpfkit.common.format import printable
from bpfkit.ui.table import Column, Table

_PIXELS_PER_INCH = 145  # two figures of a column's width side by side


class Html(str):
    """Markup that is already safe."""


def _escaped(text: str) -> str:
    return text if isinstance(text, Html) else html.escape(printable(text))


def tag(name: str, /, *children: str | Iterable[str], **attributes: object) -> Html:
    """Build an element. A child may be a string or several.

    Among the attributes, `class_` becomes `class` and `aria_label` becomes `aria-label`. None leaves one out.
    """
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escaped(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    parts: list[str] = []
    for child in children:
        if isinstance(child, str):
            parts.append(child)
        else:
            parts.extend(child)
    return Html(f"<{name}{pairs}>{''.join(map(_escaped, parts))}</{name}>")


def section(heading: str, *content: str | Iterable[str]) -> Html:
    return tag("section", tag("h2", heading), *content)


def remarks(lines: Iterable[str]) -> list[Html]:
    return [tag("p", line, class_="remark") for line in lines]


def table_body(table: Table) -> list[Html]:
    """Build a table and its footnotes, without its title."""
    table = table.without_empty_columns()
    head = tag("tr", (_cell("th", column.heading, column) for column in table.columns))
    rows = [
        tag("tr", (_cell("td", text, column) for text, column in zip(row, table.columns, strict=True)))
        for row in table.rows
    ]
    grid = tag("table", tag("thead", head), tag("tbody", rows))
    return [tag("div", grid, class_="scrolls"), *remarks(table.footnotes)]


def _cell(element: str, text: str, column: Column) -> Html:
    if column.may_be_cut:
        return tag(element, text, class_="name", title=text)
    return tag(element, text, class_="words" if column.is_text else None)


def table_sections(tables: Iterable[Table]) -> list[Html]:
    return [section(table.title, table_body(table)) for table in tables if table.rows]


def figure(name: str, caption: str, png: bytes, pdf: bytes | None, inches: float) -> Html:
    """Embed a figure. With a PDF it is for a page, and without one for a notebook's narrower cell."""

    def url(kind: str, data: bytes) -> str:
        return f"data:{kind};base64,{base64.b64encode(data).decode()}"

    image = tag("img", src=url("image/png", png), alt=caption, style="max-width:100%")
    if pdf:
        link = tag("a", "PDF", href=url("application/pdf", pdf), download=f"{name}.pdf")
        below = tag("figcaption", f"{caption} ", link, class_="remark")
    else:
        below = tag("figcaption", caption)
    width = f"margin:0;max-width:100%;width:{inches * (_PIXELS_PER_INCH if pdf else 110):.0f}px"
    return tag("figure", Html(image.removesuffix("</img>")), below, style=width)


def verdict_box(sentences: Iterable[str], *, alarming: bool = False) -> Html:
    return tag(
        "div", (tag("p", text) for text in sentences), id="verdict", class_="alarming" if alarming else None
    )


def notes_section(notes: Sequence[str]) -> Html:
    return section("Notes", tag("ul", (tag("li", note) for note in notes))) if notes else Html()


def document(title: str, *body: str | Iterable[str]) -> str:
    """Build a whole page, which loads nothing and runs no script but its own.

    Images must therefore be `data:` URLs or inline SVG.
    """
    style = (resources.files("bpfkit.ui") / "page.css").read_text("utf-8")
    script = (resources.files("bpfkit.ui") / "page.js").read_text("utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = tag(
        "head",
        Html('<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'),
        Html(f'<meta http-equiv="Content-Security-Policy" content="{policy}">'),
        tag("title", title),
        tag("style", Html(style)),
    )
    main = tag("main", tag("h1", title), *body, tag("footer", f"bpfkit {__version__}"))
    page = tag("html", head, tag("body", main, tag("script", Html(script))), lang="en")
    return f"<!doctype html>\n{page}\n"
