"""The sorts of event. Each other module here is one, which reads its words and says what it comes down to."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from bpfkit.common.registry import Registered, Registry
from bpfkit.errors import InputError

if TYPE_CHECKING:
    from bpfkit.protocol.timeline import Action, Event, Happening, ProvenEvent


class Operands(NamedTuple):
    """What stands between an event's name and its `for`."""

    host: str | None
    value: float | None
    spelling: str


class Finding(NamedTuple):
    """What one host's account shows of an event."""

    measured: float | None = None  # beside the event's value
    objection: str | None = None  # it makes the run invalid


class EventSort(Registered):
    example: str  # of a WHAT
    needs_duration = False

    @property
    def words(self) -> Sequence[str]:
        """The first words of its events."""
        return [self.name]

    def read(self, word: str, operands: Sequence[str]) -> Operands:
        if len(operands) != 1:
            raise InputError(f"{word} takes one host, as in '{self.example}'")
        return Operands(operands[0], None, operands[0])

    @abstractmethod
    def action(self, event: Event) -> Action: ...

    def is_fault(self, word: str, value: float | None) -> bool:
        """Tell whether hosts may hear nothing of each other under it, and may fail for that."""
        return False

    def prove(self, event: Event, began: Happening, ended: Happening | None) -> Finding:
        """Hold what a host has read back against the event. It has no end if the job ended first."""
        return Finding()


SORTS: Registry[EventSort] = Registry(__name__)


def sort_of(word: str) -> EventSort | None:
    return next((sort for sort in SORTS if word in sort.words), None)


def is_fault(event: Event | ProvenEvent) -> bool:
    sort = sort_of(event["name"])
    return sort is not None and sort.is_fault(event["name"], event["value"])
