"""What starts again after a failure, when that is given up, and when the run is over. Pure.

Every launcher feeds its own copy the channel's messages. Those come in one order, so all decide alike.
"""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, NamedTuple, Sequence

if TYPE_CHECKING:
    from bpfkit.protocol.timeline import RestartPolicy

MOST_CRASHES = 3
MOST_FAILURES = 10


class Response(NamedTuple):
    stops: Sequence[str]  # these hosts' parts
    gives_up: str | None = None  # why


class Restarts:
    def __init__(self, policy: RestartPolicy, hosts: Sequence[str], with_ranks: Sequence[str]) -> None:
        self.lives = dict.fromkeys(hosts, 0)  # how often each was restarted
        self._policy = policy
        self._with_ranks = set(with_ranks)
        self._down: set[str] = set()
        self._gone: set[str] = set()
        self._finished: set[str] = set()
        self._killed: set[str] = set()  # and have taken no step since
        # By the first of the hosts that restart together.
        self._crashes: Counter[str] = Counter()
        self._failures: Counter[str] = Counter()

    def progressed(self, *, is_told: bool) -> None:
        """Note a new highest step. Unless the job tells its number, it may be the same work again."""
        self._failures.clear()
        if is_told:
            self._crashes.clear()

    def stepped(self, host: str, life: int) -> None:
        if self.is_current(host, life):
            self._killed.discard(host)

    def failed(self, host: str, life: int, *, by_kill: bool) -> Response | None:
        """Answer a failure. None means that it is the echo of one that has been answered."""
        if not self.is_current(host, life):
            return None
        together = self._together_with(host)
        self._down.update(together)
        self._finished.difference_update(together)
        self._failures[together[0]] += 1
        if by_kill:
            self._killed.add(host)
            self._crashes.clear()
        else:
            self._crashes[together[0]] += 1
        if self.is_over:
            return Response(together)
        if self._crashes[together[0]] >= MOST_CRASHES:
            return Response(together, f"it failed {MOST_CRASHES} times in a row with no progress")
        if self._failures[together[0]] >= MOST_FAILURES:
            return Response(together, f"it was killed or failed {MOST_FAILURES} times with no progress")
        return Response(together)

    def gone(self, host: str) -> Sequence[str]:
        """Note that nothing is left of a host's part. Returns the hosts that now start again."""
        self._gone.add(host)
        together = self._together_with(host)
        if not self._gone.issuperset(together):
            return []
        self._gone.difference_update(together)
        self._down.difference_update(together)
        for name in together:
            self.lives[name] += 1
        return together

    def finished(self, host: str, life: int) -> None:
        if self.is_current(host, life):
            self._finished.add(host)

    @property
    def is_over(self) -> bool:
        left = self._with_ranks - self._finished
        return not left or (self.has_only_latecomers and left <= self._down & self._killed)

    @property
    def has_only_latecomers(self) -> bool:
        """Whether some hosts have finished, and all others have lost a life, and so may wait for them."""
        left = self._with_ranks - self._finished
        has_lost_a_life = (self.lives[host] or host in self._down for host in left)
        return self._policy == "host" and left != self._with_ranks and all(has_lost_a_life)

    def is_current(self, host: str, life: int) -> bool:
        return life == self.lives[host] and host not in self._down

    def _together_with(self, host: str) -> list[str]:
        return list(self.lives) if self._policy == "job" else [host]
