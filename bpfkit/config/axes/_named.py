"""What the axes that the user names have in common. Each name is a column of its own, after a prefix."""

from abc import abstractmethod

from bpfkit.common.format import printable
from bpfkit.common.units import Fractional
from bpfkit.config.axes import Axis, Level, Point, distinct, slug, split_at_commas
from bpfkit.config.value import Value


class NamedAxis(Axis):
    """Its `column` is the prefix, and its levels are the user's texts."""

    metavar = "NAME=A,B"
    unit = Fractional()

    @abstractmethod
    def check_name(self, name: str, at: Value) -> None: ...

    def read(self, value: Value) -> dict[str, tuple[Level, ...]]:
        """Read {NAME: levels}, or NAME=A,B texts. The items of a YAML list may hold commas."""
        pairs = list(value.data.items()) if isinstance(value.data, dict) else list(map(_pair, value.items()))
        columns: dict[str, tuple[Level, ...]] = {}
        for name, given in pairs:
            self.check_name(name, given)
            if self.column + name in columns:
                given.fail(f"{name!r} is given twice")
            items = split_at_commas(given) if isinstance(given.data, str) else given.items()
            if not items:
                given.fail("the list of values is empty")
            columns[self.column + name] = distinct(items, Value.verbatim)
        return columns

    def levels_in(self, point: Point) -> dict[str, str]:
        return {self.title_of(column): str(level) for column, level in point.items() if self.owns(column)}

    def owns(self, column: str) -> bool:
        return column.startswith(self.column)

    def title_of(self, column: str) -> str:
        return column.removeprefix(self.column)

    def heading_of(self, column: str) -> str:
        return self.title_of(column)

    def slug_of(self, column: str) -> str:
        return slug(self.title_of(column))

    def amount(self, level: Level) -> str:
        return printable(str(level)) or '""'

    def phrase(self, column: str, level: Level) -> str:
        return f"{self.title_of(column)}={self.amount(level)}"


def _pair(item: Value) -> tuple[str, Value]:
    name, equals, levels = item.text().partition("=")
    if not equals:
        item.fail(f"{name!r} has no values. Write {name}=A,B")
    return name.strip(), item.holding(levels)
