"""The hosts' outgoing links, and the clock of a simulation. Connections that use a link get equal shares."""

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

from bpfkit.host.conditions.bucket import Bucket

# At an MTU of 1500, with TCP's timestamps. tc counts the headers of Ethernet, IP and TCP.
SEGMENT_BYTES, HEADER_BYTES = 1448, 66
PAYLOAD_SHARE = SEGMENT_BYTES / (SEGMENT_BYTES + HEADER_BYTES)

Event = Callable[[], object]


@dataclass
class _Connection:
    """Its bytes are counted as the time that they would need with the links to themselves."""

    links: Sequence[Hashable]
    sent_ns: float = 0
    given_ns: float = 0
    marks: list[tuple[float, int, Event]] = field(default_factory=list)  # A heap of what follows which byte.


class Wire:
    """Times are nanoseconds. Events of one instant happen in the order in which they were asked for."""

    def __init__(self) -> None:
        self.now = 0.0
        self._order = itertools.count()
        self._timers: list[tuple[float, int, Event]] = []
        self._busy: dict[Hashable, _Connection] = {}
        self._users = Counter[Hashable]()
        self._idle_since: dict[Hashable, float] = {}

    def at(self, time: float, event: Event) -> None:
        heapq.heappush(self._timers, (time, next(self._order), event))

    def after(self, delay_ns: float, event: Event) -> None:
        self.at(self.now + delay_ns, event)

    def send(self, alone_ns: float, links: Sequence[Hashable], then: Event, name: Hashable = None) -> None:
        """Have an event follow once a connection has sent this much more. With no name, it is a new one."""
        if alone_ns <= 0:
            self.after(0, then)
            return
        name = name or object()
        if name not in self._busy:
            self._busy[name] = _Connection(links)
            self._users.update(links)
        connection = self._busy[name]
        connection.given_ns = max(connection.given_ns, connection.sent_ns + alone_ns)
        heapq.heappush(connection.marks, (connection.sent_ns + alone_ns, next(self._order), then))

    def saved_up_ns(self, links: Sequence[Hashable], head_start_ns: float) -> float:
        """Tell what a message gains from the time for which its links were idle."""
        if any(self._users[link] for link in links):
            return 0
        return min(head_start_ns, *(self.now - self._idle_since.get(link, -math.inf) for link in links))

    def sent_ns(self, name: Hashable) -> float:
        """Tell how much a connection has sent since it was last idle."""
        return self._busy[name].sent_ns if name in self._busy else 0

    def backlog_ns(self, name: Hashable) -> float:
        """Tell how long a connection alone would need for what it has been given."""
        connection = self._busy.get(name)
        return connection.given_ns - connection.sent_ns if connection else 0

    def queued_ns(self, link: Hashable, most_ns: float) -> float:
        """Tell how long a link's queue is, if each connection has this much in it at most."""
        users = (one for one in self._busy.values() if link in one.links)
        return sum(min(one.given_ns - one.sent_ns, most_ns) for one in users)

    def run(self) -> None:
        """Go from event to event until none is left."""
        while self._timers or self._busy:
            if self._timers and self._timers[0][0] <= self.now:
                heapq.heappop(self._timers)[2]()
            else:
                self._advance()

    def _advance(self) -> None:
        """Go on to the next timer or mark."""
        sharers = {name: max(self._users[link] for link in one.links) for name, one in self._busy.items()}
        due = {
            name: self.now + (one.marks[0][0] - one.sent_ns) * sharers[name]
            for name, one in self._busy.items()
        }
        next_timer = self._timers[0][0] if self._timers else math.inf
        then, self.now = self.now, min([next_timer, *due.values()])
        for name, connection in list(self._busy.items()):
            if due[name] <= self.now:
                connection.sent_ns = connection.marks[0][0]
            else:
                connection.sent_ns += (self.now - then) / sharers[name]
            while connection.marks and connection.marks[0][0] <= connection.sent_ns:
                self.after(0, heapq.heappop(connection.marks)[2])
            if not connection.marks:
                del self._busy[name]
                self._users.subtract(connection.links)
                self._idle_since |= dict.fromkeys(connection.links, self.now)


def head_start_ns(limit_bps: float) -> float:
    """Tell how much of a message an idle tc limit lets through at once."""
    return 1e9 * Bucket(round(limit_bps)).head_start_s if math.isfinite(limit_bps) else 0


def keeps_packets_whole(limit_bps: float) -> bool:
    return math.isfinite(limit_bps) and not Bucket(round(limit_bps)).cuts_packets_up


def alone_ns(size_bytes: float, limit_bps: float) -> float:
    return 8e9 * size_bytes / (limit_bps * PAYLOAD_SHARE)
