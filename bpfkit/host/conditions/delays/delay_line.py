"""The process that holds each peer's packets for their lane's delay, and drops its share of them."""

from __future__ import annotations

import random

from bpfkit.host.conditions.delays.layout import Counts, Lane, load
from bpfkit.host.conditions.packet_holder import Holder, Queue, Service

FIRST_QUEUE = 0xB900
SERVICE = Service("delay-line", "the delay line")

_DRIFT = 0.5  # seconds of delay for each second; below 1, no packet catches up with another
_MOST_EXCESS = 4  # in spreads


class LaneQueue(Queue):
    """One lane's packets.

    If each drew its own jitter and then waited for those before it, a dense stream would get nearly the
    longest delay. So only a packet that finds the lane empty does. Behind others, the delay drifts from one
    draw to the next.
    """

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.lane = Lane()
        self._last_arrival = self._last_due = 0.0
        self._offset_s = self._target_s = 0.0  # from the mean
        self.excess_s = 0.0  # the sum of all packets' offsets

    def due(self, now: float, length: int) -> float:
        if not self.lane.jitter_ms:
            self._offset_s = self._target_s = 0
        elif now >= self._last_due:
            self._offset_s = self._target_s = self._draw()
        else:
            if self._offset_s == self._target_s:
                self._target_s = self._draw()
            step = _DRIFT * (now - self._last_arrival)
            self._offset_s = min(max(self._target_s, self._offset_s - step), self._offset_s + step)
        self._last_arrival = now
        self._last_due = max(now + self.lane.one_way_s + self._offset_s, self._last_due)
        self.excess_s += self._offset_s
        return self._last_due

    def _draw(self) -> float:
        """Draw evenly, but on the side that restores the mean once the sum has strayed from it."""
        offset = random.uniform(-1, 1) * self.lane.spread_s
        has_strayed = abs(self.excess_s) > _MOST_EXCESS * self.lane.spread_s
        return -offset if has_strayed and offset * self.excess_s > 0 else offset

    def is_lost(self) -> bool:
        return bool(self.lane.loss_pct) and 100 * random.random() < self.lane.loss_pct


class DelayLine(Holder[LaneQueue]):
    def report(self) -> dict[str, tuple[Lane, Counts]]:
        """Follow the layout, and tell what each peer's lane has met."""
        layout, report = load(), {}
        for number, (peer, lane) in enumerate(layout.lanes.items() if layout else (), FIRST_QUEUE):
            queue = self.queues.get(number) or LaneQueue(number)
            if number not in self.queues or lane != queue.lane:
                queue.lane = lane
                # Merged packets are far less work, but each packet must be lost by itself.
                self.serve(queue, keep_merged=not lane.loss_pct)
            late_s = queue.late_s + queue.excess_s
            report[peer] = lane, Counts(packets=queue.packets, lost=queue.lost, late_s=late_s)
        return report


def ask() -> dict[str, tuple[Lane, Counts]]:
    """Get the line's report, which is empty if it does not answer."""
    report = SERVICE.ask() or {}
    return {peer: (Lane(*lane), Counts(*counts)) for peer, (lane, counts) in report.items()}
