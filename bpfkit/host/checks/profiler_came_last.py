"""The profiler did not slow the measured steps."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.host.checks import STEP_TIME, Doubt, EachHostCheck, unchecked, withheld
from bpfkit.host.evidence import Evidence


class ProfilerCameLast(EachHostCheck):
    order = 70
    claim = "the measured steps ran without the profiler"

    def applies(self, evidence: Evidence) -> bool:
        return bool(evidence.traced_steps and evidence.measured_steps)

    def doubts(self, evidence: Evidence) -> Iterator[Doubt]:
        profiler = evidence.profiler or {}
        if profiler.get("wrap"):
            yield withheld(
                STEP_TIME, "all steps ran under the profiler's command. Time them in a run without --profile"
            )
        elif not profiler.get("hook"):
            yield unchecked("bpfkit does not turn this profiler on and off itself")
        elif evidence.has_gpus and evidence.measured_steps["step"][-1] > evidence.traced_steps["step"][0]:
            yield withheld(
                STEP_TIME,
                "the measured steps came after the profiled ones, and a GPU's profiler slows every launch "
                "once it has been attached. Give --steps, so that the last steps are profiled",
            )
