"""Whether NCCL runs an all-reduce as a ring or as a tree. Traces do not say, so other evidence must."""

from collections.abc import Callable, Collection, Sequence
from enum import Enum

from bpfkit.traces.all_ranks.algorithms import Shape, bytes_out_of_a_host, round_trips

# Headers and acknowledgements add up to 7% to TCP's payload. On two hosts, the algorithms differ by half.
_TOLERANCE = 0.1


class Algorithm(Enum):
    USUAL = "NCCL's usual choice"
    RING = "a ring"
    TREE = "a tree"

    def is_tree(self, shape: Shape) -> bool:
        """NCCL rates two hosts by the bandwidth within one, which favours the tree (its graph/tuning.cc)."""
        if self is Algorithm.USUAL:
            return shape.hosts == 2 and shape.ranks > shape.hosts
        return self is Algorithm.TREE

    def bytes_out(self, shape: Shape) -> float:
        return bytes_out_of_a_host(shape, as_tree=self.is_tree(shape))

    def round_trips(self, shape: Shape) -> float:
        return round_trips(shape, as_tree=self.is_tree(shape))


def distinct_algorithms(shapes: Collection[Shape]) -> list[Algorithm]:
    """List those that differ in what these transfers cost, the usual one first."""
    by_cost: dict[tuple[tuple[float, float], ...], Algorithm] = {}
    for one in Algorithm:
        by_cost.setdefault(tuple((one.bytes_out(shape), one.round_trips(shape)) for shape in shapes), one)
    return list(by_cost.values())


def narrow_down(algorithms: Sequence[Algorithm], share_of: Callable[[Algorithm], float]) -> list[Algorithm]:
    """Keep those that explain an observation, or else those that it does not rule out.

    `share_of` gives what an algorithm needs, in bytes or time, over what was observed.
    """
    shares = {one: share_of(one) for one in algorithms}
    possible = [one for one in algorithms if shares[one] <= 1 + _TOLERANCE]
    return [one for one in possible if shares[one] >= 1 - _TOLERANCE] or possible or list(algorithms)
