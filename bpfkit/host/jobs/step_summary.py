"""Sums up one rank's steps: its figures, and the account that the checks hold them against. Pure."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean, median, median_low
from typing import TYPE_CHECKING, NamedTuple

from bpfkit.common.stats import median_or_none, percentile
from bpfkit.host.jobs.periods import BYTES, COLLECTIVES, WORK, Signal, Window, whole_periods

if TYPE_CHECKING:
    from bpfkit.protocol.results import RankAccount, RankInfo, RankSteps, StepLine

_ALIKE_WITHIN = 0.02


class StepSummary(NamedTuple):
    figures: RankSteps
    account: RankAccount


def summarise_steps(rank: int, lines: Sequence[StepLine], info: RankInfo) -> StepSummary:
    """Warm-up and the profiled window are left out. A step that the script has marked is taken whole."""
    measured = [line for line in lines if line["phase"] == "measured"]
    interrupted = set() if info.get("marks_steps") else _interrupted(measured)
    is_replica = "sharing" in info and info["sharing"].get("is_replica", False)
    trained, unsure_ms = (
        _without_interruptions(measured, interrupted, is_replica) if interrupted else (measured, 0)
    )
    steps, rare_work = whole_periods(trained) if trained else Window([])
    times = [line["ms"] for line in steps]
    sizes = [line.get("samples") or 0 for line in steps or lines]
    bases = {line.get("basis") for line in steps or lines}
    figures: RankSteps = {
        "rank": rank,
        "steps": len(lines),
        "measured_steps": len(times),
        "step_ms": round(median(times), 3) if times else None,
        "step_ms_p10": percentile(times, 10) if times else None,
        "step_ms_p90": percentile(times, 90) if times else None,
        "batch_size": median_low(sizes) if sizes and all(sizes) else None,
        "mean_step_ms": round(fmean(times), 4) if times else None,
        "samples_per_step": fmean(sizes) if steps and all(sizes) else None,
        "measured_until": steps[-1]["end"] if steps else None,
    }
    account: RankAccount = {
        "basis": bases.pop() if len(bases) == 1 else None,
        "has_drawn": any(line.get("fed") for line in lines),
        "are_alike": _are_alike(steps),
        "rare_work": rare_work,
        "unsure_ms": unsure_ms,
        "interruptions": len(interrupted),
        "left_out_ms": sum(line["ms"] for line in measured) - sum(line["ms"] for line in trained),
        "paused_ms": sum(1000 * (b["end"] - a["end"]) - b["ms"] for a, b in zip(measured, measured[1:])),
        "untrained_ms": sum(line.get("aside_ms", 0) for line in steps),
        "collectives": _total_collectives(measured),
        "collectives_in_all": _total_collectives(lines),
        "most_sent_bytes": max(
            (line["sent_bytes"] for line in measured if "sent_bytes" in line), default=None
        ),
        "restarted_after": _restarted_after(lines),
    }
    return StepSummary(figures, account)


def _interrupted(steps: Sequence[StepLine]) -> set[int]:
    """Find the steps with validation or a checkpoint. What most have, as a teacher's pass, is training."""
    counts = [line.get("asides", 0) for line in steps]
    usual = median_low(counts or [0])
    if counts.count(usual) < len(counts) / 2:
        return set()
    return {line["step"] for line, count in zip(steps, counts) if count > usual}


def _without_interruptions(
    steps: Sequence[StepLine], interrupted: set[int], is_replica: bool
) -> tuple[list[StepLine], float]:
    """Take validation and checkpoints out of the steps that they fall into. Also give the ms in doubt.

    Not all that goes with them is timed. So such a step counts as a usual one, unless it also has work or
    traffic that a usual one lacks.
    """
    others = [line for line in steps if line["step"] not in interrupted]
    bars = {signal: signal.bar(signal.values(others)) for signal in (COLLECTIVES, BYTES, *WORK)}
    if is_replica and bars[COLLECTIVES]:
        del bars[COLLECTIVES]  # it exchanges in every step, so further ones gather the validation's results

    def raised(line: StepLine) -> set[Signal]:
        return {signal for signal, bar in bars.items() if signal.values([line])[0] > bar}

    usual_ms = fmean([line["ms"] for line in others if not raised(line)] or [line["ms"] for line in others])
    usual_aside_ms = fmean(line.get("aside_ms", 0) for line in others)
    trained, unsure_ms = [], 0.0
    for line in steps:
        if line["step"] in interrupted:
            ms = line["ms"] - line["aside_ms"] + usual_aside_ms if raised(line) else usual_ms
            unsure_ms += ms - usual_ms if raised(line) == {COLLECTIVES} else 0
            line = {**line, "ms": round(ms, 4), "aside_ms": usual_aside_ms}
        trained.append(line)
    return trained, unsure_ms


def _are_alike(steps: Sequence[StepLine]) -> bool:
    """Tell whether one number could be the samples of every step, by their passes and their batches."""
    loads = [line.get("fed") or line.get("passes", 0) for line in steps]
    usual = median_or_none(loads) or 0
    return not loads or abs(fmean(loads) - usual) <= _ALIKE_WITHIN * usual


def _total_collectives(steps: Sequence[StepLine]) -> int | None:
    counts = [line["collectives"] for line in steps if "collectives" in line]
    return sum(counts) if counts else None


def _restarted_after(steps: Sequence[StepLine]) -> int | None:
    pairs = zip(steps, steps[1:])
    return next((earlier["step"] for earlier, later in pairs if later["step"] <= earlier["step"]), None)
