"""Chooses the steps that the figures come from: whole on every rank, and like those that are left out."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from bpfkit.common.format import counted, numbered
from bpfkit.traces.all_ranks.rows import Breakdown
from bpfkit.traces.one_rank.breakdown import StepTimes
from bpfkit.traces.one_rank.file_summary import FileSummary
from bpfkit.traces.one_rank.lost_work import shortest_period
from bpfkit.traces.one_rank.program import FEWEST_STEPS
from bpfkit.traces.one_rank.step_census import TOLERANCE, Flaw, StepCensus
from bpfkit.traces.spans import Ints, Mask

Floats = NDArray[np.float64]

# The columns of `_figures`. The last two stand for the overlap, and for all that follows from the bytes.
_FIGURES = (*Breakdown.__struct_fields__, "hidden_comm", "bytes")
_CLOSE = TOLERANCE / 3  # Leaves room for the figures that are derived from these.
_RESOLUTION = 1000  # In nanoseconds or bytes. Older traces round to a microsecond.
_WHY = {
    Flaw.CUT: "the GPU was still busy with work from before the recording",
    Flaw.LOST: "the profiler lost kernels",
    Flaw.FOLLOWS_A_LOSS: "lost kernels of the step before may have run then",
    Flaw.UNFINISHED: "the recording ended before the GPU had finished",
    Flaw.NONE: "the figures need consecutive steps that are like the whole recording",
}


@dataclass
class WholeSteps:
    """With a doubt, only the figures in `confirmed` can be given."""

    kept: dict[FileSummary, frozenset[int]] = field(default_factory=dict)  # Of files that lose some steps.
    notes: list[str] = field(default_factory=list)
    lost: int = 0  # The launches that lack some of their work.
    doubt: str | None = None
    confirmed: frozenset[str] = frozenset(_FIGURES)


def choose_whole_steps(summaries: Sequence[FileSummary]) -> WholeSteps:
    """`summaries` are in order of time within a rank. Each profiling cycle has its own choice."""
    cycles = defaultdict(list)
    seen = Counter[tuple[str, int]]()
    for summary in summaries:
        writer = summary.origin.format, summary.rank
        cycles[summary.origin.format, seen[writer]].append(summary)
        seen[writer] += 1
    whole = WholeSteps(lost=sum(summary.census.lost for summary in summaries))
    for files in cycles.values():
        if any(file.census.lost or file.census.flaw.any() for file in files):
            kept, confirmed = _choose([file.census for file in files])
            whole.confirmed &= confirmed
            whole.kept |= dict.fromkeys(files, kept)
            whole.notes += _left_out(files, kept)
    if "step_ms" not in whole.confirmed:
        return WholeSteps(lost=whole.lost, doubt=_doubt(summaries, whole.lost), confirmed=frozenset())
    if len(whole.confirmed) < len(_FIGURES):
        whole.doubt = _doubt(summaries, whole.lost)
    return whole


def _doubt(summaries: Sequence[FileSummary], lost: int) -> str:
    flaws = np.concatenate([summary.census.flaw for summary in summaries])
    if not lost:
        return (
            f"the first steps were cut, as {_WHY[Flaw.CUT]}, and too few are left to stand for the job. "
            "Profile more steps"
        )
    if Flaw.UNFINISHED in flaws and Flaw.LOST not in flaws:
        return f"{_WHY[Flaw.UNFINISHED]}, and too few steps are left to stand for the job. Profile more steps"
    others = ", and the whole steps are too few or too uneven to stand for the others" if len(flaws) else ""
    fewer = ", with fewer --profile-steps" if len(flaws) > len(summaries) else ""
    return f"the traces lack {counted(lost, 'kernel')} that the job launched{others}. Profile again{fewer}"


def _left_out(files: list[FileSummary], kept: frozenset[int]) -> list[str]:
    flaws = defaultdict[int, dict[int, int]](dict)  # By step and rank.
    for file in files:
        for number, flaw in zip(file.census.number.tolist(), file.census.flaw.tolist(), strict=True):
            if number not in kept:
                flaws[number][file.rank] = flaw
    steps = defaultdict(list)
    ranks = defaultdict[Flaw, set[int]](set)
    for number, by_rank in sorted(flaws.items()):
        worst = Flaw(max(by_rank.values()))
        steps[worst].append(number)
        ranks[worst] |= {rank for rank, flaw in by_rank.items() if flaw == worst}
    notes = []
    for flaw, numbers in steps.items():
        where = f" on {numbered('rank', sorted(ranks[flaw]))}" if flaw and len(files) > 1 else ""
        verb = "is" if len(numbers) == 1 else "are"
        notes.append(f"{numbered('step', numbers)} {verb} left out, as{where} {_WHY[flaw]}")
    return notes


def _choose(ranks: list[StepCensus]) -> tuple[frozenset[int], frozenset[str]]:
    """Give the steps to keep, and the figures in which they can stand for all."""
    nothing = frozenset[int](), frozenset[str]()
    shared = reduce(np.intersect1d, (rank.number for rank in ranks))
    ranks = [_rows(rank, np.isin(rank.number, shared)) for rank in ranks]
    if not len(shared) or any(len(rank.number) != len(shared) for rank in ranks):
        return nothing
    first = _first_after_the_cut(ranks)
    ranks = [_rows(rank, np.arange(len(shared)) >= first) for rank in ranks]
    is_whole = ~np.any([rank.flaw for rank in ranks], axis=0)
    if not is_whole.any():
        return nothing
    if is_whole.all():
        return frozenset(ranks[0].number.tolist()), frozenset(_FIGURES)
    run = _longest_run(is_whole)
    _, patterns = np.unique([rank.pattern for rank in ranks], axis=1, return_inverse=True)
    errors = np.max([_errors(rank, patterns.ravel(), run) for rank in ranks], axis=0)
    agrees = errors <= TOLERANCE
    # A replay of very few steps says more about their edges than about the job.
    agrees[max(len(run) - FEWEST_STEPS + 1, 0) :, len(Breakdown.__struct_fields__) :] = False

    def merit(start: int) -> tuple[bool, int, bool]:
        """Shortening the run from its start finds whole periods. Of equally good runs, the longest wins."""
        return agrees[start, _FIGURES.index("step_ms")], agrees[start].sum(), errors[start].max() <= _CLOSE

    best = max(range(len(run)), key=merit)
    confirmed = frozenset(name for name, holds in zip(_FIGURES, agrees[best], strict=True) if holds)
    return frozenset(ranks[0].number[run[best:]].tolist()), confirmed


def _rows(census: StepCensus, chosen: Mask) -> StepCensus:
    columns = {name: column[chosen] for name, column in vars(census).items() if name != "lost"}
    return replace(census, **columns)


def _first_after_the_cut(ranks: list[StepCensus]) -> int:
    """Find from where the steps are whole periods that were not cut. A cut step still shows its launches."""
    work = np.array([column for rank in ranks for column in (rank.launches, rank.size)]).T
    cut = np.flatnonzero(np.any([rank.flaw == Flaw.CUT for rank in ranks], axis=0))
    first = int(cut[-1]) + 1 if len(cut) else 0
    if first in (0, len(work)):
        return first
    if period := shortest_period(list(map(tuple, work.tolist()))):
        return first + (len(work) - first) % period
    is_alike = np.allclose(work[first:].mean(axis=0), work.mean(axis=0), rtol=TOLERANCE)
    return first if is_alike else len(work)


def _longest_run(chosen: Mask) -> Ints:
    places = np.flatnonzero(chosen)
    return max(np.split(places, np.flatnonzero(np.diff(places) > 1) + 1), key=len)


def _figures(census: StepCensus) -> Floats:
    """Give a row for each step, and a column for each of `_FIGURES`."""
    times = StepTimes(*census.times.T)
    columns = [*times.breakdown.values(), times.hidden_comm, census.size]
    return np.array(columns, dtype=np.float64).T


def _errors(census: StepCensus, patterns: Ints, run: Ints) -> Floats:
    """For each start within `run` (rows), bound how far each figure's mean is from that of all steps."""
    figures = _figures(census)
    means = np.cumsum(figures[run[::-1]], axis=0)[::-1] / np.arange(len(run), 0, -1)[:, np.newaxis]
    expected, margin = _mean_of_all_steps(figures, census.flaw, patterns)
    errors: Floats = (np.abs(means - expected) + margin) / np.maximum(expected, _RESOLUTION / TOLERANCE)
    return errors


def _mean_of_all_steps(figures: Floats, flaws: Ints, patterns: Ints) -> tuple[Floats, Floats]:
    """Estimate each figure's mean and its margin. A flawed step is taken for a whole one of its pattern.

    That is post-stratification, and the margin is a 95% prediction interval.
    """
    is_whole = flaws == Flaw.NONE
    if is_whole.all():
        return figures.mean(axis=0), np.zeros(len(_FIGURES))
    whole = np.bincount(patterns[is_whole], minlength=patterns.max() + 1)
    flawed = np.bincount(patterns[~is_whole], minlength=len(whole))
    freedom = int(whole.sum() - np.count_nonzero(whole))
    if not freedom or flawed[whole == 0].any():
        return figures.mean(axis=0), np.full(len(_FIGURES), np.inf)
    from scipy.special import stdtrit  # slow to import, and most traces are whole

    sums = np.zeros((len(whole), len(_FIGURES)))
    np.add.at(sums, patterns[is_whole], figures[is_whole])
    usual = (sums / whole[:, np.newaxis])[patterns]
    deviation = np.sqrt(np.sum((figures - usual)[is_whole] ** 2, axis=0) / freedom)
    margin = stdtrit(freedom, 0.975) * deviation * np.sqrt(np.sum(flawed + flawed**2 / whole))
    # The flawed steps' time is known. What the whole ones do not explain of it may belong to any part.
    ran = ~is_whole & (flaws != Flaw.UNFINISHED)
    length = _FIGURES.index("step_ms")
    unexplained = abs(np.sum((figures - usual)[ran, length]))
    is_time = np.array(_FIGURES) != "bytes"
    margin += unexplained * (is_time & (usual.sum(axis=0) > 0))
    return usual.mean(axis=0), margin / len(figures)
