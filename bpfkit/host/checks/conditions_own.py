"""The run was under no condition but those that its user set."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.host.checks import Doubt, EachHostCheck, failed, unchecked
from bpfkit.host.evidence import Evidence


class ConditionsOwn(EachHostCheck):
    claim = "no condition of someone else's was in force"
    order = 40

    def doubts(self, evidence: Evidence) -> Iterator[Doubt]:
        if not evidence.samples or "run" not in evidence.samples[0]:
            yield unchecked("the sample of the job's start is gone")
            return
        start = evidence.samples[0]
        for shaper in start.get("shapers", []):
            yield failed(f"it ran under a qdisc that bpfkit did not make: {shaper}")
        for kind, (seen, *_) in evidence.conditions():
            title = kind.title(seen.get("gpu"))
            if seen["owner"] != start["user"]:
                yield failed(f"it ran under {title} that {seen['owner']} had set")
            elif seen["run"] not in (None, start["run"]):
                yield failed(f"it ran under {title} of run {seen['run']}")
