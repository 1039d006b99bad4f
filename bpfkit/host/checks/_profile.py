"""What the checks of a profiled window share."""

from __future__ import annotations

from bpfkit.host.checks import EachHostCheck
from bpfkit.host.evidence import Evidence

NOTHING_TO_COMPARE = "there are no measured steps to compare the profiled ones with"


class ProfileCheck(EachHostCheck):
    order = 70

    def applies(self, evidence: Evidence) -> bool:
        return bool(evidence.traced_steps)
