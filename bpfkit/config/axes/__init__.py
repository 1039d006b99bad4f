"""A sweep's axes. Each other module here is one, and every quantity of a condition is one too."""

import functools
import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar, cast

from msgspec.structs import replace

from bpfkit.common.registry import Registered, Registry
from bpfkit.common.units import Unit
from bpfkit.config.job import Job
from bpfkit.config.ranges import expand, split_list
from bpfkit.config.value import Value
from bpfkit.errors import InputError
from bpfkit.host.conditions.kinds import quantities
from bpfkit.host.conditions.quantity import Quantity
from bpfkit.protocol.jobs import HostCheck
from bpfkit.protocol.timeline import BandwidthTrace

T = TypeVar("T")

Level = float | str | None  # one value on an axis; None is a run with no such condition
Point = Mapping[str, Level]  # by the axis's column in results.csv


class Variation(NamedTuple):
    """The job of one point, and the hosts that it runs on, as each described itself."""

    job: Job
    hosts: Mapping[str, HostCheck]
    traces: Mapping[str, BandwidthTrace] = {}  # those that the point may name

    @property
    def gpus_by_host(self) -> dict[str, int]:
        """How many GPUs the job has on each host. Where there are none, a rank stands for one."""
        return {name: len(found["gpus"]) or found["nproc"] or 1 for name, found in self.hosts.items()}


class Numbers(NamedTuple):
    """What a figure shows in place of an axis's levels."""

    heading: str
    unit: str
    by_level: dict[Level, float]


class Axis(Registered):
    key: str  # under `sweep:` in bpfkit.yml
    parameter: str  # of `bpfkit.sweep`; with dashes, it is the flag
    column: str
    title: str
    help: str
    unit: Unit
    metavar = "A,B"
    job_field: str | None = None  # the field of the stored job that it sets
    is_tried_first = False  # whether each level must be tried on the hosts before the first run
    needs_link = False  # whether it means nothing on one host
    is_of_the_method = False  # whether it is the researcher's choice, and no circumstance that the job meets

    @property
    def flag(self) -> str:
        return "--" + self.parameter.replace("_", "-")

    @abstractmethod
    def apply(self, variation: Variation, point: Point) -> Variation:
        """Set this axis's level. The axes apply in their `order`."""

    def before_survey(self, job: Job) -> Job:
        """Take out of the job what would hide a part of the hosts that this axis may use."""
        return job

    def read(self, value: Value) -> dict[str, tuple[Level, ...]]:
        """Read the levels from a flag or from bpfkit.yml, by column."""
        items = [item for group in value.items() for item in split_at_commas(group)]
        return {self.column: distinct(items, lambda item: item.parse(self.parse))}

    def parse(self, text: str) -> Level:
        return self.unit.parse(text)

    def owns(self, column: str) -> bool:
        return column == self.column

    def hosts_of(self, column: str) -> list[str]:
        """List the hosts that a column is for. It is empty if the column is for all."""
        return []

    def title_of(self, column: str) -> str:
        return self.title

    def heading_of(self, column: str) -> str:
        return self.title[0].upper() + self.title[1:]

    def slug_of(self, column: str) -> str:
        """Make a part of a file's name."""
        return slug(self.title.lower())

    def amount(self, level: Level) -> str:
        return self.unit.format(level) if isinstance(level, int | float) else str(level)

    def phrase(self, column: str, level: Level) -> str:
        """Word a level so that it can stand alone, as in `2 hosts`."""
        return f"{self.amount(level)} {self.title}"

    def as_drawn(self, levels: Sequence[Level]) -> Numbers | None:
        return None


class PerHostAxis(Axis):
    """One whose levels can be for some hosts only, as in node2=600,900. Those get a column of their own."""

    def read(self, value: Value) -> dict[str, tuple[Level, ...]]:
        listed: dict[str, list[Value]] = {}
        for hosts, item in _with_their_hosts(value):
            listed.setdefault(self.column if hosts == "default" else f"{self.column}:{hosts}", []).append(
                item
            )
        named = [host for column in listed for host in value.holding(column).parse(self.hosts_of)]
        if twice := next((host for host in named if named.count(host) > 1), None):
            value.fail(f"{twice!r} is given twice")
        common = [item.data for item in listed.get(self.column, [])]
        if named and any(common.count(text) > 1 for text in common):
            value.fail("give the other hosts' value once, and then one host's levels: 1200,node2=600,900")
        return {
            column: distinct(items, lambda item: item.parse(self.parse)) for column, items in listed.items()
        }

    def owns(self, column: str) -> bool:
        return column.partition(":")[0] == self.column

    def hosts_of(self, column: str) -> list[str]:
        return expand(_pattern(column)) if _pattern(column) else []

    def levels_by_host(self, point: Point) -> dict[str, float | None]:
        own = (column for column in point if self.owns(column))
        return {host: cast(float | None, point[column]) for column in own for host in self.hosts_of(column)}

    def title_of(self, column: str) -> str:
        return self.title + on_hosts(column)

    def heading_of(self, column: str) -> str:
        return super().heading_of(column) + on_hosts(column)

    def slug_of(self, column: str) -> str:
        return slug(self.title_of(column).lower())


def _pattern(column: str) -> str:
    return column.partition(":")[2]


def on_hosts(column: str) -> str:
    """End a phrase with the hosts that a column is for, if it is not for all."""
    return f" on {_pattern(column)}" if _pattern(column) else ""


def _with_their_hosts(value: Value) -> Iterator[tuple[str, Value]]:
    """Yield each level with its hosts. In 1200,node2=600,900 a name holds until the next."""
    for name, given in value.data.items() if isinstance(value.data, dict) else [("default", value)]:
        hosts = name
        for item in given.items():
            if not item.follows_comma and not item.bare:  # YAML splits [node2=600, 900] into bare items
                hosts = name
            if not all(map(str.strip, item.text().split(","))):
                item.fail("the value is empty")
            for text in split_list(item.text(), ","):
                named, equals, level = text.rpartition("=")
                hosts = item.holding(named).text() if equals else hosts
                yield hosts, item.holding(level)


class QuantityAxis(PerHostAxis):
    is_tried_first = True

    def __init__(self, quantity: Quantity) -> None:
        self.quantity = quantity
        self.key = self.parameter = quantity.key
        self.column = self.job_field = quantity.field
        self.title = quantity.title
        self.help = quantity.axis_help
        self.unit = quantity.unit
        self.needs_link = quantity.is_of_links

    def apply(self, variation: Variation, point: Point) -> Variation:
        wish = variation.job.wish(self.quantity)
        common = cast(float | None, point.get(self.column, wish.common))
        wish = replace(wish, common=common, by_host=wish.by_host | self.levels_by_host(point))
        return variation._replace(job=variation.job.with_wish(self.quantity, wish))

    def read(self, value: Value) -> dict[str, tuple[Level, ...]]:
        columns = super().read(value)
        if not self.quantity.per_host and any(map(self.hosts_of, columns)):
            value.fail(f"a {self.title} cannot be given for one host")
        return columns

    def parse(self, text: str) -> Level:
        return self.quantity.parse(text)

    def amount(self, level: Level) -> str:
        return self.quantity.unset if level is None else super().amount(level)

    def phrase(self, column: str, level: Level) -> str:
        if self.quantity.is_added and not level:
            return f"no {self.title}"
        stands_alone = level is not None and self.unit.symbol and not self.quantity.is_added
        return (self.amount(level) if stands_alone else super().phrase(column, level)) + on_hosts(column)


_OTHER_AXES: Registry[Axis] = Registry(__name__)


@functools.cache
def all_axes() -> tuple[Axis, ...]:
    return (*map(QuantityAxis, quantities()), *_OTHER_AXES)


def axis_of(column: str) -> Axis:
    for axis in all_axes():
        if axis.owns(column):
            return axis
    raise InputError(f"this bpfkit knows no axis {column!r}; upgrade to open the sweep")


def slug(title: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", title).strip("_")[:40] or "argument"


def split_at_commas(value: Value) -> list[Value]:
    return [value.holding(value.holding(text).text()) for text in value.text().split(",")]


def distinct(items: list[Value], read: Callable[[Value], T]) -> tuple[T, ...]:
    levels: dict[T, Value] = {}
    for item in items:
        if (first := levels.setdefault(read(item), item)) is not item:
            item.fail(f"{item.data!r} repeats {first.data!r}. Use repeats to run a point several times")
    return tuple(levels)
