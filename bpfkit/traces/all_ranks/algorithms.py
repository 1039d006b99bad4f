"""What a transfer puts on the links between hosts, by the algorithm that its library uses. Pure."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

_GLOO_SEGMENT_BYTES = 1 << 20  # kMaxSegmentSize, in gloo/allreduce.h
_ROOTED = ("broadcast", "reduce")
_MESSAGES = ("send", "recv", "send_recv")
_WHOLE_ON_EACH_LINK = (*_ROOTED, *_MESSAGES)
# How many times each member passes on the shares of all the others.
_ROUNDS_OF_SHARES = {
    "all_reduce": 2,
    "all_gather": 1,
    "reduce_scatter": 1,
    "all_to_all": 1,
    "gather": 1,
    "scatter": 1,
}


class Shape(NamedTuple):
    op: str
    size: int  # The whole message, in bytes.
    ranks: int
    hosts: int
    on_gpus: bool  # NCCL's, and else gloo's.


class Range(NamedTuple):
    """A figure under NCCL's ring and under its tree, in order of size. Traces do not say which ran."""

    low: float
    high: float

    @classmethod
    def of(cls, figure: Callable[[bool], float]) -> Self:
        """`figure` takes `as_tree`."""
        return cls(*sorted((figure(False), figure(True))))


def bus_factor(op: str, members: int) -> float | None:
    """Give the bytes that each link carries for a byte of message, as nccl-tests defines it."""
    if op in _WHOLE_ON_EACH_LINK:
        return 1.0
    if members < 1 or op not in _ROUNDS_OF_SHARES:
        return None
    return _ROUNDS_OF_SHARES[op] * (members - 1) / members


def bytes_out_of_a_host(shape: Shape, *, as_tree: bool = False) -> float:
    """A ring leaves each host once, so a host's ranks do not multiply its traffic."""
    op, size, ranks, hosts, on_gpus = shape
    if hosts < 2:
        return 0
    if op == "all_to_all":
        here = ranks / hosts
        return size * here * (ranks - here) / ranks
    if op == "all_reduce" and on_gpus and as_tree:
        return size * (1 if hosts == 2 else 2)
    if op == "broadcast" and not on_gpus:
        return size * math.ceil(math.log2(hosts))  # The root of a binomial tree.
    return size * (bus_factor(op, ranks) or 0)


def bytes_of_the_busiest_host(transfers: Iterable[tuple[Shape, Iterable[str]]], steps: int) -> Range:
    """Add up a step's transfers, each of which comes with the hosts that it leaves."""
    by_host = defaultdict(list)
    for shape, hosts in transfers:
        for host in hosts:
            by_host[host].append(shape)

    def most(as_tree: bool) -> float:
        sums = (sum(bytes_out_of_a_host(one, as_tree=as_tree) for one in own) for own in by_host.values())
        return round(max(sums, default=0) / steps)

    return Range.of(most)


def gloo_segments(size: int, ranks: int) -> int:
    """Count the segments into which gloo cuts an all-reduce. Each rank has as many, and at least two."""
    return ranks * max(2, math.ceil(size / _GLOO_SEGMENT_BYTES / ranks))


def round_trips(shape: Shape, *, as_tree: bool = False) -> float:
    """Count the round trips between hosts that follow one another."""
    op, size, ranks, hosts, on_gpus = shape
    if hosts < 2:
        return 0
    if op in _MESSAGES:
        return 0.5
    if on_gpus:  # NCCL's receivers have their buffers ready, so a hop is one way.
        if op == "all_reduce":
            return math.log2(hosts) if as_tree else hosts - 1
        return 0.5 if op == "all_to_all" else (hosts - 1) / 2
    # gloo sends only once it has heard that the receiver is ready, and has two segments under way at most.
    if op == "all_reduce":
        segments_per_rank = gloo_segments(size, ranks) // ranks
        return 2 * math.ceil(segments_per_rank * (ranks - 1) / 2)
    if op in (*_ROOTED, "barrier"):
        return math.ceil(math.log2(hosts))
    return ranks - 1 if op == "all_gather" else 1
