"""Joins the ranks' programs into one graph, at the transfers that they share."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from bpfkit.traces.all_ranks.algorithms import Shape, bytes_out_of_a_host, gloo_segments
from bpfkit.traces.all_ranks.channels import BRIEFLY, Channel
from bpfkit.traces.all_ranks.matching import MatchedCollective
from bpfkit.traces.one_rank.file_summary import FileSummary
from bpfkit.traces.one_rank.program import (
    Edges,
    NotReplayable,
    Program,
    SyncPoint,
    SyncPointKey,
    ThreadPool,
    Work,
)
from bpfkit.traces.replay.gloo import ALGORITHMS, script_of
from bpfkit.traces.replay.sockets import Exchange, Party
from bpfkit.traces.replay.wire import alone_ns

_DEFAULT_GROUP = "0"  # torch's name for the group of all ranks.
_TCP_WMEM_MAX = 4 << 20  # Linux's default: the last value of net.ipv4.tcp_wmem.
_MOST_MESSAGES = 20_000  # It bounds a simulation's time. Collectives that would exceed it become flows.


class Flow(NamedTuple):
    """A transfer as a whole. It begins at the point `ready`, with its last member, and leads to `over`."""

    ready: int
    over: int


class Transfer(NamedTuple):
    runs_as: Flow | Exchange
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
    work: NDArray[np.float64] = field(default_factory=lambda: Edges().work)  # A row for each edge.
    owners: list[int] = field(default_factory=list)  # Each edge's place in `ranks`, or -1.
    transfers: list[Transfer] = field(default_factory=list)
    ranks: list[int] = field(default_factory=list)
    last_ends: list[int] = field(default_factory=list)  # Each rank's point at the end of its last step.
    step_count: int = 0
    began: float = 0  # When the last rank began its first step.
    recorded_steps_ns: list[float] = field(default_factory=list)  # Between the last ranks' ends.
    first_starts: list[int] = field(default_factory=list)  # Each rank's point at the start of its first step.
    pools: list[ThreadPool] = field(default_factory=list)
    tcp_wmem_max: int = _TCP_WMEM_MAX

    @property
    def exchanges(self) -> list[Exchange]:
        return [one.runs_as for one in self.transfers if isinstance(one.runs_as, Exchange)]

    def twice(self) -> "Graph":
        """Give a graph in which each rank goes through its steps again. The second lap's edges come last."""
        shift = self.point_count
        starts = dict(zip(self.first_starts, self.last_ends, strict=True))
        sources = [
            source + shift if source else starts[target]
            for source, target in zip(self.sources, self.targets, strict=True)
        ]
        transfers = [one._replace(runs_as=_shifted(one.runs_as, shift)) for one in self.transfers]
        return replace(
            self,
            point_count=2 * shift,
            sources=self.sources + sources,
            targets=self.targets + [target + shift for target in self.targets],
            transfers=self.transfers + transfers,
            last_ends=[point + shift for point in self.last_ends],
            pools=[pool._replace(users=pool.users + _moved(pool.users, shift)) for pool in self.pools],
        )


_Placed = TypeVar("_Placed", SyncPoint, Party)


def _moved(placed: Iterable[_Placed], shift: int) -> list[_Placed]:
    return [one._replace(arrives=one.arrives + shift, done=one.done + shift) for one in placed]


def _shifted(runs_as: Flow | Exchange, shift: int) -> Flow | Exchange:
    if isinstance(runs_as, Flow):
        return Flow(runs_as.ready + shift, runs_as.over + shift)
    return runs_as._replace(parties=tuple(_moved(runs_as.parties, shift)))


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
        # One kernel may carry several messages.
        self._carriers: set[tuple[FileSummary, SyncPointKey]] = set()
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
        graph.tcp_wmem_max = min(summary.origin.tcp_wmem_max or _TCP_WMEM_MAX for summary in summaries)
        self._most_collectives = max(sum(len(pool.users) for pool in one.pools) for one in programs.values())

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
                if in_order := self._in_gloos_order(members, shape):
                    self._add_exchange(in_order, shape, tuple(sorted(places)), match.group)
                else:
                    self._add_flow(members, shape, tuple(sorted(places)))

    def _in_gloos_order(self, members: list[_Member], shape: Shape) -> list[_Member] | None:
        """Give a collective's members by their places in gloo's algorithm, if its messages can be played."""
        if shape.on_gpus or shape.op not in ALGORITHMS or not 1 < len(members) == shape.ranks:
            return None
        if shape.size < 0 and shape.op != "barrier":
            return None
        most_messages = 2 * (shape.ranks - 1) * gloo_segments(shape.size, shape.ranks)  # An all-reduce's.
        if most_messages * self._most_collectives > _MOST_MESSAGES:
            return None
        members = sorted(members, key=lambda member: member.summary.rank)
        if shape.op != "broadcast":
            return members
        root, *others = {member.sync_point.root for member in members}
        return None if root is None or others else members[root:] + members[:root]

    def _add_exchange(self, members: list[_Member], shape: Shape, links: tuple[str, ...], group: str) -> None:
        began = max(member.start for member in members)
        parties = tuple(
            Party(
                own.arrives,
                own.done,
                summary.rank,
                self._host_of(summary),
                script_of(shape.op, place, shape.ranks, max(shape.size, 0)),
                start,
                own.end,
                is_timed=own.end - own.awaited >= BRIEFLY * (own.awaited - began) or not own.awaited,
            )
            for place, (summary, own, start) in enumerate(members)
        )
        last = max(parties[1:], key=lambda party: party.recorded_end)
        exchange, ended = Exchange(group or _DEFAULT_GROUP, parties), max(last.recorded_end, began)
        self._graph.transfers.append(Transfer(exchange, shape, links, began, ended, last.is_timed, True))

    def _add_flow(self, members: list[_Member], shape: Shape, links: tuple[str, ...]) -> None:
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
            Transfer(Flow(ready, over), shape, links, began, max(ended, began), True, is_matched)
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
            shape = Shape("send", size, 2, len({source, target}), on_gpus)
            if not on_gpus:
                self._add_exchange([sender, receiver], shape, (source,), channel.group)
                continue
            flow = Flow(self._new_point(), self._new_point())
            for side in (sender, receiver):
                self._link(side.sync_point.arrives, flow.ready)
                self._link(flow.over, side.sync_point.done)
            began = max(sender.start, receiver.start)
            ended = max(receiver.sync_point.end, began)
            self._graph.transfers.append(Transfer(flow, shape, (source,), began, ended, timed, True))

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
        for key, moved in zip(program.sync_points, _moved(program.sync_points.values(), base), strict=True):
            on_our_clock = moved._replace(end=moved.end - zero, awaited=max(moved.awaited - zero, 0))
            self._open[summary, key] = _Member(summary, on_our_clock, key[0] - zero)
        graph.pools += [pool._replace(users=_moved(pool.users, base)) for pool in program.pools]
        graph.first_starts.append(base)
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
