"""A run's events, restarts and goodput: as columns, and in words."""

from typing import cast

from bpfkit.common.format import counted, format_duration, format_percent
from bpfkit.protocol.timeline import LostTime, ProvenEvent, Recovery

LOST_PARTS = tuple(LostTime.__annotations__)
RECOVERY_COLUMNS = ("restarts", "repeated_steps", "goodput", *(f"lost_{part}_s" for part in LOST_PARTS))
_MOST_EVENTS_TOLD = 8


def columns_of(recovery: Recovery) -> dict[str, object]:
    lost = {f"lost_{part}_s": seconds for part, seconds in (recovery.get("lost_s") or {}).items()}
    return {column: {**recovery, **lost}.get(column) for column in RECOVERY_COLUMNS}


def describe_events(recovery: Recovery) -> list[str]:
    """Give a line to each event, or to the first few. A trace's parts share one."""
    events = recovery.get("events", [])
    singles = [event for event in events if event["source"] != "trace"]
    lines = list(map(_describe_event, singles[:_MOST_EVENTS_TOLD]))
    if len(singles) > len(lines):
        lines.append(f"and {len(singles) - len(lines)} more")
    if changes := len(events) - len(singles):
        lines.append(f"the trace changed the bandwidth {counted(changes, 'time')}")
    return lines


def _describe_event(event: ProvenEvent) -> str:
    if event["happened_s"] is None:
        return f"{event['what']}: did not happen"
    step = f", after step {event['happened_step']}" if event["happened_step"] else ""
    stall = (
        f"; it held a step up for {format_duration(event['stall_s'] or 0)}"
        if (event["stall_s"] or 0) >= 0.1
        else ""
    )
    return f"{event['what']}: at {event['happened_s']:.2f} s{step}{stall}"


def describe_restarts(recovery: Recovery) -> str | None:
    restarts, repeated = recovery.get("restarts"), recovery.get("repeated_steps")
    if not restarts:
        return None
    return str(restarts) if repeated is None else f"{restarts}, with {counted(repeated, 'step')} repeated"


def describe_goodput(recovery: Recovery) -> str | None:
    goodput, lost = recovery.get("goodput"), cast(dict[str, float], recovery.get("lost_s"))
    if goodput is None:
        return None
    said = f"{format_percent(100 * goodput)} of {recovery['elapsed_s']:.1f} s"
    parts = [f"{seconds:.2f} s {part}" for part, seconds in lost.items() if seconds >= 0.005]
    return f"{said}; lost {', '.join(parts)}" if parts else said
