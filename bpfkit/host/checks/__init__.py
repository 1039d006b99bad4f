"""The validity checks. Each other module here is one: a claim about a run, held against a second account."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from bpfkit.common.registry import Registered, Registry
from bpfkit.host.evidence import Evidence, RunEvidence

if TYPE_CHECKING:
    from bpfkit.protocol.results import CheckResult, CheckState

EvidenceT = TypeVar("EvidenceT")

# The keys of a result, in groups that stand or fall together.
THROUGHPUT = ("global_batch_size", "samples_per_s")
STEP_TIME = ("mean_step_ms", "step_ms", "step_ms_p10", "step_ms_p90", "samples_per_s")
TO_TARGET = ("time_to_target_s", "steps_to_target")
BREAKDOWN = ("compute_ms", "exposed_comm_ms", "idle_ms", "gpu_active_ms", "gpu_idle_ms")


class Doubt(NamedTuple):
    state: CheckState
    detail: str
    withholds: tuple[str, ...] = ()

    def as_result(self, name: str) -> CheckResult:
        checked: CheckResult = {"name": name, "state": self.state, "detail": self.detail}
        if self.withholds:
            checked["withholds"] = list(self.withholds)
        return checked


def failed(detail: str) -> Doubt:
    """The run's figures cannot be trusted, so it is invalid."""
    return Doubt("failed", detail)


def warning(detail: str) -> Doubt:
    """The figures are right, but their reader must know this."""
    return Doubt("warning", detail)


def unchecked(detail: str) -> Doubt:
    """There is no second account."""
    return Doubt("unchecked", detail)


def withheld(figures: tuple[str, ...], detail: str) -> Doubt:
    """No second account confirms these figures. The detail says what was seen, and what settles it."""
    return Doubt("unchecked", detail, figures)


class Check(Registered, Generic[EvidenceT]):
    claim: str  # the detail of a check that held

    def applies(self, evidence: EvidenceT) -> bool:
        """Tell whether the run makes this claim at all. If not, its result does not list the check."""
        return True

    @abstractmethod
    def doubts(self, evidence: EvidenceT) -> Iterator[Doubt]:
        """Yield all that speaks against the claim."""

    def results(self, evidence: EvidenceT) -> list[CheckResult]:
        if not self.applies(evidence):
            return []
        doubts = list(dict.fromkeys(self.doubts(evidence))) or [Doubt("held", self.claim)]
        return [doubt.as_result(self.name) for doubt in doubts]


class EachHostCheck(Check[Evidence]):
    """One that each host makes of what it saw."""


class ConditionCheck(EachHostCheck):
    def applies(self, evidence: Evidence) -> bool:
        return bool(evidence.conditions())


class WholeRunCheck(Check[RunEvidence]):
    """One that needs all hosts' results."""


CHECKS: Registry[Check[Any]] = Registry(__name__)
