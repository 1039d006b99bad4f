"""Sums up one rank's steps: its figures, and the account that the checks hold them against. Pure."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple, cast

from bpfkit.host.jobs.periods import BYTES, COLLECTIVES, WORK, Signal, Window, whole_periods
from bpfkit.host.jobs.step_table import Distribution, Steps

if TYPE_CHECKING:
    from bpfkit.protocol.results import Basis, RankAccount, RankInfo, RankSteps, Span

POWER_LAG_S = 1.0  # a reading of a GPU's power may be the mean of this much time
_ALIKE_WITHIN = 0.02
_NEGLIGIBLE_BREAKS = 0.02  # of the steps' time


class StepSummary(NamedTuple):
    figures: RankSteps
    account: RankAccount


def summarise_steps(rank: int, logged: Steps, info: RankInfo) -> StepSummary:
    """Warm-up and the profiled window are left out. A step that the script has marked is taken whole."""
    measured = logged.in_phase("measured")
    if info.get("ended_by") not in ("steps", "script"):
        measured = _up_to_the_last_exchange(measured)
    is_interrupted = b"" if info.get("marks_steps") else _interruptions(measured)
    is_replica = "sharing" in info and info["sharing"].get("is_replica", False)
    trained, unsure_ms = (
        _without_interruptions(measured, is_interrupted, is_replica) if any(is_interrupted) else (measured, 0)
    )
    steps, rare_work = whole_periods(trained) if trained else Window(trained)
    sizes = (steps or logged)["samples"]
    batch_size = int(Distribution(sizes).median_low) if sizes and all(sizes) else None
    bases = (steps or logged).words("basis")
    are_alike = _are_alike(steps)
    times = Distribution(steps["ms"]) if steps else None
    figures: RankSteps = {
        "rank": rank,
        "steps": len(logged),
        "measured_steps": len(steps),
        "step_ms": round(times.median, 3) if times else None,
        "step_ms_p10": times.percentile(10) if times else None,
        "step_ms_p90": times.percentile(90) if times else None,
        "batch_size": batch_size,
        "mean_step_ms": round(fmean(steps["ms"]), 4) if steps else None,
        "samples_per_step": fmean(sizes) if steps and batch_size else None,
        "measured_until": steps.ended if steps else None,
    }
    account: RankAccount = {
        "basis": cast("Basis | None", bases.pop()) if len(bases) == 1 else None,
        "has_drawn": any(logged["fed"]),
        "are_alike": are_alike,
        "rare_work": rare_work,
        "unsure_ms": unsure_ms,
        "interruptions": sum(is_interrupted),
        "left_out_ms": sum(measured["ms"]) - sum(trained["ms"]),
        "paused_ms": 1000 * (measured.ended - measured.began) - sum(measured["ms"]) if measured else 0,
        "untrained_ms": sum(steps["aside_ms"]),
        "collectives": _total_collectives(measured),
        "collectives_in_all": _total_collectives(logged),
        "most_sent_bytes": max(measured["sent_bytes"], default=None) if logged.has("sent_bytes") else None,
        "restarted_after": _restarted_after(logged),
        "has_tokens": logged.has("tokens"),
        "tokens_per_step": fmean(steps["tokens"]) if steps and min(steps["tokens"]) > 0 else None,
        "sent_bytes": sum(steps["sent_bytes"]) if steps and steps.has("sent_bytes") else None,
        "sent_packets": sum(steps["sent_packets"]),
        "spans": _spans(measured, is_interrupted, steps) if steps else [],
    }
    return StepSummary(figures, account)


def _up_to_the_last_exchange(steps: Steps) -> Steps:
    """Ranks that meet only now and then are stopped at different steps. Keep those that all of them took."""
    exchanges = array("I", (index for index, count in enumerate(steps["collectives"]) if count))
    if len(exchanges) < 2 or not 0 < len(steps) - 1 - exchanges[-1] < exchanges[-1] - exchanges[-2]:
        return steps
    return steps.where(index <= exchanges[-1] for index in range(len(steps)))


def _spans(measured: Steps, is_interrupted: bytes, covered: Steps) -> list[Span]:
    """Find when the covered steps trained. Of many stretches, keep those that a reading of power fits in."""
    skipped = len(measured) - len(covered)
    steps = measured.after(skipped)
    if 1000 * (steps.ended - steps.began) <= (1 + _NEGLIGIBLE_BREAKS) * sum(covered["ms"]):
        return [[steps.began, steps.ended]]
    spans = [[steps.began, steps.began]]
    flags = is_interrupted[skipped:] or bytes(len(steps))
    for end, ms, late_ms, is_break in zip(steps["end"], steps["ms"], steps["late_ms"], flags):
        began = end if is_break else end - ms / 1000
        if is_break or 1000 * (began - spans[-1][1]) > late_ms + _NEGLIGIBLE_BREAKS * ms + 1:
            if len(spans) > 1 and spans[-1][1] - spans[-1][0] < POWER_LAG_S:
                spans.pop()
            spans.append([began, end])
        spans[-1][1] = end
    return spans


def _interruptions(steps: Steps) -> bytes:
    """Flag the steps with validation or a checkpoint. What most have, as a teacher's pass, is training."""
    counts = steps["asides"]
    if not any(counts):
        return b""
    usual = Distribution(counts).median_low
    if sum(count == usual for count in counts) < len(counts) / 2:
        return b""
    return bytes(count > usual for count in counts)


def _without_interruptions(steps: Steps, is_interrupted: bytes, is_replica: bool) -> tuple[Steps, float]:
    """Take validation and checkpoints out of the steps that they fall into. Also give the ms in doubt.

    Not all that goes with them is timed. So such a step counts as a usual one, unless it also has work or
    traffic that a usual one lacks.
    """
    others = steps.where(not flag for flag in is_interrupted)
    bars = {signal: signal.bar(others[signal.key]) for signal in (COLLECTIVES, BYTES, *WORK)}
    if is_replica and bars[COLLECTIVES]:
        del bars[COLLECTIVES]  # it exchanges in every step, so further ones gather the validation's results

    def raised_signals(part: Steps) -> Iterator[list[Signal]]:
        for values in zip(*(part[signal.key] for signal in bars)):
            yield [signal for signal, value in zip(bars, values) if value > bars[signal]]

    plain = others.where(not raised for raised in raised_signals(others))
    usual_ms, usual_aside_ms = fmean((plain or others)["ms"]), fmean(others["aside_ms"])
    times, asides, unsure_ms = array("d", steps["ms"]), steps["aside_ms"], 0.0
    for index, raised in enumerate(raised_signals(steps)):
        if is_interrupted[index]:
            ms = times[index] - asides[index] + usual_aside_ms if raised else usual_ms
            unsure_ms += ms - usual_ms if raised == [COLLECTIVES] else 0
            times[index] = round(ms, 4)
    kept_asides = (usual_aside_ms if flag else ms for flag, ms in zip(is_interrupted, asides))
    return steps.with_column("ms", times).with_column("aside_ms", kept_asides), unsure_ms


def _are_alike(steps: Steps) -> bool:
    """Tell whether one number could be the samples of every step, by their passes and their batches."""
    loads = array("I", (fed or passes for fed, passes in zip(steps["fed"], steps["passes"])))
    if not any(loads):
        return True
    usual = Distribution(loads).median
    return abs(fmean(loads) - usual) <= _ALIKE_WITHIN * usual


def _total_collectives(steps: Steps) -> int | None:
    return sum(steps["collectives"]) if steps and steps.has("collectives") else None


def _restarted_after(steps: Steps) -> int | None:
    numbers = steps["step"]
    return next((earlier for earlier, later in zip(numbers, numbers[1:]) if later <= earlier), None)
