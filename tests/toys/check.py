"""A toy validity check, for `bpfkit/host/checks/`."""

from bpfkit.host.checks import Check


class EnoughSteps(Check):
    def objections(self, evidence):
        if evidence.steps < 10:
            yield f"it took only {evidence.steps} steps"
