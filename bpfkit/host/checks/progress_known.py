"""It is known which steps were kept, and at what pace the job runs when nothing disturbs it."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.host.checks import Doubt, WholeRunCheck, withheld
from bpfkit.host.evidence import RunEvidence
from bpfkit.host.jobs import energy
from bpfkit.host.timeline.recovery import is_timed_by_kept_steps, progress_of, restarts_s, timelines, times_of

_GOODPUT = ("goodput", "lost_s")
_OF_KEPT_STEPS = ("mean_step_ms", "samples_per_s")


class ProgressKnown(WholeRunCheck):
    claim = "the steps that were kept are known, and so is their undisturbed pace"
    order = 6

    def applies(self, evidence: RunEvidence) -> bool:
        return bool(timelines(evidence) and evidence.ranks)

    def doubts(self, evidence: RunEvidence) -> Iterator[Doubt]:
        progress = progress_of(evidence)
        of_kept_steps = _OF_KEPT_STEPS if is_timed_by_kept_steps(evidence) else ()
        if isinstance(progress, str):
            yield withheld(("repeated_steps", *_GOODPUT, *of_kept_steps), progress)
            return
        if isinstance(why := times_of(evidence, progress), str):
            yield withheld(_GOODPUT, why)
        if of_kept_steps and progress.kept_step_ms is None:
            yield withheld(of_kept_steps, "no step after the warm-up was kept")
        if restarts_s(evidence) and energy.has_gpus(evidence.hosts):
            why = "it would lack the power drawn during the restarts, which energy_j has"
            yield withheld(("energy_j_per_step",), why)
