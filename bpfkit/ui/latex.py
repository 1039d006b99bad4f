"""Tables as booktabs floats, for a paper to `\\input`."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from bpfkit.common.format import MISSING
from bpfkit.ui.latex_text import CHARACTER_MACRO, escaped
from bpfkit.ui.table import Table

_OPENING = r"""% Written by bpfkit. The preamble needs \usepackage{booktabs,graphicx}.
\ifdefined\bpfkitbox\else\newsavebox\bpfkitbox\fi"""
# Widths are in characters of the small size.
_COLUMN_WIDTH, _PAGE_WIDTH, _GAP = 50, 106, 2
_WIDEST_SCALED = 120  # slightly smaller type is better than a float for the last column
_LONGEST_TEXT = 28
_SHORTEST_HEADING = 10
_MOST_LINES = 34
_FLOATS_IN_A_ROW = 16  # LaTeX can hold only so many back
_NUMBER = re.compile(r"(?<![\w.])([-+]?\d+(?:,\d{3})*)(\.\d+|)(?![\w.])", re.ASCII)


class _Column(NamedTuple):
    alignment: str
    heading: str
    cells: list[str]
    width: int
    lines: list[int]  # of each cell


def latex_tables(tables: Iterable[Table], label: str) -> str:
    """Write the tables that have rows. They are labelled `tab:LABEL-1` and so on.

    One that is too wide or too long for a page goes on in further floats, with its first columns again.
    """
    floats: list[str] = []
    for number, table in enumerate((table for table in tables if table.rows), 1):
        for part, (columns, rows) in enumerate(_parts(table), 1):
            name = f"tab:{re.sub(r'[^A-Za-z0-9]+', '-', label)}-{number}" + (f"-{part}" if part > 1 else "")
            title = table.title + (", continued" if part > 1 else "")
            pause = "\\clearpage\n" if floats and len(floats) % _FLOATS_IN_A_ROW == 0 else ""
            floats.append(pause + _float(title, name, columns, rows, table.footnotes))
    body = "\n\n".join(floats)
    return "\n".join([_OPENING, *([CHARACTER_MACRO] if r"\bpfkitchar" in body else []), "", body, ""])


def _parts(table: Table) -> Iterator[tuple[list[_Column], range]]:
    table = table.without_empty_columns()
    columns = [_column(table, at) for at in range(len(table.columns))]
    keys = columns[: table.keys]
    groups = [list(keys)]
    room = _WIDEST_SCALED if _width(columns) <= _WIDEST_SCALED else _PAGE_WIDTH
    for column in columns[table.keys :]:
        if len(groups[-1]) > len(keys) and _width([*groups[-1], column]) > room:
            groups.append(list(keys))
        groups[-1].append(column)
    for group in groups:
        first = lines = 0
        for row in range(len(table.rows)):
            height = max(column.lines[row] for column in group)
            if lines and lines + height > _MOST_LINES:
                yield group, range(first, row)
                first, lines = row, 0
            lines += height
        yield group, range(first, len(table.rows))


def _width(columns: Sequence[_Column]) -> int:
    return sum(column.width + _GAP for column in columns)


def _column(table: Table, at: int) -> _Column:
    texts = [row[at] for row in table.rows]
    has_figures = not table.columns[at].is_text and any(_NUMBER.match(text) for text in texts)
    side = "r" if has_figures else "l"
    lines = [_lines(text, _LONGEST_TEXT) for text in texts]
    if has_figures and at >= table.keys:
        cells, width = _aligned(texts), max(map(len, texts))
    else:
        cells, width = (
            [_stacked(one, side, "t") for one in lines],
            max(len(line) for one in lines for line in one),
        )
    heading = table.columns[at].heading
    words = _lines(heading, max(width, _SHORTEST_HEADING, *map(len, heading.split())))
    return _Column(
        side, _stacked(words, side, "b"), cells, max(width, *map(len, words)), list(map(len, lines))
    )


def _lines(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False) or [""]


def _stacked(lines: Sequence[str], side: str, anchor: str) -> str:
    if len(lines) == 1:
        return _words(lines[0])
    stack = r"\\".join(map(_words, lines))
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}{side}@{{}}}}{stack}\end{{tabular}}"


def _words(text: str) -> str:
    return "--" if text == MISSING else escaped(text)


def _aligned(texts: Sequence[str]) -> list[str]:
    """Pad the cells, so that the decimal points of their first numbers line up.

    So do the further ones in cells of one form, such as `1.5 ± 0.2`.
    """
    pieces = [_NUMBER.split(text) for text in texts]  # words, whole part, fraction, words, and so on
    longest: dict[tuple[str, ...], list[str]] = {}  # by form, each of its pieces
    for one in pieces:
        pairs = zip(one, longest.get(tuple(one[::3]), one), strict=True)
        longest[tuple(one[::3])] = [max(pair, key=len) for pair in pairs]
    tails = {form: "".join(one[2:]) for form, one in longest.items() if _is_only_numbers(form)}
    widest = max(tails.values(), key=len, default="")

    def padded(one: list[str], at: int) -> str:
        piece, full = one[at], longest[tuple(one[::3])][at]
        if at % 3 == 0:
            return _words(piece) if len(one) == 1 else escaped(piece)
        if at % 3 == 2:
            return piece + _phantom(full[len(piece) :])
        lacking = full[: len(full) - len(piece)] if at > 1 or one[0] else ""
        return _phantom(lacking) + piece.replace("-", "$-$")

    def cell(one: list[str]) -> str:
        parts = [padded(one, at) for at in range(len(one))]
        if tails.get(tuple(one[::3]), widest) == widest:
            return "".join(parts)
        return rf"{parts[1]}\rlap{{{''.join(parts[2:])}}}{_phantom(widest)}"

    return list(map(cell, pieces))


def _is_only_numbers(form: Sequence[str]) -> bool:
    return len(form) > 1 and not form[0] and not any(map(str.isalpha, "".join(form)))


def _phantom(text: str) -> str:
    return rf"\phantom{{{escaped(text).replace('-', '$-$')}}}" if text else ""


def _sentence(text: str) -> str:
    """Use the signs that a paper would print."""
    text = re.sub(r"(?<=\w)'(?=s\b)", "\u2019", text)
    return escaped(text.replace(" <= ", " \u2264 ").replace(" >= ", " \u2265 "))


def _float(title: str, label: str, columns: Sequence[_Column], rows: range, footnotes: Sequence[str]) -> str:
    kind = "table" if _width(columns) <= _COLUMN_WIDTH else "table*"
    caption = _sentence(title)
    # A list of tables is read before the macro is defined.
    listed = re.sub(r"\\bpfkitchar\{.\}\{(\w+)\}", r"U+\1", caption)
    lines = [
        rf"\begin{{{kind}}}[tp]",
        r"  \centering\small\setlength{\belowcaptionskip}{4pt}",
        rf"  \caption{'' if listed == caption else f'[{{{listed}}}]'}{{{caption}.}}\label{{{label}}}",
        rf"  \sbox\bpfkitbox{{\begin{{tabular}}{{{''.join(column.alignment for column in columns)}}}",
        r"    \toprule",
        _row(column.heading for column in columns),
        r"    \midrule",
        *(_row(column.cells[row] for column in columns) for row in rows),
        r"    \bottomrule",
        r"  \end{tabular}}",
        r"  \ifdim\wd\bpfkitbox>\linewidth\sbox\bpfkitbox{\resizebox{\linewidth}{!}{\usebox\bpfkitbox}}\fi",
        r"  \usebox\bpfkitbox",
    ]
    if footnotes:
        notes = " ".join(map(_sentence, footnotes))
        lines.append(rf"  \par\smallskip\parbox{{\wd\bpfkitbox}}{{\footnotesize\raggedright {notes}}}")
    return "\n".join([*lines, rf"\end{{{kind}}}"])


def _row(cells: Iterable[str]) -> str:
    row = " & ".join(cells)
    return rf"    {'{}' if row.startswith('(') else ''}{row} \\"
