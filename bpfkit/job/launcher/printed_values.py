"""Finds the values of metrics in what a job prints. Pure."""

from __future__ import annotations

import functools
import re
from bisect import bisect_left
from difflib import SequenceMatcher
from typing import Iterator, Mapping, NamedTuple

from bpfkit.job.launch_spec import LaunchError

_LONGEST_LINE = 1 << 20
_LONGEST_SHOWN = 160
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_LINE_END = re.compile(r"([\r\n\x08])")
_NOT_FINITE = re.compile(r"[-+]?\b(?:nan|inf)\b", re.IGNORECASE)
_NUMBER = re.compile(
    r"""(?:['"(]|tensor\(|np\.float\d+\(|Array\(|\[(?=[^,]*\]))*  # a list may hold more numbers
    ([-+]?(?:(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|[-+]?(?:nan|inf(?:inity)?))
    %?[])}'".,;:|]*(?:(?<=[,;|])['"]?[a-z_].*)?  # punctuation, and perhaps the next field""",
    re.IGNORECASE | re.VERBOSE | re.ASCII,
)
_MORE_OF_A_NUMBER = re.compile(r"\.?\d|[eE][-+]?\d|,\d{3}(?!\d)")


class Value(NamedTuple):
    name: str
    number: float | str  # the text, if it is no number
    step: int | None
    time: float
    is_redraw: bool


class Match(NamedTuple):
    name: str
    number: float | str
    end: int


def read_number(text: str) -> float | None:
    found = _NUMBER.fullmatch(text.strip())
    return float(found[1].replace(",", "")) if found else None


class Patterns:
    def __init__(self, patterns: Mapping[str, str]) -> None:
        try:
            self._patterns = {name: re.compile(pattern) for name, pattern in patterns.items()}
        except re.error as error:
            raise LaunchError(f"the job's Python cannot read the pattern of a metric: {error}") from None
        # Most lines come twice: in a rank's copy, and in the log.
        self.matches = functools.lru_cache(maxsize=256)(self._matches)

    def _matches(self, line: str) -> list[Match]:
        matches = []
        for name, pattern in self._patterns.items():
            if found := pattern.search(line):
                matches.append(Match(name, _number_in(found), found.end(1)))
            elif found := _not_finite_in_place(pattern, line):
                matches.append(Match(name, float(found[0]), found.end()))
        return matches

    def nearest_line(self, name: str, text: str) -> str:
        """Find the line that shares the longest stretch of text with a metric's name or pattern."""
        literal = re.sub(r"\\[A-Za-z]|\[.*?\]|[\\()*+?^$]", "", self._patterns[name].pattern)
        matcher = SequenceMatcher(b=f"{name}\n{literal}".lower(), autojunk=False)

        def likeness(line: str) -> tuple[int, bool]:
            matcher.set_seq1(line.lower())
            shared = matcher.find_longest_match(0, len(line), 0, len(name) + 1 + len(literal))
            return shared.size, any(map(str.isdigit, line))

        lines = (line.strip()[:_LONGEST_SHOWN] for line in _LINE_END.split(_ESCAPES.sub("", text)))
        theirs = (line for line in dict.fromkeys(lines) if line and not line.startswith("bpfkit: "))
        return max(theirs, key=likeness, default="")


def _number_in(found: re.Match[str]) -> float | str:
    """Read a match's group. If that is no number, or only a part of one, give the text around it."""
    line, (start, end) = found.string, found.span(1)
    text = found[1] or ""
    lacks_sign = start == found.start() and line[:start].endswith("-")
    lacks_head = text[:1].isdigit() and re.search(r"\d\.?$", line[max(start - 2, 0) : start])
    lacks_tail = end == found.end() and _MORE_OF_A_NUMBER.match(line, end)
    number = None if lacks_sign or lacks_head or lacks_tail else read_number(text)
    return line[max(start - 30, 0) :][: _LONGEST_SHOWN // 2].strip() if number is None else number


def _not_finite_in_place(pattern: re.Pattern[str], line: str) -> re.Match[str] | None:
    """Find a nan or inf where the pattern would take digits, so that `([0-9.]+)` hides no divergence."""
    word = _NOT_FINITE.search(line)
    while word:
        found = pattern.search(f"{line[: word.start()]}0.0{line[word.end() :]}")
        if found and found.start(1) == word.start():
            return word
        word = _NOT_FINITE.search(line, word.end())
    return None


class Stream:
    """Joins what is written to one stream into lines. A value is dated by the write that completed it."""

    def __init__(self, patterns: Patterns) -> None:
        self._patterns = patterns
        self._line = ""
        self._ends: list[int] = []  # of each write in the line
        self._dates: list[tuple[int | None, float]] = []
        self._is_redraw = False

    def write(self, text: str, step: int | None, time: float) -> Iterator[Value]:
        is_of_earlier_step = self._dates and self._dates[-1][0] != step
        if len(self._line) > _LONGEST_LINE or (is_of_earlier_step and self._patterns.matches(self._line)):
            yield from self.end_line()
        for index, part in enumerate(_LINE_END.split(_ESCAPES.sub("", text))):
            if index % 2:
                yield from self.end_line()
                self._is_redraw = part != "\n"
            elif part:
                self._line += part
                self._ends.append(len(self._line))
                self._dates.append((step, time))

    def end_line(self) -> list[Value]:
        if not self._line:
            return []
        values = [
            Value(name, number, *self._dates[bisect_left(self._ends, end)], self._is_redraw)
            for name, number, end in self._patterns.matches(self._line)
        ]
        self._line, self._ends, self._dates = "", [], []
        return values
