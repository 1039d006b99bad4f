"""The units of conditions and of a sweep's axes. Each reads its values, words them and scales a figure."""

from __future__ import annotations

from abc import ABC, abstractmethod

from bpfkit.common.format import format_rate, format_size
from bpfkit.common.parse import (
    parse_delay,
    parse_duration,
    parse_integer,
    parse_number,
    parse_percent,
    parse_rate,
    parse_size,
)
from bpfkit.errors import InputError


class Unit(ABC):
    symbol = ""

    @abstractmethod
    def parse(self, text: str) -> float:
        """Read a value as users type it, or raise `InputError`."""

    def format(self, value: float) -> str:
        return f"{value:g} {self.symbol}".rstrip()

    def as_typed(self, value: float) -> str:
        """Word a value for a flag."""
        return self.format(value).replace(" ", "")

    def scale_for(self, largest: float) -> tuple[str, int]:
        """Choose the symbol for a figure's axis that reaches `largest`, and the size of that unit."""
        return self.symbol, 1


class Whole(Unit):
    """A whole number within bounds, which may be typed with its symbol."""

    def __init__(self, symbol: str = "", least: int = 1, most: int = 10**12) -> None:
        self.symbol = symbol
        self.least = least
        self.most = most

    def parse(self, text: str) -> int:
        return parse_integer(text, self.least, self.most, self.symbol)


class Fractional(Unit):
    """Any number above zero."""

    def parse(self, text: str) -> float:
        return parse_number(text)


class BitsPerSecond(Unit):
    symbol = "bit/s"

    def parse(self, text: str) -> int:
        if text.strip()[:1].isalpha():
            raise InputError(f"{text!r} is neither a rate, such as 10 or 500mbit, nor 'unlimited'")
        return parse_rate(text)

    def format(self, value: float) -> str:
        return format_rate(value)

    def as_typed(self, value: float) -> str:
        return super().as_typed(value).lower().replace("/s", "")

    def scale_for(self, largest: float) -> tuple[str, int]:
        return ("Gbit/s", 10**9) if largest > 10**9 else ("Mbit/s", 10**6)


class Milliseconds(Unit):
    symbol = "ms"

    def parse(self, text: str) -> float:
        return parse_delay(text)


class Seconds(Unit):
    symbol = "s"

    def parse(self, text: str) -> float:
        return parse_duration(text)


class Percent(Unit):
    symbol = "%"

    def parse(self, text: str) -> float:
        return parse_percent(text)

    def format(self, value: float) -> str:
        return f"{value:g}%"


class Bytes(Unit):
    symbol = "B"

    def parse(self, text: str) -> int:
        return parse_size(text)

    def format(self, value: float) -> str:
        return format_size(value)

    def scale_for(self, largest: float) -> tuple[str, int]:
        return ("GiB", 2**30) if largest >= 2**30 else ("MiB", 2**20)
