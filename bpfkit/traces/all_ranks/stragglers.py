"""Finds the slow ranks: those that wait less than the others, by more than chance and by enough to matter."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bpfkit.traces.all_ranks.channels import Channel
from bpfkit.traces.all_ranks.matching import MatchedCollective
from bpfkit.traces.all_ranks.rows import Arrivals
from bpfkit.traces.all_ranks.waiting import Stalls
from bpfkit.traces.intervals import Blocks
from bpfkit.traces.one_rank.file_summary import FileSummary
from bpfkit.traces.spans import Ints, step_numbers

LEAST_DELAY = 0.05  # The share of a step that a straggler must cost.
ENOUGH_STEPS = 3  # For a confidence interval.
_NOISE_ALLOWANCE = 0.5  # How much longer equal work can take on a CPU that other programs use too.
_SIGNIFICANCE = 0.01  # Of the binomial test, which stands in where the steps are too few.


class _Step(NamedTuple):
    """One rank's step, in nanoseconds."""

    rank: int
    length: int
    ahead: int  # It was at a transfer that another rank had not reached.
    stalled: int  # It stood still for a transfer.
    cpu_compute: int


class _Delay(NamedTuple):
    """What a rank cost the others in one step, in nanoseconds."""

    cost: int
    beyond_noise: float
    step_length: int


class _Attendance:
    """Counts each rank's collectives, and those at which it arrived last."""

    def __init__(self) -> None:
        self.collectives = Counter[int]()
        self.last = Counter[int]()
        self._last_by_chance = defaultdict[int, float](float)

    def add(self, ranks: Sequence[int], times: Ints) -> None:
        """`times` has a row for each rank, and a column for each collective."""
        has_one_last = (times == times.max(axis=0)).sum(axis=0) == 1
        self.last.update(np.array(ranks)[times.argmax(axis=0)[has_one_last]].tolist())
        for rank in ranks:
            self.collectives[rank] += times.shape[1]
            self._last_by_chance[rank] += times.shape[1] / len(ranks)

    def is_usually_last(self, rank: int) -> bool:
        last, tries = self.last[rank], self.collectives[rank]
        if 2 * last <= tries:
            return False
        return _binomial_tail(last, tries, self._last_by_chance[rank] / tries) < _SIGNIFICANCE


def find_stragglers(
    summaries: list[FileSummary],
    matches: list[MatchedCollective],
    channels: list[Channel],
    stalls: dict[FileSummary, Stalls],
) -> list[Arrivals]:
    """Judge each rank that could be compared with another."""
    attendance = _Attendance()
    groups = [[channel.sender, channel.receiver] for channel in channels if channel.clocks_known]
    passing_messages = {file.rank for pair in groups for file in pair}
    for match in matches:
        if len(match.members) > 1 and all(member.clock_known for member in match.members):
            attendance.add([member.rank for member in match.members], match.on_common_clock()[0])
            groups.append(match.members)
    steps = [step for files in _connected(groups) for step in _steps_of_files(files, stalls)]
    for summary in summaries:
        if summary.ready is not None and summary.ready.shape[1] > 1:
            attendance.add(range(summary.ready.shape[1]), summary.ready.T)
            steps += _steps_of_ready_times(summary, summary.ready)
    delays = defaultdict(list)
    for step in steps:
        for own, delay in zip(step, _delays(step), strict=True):
            delays[own.rank].append(delay)
    return [
        _judge(rank, delays[rank], attendance, passes_messages=rank in passing_messages)
        for rank in sorted(attendance.collectives.keys() | passing_messages)
    ]


def _connected(groups: Iterable[list[FileSummary]]) -> list[set[FileSummary]]:
    """Join the groups that share a file. Only within one do ranks wait for each other."""
    joined: list[set[FileSummary]] = []
    for group in set(map(frozenset, groups)):
        apart = [other for other in joined if other.isdisjoint(group)]
        joined = [*apart, set(group).union(*(other for other in joined if not other.isdisjoint(group)))]
    return joined


def _steps_of_files(files: set[FileSummary], stalls: dict[FileSummary, Stalls]) -> list[list[_Step]]:
    by_number = defaultdict(list)
    for file in files:
        stall = stalls[file]
        stalled = stall.ahead if file.no_compute else stall.network + stall.waiting
        compute = [step.compute for step in file.step_times] or [file.totals.compute]
        cpu_compute = np.zeros_like(stalled) if file.on_gpu else compute
        rows = np.column_stack([stall.length, stall.ahead, stalled, cpu_compute]).tolist()
        for window, row in zip(file.windows, rows, strict=True):
            if window.end > window.start:
                by_number[window.number].append(_Step(file.rank, *row))
    return [step for step in by_number.values() if len(step) > 1]


def _steps_of_ready_times(summary: FileSummary, ready: Ints) -> Iterator[list[_Step]]:
    """Take the steps from a file that records when each rank (column) was ready for each collective."""
    last = ready.max(axis=1)
    windows = np.array(summary.windows)
    _, start, end = windows[np.isin(windows[:, 0], step_numbers(summary.steps, last))].T
    ahead = np.array([Blocks.covering(own, last).length_within(start, end) for own in ready.T])
    for length, times in zip((end - start).tolist(), ahead.T.tolist(), strict=True):
        if length:
            yield [_Step(rank, length, time, time, 0) for rank, time in enumerate(times)]


def _delays(step: list[_Step]) -> list[_Delay]:
    _, length, ahead, stalled, compute = np.array(step).T
    # A lag shows at every transfer that runs beside compute, but the others stand still for it only once.
    cost = np.minimum(_excess(-ahead), _excess(-stalled))
    slower = _excess(compute)
    noise = np.clip(slower, 0, _NOISE_ALLOWANCE * (compute - slower))
    return [_Delay(*row, int(length.max())) for row in zip(cost, cost - noise, strict=True)]


def _excess(values: Ints) -> Ints:
    """Subtract from each value the lower median of the others, so that even half of the ranks can be slow."""
    middle = (len(values) - 2) // 2
    low, high = np.sort(values)[middle : middle + 2]
    excess: Ints = values - np.where(values > low, low, high)
    return excess


def _judge(rank: int, delays: list[_Delay], attendance: _Attendance, *, passes_messages: bool) -> Arrivals:
    cost, beyond_noise, length = np.array(delays, dtype=np.float64).reshape(-1, 3).T
    shares = np.clip(beyond_noise / length, -1, 1)
    if len(shares) >= ENOUGH_STEPS:
        is_straggler = shares.mean() >= LEAST_DELAY and _lower_confidence_bound(shares) >= LEAST_DELAY
    else:
        is_always_late = bool(delays) and shares.min() >= LEAST_DELAY
        is_straggler = is_always_late and (passes_messages or attendance.is_usually_last(rank))
    return Arrivals(
        rank=rank,
        collectives=attendance.collectives[rank],
        times_last=attendance.last[rank],
        delay_ms=round(max(0.0, float(cost.mean())) / 1e6, 6) if delays else None,
        delay_pct=round(max(0.0, float(100 * cost.sum() / length.sum())), 2) if delays else None,
        steps=len(delays),
        straggler=bool(is_straggler),
    )


def _lower_confidence_bound(values: NDArray[np.float64]) -> float:
    from scipy.special import stdtrit  # slow to import, and most runs have no late rank

    standard_error = values.std(ddof=1) / math.sqrt(len(values))
    return float(values.mean() - stdtrit(len(values) - 1, 0.975) * standard_error)


def _binomial_tail(hits: int, tries: int, odds: float) -> float:
    """Give the probability of at least so many hits."""

    def log_of_exactly(k: int) -> float:
        ways = math.lgamma(tries + 1) - math.lgamma(k + 1) - math.lgamma(tries - k + 1)
        return ways + k * math.log(odds) + (tries - k) * math.log1p(-odds)

    return sum(math.exp(log_of_exactly(k)) for k in range(hits, tries + 1))
