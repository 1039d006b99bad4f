"""Who arrives last at collectives, and whether that is more than chance and costs enough to matter."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bpfkit.traces.digest import Digest
from bpfkit.traces.intervals import Blocks
from bpfkit.traces.matching import Meeting
from bpfkit.traces.results import Arrivals
from bpfkit.traces.table import UNKNOWN, Ints, step_numbers

MATTERS = 0.05  # The share of a step that a straggler must cost.
CHANCE = 0.01
ENOUGH_STEPS = 3
# Student's t at 99%, by degrees of freedom.
T_99 = {2: 6.96, 3: 4.54, 4: 3.75, 5: 3.36, 6: 3.14, 8: 2.90, 10: 2.76, 15: 2.60, 30: 2.46, 120: 2.36}


class _Roll(NamedTuple):
    """When each of `ranks` (rows) reached each collective (columns) of one step."""

    step: tuple[int, int]  # The profiling cycle, and the step's number.
    step_length: int | None
    ranks: list[int]
    times: Ints


def find_arrivals(digests: list[Digest], meetings: list[Meeting]) -> list[Arrivals]:
    """A row for each rank that could be compared with another."""
    rolls = [*_rolls_of_meetings(digests, meetings), *_rolls_of_horovod(digests)]
    attended, last, by_chance = Counter[int](), Counter[int](), defaultdict[int, float](float)
    by_step = defaultdict(list)
    for roll in rolls:
        alone_last = (roll.times == roll.times.max(axis=0)).sum(axis=0) == 1
        last.update(np.array(roll.ranks)[roll.times.argmax(axis=0)[alone_last]].tolist())
        for rank in roll.ranks:
            attended[rank] += roll.times.shape[1]
            by_chance[rank] += roll.times.shape[1] / len(roll.ranks)
        if roll.step_length:
            by_step[roll.step].append(roll)
    delays = defaultdict(list)
    for step_rolls in by_step.values():
        for rank, delay in _delays(step_rolls).items():
            delays[rank].append((delay, step_rolls[0].step_length))
    return [
        _judge(rank, attended[rank], last[rank], by_chance[rank], delays[rank]) for rank in sorted(attended)
    ]


def _rolls_of_meetings(digests: list[Digest], meetings: list[Meeting]) -> Iterator[_Roll]:
    lengths, cycles, files = {}, {}, Counter[int]()
    for digest in digests:
        lengths[digest] = _step_lengths(digest)
        cycles[digest] = files[digest.rank]
        files[digest.rank] += 1
    for meeting in meetings:
        if len(meeting.members) > 1 and all(member.clock_known for member in meeting.members):
            start, _ = meeting.on_common_clock()
            ranks, first = [member.rank for member in meeting.members], meeting.members[0]
            for step, times in _by_step(meeting.step, start):
                known = [length for m in meeting.members if (length := lengths[m].get(step))]
                yield _Roll((cycles[first], step), max(known, default=None), ranks, times)


def _rolls_of_horovod(digests: list[Digest]) -> Iterator[_Roll]:
    for cycle, digest in enumerate(digests):
        if digest.ready is not None:
            steps, lengths = step_numbers(digest.steps, digest.ready.max(axis=1)), _step_lengths(digest)
            for step, times in _by_step(steps, digest.ready.T):
                yield _Roll((cycle, step), lengths.get(step), list(range(len(times))), times)


def _by_step(steps: Ints, times: Ints) -> Iterator[tuple[int, Ints]]:
    order = np.argsort(steps, kind="stable")
    numbers, firsts = np.unique(steps[order], return_index=True)
    return zip(numbers.tolist(), np.split(times[:, order], firsts[1:], axis=1), strict=True)


def _step_lengths(digest: Digest) -> dict[int, int]:
    return {step.number: step.end - step.start for step in digest.steps} or {UNKNOWN: digest.totals.extent}


def _delays(rolls: list[_Roll]) -> dict[int, int]:
    """How long each rank kept the earlier half waiting in one step, less what the other ranks usually did."""
    waits = defaultdict(list)
    for roll in rolls:
        # Measuring from the middle, not from the second last, also catches a whole host that is slow.
        middle = np.sort(roll.times, axis=0)[(len(roll.ranks) - 2) // 2]
        for rank, times in zip(roll.ranks, roll.times, strict=True):
            waits[rank].append([middle, np.maximum(times, middle)])
    kept = {rank: Blocks.covering(*np.concatenate(spans, axis=1)).length for rank, spans in waits.items()}
    ordered = sorted(kept.values())
    low, high = ordered[(len(kept) - 2) // 2 :][:2]
    return {rank: delay - (low if delay > low else high) for rank, delay in kept.items()}


def _judge(
    rank: int, attended: int, last: int, by_chance: float, delays: list[tuple[int, int | None]]
) -> Arrivals:
    delay, length = np.array(delays, dtype=np.float64).reshape(-1, 2).T
    shares = np.clip(delay / length, -1, 1)
    if len(shares) >= ENOUGH_STEPS:
        t = np.interp(len(shares) - 1, list(T_99), list(T_99.values()))
        straggler = shares.mean() - t * shares.std(ddof=1) / math.sqrt(len(shares)) >= MATTERS
    else:
        costly = len(shares) > 0 and shares.min() >= MATTERS
        straggler = (
            costly
            and last > attended / 2
            and _odds_of_at_least(last, attended, by_chance / attended) < CHANCE
        )
    return Arrivals(
        rank=rank,
        collectives=attended,
        times_last=last,
        delay_ms=round(max(0.0, float(delay.mean())) / 1e6, 6) if delays else None,
        delay_pct=round(max(0.0, float(100 * delay.sum() / length.sum())), 2) if delays else None,
        steps=len(delays),
        straggler=bool(straggler),
    )


def _odds_of_at_least(hits: int, tries: int, odds: float) -> float:
    def log_of_exactly(k: int) -> float:
        ways = math.lgamma(tries + 1) - math.lgamma(k + 1) - math.lgamma(tries - k + 1)
        return ways + k * math.log(odds) + (tries - k) * math.log1p(-odds)

    return sum(math.exp(log_of_exactly(k)) for k in range(hits, tries + 1))
