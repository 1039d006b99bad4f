"""The hosts' outgoing links. Transfers that use one at the same time get equal shares of it."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence

from bpfkit.host.conditions.bucket import Bucket

PAYLOAD_SHARE = 1448 / 1514  # tc counts the headers of each packet.


class Wire:
    """Times are nanoseconds, and must be given in order."""

    def __init__(self) -> None:
        self.now = 0.0
        self._left: dict[int, float] = {}  # For each flow, the time that it would need alone.
        self._links: dict[int, Sequence[Hashable]] = {}
        self._users = Counter[Hashable]()
        self._idle_since: dict[Hashable, float] = {}

    def begin(
        self, flow: int, at: float, alone_ns: float, links: Sequence[Hashable], head_start_ns: float
    ) -> None:
        """Start a flow. It gains the time for which its links were idle, up to `head_start_ns`."""
        self._advance(at)
        saved_up = min(
            0 if self._users[link] else min(self.now - self._idle_since.get(link, -math.inf), head_start_ns)
            for link in links
        )
        self._left[flow] = max(alone_ns - saved_up, 0)
        self._links[flow] = links
        self._users.update(links)

    def backlog_ns(self, at: float, link: Hashable) -> float:
        """Tell how long a link needs for what it has been given."""
        self._advance(at)
        return sum(left for flow, left in self._left.items() if link in self._links[flow])

    def next_end(self) -> float:
        return min(
            (self.now + left * self._sharers(flow) for flow, left in self._left.items()), default=math.inf
        )

    def end_next(self) -> int:
        """Go on to the next end, and tell which flow that is."""
        self._advance(self.next_end())
        flow = min(self._left, key=self._left.__getitem__)  # It has nothing left.
        del self._left[flow]
        for link in self._links.pop(flow):
            self._users[link] -= 1
            self._idle_since[link] = self.now
        return flow

    def _advance(self, to: float) -> None:
        passed = max(to - self.now, 0)
        for flow, left in self._left.items():
            self._left[flow] = max(left - passed / self._sharers(flow), 0)
        self.now += passed

    def _sharers(self, flow: int) -> int:
        return max(self._users[link] for link in self._links[flow])


def head_start_ns(limit_bps: float) -> float:
    """Tell how much of a message an idle tc limit lets through at once."""
    return 1e9 * Bucket(round(limit_bps)).head_start_s if math.isfinite(limit_bps) else 0


def alone_ns(size_bytes: float, limit_bps: float) -> float:
    return 8e9 * size_bytes / (limit_bps * PAYLOAD_SHARE)
