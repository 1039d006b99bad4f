"""Matches each send with its receive."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bpfkit.traces.all_ranks.matching import MatchedCollective
from bpfkit.traces.one_rank.file_summary import Endpoints, FileSummary
from bpfkit.traces.spans import UNKNOWN, Ints, Mask, Peer, Route

BRIEFLY = 0.05  # A wait this short beside the time before it has found its message there.


@dataclass(frozen=True)
class Channel:
    """The messages from one rank to another. The n-th of `sends` is the n-th of `receives`.

    Each side's times are on its own file's clock.
    """

    sender: FileSummary
    receiver: FileSummary
    sends: Endpoints
    receives: Endpoints
    group: str  # Its name, if the traces give one.

    @property
    def size(self) -> Ints:
        return np.maximum(self.sends.size, self.receives.size)

    @property
    def clocks_known(self) -> bool:
        return self.sender.clock_known and self.receiver.clock_known

    def on_common_clock(self) -> tuple[Endpoints, Endpoints]:
        return self.sends.less(self.sender.clock_offset), self.receives.less(self.receiver.clock_offset)

    def transfers(self) -> tuple[Ints, Ints]:
        """Find when both sides were ready for each message, and when it arrived, on the common clock."""
        sends, receives = self.on_common_clock()
        ready = np.maximum(sends.start, receives.start)
        arrived = receives.end
        if self.receiver.moves_on_gpu:  # Its kernel may go on to serve other peers.
            arrived = np.where(sends.end > ready, np.minimum(sends.end, arrived), arrived)
        return np.minimum(ready, arrived), arrived

    def arrival_is_known(self) -> Mask:
        """Choose the messages that the receiver waited for. Others arrived at some time before it looked."""
        sends, receives = self.on_common_clock()
        unwatched = receives.awaited - np.maximum(sends.start, receives.start)
        return receives.end - receives.awaited >= BRIEFLY * unwatched


class _Side(NamedTuple):
    summary: FileSummary
    route: Route

    @property
    def endpoints(self) -> Endpoints:
        return self.summary.endpoints[self.route]


def match_messages(summaries: list[FileSummary]) -> tuple[list[Channel], list[MatchedCollective]]:
    """Match the sends and receives of all files. What has no partner comes back as a collective of one.

    `summaries` are in order of time within a rank.
    """
    channels = []
    unmatched = {
        _Side(summary, route): np.ones(len(endpoints.start), dtype=np.bool_)
        for summary in summaries
        for route, endpoints in summary.endpoints.items()
    }
    for sending, receiving in _partners(summaries):
        sent, received = _in_steps_that_agree(sending, receiving)
        unmatched[sending], unmatched[receiving] = ~sent, ~received
        if sent.any():
            sides = sending.endpoints.chosen(sent), receiving.endpoints.chosen(received)
            group = min(peer.group for peer in sending.route.peers if peer.rank == receiving.summary.rank)
            channels.append(Channel(sending.summary, receiving.summary, *sides, group))
    return channels, [_alone(side, left) for side, left in unmatched.items() if left.any()]


def _partners(summaries: list[FileSummary]) -> Iterator[tuple[_Side, _Side]]:
    """Pair the sides that name each other, where neither could mean another."""
    sides = defaultdict[tuple[int, int, int, Peer], tuple[list[_Side], list[_Side]]](lambda: ([], []))
    files = Counter[int]()
    for summary in (summary for summary in summaries if summary.endpoints):
        cycle = files[summary.rank]
        files[summary.rank] += 1
        for route in summary.endpoints:
            for peer in route.peers:
                if route.sends:
                    sides[cycle, route.tag, summary.rank, peer][0].append(_Side(summary, route))
                else:
                    own = Peer(summary.rank, peer.group)
                    sides[cycle, route.tag, peer.rank, own][1].append(_Side(summary, route))
    pairs = dict.fromkeys(
        (sending, receiving)
        for senders, receivers in sides.values()
        for sending in senders
        for receiving in receivers
    )
    partners = Counter(side for pair in pairs for side in pair)
    ordered = sorted(pairs, key=lambda pair: (pair[0].summary.rank, pair[1].summary.rank))
    return (pair for pair in ordered if partners[pair[0]] == partners[pair[1]] == 1)


def _in_steps_that_agree(sending: _Side, receiving: _Side) -> tuple[Mask, Mask]:
    """Choose the steps in which both sides have the same messages. A lost one would shift the rest."""
    sends, receives = sending.endpoints, receiving.endpoints
    sent, received = _sizes_by_step(sends), _sizes_by_step(receives)
    if sending.summary.steps or receiving.summary.steps:
        sent.pop(UNKNOWN, None)
    agreed = [step for step, sizes in sent.items() if sizes == received.get(step)]
    return np.isin(sends.step, agreed), np.isin(receives.step, agreed)


def _sizes_by_step(endpoints: Endpoints) -> dict[int, list[int]]:
    sizes = defaultdict(list)
    for step, size in zip(endpoints.step.tolist(), endpoints.size.tolist(), strict=True):
        sizes[step].append(size)
    return sizes


def _alone(side: _Side, chosen: Mask) -> MatchedCollective:
    step, size, start, _, end = side.endpoints.chosen(chosen)
    op = "send" if side.route.sends else "recv"
    return MatchedCollective(op, 2, [side.summary], step, size, start[np.newaxis], end[np.newaxis], op)
