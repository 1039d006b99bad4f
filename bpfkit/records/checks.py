"""From what each host found, and what only all hosts together show, to one result for each check. Pure."""

from collections.abc import Sequence
from typing import cast

from bpfkit.errors import fold
from bpfkit.host.checks import CHECKS, Doubt, WholeRunCheck
from bpfkit.host.evidence import RunEvidence
from bpfkit.protocol.record import RunResult
from bpfkit.protocol.results import CheckResult, CheckState
from bpfkit.records.metrics import COLUMN_PREFIX

_GRAVEST_FIRST: tuple[CheckState, ...] = ("failed", "warning", "unchecked", "held")

# A figure that a run has is withheld with the one that it follows from.
_FOLLOWS_FROM = {
    "tokens_per_s": "mean_step_ms",
    "sent_bytes_per_step": "mean_step_ms",
    "energy_j_per_step": "mean_step_ms",
    "energy_j_to_target": "time_to_target_s",
}

Finding = tuple[str, CheckResult]  # with its host, or with "" if it is of the whole run


def add_checks(result: RunResult, evidence: RunEvidence) -> None:
    for check in CHECKS:
        if isinstance(check, WholeRunCheck):
            found = [("", checked) for checked in check.results(evidence)]
        else:
            found = [
                (host, checked)
                for host, told in evidence.results.items()
                for checked in told["checks"]
                if checked["name"] == check.name
            ]
        if found:
            add_check(result, found, len(evidence.results))
    withhold_what_follows(result)


def withhold_what_follows(result: RunResult) -> None:
    figures, withheld = cast(dict[str, object], result), result["withheld"]
    for figure, basis in _FOLLOWS_FROM.items():
        if basis in withheld and (figures.get(figure) is not None or figure in withheld):
            figures[figure], withheld[figure] = None, withheld[basis]


def add_check(result: RunResult, found: Sequence[Finding], host_count: int = 1) -> None:
    """Enter what one check has found. This is the one place where a check voids a run or a figure."""
    gravest = min(_gravity(checked) for _, checked in found)
    told = [(host, checked) for host, checked in found if _gravity(checked) == gravest]
    name, state = told[0][1]["name"], told[0][1]["state"]
    lines = _worded(told, host_count, name_hosts=state == "failed")
    figures = list(dict.fromkeys(key for _, checked in found for key in checked.get("withholds", ())))
    result["checks"].append(Doubt(state, "; ".join(lines), tuple(figures)).as_result(name))
    if state == "failed":
        result["reasons"] += lines
        result["valid"] = False
    for figure in figures:
        why = next(checked["detail"] for _, checked in found if figure in checked.get("withholds", ()))
        result["withheld"].setdefault(figure, why)
        if not figure.startswith(COLUMN_PREFIX):  # a metric is no key of the result
            cast(dict[str, object], result)[figure] = None


def _gravity(checked: CheckResult) -> tuple[bool, bool, int]:
    state = checked["state"]
    return state != "failed", "withholds" not in checked, _GRAVEST_FIRST.index(state)


def _worded(found: Sequence[Finding], host_count: int, *, name_hosts: bool) -> list[str]:
    """Name the hosts, unless the result is of the whole run, or is the same on all and no fault."""
    details = [(host, checked["detail"]) for host, checked in found]
    distinct = list(dict.fromkeys(detail for _, detail in details))
    is_of_whole_run = not details[0][0]
    if is_of_whole_run or (not name_hosts and len(details) == host_count * len(distinct)):
        return distinct
    return fold(details)
