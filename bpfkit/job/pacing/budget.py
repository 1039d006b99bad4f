"""How one rate is shared among a host's sockets. Pure.

The kernel paces each socket alone, and lets an idle one send a merged packet at once. So the budget keeps
an account: bytes add the time that a link would need for them, and only waiting pays that off. The job then
waits for its bytes as long as it would on the link, however many sockets carry them.
"""

from __future__ import annotations

from typing import Sequence

PACKET_BYTES = 64 << 10  # the kernel paces merged packets, and not frames
_SHORTEST_ROUND_S = 0.02
_MOST_DEBT = 16  # in rounds. It bounds how long a socket can be held up
_MOST_CREDIT = 0.2  # in rounds. It makes up for late timers, with a little more than the rate


class Budget:
    """Rates are in bytes a second, and bytes are those on the wire."""

    def __init__(self, rate: float) -> None:
        self.rate = rate
        self.debt_s = 0.0
        self.forgiven_s = 0.0  # what the job has gained for good
        self._senders = 1
        self._round_bytes = PACKET_BYTES
        self._was_waiting = False

    @property
    def ahead_s(self) -> float:
        """How much longer the job would have waited on a link, so far."""
        return self.forgiven_s + self.debt_s

    def account(self, seconds: float, sent: float, waiting: Sequence[int]) -> None:
        """Note what was sent in the last `seconds`. `waiting` has each waiting socket's packet size."""
        waited_s = seconds * (self._was_waiting + bool(waiting)) / 2
        self._was_waiting = bool(waiting)
        self._round_bytes = sum(waiting) or self._round_bytes // self._senders
        self._senders = max(len(waiting), 1)
        debt_s = self.debt_s + sent / self.rate - waited_s
        # Only new bytes are forgiven, and not an old debt that fewer senders could not have run up.
        most_s = max(_MOST_DEBT * self._round_s, self.debt_s)
        self.forgiven_s += max(debt_s - most_s, 0)
        self.debt_s = min(max(debt_s, -_MOST_CREDIT * self._round_s), most_s)

    @property
    def share(self) -> float:
        """The rate for each socket, at which one more round of packets pays the debt off.

        The kernel itself has each sender wait for the packet that it has just sent.
        """
        overdue_s = max(self.debt_s - self._packets_s, -_MOST_CREDIT * self._round_s)
        return self.rate / self._senders * self._round_s / (self._round_s + overdue_s)

    @property
    def _packets_s(self) -> float:
        """The time in which each sender gets a packet out."""
        return self._round_bytes / self.rate

    @property
    def _round_s(self) -> float:
        return max(self._packets_s, _SHORTEST_ROUND_S)
