"""Tells the time that a rank loses to the network from the time that it waits for other ranks' work."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bpfkit.traces.all_ranks.channels import Channel
from bpfkit.traces.all_ranks.matching import MatchedCollective
from bpfkit.traces.intervals import Blocks
from bpfkit.traces.one_rank.file_summary import FileSummary
from bpfkit.traces.spans import Ints


class Waits(NamedTuple):
    """Times in which one file's rank was at a transfer that another's had not reached, on the common clock.

    `waiter` and `awaited` are places in the list of files.
    """

    waiter: Ints
    awaited: Ints
    start: Ints
    end: Ints


class Stalls(NamedTuple):
    """For each of a file's steps, or else for its whole recording, in nanoseconds."""

    length: Ints
    network: Ints
    waiting: Ints
    ahead: Ints  # It was at a transfer that another rank had not reached, whether or not it stood still.

    @property
    def own(self) -> Ints:
        return self.length - self.network - self.waiting


def find_stalls(
    summaries: list[FileSummary], matches: list[MatchedCollective], channels: list[Channel]
) -> dict[FileSummary, Stalls]:
    """Split the stalled time of each file that shares a transfer and a clock with another."""
    places = {summary: place for place, summary in enumerate(summaries)}
    found = [*_at_collectives(matches, places), *_at_messages(channels, places)]
    if not found:
        return {}
    waits = Waits(*map(np.concatenate, zip(*found, strict=True)))
    stalled = [summary.stalled.less(summary.clock_offset) for summary in summaries]
    waiters = np.unique(waits.waiter).tolist()
    waits = Waits(*(column[waits.end > waits.start] for column in waits))
    ahead = [Blocks.covering(waits.start[:0], waits.end[:0])] * len(summaries)
    for waiter, rows in _rows_by(waits.waiter).items():
        ahead[waiter] = Blocks.covering(waits.start[rows], waits.end[rows])
    network = _on_the_network(stalled, ahead, waits)
    return {summaries[at]: _per_step(summaries[at], stalled[at], network[at], ahead[at]) for at in waiters}


def _at_collectives(matches: list[MatchedCollective], places: dict[FileSummary, int]) -> Iterator[Waits]:
    for match in matches:
        if len(match.members) > 1 and all(member.clock_known for member in match.members):
            members = np.array([places[member] for member in match.members])
            start, end = match.on_common_clock()
            awaited = _last_to_arrive(start, end)
            until = np.take_along_axis(start, awaited, axis=0)
            columns = np.broadcast_arrays(members[:, np.newaxis], members[awaited], start, until)
            yield Waits(*(column.ravel() for column in columns))


def _last_to_arrive(start: Ints, end: Ints) -> Ints:
    """Find, for each member (row) of each collective (column), the last that arrived before it finished.

    A broadcast's root can finish without the others, and gloo's traces do not tell one group from the next.
    """
    last = np.tile(start.argmax(axis=0), (len(start), 1))
    for column in np.flatnonzero(end.min(axis=0) < start.max(axis=0)):
        order = np.argsort(start[:, column])
        last[:, column] = order[np.searchsorted(start[order, column], end[:, column], side="right") - 1]
    return last


def _at_messages(channels: list[Channel], places: dict[FileSummary, int]) -> Iterator[Waits]:
    for channel in channels:
        if channel.clocks_known:
            sends, receives = channel.on_common_clock()
            sender, receiver = (
                np.full(len(sends.start), places[one]) for one in (channel.sender, channel.receiver)
            )
            yield Waits(sender, receiver, sends.awaited, np.minimum(receives.start, sends.end))
            yield Waits(receiver, sender, receives.awaited, np.minimum(sends.start, receives.end))


def _on_the_network(stalled: list[Blocks], ahead: list[Blocks], waits: Waits) -> list[Blocks]:
    """Find when each file stalls for a transfer: its own, or one that holds up the rank that it waits for.

    Such time is passed on from each rank to those that wait for it, until none gains any.
    """
    network = [stall - early for stall, early in zip(stalled, ahead, strict=True)]
    waits_for = _rows_by(waits.awaited)
    gained = dict(enumerate(network))
    while gained:
        passed_on = defaultdict(list)
        for awaited in gained.keys() & waits_for.keys():
            rows = waits_for[awaited]
            window, start, end = gained[awaited].pieces_within(waits.start[rows], waits.end[rows])
            for waiter, own in _rows_by(waits.waiter[rows[window]]).items():
                passed_on[waiter].append([start[own], end[own]])
        gained = {}
        for waiter, pieces in passed_on.items():
            if new := (Blocks.covering(*np.concatenate(pieces, axis=1)) & stalled[waiter]) - network[waiter]:
                gained[waiter] = new
                network[waiter] |= new
    return network


def _rows_by(keys: Ints) -> dict[int, Ints]:
    order = np.argsort(keys, kind="stable")
    distinct, firsts = np.unique(keys[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(order, firsts)[1:], strict=True))


def _per_step(summary: FileSummary, stalled: Blocks, network: Blocks, ahead: Blocks) -> Stalls:
    start, end = np.array(summary.windows).T[1:] - summary.clock_offset
    on_network = network.length_within(start, end)
    waiting = stalled.length_within(start, end) - on_network
    return Stalls(end - start, on_network, waiting, ahead.length_within(start, end))
