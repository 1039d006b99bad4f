"""Runs a graph, and walks back along what held each point up."""

from collections import deque
from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bpfkit.traces.one_rank.program import NotReplayable, Work
from bpfkit.traces.replay.costs import Cost, ExchangeCost, FlowCost
from bpfkit.traces.replay.graph import Flow, Graph
from bpfkit.traces.replay.sockets import Exchange, Playing
from bpfkit.traces.replay.wire import Wire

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
    held_by: dict[int, int]  # For a point whose time a transfer set, the point before that.
    work: NDArray[np.float64]


class _Layout:
    """A graph by point."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.leaving: list[list[tuple[int, int]]] = [[] for _ in range(graph.point_count)]  # Edge and target.
        self.awaited = [0] * graph.point_count  # How many edges lead there.
        for edge, (source, target) in enumerate(zip(graph.sources, graph.targets, strict=True)):
            self.leaving[source].append((edge, target))
            self.awaited[target] += 1
        self.begins: dict[int, tuple[int, int]] = {}  # The transfer that begins there, and as which party.
        for index, (runs_as, *_) in enumerate(graph.transfers):
            points = (
                [runs_as.ready] if isinstance(runs_as, Flow) else [one.arrives for one in runs_as.parties]
            )
            self.begins |= {point: (index, place) for place, point in enumerate(points)}
        # The pool from which it takes a thread, or to which it gives one back.
        self.takes = {user.arrives: index for index, pool in enumerate(graph.pools) for user in pool.users}
        self.frees = {user.done: index for index, pool in enumerate(graph.pools) for user in pool.users}


class _SimulationRun:
    """One run through a graph. Only the links and the threads need an order in time."""

    def __init__(self, layout: _Layout, lengths: list[float], costs: Sequence[Cost]) -> None:
        graph = layout.graph
        self.times = [0.0] * graph.point_count
        self.causes = [0] * graph.point_count
        self.held_by: dict[int, int] = {}
        self._awaited = layout.awaited.copy()
        self._layout, self._lengths, self._costs = layout, lengths, costs
        self._wire = Wire()
        self._playing: dict[int, Playing] = {}
        self._last_arrival: dict[int, int] = {}  # By transfer, the point of the party that came last so far.
        self._idle_threads = [pool.threads for pool in graph.pools]
        self._queues = [deque[int]() for _ in graph.pools]
        self._pass_on(0)
        self._wire.run()
        if any(self._awaited[point] for point in graph.last_ends):
            raise NotReplayable(
                "the ranks' transfers wait for each other in a circle, so some are mismatched"
            )

    def _pass_on(self, point: int) -> None:
        """Time all the points that follow from this one, as far as they wait for no link and no thread."""
        times, causes, awaited, known = self.times, self.causes, self._awaited, [point]
        lengths, layout, wire = self._lengths, self._layout, self._wire
        while known:
            point = known.pop()
            for edge, target in layout.leaving[point]:
                if (time := times[point] + lengths[edge]) >= times[target]:
                    times[target], causes[target] = time, edge
                awaited[target] -= 1
                if awaited[target]:
                    continue
                if target in layout.takes:
                    wire.at(times[target], partial(self._take_thread, target))
                else:
                    known.append(target)
            if point in layout.frees:
                wire.at(times[point], partial(self._free_thread, point))
            if point in layout.begins:
                wire.at(times[point], partial(self._begin, point))

    def _take_thread(self, point: int) -> None:
        pool = self._layout.takes[point]
        if self._idle_threads[pool]:
            self._idle_threads[pool] -= 1
            self._pass_on(point)
        else:
            self._queues[pool].append(point)

    def _free_thread(self, point: int) -> None:
        pool = self._layout.frees[point]
        if self._queues[pool]:
            self._reach(self._queues[pool].popleft(), self.times[point], point)
        else:
            self._idle_threads[pool] += 1

    def _begin(self, point: int) -> None:
        index, place = self._layout.begins[point]
        transfer, wire = self._layout.graph.transfers[index], self._wire
        match transfer.runs_as, self._costs[index]:
            case Flow() as flow, FlowCost() as cost:
                left_ns = cost.wire_ns - wire.saved_up_ns(transfer.links, cost.head_start_ns)
                wire.send(left_ns, transfer.links, partial(self._end_flow, flow, cost))
            case Exchange() as exchange, ExchangeCost() as cost:
                if index not in self._playing:
                    on_done = partial(self._end_party, index, exchange, cost)
                    self._playing[index] = Playing(exchange, cost.path, wire, on_done)
                self._last_arrival[index] = point
                self._playing[index].go_on(place)

    def _end_flow(self, flow: Flow, cost: FlowCost) -> None:
        time = max(self._wire.now + cost.after_ns, self.times[flow.ready] + cost.floor_ns)
        self._reach(flow.over, time, flow.ready)

    def _end_party(self, index: int, exchange: Exchange, cost: ExchangeCost, place: int) -> None:
        time = self._wire.now + cost.after_ns[place]
        self._reach(exchange.parties[place].done, time, self._last_arrival[index])

    def _reach(self, point: int, time: float, before: int) -> None:
        self.times[point], self.held_by[point] = time, before
        self._pass_on(point)


class Simulator:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._layout = _Layout(graph)

    def run(self, work: NDArray[np.float64], costs: Sequence[Cost]) -> Timing:
        """Run the steps once, with each rank beginning when it was recorded to."""
        run = _SimulationRun(self._layout, work.sum(axis=1).tolist(), costs)
        return Timing(run.times, run.causes, run.held_by, work)

    def steady_step_ms(self, work: NDArray[np.float64], costs: Sequence[Cost]) -> float:
        """Time a second lap. Sockets' buffers let ranks drift apart, so the first is unlike a long run."""
        graph = self._graph
        if not graph.exchanges:
            return self.step_ms(self.run(work, costs))
        lengths = work.sum(axis=1)
        without_start = np.where(np.array(graph.sources) == 0, 0, lengths)
        times = _SimulationRun(
            self._two_laps, [*lengths.tolist(), *without_start.tolist()], [*costs, *costs]
        ).times
        began, ended = (max(times[point] for point in one.last_ends) for one in (graph, self._two_laps.graph))
        return (ended - began) / graph.step_count / 1e6

    @cached_property
    def _two_laps(self) -> _Layout:
        return _Layout(self._graph.twice())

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
        by_owner, on_links = np.zeros((len(graph.ranks) + 1, len(Work))), 0.0
        point = max(graph.last_ends, key=times.__getitem__)
        while times[point] > graph.began:
            edge = timing.causes[point]
            before = timing.held_by.get(point, graph.sources[edge])
            counted = times[point] - max(times[before], graph.began)
            if point in timing.held_by:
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
