"""From what each host found, and what only all hosts together show, to one result for each check. Pure."""

from typing import NamedTuple

from bpfkit.errors import fold
from bpfkit.host.checks import CHECKS, WholeRunCheck
from bpfkit.host.evidence import RunEvidence
from bpfkit.protocol.results import CheckResult, CheckState

_GRAVEST_FIRST: tuple[CheckState, ...] = ("failed", "warning", "unchecked", "held")


class Verdicts(NamedTuple):
    checks: list[CheckResult]
    reasons: list[str]  # why the run is invalid


def verdicts(evidence: RunEvidence) -> Verdicts:
    checks: list[CheckResult] = []
    reasons: list[str] = []
    for check in CHECKS:
        if isinstance(check, WholeRunCheck):
            found = [("", checked) for checked in check.results(evidence)]
        else:
            found = [
                (host, checked)
                for host, result in evidence.results.items()
                for checked in result["checks"]
                if checked["name"] == check.name
            ]
        if not found:
            continue
        state = min((checked["state"] for _, checked in found), key=_GRAVEST_FIRST.index)
        gravest = [(host, checked["detail"]) for host, checked in found if checked["state"] == state]
        lines = _worded(gravest, len(evidence.results), name_hosts=state == "failed")
        checks.append({"name": check.name, "state": state, "detail": "; ".join(lines)})
        if state == "failed":
            reasons += lines
    return Verdicts(checks, reasons)


def never_checked() -> list[CheckResult]:
    """List the checks of a run that was stored before results had any."""
    detail = "the run was stored by an earlier bpfkit"
    return [{"name": check.name, "state": "unchecked", "detail": detail} for check in CHECKS]


def _worded(details: list[tuple[str, str]], host_count: int, *, name_hosts: bool) -> list[str]:
    """Name the hosts, unless the result is of the whole run, or is the same on all and no fault."""
    distinct = list(dict.fromkeys(detail for _, detail in details))
    is_of_whole_run = not details[0][0]
    if is_of_whole_run or (not name_hosts and len(details) == host_count * len(distinct)):
        return distinct
    return fold(details)
