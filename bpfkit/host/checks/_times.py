"""For the checks that doubt whether a run's times are those of the conditions that it is filed under."""

from __future__ import annotations

from bpfkit.host.checks import BREAKDOWN, STEP_TIME, Doubt, withheld
from bpfkit.host.evidence import Evidence


def times_withheld(evidence: Evidence, detail: str) -> Doubt:
    """Withhold all that follows from the job's pace. Its batch and its steps to a target do not."""
    to_target = ("time_to_target_s",) if evidence.has_target else ()
    breakdown = BREAKDOWN if evidence.profiler else ()
    return withheld((*STEP_TIME, "energy_j", *to_target, *breakdown), detail)
