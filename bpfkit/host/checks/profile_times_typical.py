"""The profiled steps took about as long as the measured ones."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import fmean

from bpfkit.common.format import format_milliseconds
from bpfkit.host.checks import Doubt, unchecked, warning
from bpfkit.host.checks._profile import NOTHING_TO_COMPARE, ProfileCheck
from bpfkit.host.evidence import Evidence

_MOST_APART = 1.25


class ProfileTimesTypical(ProfileCheck):
    claim = "the profiled steps took as long as the measured ones"

    def doubts(self, evidence: Evidence) -> Iterator[Doubt]:
        if not evidence.measured_steps:
            yield unchecked(NOTHING_TO_COMPARE)
            return
        traced = fmean(line["ms"] for line in evidence.traced_steps)
        measured = fmean(line["ms"] for line in evidence.measured_steps)
        if not measured / _MOST_APART <= traced <= measured * _MOST_APART:
            cause = "The profiler slowed them, or they hold" if traced > measured else "They may miss"
            yield warning(
                f"the profiled steps are not typical: they took {format_milliseconds(traced)} each, and the "
                f"measured ones {format_milliseconds(measured)}. {cause} work that comes every few steps"
            )
