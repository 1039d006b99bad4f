"""The profiler did not slow the measured steps."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.host.checks import Doubt, unchecked, warning
from bpfkit.host.checks._profile import ProfileCheck
from bpfkit.host.evidence import Evidence


class ProfilerCameLast(ProfileCheck):
    claim = "the measured steps ran without the profiler"

    def applies(self, evidence: Evidence) -> bool:
        return super().applies(evidence) and bool(evidence.measured_steps)

    def doubts(self, evidence: Evidence) -> Iterator[Doubt]:
        profiler = evidence.profiler or {}
        if profiler.get("wrap"):
            yield warning("the measured steps ran under the profiler's command, which may slow them")
        elif not profiler.get("hook"):
            yield unchecked("bpfkit does not turn this profiler on and off itself")
        elif evidence.has_gpus and evidence.measured_steps[-1]["step"] > evidence.traced_steps[0]["step"]:
            yield warning(
                "the measured steps came after the profiled ones, and a GPU's profiler slows every launch "
                "once it has been attached. Give --steps, so that the last steps are profiled"
            )
