"""The run was under no condition but those that its user set."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.host.checks import Check
from bpfkit.host.evidence import Evidence


class ConditionsOwn(Check):
    order = 40

    def objections(self, evidence: Evidence) -> Iterator[str]:
        if not evidence.samples or "run" not in evidence.samples[0]:
            return  # the true first sample is gone, which `samples_whole` reports
        start = evidence.samples[0]
        for shaper in start.get("shapers", []):
            yield f"it ran under a qdisc that bpfkit did not make: {shaper}"
        for kind, (seen, *_) in evidence.conditions():
            title = kind.title(seen.get("gpu"))
            if seen["owner"] != start["user"]:
                yield f"it ran under {title} that {seen['owner']} had set"
            elif seen["run"] not in (None, start["run"]):
                yield f"it ran under {title} of run {seen['run']}"
