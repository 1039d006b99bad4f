"""The sends, receives and waits that each member makes in gloo's algorithms, in gloo's own order. Pure.

The order matters. A receive that is posted after a send to the same peer is announced only after that data.
"""

import math
from collections.abc import Iterator
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from bpfkit.traces.all_ranks.algorithms import gloo_segments


class Action(Enum):
    SEND = "send"
    RECEIVE = "receive"
    WAIT_FOR_SEND = "wait for one more send"
    WAIT_FOR_RECEIVE = "wait for one more receive"


class Instruction(NamedTuple):
    action: Action
    peer: int = 0  # A place in the group.
    size: float = 0


Script = tuple[Instruction, ...]

_WAIT_FOR_SEND, _WAIT_FOR_RECEIVE = Instruction(Action.WAIT_FOR_SEND), Instruction(Action.WAIT_FOR_RECEIVE)
_WAIT_FOR_BOTH = _WAIT_FOR_SEND, _WAIT_FOR_RECEIVE
_IN_FLIGHT = 2  # The segments that a ring has under way at once.


def _all_reduce(place: int, ranks: int, size: int) -> Iterator[Instruction]:
    """gloo/allreduce.cc: a reduce-scatter and then an all-gather, each round the ring."""
    segments = gloo_segments(size, ranks)
    for _ in range(2):
        for sent in range(segments - segments // ranks):
            if sent >= _IN_FLIGHT:
                yield from _WAIT_FOR_BOTH
            yield Instruction(Action.RECEIVE, (place + 1) % ranks)
            yield Instruction(Action.SEND, (place - 1) % ranks, size / segments)
        yield from _WAIT_FOR_BOTH * _IN_FLIGHT


def _all_gather(place: int, ranks: int, size: int) -> Iterator[Instruction]:
    """gloo/allgather.cc: each share goes round the ring in two halves."""
    for sent in range(_IN_FLIGHT * (ranks - 1)):
        if sent >= _IN_FLIGHT:
            yield from _WAIT_FOR_BOTH
        yield Instruction(Action.SEND, (place + 1) % ranks, size / ranks / _IN_FLIGHT)
        yield Instruction(Action.RECEIVE, (place - 1) % ranks)
    yield from _WAIT_FOR_BOTH * _IN_FLIGHT


def _all_to_all(place: int, ranks: int, size: int) -> Iterator[Instruction]:
    """gloo/alltoall.cc: all shares at once."""
    for distance in range(1, ranks):
        yield Instruction(Action.SEND, (place + distance) % ranks, size / ranks)
        yield Instruction(Action.RECEIVE, (place - distance) % ranks)
    yield from _WAIT_FOR_BOTH * (ranks - 1)


def _broadcast(place: int, ranks: int, size: int) -> Iterator[Instruction]:
    """gloo/broadcast.cc: a binomial tree from place 0. A member passes the message on once it has it all."""
    if place:
        yield Instruction(Action.RECEIVE, place - 2 ** (place.bit_length() - 1))
        yield _WAIT_FOR_RECEIVE
    children = [place + distance for distance in _powers_of_two_below(ranks - place) if distance > place]
    yield from (Instruction(Action.SEND, child, size) for child in children)
    yield from [_WAIT_FOR_SEND] * len(children)


def _barrier(place: int, ranks: int, _size: int) -> Iterator[Instruction]:
    """gloo/barrier.cc: a dissemination barrier."""
    for distance in _powers_of_two_below(ranks):
        yield Instruction(Action.RECEIVE, (place - distance) % ranks)
        yield Instruction(Action.SEND, (place + distance) % ranks)
        yield from _WAIT_FOR_BOTH


def _message(place: int, _ranks: int, size: int) -> Iterator[Instruction]:
    """Place 0 sends to place 1."""
    if place == 0:
        yield from (Instruction(Action.SEND, 1, size), _WAIT_FOR_SEND)
    else:
        yield from (Instruction(Action.RECEIVE, 0), _WAIT_FOR_RECEIVE)


def _powers_of_two_below(limit: int) -> list[int]:
    return [2**power for power in range(math.ceil(math.log2(limit)))]


ALGORITHMS = {
    "all_reduce": _all_reduce,
    "all_gather": _all_gather,
    "all_to_all": _all_to_all,
    "broadcast": _broadcast,
    "barrier": _barrier,
    "send": _message,
}


@lru_cache(maxsize=1024)
def script_of(op: str, place: int, ranks: int, size: int) -> Script:
    return tuple(ALGORITHMS[op](place, ranks, size))
