"""The lanes that this host should have, and the interface of a method that makes them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from bpfkit.common.files import read_json, write_json
from bpfkit.host.conditions.ledger import FOLDER
from bpfkit.host.tools import Command

if TYPE_CHECKING:
    from bpfkit.protocol.conditions import DelayMethod

FILE = f"{FOLDER}/delays.json"


class Lane(NamedTuple):
    """What one peer's packets meet. The times are of the round trip, and each end adds half."""

    latency_ms: float = 0
    jitter_ms: float = 0
    loss_pct: float = 0

    @property
    def one_way_s(self) -> float:
        return self.latency_ms / 2000

    @property
    def spread_s(self) -> float:
        return min(self.jitter_ms, self.latency_ms) / 2000


class Layout(NamedTuple):
    """Lanes are only ever added, at the end. So each keeps its number, and its counts, until all go."""

    method: DelayMethod
    interface: str
    spared_ports: list[int]
    lanes: dict[str, Lane]  # by the peer's address

    def with_values(self, field: str, by_peer: Mapping[str, float]) -> Layout:
        """Set one field of every lane. A peer that is not named gets zero."""
        lanes = {**dict.fromkeys([*self.lanes, *by_peer], Lane()), **self.lanes}
        changed = {peer: lane._replace(**{field: by_peer.get(peer, 0)}) for peer, lane in lanes.items()}
        return self._replace(lanes=changed).made_by(self.method)

    def made_by(self, method: DelayMethod) -> Layout:
        """netem keeps jittered packets in order only by holding them longer, which raises the mean."""
        has_jitter = any(lane.jitter_ms for lane in self.lanes.values())
        return self._replace(method="nfqueue" if has_jitter else method)

    @property
    def is_idle(self) -> bool:
        return not any(map(any, self.lanes.values()))


class Counts(NamedTuple):
    """What a lane has met so far."""

    bytes: int = 0
    packets: int = 0
    lost: int = 0  # on purpose
    overflowed: int = 0
    late_s: float = 0  # beyond the mean delay that was asked for, summed over the packets
    stalled_s: float = 0  # for which a late serializer left the link idle


class Found(NamedTuple):
    """What a method has on this host."""

    lanes: Mapping[str, Lane]
    counts: Mapping[str, Counts]
    fault: str | None = None
    removal: Sequence[Command] = ()  # takes away all that was found


class Method(ABC):
    @abstractmethod
    def read(self, layout: Layout) -> Found: ...

    @abstractmethod
    def plan(self, before: Layout | None, after: Layout) -> list[Command]:
        """Plan the way from a layout that is whole, or from nothing."""


def load() -> Layout | None:
    stored = read_json(FILE)
    if stored is None:
        return None
    lanes = {peer: Lane(*values) for peer, values in stored["lanes"].items()}
    return Layout(stored["method"], stored["interface"], stored["spared_ports"], lanes)


def save(layout: Layout) -> None:
    write_json(FILE, layout._asdict(), 0o644)
