"""Runs a graph, and walks back along what held each point up."""

import heapq
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bpfkit.traces.replay.costs import Cost
from bpfkit.traces.replay.graph import Graph
from bpfkit.traces.replay.program import NotReplayable, Work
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
}


class Timing(NamedTuple):
    times: list[float]  # Of each point.
    causes: list[int]  # For each point, the edge that set its time.
    work: NDArray[np.float64]


class Simulator:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._leaving: list[list[tuple[int, int]]] = [[] for _ in range(graph.point_count)]
        self._awaited = [0] * graph.point_count
        for edge, (source, target) in enumerate(zip(graph.sources, graph.targets, strict=True)):
            self._leaving[source].append((edge, target))
            self._awaited[target] += 1
        self._begins = {transfer.ready: index for index, transfer in enumerate(graph.transfers)}

    def run(self, work: NDArray[np.float64], costs: Sequence[Cost]) -> Timing:
        transfers = self._graph.transfers
        lengths = work.sum(axis=1).tolist()
        times, causes = [0.0] * len(self._awaited), [_BY_TRANSFER] * len(self._awaited)
        awaited, known, wire = self._awaited.copy(), [0], Wire()
        ready: list[tuple[float, int]] = []

        def end_transfer(index: int, sent_at: float) -> None:
            transfer, cost = transfers[index], costs[index]
            times[transfer.over] = max(sent_at + cost.after_ns, times[transfer.ready] + cost.floor_ns)
            known.append(transfer.over)

        while True:
            # Points need no order in time. Only the links do, and nothing reaches them early.
            while known:
                point = known.pop()
                for edge, target in self._leaving[point]:
                    if (time := times[point] + lengths[edge]) >= times[target]:
                        times[target], causes[target] = time, edge
                    awaited[target] -= 1
                    if not awaited[target]:
                        known.append(target)
                if (index := self._begins.get(point)) is not None:
                    if costs[index].wire_ns or costs[index].most_queued_ns:
                        heapq.heappush(ready, (times[point], index))
                    else:
                        end_transfer(index, times[point])
            if ready and ready[0][0] < wire.next_end():
                at, index = heapq.heappop(ready)
                cost, links = costs[index], transfers[index].links
                if cost.wire_ns:
                    wire.begin(index, at, cost.wire_ns, links)
                else:
                    end_transfer(index, at + min(wire.backlog_ns(at, links[0]), cost.most_queued_ns))
            elif wire.next_end() < math.inf:
                index = wire.end_next()
                end_transfer(index, wire.now)
            else:
                break
        if any(awaited[point] for point in self._graph.last_ends):
            raise NotReplayable(
                "the ranks' transfers wait for each other in a circle, so some are mismatched"
            )
        return Timing(times, causes, work)

    def step_ms(self, timing: Timing) -> float:
        """From when the last rank began its first step until the last has ended its last."""
        graph = self._graph
        return (max(timing.times[point] for point in graph.last_ends) - graph.began) / graph.step_count / 1e6

    def critical_path(self, timing: Timing) -> dict[str, float]:
        """Give the milliseconds of a step by kind, along the chain of work that set its length."""
        graph, times = self._graph, timing.times
        ready_of = {transfer.over: transfer.ready for transfer in graph.transfers}
        by_work, on_links = np.zeros(len(Work)), 0.0
        point = max(graph.last_ends, key=times.__getitem__)
        while times[point] > graph.began:
            edge = timing.causes[point]
            before = ready_of[point] if edge == _BY_TRANSFER else graph.sources[edge]
            counted = times[point] - max(times[before], graph.began)
            if edge == _BY_TRANSFER:
                on_links += counted
            elif counted:
                by_work += timing.work[edge] * counted / (times[point] - times[before])
            point = before
        kinds = dict.fromkeys(_KINDS.values(), 0.0) | {"transfer": on_links}
        for sort, kind in _KINDS.items():
            kinds[kind] += float(by_work[sort])
        return {kind: length / graph.step_count / 1e6 for kind, length in kinds.items()}
