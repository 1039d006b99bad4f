"""Who arrives last at collectives, and whether that is more than chance and costs enough to matter."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bpfkit.traces.all_ranks.matching import MatchedCollective
from bpfkit.traces.all_ranks.rows import Arrivals
from bpfkit.traces.intervals import Blocks
from bpfkit.traces.one_rank.file_summary import FileSummary
from bpfkit.traces.spans import UNKNOWN, Ints, step_numbers

MATTERS = 0.05  # The share of a step that a straggler must cost.
NOISE_ALLOWANCE = 0.5  # How much longer equal work can take on a CPU that other programs use too.
CHANCE = 0.01
ENOUGH_STEPS = 3
# Student's t at 99%, by degrees of freedom.
T_99 = {2: 6.96, 3: 4.54, 4: 3.75, 5: 3.36, 6: 3.14, 8: 2.90, 10: 2.76, 15: 2.60, 30: 2.46, 120: 2.36}


class _Spent(NamedTuple):
    """One rank's step. `exposed` is None where the profiler sees no compute."""

    length: int
    exposed: int | None
    cpu_compute: int


class _Arrivals(NamedTuple):
    """When each of `ranks` (rows) reached each collective (columns) of one step."""

    step: tuple[int, int]  # The profiling cycle, and the step's number.
    ranks: list[int]
    spent: list[_Spent]  # Short of a rank's if the collectives lie between its steps.
    times: Ints


class _Delay(NamedTuple):
    cost: int
    beyond_luck: float
    step_length: int


def find_arrivals(summaries: list[FileSummary], matches: list[MatchedCollective]) -> list[Arrivals]:
    """Judge each rank that could be compared with another."""
    attended = Counter[int]()
    last = Counter[int]()
    by_chance = defaultdict[int, float](float)  # How often each rank would be last if all were alike.
    by_step = defaultdict(list)
    for roll in (*_arrivals_of_matches(summaries, matches), *_arrivals_of_ready_times(summaries)):
        alone_last = (roll.times == roll.times.max(axis=0)).sum(axis=0) == 1
        last.update(np.array(roll.ranks)[roll.times.argmax(axis=0)[alone_last]].tolist())
        for rank in roll.ranks:
            attended[rank] += roll.times.shape[1]
            by_chance[rank] += roll.times.shape[1] / len(roll.ranks)
        if len(roll.spent) == len(roll.ranks):
            by_step[roll.step].append(roll)
    delays = defaultdict(list)
    for arrivals in by_step.values():
        for rank, delay in _delays(arrivals).items():
            delays[rank].append(delay)
    return [
        _judge(rank, attended[rank], last[rank], by_chance[rank], delays[rank]) for rank in sorted(attended)
    ]


def _arrivals_of_matches(
    summaries: list[FileSummary], matches: list[MatchedCollective]
) -> Iterator[_Arrivals]:
    spent = {}
    cycles = {}
    files = Counter[int]()
    for summary in summaries:
        spent[summary] = _spent_by_step(summary)
        cycles[summary] = files[summary.rank]
        files[summary.rank] += 1
    for match in matches:
        if len(match.members) > 1 and all(member.clock_known for member in match.members):
            ranks = [member.rank for member in match.members]
            cycle = cycles[match.members[0]]
            for step, times in _by_step(match.step, match.on_common_clock()[0]):
                known = [spent[member][step] for member in match.members if step in spent[member]]
                yield _Arrivals((cycle, step), ranks, known, times)


def _arrivals_of_ready_times(summaries: list[FileSummary]) -> Iterator[_Arrivals]:
    """Take arrivals from the files that themselves record when every rank was ready."""
    for cycle, summary in enumerate(summaries):
        if summary.ready is not None:
            steps = step_numbers(summary.steps, summary.ready.max(axis=1))
            spent = _spent_by_step(summary)
            for step, times in _by_step(steps, summary.ready.T):
                known = [spent[step]] * len(times) if step in spent else []
                yield _Arrivals((cycle, step), list(range(len(times))), known, times)


def _by_step(steps: Ints, times: Ints) -> Iterator[tuple[int, Ints]]:
    order = np.argsort(steps, kind="stable")
    numbers, firsts = np.unique(steps[order], return_index=True)
    return zip(numbers.tolist(), np.split(times[:, order], firsts[1:], axis=1), strict=True)


def _spent_by_step(summary: FileSummary) -> dict[int, _Spent]:
    def spent(length: int, compute: int, compute_or_comm: int) -> _Spent:
        exposed = None if summary.no_compute else compute_or_comm - compute
        return _Spent(length, exposed, 0 if summary.on_gpu else compute)

    steps = {
        step.number: spent(step.length, step.compute, step.compute_or_comm) for step in summary.step_times
    }
    whole = summary.totals
    steps = steps or {UNKNOWN: spent(whole.extent, whole.compute, whole.compute_or_comm)}
    return {number: step for number, step in steps.items() if step.length}


def last_on_time(count: int) -> int:
    """Give the last place of the earlier half, which stands for a rank that is on time.

    The second last would not do, as it could share the last one's slow host.
    """
    return (count - 2) // 2


def _delays(arrivals: list[_Arrivals]) -> dict[int, _Delay]:
    """Work out what each rank cost the others in one step."""
    cost = _lateness(arrivals)
    noise = defaultdict[int, float](float)
    length = {}
    felt: dict[int, int] = {}
    for roll in arrivals:
        middle = last_on_time(len(roll.ranks))
        usual_compute = sorted(spent.cpu_compute for spent in roll.spent)[middle]
        exposures = sorted((spent.exposed for spent in roll.spent if spent.exposed is not None), reverse=True)
        longest = max(spent.length for spent in roll.spent)
        for rank, spent in zip(roll.ranks, roll.spent, strict=True):
            length[rank] = longest
            noise[rank] = max(
                noise[rank], min(spent.cpu_compute - usual_compute, NOISE_ALLOWANCE * usual_compute)
            )
            if spent.exposed is not None and len(exposures) == len(roll.ranks):
                felt[rank] = max(felt.get(rank, 0), exposures[middle] - spent.exposed)
    # One lag shows at every collective that runs beside compute, but the others stand still for it only once.
    cost |= {rank: min(cost[rank], most) for rank, most in felt.items()}
    return {rank: _Delay(cost[rank], cost[rank] - noise[rank], length[rank]) for rank in cost}


def _lateness(arrivals: list[_Arrivals]) -> dict[int, int]:
    """Measure how long each rank was missing once the earlier half had arrived, less the usual time."""
    waits = defaultdict(list)
    for roll in arrivals:
        middle = np.sort(roll.times, axis=0)[last_on_time(len(roll.ranks))]
        for rank, times in zip(roll.ranks, roll.times, strict=True):
            waits[rank].append([middle, np.maximum(times, middle)])
    late = {rank: Blocks.covering(*np.concatenate(spans, axis=1)).length for rank, spans in waits.items()}
    low, high = sorted(late.values())[last_on_time(len(late)) :][:2]
    return {rank: time - (low if time > low else high) for rank, time in late.items()}


def surely_matters(shares: NDArray[np.float64]) -> bool:
    """Tell whether a delay's share of each step matters: with confidence, or else in each of few steps."""
    if len(shares) < ENOUGH_STEPS:
        return bool(len(shares) and shares.min() >= MATTERS)
    t = np.interp(len(shares) - 1, list(T_99), list(T_99.values()))
    return bool(shares.mean() - t * shares.std(ddof=1) / math.sqrt(len(shares)) >= MATTERS)


def _judge(rank: int, attended: int, last: int, by_chance: float, delays: list[_Delay]) -> Arrivals:
    """Decide whether a rank is a straggler: by its cost over many steps, or else by how often it is last."""
    cost, beyond_luck, length = np.array(delays, dtype=np.float64).reshape(-1, 3).T
    shares = np.clip(beyond_luck / length, -1, 1)
    straggler = surely_matters(shares)
    if straggler and len(shares) < ENOUGH_STEPS:
        straggler = last > attended / 2 and _odds_of_at_least(last, attended, by_chance / attended) < CHANCE
    return Arrivals(
        rank=rank,
        collectives=attended,
        times_last=last,
        delay_ms=round(max(0.0, float(cost.mean())) / 1e6, 6) if delays else None,
        delay_pct=round(max(0.0, float(100 * cost.sum() / length.sum())), 2) if delays else None,
        steps=len(delays),
        straggler=straggler,
    )


def _odds_of_at_least(hits: int, tries: int, odds: float) -> float:
    """Sum the upper tail of the binomial distribution."""

    def log_of_exactly(k: int) -> float:
        ways = math.lgamma(tries + 1) - math.lgamma(k + 1) - math.lgamma(tries - k + 1)
        return ways + k * math.log(odds) + (tries - k) * math.log1p(-odds)

    return sum(math.exp(log_of_exactly(k)) for k in range(hits, tries + 1))
