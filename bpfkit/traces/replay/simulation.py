"""Runs a graph, and walks back along what held each point up."""

import heapq
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bpfkit.traces.one_rank.program import NotReplayable, Work
from bpfkit.traces.replay.costs import Cost
from bpfkit.traces.replay.graph import Graph
from bpfkit.traces.replay.wire import Wire

_BY_TRANSFER = -1
_KINDS = {
    Work.HOST: "host",
    Work.DATA: "data",
    Work.OPERATOR: "compute",
    Work.LAUNCH: "launch",
    Work.COPY: "copy",
    Work.MATRIX_KERNEL: "compute",
    Work.STREAMING_KERNEL: "compute",
    Work.OTHER_KERNEL: "compute",
    Work.UNEXPLAINED: "other",
    Work.LATE_END: "transfer",
}


class Timing(NamedTuple):
    times: list[float]  # Of each point.
    causes: list[int]  # For each point, the edge that set its time.
    work: NDArray[np.float64]


class _Layout(NamedTuple):
    """By point."""

    leaving: list[list[tuple[int, int]]]  # Each edge, with its target.
    awaited: list[int]  # How many edges lead there.
    begins: dict[int, int]  # The transfer that begins there.


class _SimulationRun:
    """One run through a graph."""

    def __init__(self, graph: Graph, layout: _Layout, lengths: list[float], costs: Sequence[Cost]) -> None:
        self.times = [0.0] * graph.point_count
        self.causes = [_BY_TRANSFER] * graph.point_count
        self.awaited = layout.awaited.copy()
        self._transfers = graph.transfers
        self._layout = layout
        self._lengths = lengths
        self._costs = costs
        self._known = [0]
        self._ready: list[tuple[float, int]] = []
        self._wire = Wire()

    def to_the_end(self) -> None:
        """Points need no order in time. Only the links do, and nothing can reach them early."""
        wire, ready = self._wire, self._ready
        self._pass_on()
        while ready or wire.next_end() < math.inf:
            if ready and ready[0][0] < wire.next_end():
                self._send(*heapq.heappop(ready))
            else:
                index = wire.end_next()
                self._end(index, wire.now)
            self._pass_on()

    def _pass_on(self) -> None:
        """Time all the points that wait for no link."""
        times, causes, awaited, known = self.times, self.causes, self.awaited, self._known
        lengths, (leaving, _, begins) = self._lengths, self._layout
        while known:
            point = known.pop()
            for edge, target in leaving[point]:
                if (time := times[point] + lengths[edge]) >= times[target]:
                    times[target], causes[target] = time, edge
                awaited[target] -= 1
                if not awaited[target]:
                    known.append(target)
            if (index := begins.get(point)) is None:
                continue
            if self._costs[index].wire_ns or self._costs[index].most_queued_ns:
                heapq.heappush(self._ready, (times[point], index))
            else:
                self._end(index, times[point])

    def _send(self, at: float, index: int) -> None:
        cost, links = self._costs[index], self._transfers[index].links
        if cost.wire_ns:
            self._wire.begin(index, at, cost.wire_ns, links, cost.head_start_ns)
        else:
            self._end(index, at + min(self._wire.backlog_ns(at, links[0]), cost.most_queued_ns))

    def _end(self, index: int, sent_at: float) -> None:
        transfer, cost = self._transfers[index], self._costs[index]
        self.times[transfer.over] = max(sent_at + cost.after_ns, self.times[transfer.ready] + cost.floor_ns)
        self._known.append(transfer.over)


class Simulator:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        begins = {transfer.ready: index for index, transfer in enumerate(graph.transfers)}
        self._layout = _Layout([[] for _ in range(graph.point_count)], [0] * graph.point_count, begins)
        for edge, (source, target) in enumerate(zip(graph.sources, graph.targets, strict=True)):
            self._layout.leaving[source].append((edge, target))
            self._layout.awaited[target] += 1

    def run(self, work: NDArray[np.float64], costs: Sequence[Cost]) -> Timing:
        run = _SimulationRun(self._graph, self._layout, work.sum(axis=1).tolist(), costs)
        run.to_the_end()
        if any(run.awaited[point] for point in self._graph.last_ends):
            raise NotReplayable(
                "the ranks' transfers wait for each other in a circle, so some are mismatched"
            )
        return Timing(run.times, run.causes, work)

    def step_ms(self, timing: Timing) -> float:
        """From when the last rank began its first step until the last has ended its last."""
        graph = self._graph
        return (max(timing.times[point] for point in graph.last_ends) - graph.began) / graph.step_count / 1e6

    def critical_path(self, timing: Timing) -> dict[str, float]:
        """Give the milliseconds of a step by kind, along the chain of work that set its length."""
        by_owner, on_links = self._walk_back(timing)
        kinds = _by_kind(by_owner.sum(axis=0))
        return kinds | {"transfer": kinds["transfer"] + on_links}

    def critical_path_by_rank(self, timing: Timing) -> dict[int, dict[str, float]]:
        """Give each rank's own work on that chain. Transfers are nobody's."""
        by_owner, _ = self._walk_back(timing)
        return {rank: _by_kind(by_owner[owner]) for owner, rank in enumerate(self._graph.ranks)}

    def _walk_back(self, timing: Timing) -> tuple[NDArray[np.float64], float]:
        """Give a step's milliseconds of work, with a row for each owner and one for none, and on links."""
        graph, times = self._graph, timing.times
        ready_of = {transfer.over: transfer.ready for transfer in graph.transfers}
        by_owner, on_links = np.zeros((len(graph.ranks) + 1, len(Work))), 0.0
        point = max(graph.last_ends, key=times.__getitem__)
        while times[point] > graph.began:
            edge = timing.causes[point]
            before = ready_of[point] if edge == _BY_TRANSFER else graph.sources[edge]
            counted = times[point] - max(times[before], graph.began)
            if edge == _BY_TRANSFER:
                on_links += counted
            elif counted:
                by_owner[graph.owners[edge]] += timing.work[edge] * counted / (times[point] - times[before])
            point = before
        return by_owner / graph.step_count / 1e6, on_links / graph.step_count / 1e6


def _by_kind(by_work: NDArray[np.float64]) -> dict[str, float]:
    kinds = dict.fromkeys(_KINDS.values(), 0.0)
    for sort, kind in _KINDS.items():
        kinds[kind] += float(by_work[sort])
    return kinds
