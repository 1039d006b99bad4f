"""What a sweep's repeats differ in: their seeds, their failures, or nothing but timing."""

import math
import re
from collections.abc import Iterator

from bpfkit.common.format import listed, printable
from bpfkit.report.sweep.study import Study
from bpfkit.sweeps.results import Repeats

_LOSS = re.compile("loss", re.IGNORECASE)
_SAME_WITHIN = 1e-3  # a GPU does not add in the same order twice


def seed_sentences(study: Study) -> Iterator[str]:
    if names := _seed_arguments(study):
        yield f"Repeat K of every point ran with K as its {names}."
    if has_same_losses(study):
        yield f"The repeats of a point had the same losses, so the intervals cover only {_noise(study)}."


def only_timing(study: Study) -> Iterator[str]:
    if has_same_losses(study):
        names = _seed_arguments(study)
        advice = f"The job seems to ignore {names}." if names else "--seed-arg gives each its own seed."
        yield f"The repeats have the same losses, so the intervals cover only {_noise(study)}. {advice}"


def _noise(study: Study) -> str:
    are_drawn = any(row.get("fail_seed") is not None for row in study.rows)
    return "timing and the draw of the failures" if are_drawn else "timing"


def has_same_losses(study: Study) -> bool:
    """Go by the target's metric, or else by those named like a loss, or else by all."""
    losses = [metric for metric in study.metrics if _LOSS.search(metric)]
    metrics = [target.metric for target in study.targets] or losses or study.metrics
    findings = (alike for repeats in study.points for alike in _are_alike(study, repeats, metrics))
    return next(findings, False) and all(findings)


def _are_alike(study: Study, repeats: Repeats, metrics: list[str]) -> Iterator[bool]:
    """Hold each further repeat's curves against the first's, as far as both go."""
    runs = [study.run_named(row["run"]) for row in repeats.rows if row["valid"]]
    if not metrics or len(runs) < 2:
        return
    first = runs[0].curves()
    for other in (run.curves() for run in runs[1:]):
        for metric in (metric for metric in metrics if first.get(metric) and other.get(metric)):
            pairs = zip(first[metric], other[metric], strict=False)
            yield all(math.isclose(a.value, b.value, rel_tol=_SAME_WITHIN) for a, b in pairs)


def _seed_arguments(study: Study) -> str:
    names = filter(None, (one.journal.state.identity.seed_arg for one in study.sweeps.values()))
    return printable(listed(f"--{name.lstrip('-')}" for name in names))
