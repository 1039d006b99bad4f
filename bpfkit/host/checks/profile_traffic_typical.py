"""The profiled steps sent about as much as the measured ones."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import fmean

from bpfkit.common.format import format_size
from bpfkit.host.checks import Doubt, unchecked, warning
from bpfkit.host.checks._profile import NOTHING_TO_COMPARE, ProfileCheck
from bpfkit.host.evidence import Evidence

_MOST_APART = 1.5
_CHATTER_BYTES = 32 << 10  # what logs and SSH may add to a step


class ProfileTrafficTypical(ProfileCheck):
    claim = "the profiled steps sent as much as the measured ones"

    def applies(self, evidence: Evidence) -> bool:
        return super().applies(evidence) and evidence.host_count > 1

    def doubts(self, evidence: Evidence) -> Iterator[Doubt]:
        if not evidence.measured_steps:
            yield unchecked(NOTHING_TO_COMPARE)
        elif evidence.data_path == "rdma":
            yield unchecked("traffic over RDMA is not counted step by step")
        elif any("sent_bytes" not in line for line in evidence.step_lines):
            yield unchecked("the job could not read its interface's count of bytes")
        else:
            traced = fmean(line["sent_bytes"] for line in evidence.traced_steps)
            measured = fmean(line["sent_bytes"] for line in evidence.measured_steps)
            if max(traced, measured) > _MOST_APART * min(traced, measured) + _CHATTER_BYTES:
                yield warning(
                    f"the profiled steps are not typical: they sent {format_size(traced)} each, and the "
                    f"measured ones {format_size(measured)}. If the ranks exchange every few steps, make "
                    "--profile-steps a multiple of that period"
                )
