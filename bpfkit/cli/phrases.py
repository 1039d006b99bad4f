"""Conditions and states, in words."""

import time
from typing import TYPE_CHECKING

from bpfkit.common.format import listed, numbered, plural, process_name
from bpfkit.host.conditions.kinds import kind_named
from bpfkit.protocol.conditions import Held
from bpfkit.protocol.results import ProvenCondition

if TYPE_CHECKING:
    from bpfkit.runs.follow import HostStatus

_ENDINGS = {
    "finished": "finished",
    "failed": "crashed",
    "killed": "killed from outside",
    "stopped": "stopped",
    "unconfirmed": "ended itself: its start was never confirmed",
    "preempted": "preempted",
    "lease_lapsed": "ended itself: its lease lapsed",
}


def setting(held: Held) -> str:
    kind = kind_named(held["kind"])
    return kind.describe(held["value"], held["resource"], held.get("gpu")) + _to_sites(held, held["value"])


def _to_sites(condition: Held | ProvenCondition, value: float) -> str:
    """End the words for a value with the sites that it is for, and then give the other sites' values."""
    sites_at: dict[float, list[str]] = {value: []}
    for site, amount in condition.get("by_site", {}).items():
        sites_at.setdefault(amount, []).append(site)
    unit = kind_named(condition["kind"]).unit
    parts = [
        ("" if amount == value else f" and {unit.format(amount)}")
        + f" to {plural(len(sites), 'site')} {listed(sites)}"
        for amount, sites in sites_at.items()
        if sites
    ]
    return "".join(parts)


def settings(conditions: list[Held]) -> str:
    """Word several conditions. GPUs with the same setting are named together."""
    phrases = [setting(held) for held in conditions if "gpu" not in held]
    gpus_at: dict[str, list[int]] = {}
    for held in conditions:
        if "gpu" in held:
            gpus_at.setdefault(kind_named(held["kind"]).unit.format(held["value"]), []).append(held["gpu"])
    phrases += [f"{numbered('GPU', sorted(gpus))} at {amount}" for amount, gpus in gpus_at.items()]
    return ", ".join(phrases)


def until(held: Held) -> str:
    if not held["confirmed"]:
        return "it lapses (not confirmed)"
    if held["ends"] is None:
        return f"run {held['run']} ends"
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(held["ends"]))


def standing(held: Held) -> str:
    if held["drift"]:
        return f"NOT HOLDING: {held['drift']}"
    return "verified" if held["verified"] else "unverified until seen under load"


def proof(proven: ProvenCondition) -> str:
    kind = kind_named(proven["kind"])
    if proven.get("changed"):
        return (
            f"{kind.title(None)} on {proven['resource']} followed the timeline, and was read back each time"
        )
    asked = kind.describe(proven["asked"], proven["resource"], proven.get("gpu"))
    asked += _to_sites(proven, proven["asked"])
    if proven["measured"] is not None:
        return f"{asked}; {kind.describe_measured(proven['asked'], proven['measured'])}"
    return f"{asked}, read back" if proven["read_back"] else f"{asked}, never seen under load"


def state(host: "HostStatus") -> str:
    if host["state"] == "unknown":
        return str(host["error"])
    if failure := host["failure"]:
        who = process_name(failure["rank"], failure["log"]) or "it"
        return f"{who} {'ran out of memory' if failure['out_of_memory'] else 'crashed'}"
    if host["timed_out"]:
        return "stopped at its time limit"
    if host["reason"]:
        return _ENDINGS.get(host["reason"], host["reason"])
    return "no such run here" if host["state"] == "absent" and host["run"] else ""
