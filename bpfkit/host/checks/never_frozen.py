"""No signal stopped the job for a while, unless an event did."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.host.checks import Doubt, EachHostCheck, failed
from bpfkit.host.checks._disturbance import Disturbance
from bpfkit.host.cores import spells_during
from bpfkit.host.evidence import Evidence

_READING_S = 0.25  # a spell is dated before its processes are read, and a pause after they have stopped


class NeverFrozen(Disturbance, EachHostCheck):
    claim = "no signal stopped the job during its steps"
    order = 37
    passes = False  # the job may stop a process of its own

    def applies(self, evidence: Evidence) -> bool:
        return bool(evidence.timed_steps)

    def doubts(self, evidence: Evidence) -> Iterator[Doubt]:
        spells = spells_during(evidence.timed_steps, evidence.samples)
        story = evidence.timeline
        asked = [act.stretch for act in story.acts if act.host == story.host and "running_share" in act.cue]
        frozen_s = sum(
            (spell["ended"] - spell["began"]) * part
            for spell, part in spells
            if "frozen" in spell
            and not any(hold.overlaps(spell["began"], spell["ended"] + _READING_S) for hold in asked)
        )
        if frozen_s:
            yield failed(f"a signal such as SIGSTOP froze the job for about {frozen_s:.1f} s of its steps")
