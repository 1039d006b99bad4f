"""The shell of a self-contained page, and elements in which every string is text unless it is `Html`."""

import base64
import hashlib
import html
from collections.abc import Iterable, Sequence
from importlib import resources

from bpfkit import __version__
from bpfkit.ui import wording
from bpfkit.ui.table import WORD_COLUMNS, Table


class Html(str):
    """Markup that is already safe."""


def _escaped(text: str) -> str:
    return text if isinstance(text, Html) else html.escape(wording.printable(text))


def tag(name: str, /, *children: str | Iterable[str], **attributes: object) -> Html:
    """`class_` becomes `class` and `aria_label` becomes `aria-label`. None leaves an attribute out."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escaped(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    parts = (part for child in children for part in ([child] if isinstance(child, str) else child))
    return Html(f"<{name}{pairs}>{''.join(map(_escaped, parts))}</{name}>")


def section(heading: str, *content: str | Iterable[str]) -> Html:
    return tag("section", tag("h2", heading), *content)


def remarks(lines: Iterable[str]) -> list[Html]:
    return [tag("p", line, class_="remark") for line in lines]


def table_body(table: Table) -> list[Html]:
    table = table.without_empty_columns()
    classes = [
        "name" if name == "name" else "words" if name in WORD_COLUMNS else None for name in table.header
    ]

    def row(element: str, cells: Sequence[str]) -> Html:
        return tag(
            "tr",
            (
                tag(element, cell, class_=kind, title=cell if kind == "name" else None)
                for cell, kind in zip(cells, classes, strict=True)
            ),
        )

    grid = tag(
        "table", tag("thead", row("th", table.header)), tag("tbody", (row("td", r) for r in table.rows))
    )
    return [tag("div", grid, class_="scrolls"), *remarks(table.footnotes)]


def table_sections(tables: Iterable[Table]) -> list[Html]:
    return [section(table.title, table_body(table)) for table in tables if table.rows]


def verdict_box(sentences: Iterable[str], *, alarming: bool = False) -> Html:
    return tag(
        "div", (tag("p", text) for text in sentences), id="verdict", class_="alarming" if alarming else None
    )


def notes_section(notes: Sequence[str]) -> Html:
    return section("Notes", tag("ul", (tag("li", note) for note in notes))) if notes else Html()


def document(title: str, *body: str | Iterable[str]) -> str:
    """The page loads nothing and runs no script but its own. Images must be `data:` URLs or inline SVG."""
    style, script = (
        resources.files("bpfkit.ui").joinpath(f"page.{kind}").read_text("utf-8") for kind in ("css", "js")
    )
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
    return (
        f"<!doctype html>\n{tag('html', head, tag('body', main, tag('script', Html(script))), lang='en')}\n"
    )
