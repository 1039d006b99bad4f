"""A toy validity check, for `bpfkit/host/checks/`."""

from bpfkit.host.checks import EachHostCheck, failed


class EnoughSteps(EachHostCheck):
    claim = "it took ten steps or more"

    def doubts(self, evidence):
        if evidence.steps < 10:
            yield failed(f"it took only {evidence.steps} steps")
