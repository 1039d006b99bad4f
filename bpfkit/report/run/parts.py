"""The four parts of a step, as the verdict, the charts and a comparison show them."""

import statistics
from typing import NamedTuple

from bpfkit.traces.all_ranks.rows import Breakdown, RankRow
from bpfkit.traces.analysis import Analysis


class Parts(NamedTuple):
    """Milliseconds that add up to a step, or to a recording that marks no steps."""

    compute: float
    communication: float
    memory: float
    idle: float


PART_NAMES = Parts._fields
PART_LABELS = ("compute", "exposed communication", "memory copies", "idle")


def parts_of_step(step: Breakdown) -> Parts | None:
    figures = (step.compute_ms, step.exposed_comm_ms, step.memory_ms, step.idle_ms)
    known = [figure for figure in figures if figure is not None]
    return Parts(*known) if len(known) == len(figures) and any(known) else None


def parts_of_rank(rank: RankRow) -> Parts | None:
    if rank.steps:
        return parts_of_step(rank)
    if not rank.kernel_us or rank.exposed_comm_us is None:
        return None
    compute, other, idle = (us or 0 for us in (rank.compute_us, rank.non_compute_us, rank.idle_us))
    return Parts(compute / 1e3, rank.exposed_comm_us / 1e3, (other - rank.exposed_comm_us) / 1e3, idle / 1e3)


def mean_parts(analysis: Analysis) -> Parts | None:
    if analysis.steps:
        return parts_of_step(analysis.mean)
    known = [parts for rank in analysis.ranks if (parts := parts_of_rank(rank))]
    return Parts(*map(statistics.fmean, zip(*known, strict=True))) if known else None


def mean_overlap_pct(analysis: Analysis) -> float | None:
    overlaps = [rank.overlap_pct for rank in analysis.ranks if rank.overlap_pct is not None]
    return statistics.fmean(overlaps) if overlaps else None
