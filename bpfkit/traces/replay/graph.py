"""Joins the ranks' programs into one graph, at the transfers that they share."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bpfkit.traces.all_ranks.algorithms import CLEAR_TO_SEND, Shape, bytes_out_of_a_host
from bpfkit.traces.all_ranks.channels import Channel
from bpfkit.traces.all_ranks.matching import MatchedCollective
from bpfkit.traces.one_rank.file_summary import FileSummary
from bpfkit.traces.one_rank.program import Edges, NotReplayable, Program, SyncPoint, SyncPointKey, Work
from bpfkit.traces.replay.wire import alone_ns

_SOCKET_HOLDS_BYTES = 1 << 20  # gloo's sender goes on once the kernel has taken its message.


class Transfer(NamedTuple):
    """It begins at the point `ready`, when its last member has arrived, and leads to the point `over`."""

    ready: int
    over: int
    shape: Shape
    links: tuple[str, ...]  # The hosts that it leaves.
    recorded_ready: float
    recorded_over: float
    is_timed: bool  # If not, it was over at some time before `recorded_over`.
    is_matched: bool  # If not, its recorded time holds waiting for ranks that have no trace.


@dataclass
class Graph:
    """Times are nanoseconds after point 0, at which the first rank began its first step."""

    point_count: int = 1
    sources: list[int] = field(default_factory=list)
    targets: list[int] = field(default_factory=list)
    work: NDArray[np.float64] = field(
        default_factory=lambda: np.empty((0, len(Work)))
    )  # A row for each edge.
    owners: list[int] = field(default_factory=list)  # Each edge's place in `ranks`, or -1.
    transfers: list[Transfer] = field(default_factory=list)
    ranks: list[int] = field(default_factory=list)
    last_ends: list[int] = field(default_factory=list)  # Each rank's point at the end of its last step.
    step_count: int = 0
    began: float = 0  # When the last rank began its first step.
    recorded_steps_ns: list[float] = field(default_factory=list)  # Between the last ranks' ends.


class _Member(NamedTuple):
    summary: FileSummary
    sync_point: SyncPoint  # With the graph's points, and on its clock.
    start: float


def build_graph(
    summaries: Sequence[FileSummary],
    matches: Sequence[MatchedCollective],
    channels: Sequence[Channel],
    hosts: Sequence[str | None],
    limit_bps: float,
) -> Graph:
    """`summaries` has one file for each traced rank, and `hosts` each rank's host, where that is known."""
    builder = _Builder(summaries, hosts, limit_bps)
    for match in matches:
        builder.add_collectives(match)
    for channel in channels:
        builder.add_messages(channel)
    return builder.finish()


class _Builder:
    def __init__(
        self, summaries: Sequence[FileSummary], hosts: Sequence[str | None], limit_bps: float
    ) -> None:
        self._graph = graph = Graph(ranks=[summary.rank for summary in summaries])
        self._hosts = hosts
        self._limit_bps = limit_bps
        self._edges = Edges()
        self._open: dict[tuple[FileSummary, SyncPointKey], _Member] = {}
        self._carriers: set[tuple[FileSummary, SyncPointKey]] = (
            set()
        )  # One kernel may carry several messages.
        programs = {summary: _program_of(summary) for summary in summaries}
        if len({len(program.steps) for program in programs.values()}) > 1:
            raise NotReplayable("the ranks' traces hold different steps; profile all ranks in one run")
        # With no common clock, the ranks are taken to begin together.
        edges = {
            summary: np.array([program.steps[0].start, *(step.end for step in program.steps)])
            for summary, program in programs.items()
        }
        share_a_clock = all(summary.clock_known for summary in summaries)
        first = min(int(times[0]) - summary.clock_offset for summary, times in edges.items())
        self._zero = {
            summary: first + summary.clock_offset if share_a_clock else int(times[0])
            for summary, times in edges.items()
        }
        latest = np.max([times - self._zero[summary] for summary, times in edges.items()], axis=0)
        graph.step_count, graph.began = len(latest) - 1, float(latest[0])
        graph.recorded_steps_ns = np.diff(latest).astype(float).tolist()
        for owner, (summary, program) in enumerate(programs.items()):
            self._add_program(owner, summary, program)

    def add_collectives(self, match: MatchedCollective) -> None:
        ranks = max(match.group_size, len(match.members))
        traced = [self._host_of(member) for member in match.members]
        is_whole_job = ranks == len(self._hosts) and all(self._hosts)
        places = set(filter(None, self._hosts)) if is_whole_job else set(traced)
        # Ranks without a trace are taken to fill their hosts as the others do.
        hosts = len(places) if is_whole_job else round(ranks * len(places) / len(traced))
        on_gpus = any(member.moves_on_gpu for member in match.members)
        for column, size in enumerate(match.size.tolist()):
            keys = zip(match.start[:, column].tolist(), match.end[:, column].tolist(), strict=True)
            if members := list(self._take(zip(match.members, keys, strict=True))):
                shape = Shape(match.runs_as, size, ranks if match.group_size > 0 else -1, hosts, on_gpus)
                self._add_collective(members, shape, tuple(sorted(places)))

    def _add_collective(self, members: list[_Member], shape: Shape, links: tuple[str, ...]) -> None:
        began = max(member.start for member in members)
        staying = [member for member in members if member.sync_point.end >= began] or members
        ends = [member.sync_point.end for member in staying]
        # Once its bytes can have passed, a member that ends later was slow to wake, or its last hop stalled.
        passed = began + alone_ns(max(bytes_out_of_a_host(shape), 0), self._limit_bps)
        ended = min(max(passed, min(ends)), max(ends))
        ready, over = self._new_point(), self._new_point()
        for member in members:
            self._link(member.sync_point.arrives, ready)
            if member in staying:
                self._link(over, member.sync_point.done, max(member.sync_point.end - ended, 0), Work.LATE_END)
            else:  # As a broadcast's root can.
                self._link(
                    member.sync_point.arrives, member.sync_point.done, member.sync_point.end - member.start
                )
        is_matched = len(members) > 1 or shape.ranks == 1
        self._graph.transfers.append(
            Transfer(ready, over, shape, links, began, max(ended, began), True, is_matched)
        )

    def add_messages(self, channel: Channel) -> None:
        source, target = self._host_of(channel.sender), self._host_of(channel.receiver)
        on_gpus, is_timed = channel.receiver.moves_on_gpu, channel.arrival_is_known().tolist()
        sides = [
            zip(side.start.tolist(), side.end.tolist(), strict=True)
            for side in (channel.sends, channel.receives)
        ]
        for size, timed, sent, received in zip(channel.size.tolist(), is_timed, *sides, strict=True):
            if (channel.sender, sent) not in self._open or (channel.receiver, received) not in self._open:
                continue
            sender, receiver = self._open[channel.sender, sent], self._open[channel.receiver, received]
            self._carriers |= {(channel.sender, sent), (channel.receiver, received)}
            ready, over = self._new_point(), self._new_point()
            self._link(sender.sync_point.arrives, ready)
            is_told = not on_gpus and source != target
            self._link(
                self._clear_to_send(receiver, target) if is_told else receiver.sync_point.arrives, ready
            )
            self._link(over, receiver.sync_point.done)
            self._link(ready if not on_gpus and size <= _SOCKET_HOLDS_BYTES else over, sender.sync_point.done)
            began = max(sender.start, receiver.start)
            shape = Shape("send", size, 2, len({source, target}), on_gpus)
            ended = max(receiver.sync_point.end, began)
            self._graph.transfers.append(Transfer(ready, over, shape, (source,), began, ended, timed, True))

    def _clear_to_send(self, receiver: _Member, host: str) -> int:
        """Add the word that the receiver is ready, which gloo's sender waits for. Return its arrival."""
        ready, over = self._new_point(), self._new_point()
        self._link(receiver.sync_point.arrives, ready)
        shape, at = Shape(CLEAR_TO_SEND, 0, 2, 2, on_gpus=False), receiver.start
        self._graph.transfers.append(Transfer(ready, over, shape, (host,), at, at, False, True))
        return over

    def finish(self) -> Graph:
        graph = self._graph
        # Nothing is known of these but how long they took.
        for member in self._take([key for key in self._open if key not in self._carriers]):
            self._link(
                member.sync_point.arrives,
                member.sync_point.done,
                max(member.sync_point.end - member.start, 0),
            )
        graph.sources, graph.targets = self._edges.sources.tolist(), self._edges.targets.tolist()
        graph.work = self._edges.work
        return graph

    def _add_program(self, owner: int, summary: FileSummary, program: Program) -> None:
        graph, zero = self._graph, self._zero[summary]
        base = graph.point_count
        graph.point_count += program.point_count
        self._link(0, base, program.steps[0].start - zero, Work.UNEXPLAINED)
        own = program.edges
        self._edges.add_all(base + np.array(own.sources), base + np.array(own.targets), own.work)
        graph.owners += [owner] * len(own.sources)
        for key, (arrives, done, end) in program.sync_points.items():
            self._open[summary, key] = _Member(
                summary, SyncPoint(base + arrives, base + done, end - zero), key[0] - zero
            )
        graph.last_ends.append(base + program.step_ends[-1])

    def _take(self, wanted: Iterable[tuple[FileSummary, SyncPointKey]]) -> Iterator[_Member]:
        return (self._open.pop(key) for key in wanted if key in self._open)

    def _host_of(self, summary: FileSummary) -> str:
        """Where the traces do not name it, a rank is taken to have a link of its own."""
        return summary.host or f"rank {summary.rank}"

    def _new_point(self) -> int:
        self._graph.point_count += 1
        return self._graph.point_count - 1

    def _link(self, source: int, target: int, length: float = 0, sort: Work = Work.UNEXPLAINED) -> None:
        self._edges.add(source, target, {sort: length})
        self._graph.owners.append(-1)


def _program_of(summary: FileSummary) -> Program:
    if not isinstance(summary.program, Program):
        raise NotReplayable(f"{summary.source.name}: {summary.program}")
    return summary.program
