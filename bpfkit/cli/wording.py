"""Conditions, states and results, in words."""

import time
from typing import Any

Json = dict[str, Any]

_ENDINGS = {
    "finished": "finished",
    "failed": "crashed",
    "killed": "killed from outside",
    "stopped": "stopped",
    "unconfirmed": "ended itself: its start was never confirmed",
    "preempted": "preempted",
    "lease_lapsed": "ended itself: its lease lapsed",
}


def amount(kind: str, value: float | None) -> str:
    from bpfkit.common.format import format_rate

    if value is None:
        return "-"
    unit = {"gpu_clock": "MHz", "gpu_power": "W", "ip_connections": "new connections/s"}.get(kind)
    return f"{value:g} {unit}" if unit else format_rate(value)


def setting(condition: Json, key: str = "value") -> str:
    kind, value = condition["kind"], amount(condition["kind"], condition[key])
    if "gpu" in condition:
        return f"GPU {condition['gpu']} at {value}"
    if kind.startswith("ip"):
        return f"iptables at {value}"
    return f"{kind} at {value} on {condition['resource']}"


def until(condition: Json) -> str:
    if not condition["confirmed"]:
        return "it lapses (not confirmed)"
    if condition["ends"] is None:
        return f"run {condition['run']} ends"
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(condition["ends"]))


def standing(condition: Json) -> str:
    if condition["drift"]:
        return f"NOT HOLDING: {condition['drift']}"
    return "verified" if condition["verified"] else "unverified until seen under load"


def state(host: Json) -> str:
    if host["state"] == "unknown":
        return str(host["error"])
    if host.get("failure"):
        rank = host["failure"]["rank"]
        cause = "ran out of memory" if host["failure"]["out_of_memory"] else "crashed"
        return f"{'it' if rank is None else f'rank {rank}'} {cause}"
    if host["state"] == "exited":
        return _ENDINGS.get(host["reason"]) or str(host["reason"])
    return "no such run here" if host["state"] == "absent" and host.get("run") else ""


def span(numbers: list[int]) -> str:
    if len(numbers) > 2 and numbers == list(range(numbers[0], numbers[-1] + 1)):
        return f"{numbers[0]}-{numbers[-1]}"
    return ",".join(map(str, numbers))
