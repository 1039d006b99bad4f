"""What is set on this host right now, as users see it. Needs no root."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from bpfkit.host.conditions.kinds import KINDS, kind_named
from bpfkit.host.conditions.ledger import Ledger

if TYPE_CHECKING:
    from bpfkit.protocol.conditions import DescribeRequest, Description, Entry, Held
    from bpfkit.protocol.hosts import HostSettings


def describe_conditions(host: HostSettings, request: DescribeRequest) -> Description:
    family = {kind.name: kind for kind in KINDS if kind.family == request["family"]}
    held = [condition for condition in conditions_in_force() if condition["kind"] in family]
    description: Description = {"conditions": held}
    for kind in family.values():
        description = {**description, **kind.details(held, host, request)}
    return description


def conditions_in_force() -> list[Held]:
    return summaries(Ledger().in_force())


def summaries(entries: Iterable[Entry]) -> list[Held]:
    holding = (entry for entry in entries if not entry.get("lifted"))
    return [summary(entry) for entry in holding if not kind_named(entry["kind"]).is_auxiliary]


def summary(entry: Entry) -> Held:
    held: Held = {
        "kind": entry["kind"],
        "resource": entry["resource"],
        "value": entry["setting"]["value"],
        "owner": entry["owner"],
        "run": entry["run"],
        "confirmed": entry["confirmed"],
        "ends": entry["ends"],
        "verified": entry.get("verified"),
        "read_back": entry.get("read_back"),
        "drift": entry.get("drift"),
    }
    for key in ("interface", "gpu", "port", "class", "adapters", "counts_by_class", "delayed_by", "by_site"):
        if key in entry["setting"]:
            held[key] = entry["setting"][key]
    return held
