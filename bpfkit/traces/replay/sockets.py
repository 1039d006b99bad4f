"""Plays gloo's messages over TCP, as gloo/transport/tcp/pair.cc sends them.

Two ranks of a group share one connection, which keeps its order. A message is written to it once the
receiver's clear-to-send has come. The send is over when the socket's buffer has taken the last byte, and
the receive when that byte has arrived.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from bpfkit.traces.replay.gloo import Action, Script
from bpfkit.traces.replay.wire import HEADER_BYTES, SEGMENT_BYTES, Event, Wire

_PREAMBLE_BYTES = 48  # gloo puts it before a message. It is all of a clear-to-send or a request-to-send.
_GSO_BYTES = 1 << 16  # The largest packet that Linux's TCP hands to a queue.
_MERGED_WIRE_BYTES = _GSO_BYTES // SEGMENT_BYTES * (SEGMENT_BYTES + HEADER_BYTES)
# Linux's tcp_sndbuf_expand gives a socket 8 kB for each segment of its window, here of two such packets.
_LEAST_BUFFER_BYTES = 8192 * 2 * _GSO_BYTES // SEGMENT_BYTES


class Tcp(NamedTuple):
    """What Linux tunes as a connection runs, so that a recording on another link does not show it."""

    buffer_bytes: float  # What a socket's send buffer grows to, unless the host's tcp_wmem is less.
    queued_bytes: float  # What a busy connection has in its host's queue, ahead of other packets.


# The likeliest, the best and the worst. Pacing can keep the queue empty, and TCP Small Queues lets a
# connection have two packets in it.
TCP_GUESSES = Tcp(math.inf, _GSO_BYTES), Tcp(math.inf, 0), Tcp(_LEAST_BUFFER_BYTES, 2 * _GSO_BYTES)


class Party(NamedTuple):
    """A rank's part in an exchange. It begins at the graph's point `arrives`, and leads to `done`."""

    arrives: int
    done: int
    rank: int
    host: str
    script: Script
    recorded_start: float
    recorded_end: float
    is_timed: bool  # If not, it was over at some time before `recorded_end`.


class Exchange(NamedTuple):
    """A transfer that is played message by message."""

    group: str
    parties: tuple[Party, ...]  # By their places in the algorithm.


class Path(NamedTuple):
    """What a message meets between two hosts."""

    ns_per_byte: float
    one_way_ns: float
    head_start_ns: float
    buffer_bytes: float
    queued_bytes: float
    bytes_ratio: float = 1
    keeps_packets_whole: bool = False  # Whether a merged packet arrives in one piece.


_WITHIN_A_HOST = Path(0, 0, 0, 0, 0)


class Playing:
    """One exchange under way. `on_done` gets the place of each party that ends, at the wire's time."""

    def __init__(self, exchange: Exchange, path: Path, wire: Wire, on_done: Callable[[int], None]) -> None:
        self._exchange, self._path, self._wire, self._on_done = exchange, path, wire, on_done
        self._left = [deque(party.script) for party in exchange.parties]
        self._completed = Counter[tuple[int, Action]]()  # By place, and by the wait that will take it.
        # These two are by sender and receiver.
        self._cleared = Counter[tuple[int, int]]()
        self._held = defaultdict[tuple[int, int], deque[float]](deque)

    def go_on(self, place: int) -> None:
        """Follow a party's script until it has to wait."""
        left = self._left[place]
        while left:
            action, peer, size = left[0]
            if action is Action.SEND:
                self._held[place, peer].append(size)
                self._write_if_cleared(place, peer)
            elif action is Action.RECEIVE:
                self._send_clear_to_send(place, peer)
            elif self._completed[place, action]:
                self._completed[place, action] -= 1
            else:
                return
            left.popleft()
        self._on_done(place)

    def _send_clear_to_send(self, receiver: int, sender: int) -> None:
        wire, (path, host, connection) = self._wire, self._route(receiver, sender)

        def arrive() -> None:
            self._cleared[sender, receiver] += 1
            self._write_if_cleared(sender, receiver)

        if ahead_ns := wire.backlog_ns(connection):
            self._deliver(ahead_ns, receiver, sender, arrive)
        else:
            queued_ns = wire.queued_ns(host, path.queued_bytes * path.ns_per_byte)
            wire.after(
                queued_ns + (_PREAMBLE_BYTES + HEADER_BYTES) * path.ns_per_byte + path.one_way_ns, arrive
            )

    def _write_if_cleared(self, sender: int, receiver: int) -> None:
        if not (self._held[sender, receiver] and self._cleared[sender, receiver]):
            return
        self._cleared[sender, receiver] -= 1
        wire, (path, host, connection) = self._wire, self._route(sender, receiver)
        own_ns = _with_headers(self._held[sender, receiver].popleft() * path.bytes_ratio) * path.ns_per_byte
        ahead_ns = wire.backlog_ns(connection) - wire.saved_up_ns([host], path.head_start_ns)
        buffer_ns = _with_headers(path.buffer_bytes) * path.ns_per_byte
        sent = partial(self._complete, sender, Action.WAIT_FOR_SEND)
        received = partial(self._complete, receiver, Action.WAIT_FOR_RECEIVE)
        wire.send(ahead_ns + own_ns - buffer_ns, [host], sent, connection)
        self._deliver(ahead_ns + own_ns, sender, receiver, received)

    def _deliver(self, ahead_ns: float, source: int, target: int, then: Event) -> None:
        """Have an event follow the arrival of a byte, which is this far back in its connection."""
        wire, (path, host, connection) = self._wire, self._route(source, target)

        def finish_its_packet() -> None:
            # While the link is busy, TCP's autocorking fills a packet up with what is written next.
            rest_ns = 0.0
            if path.keeps_packets_whole:
                to_its_end_ns = -wire.sent_ns(connection) % (_MERGED_WIRE_BYTES * path.ns_per_byte)
                rest_ns = min(to_its_end_ns, wire.backlog_ns(connection))
            wire.send(rest_ns, [host], partial(wire.after, path.one_way_ns, then), connection)

        wire.send(ahead_ns, [host], finish_its_packet, connection)

    def _complete(self, place: int, wait: Action) -> None:
        self._completed[place, wait] += 1
        self.go_on(place)

    def _route(self, source: int, target: int) -> tuple[Path, str, tuple[str, int, int]]:
        group, parties = self._exchange
        near, far = parties[source], parties[target]
        return (
            _WITHIN_A_HOST if near.host == far.host else self._path,
            near.host,
            (group, near.rank, far.rank),
        )


def _with_headers(size: float) -> float:
    """Count a message's bytes on the wire, with the two small packets that announce it."""
    packets = math.ceil((size + _PREAMBLE_BYTES) / SEGMENT_BYTES) + 2
    return size + 3 * _PREAMBLE_BYTES + packets * HEADER_BYTES
