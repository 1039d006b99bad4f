"""A run's events and restarts, and what they cost, as sentences and tables."""

from collections.abc import Iterator
from typing import cast

from bpfkit.common.format import MISSING, counted, first_few, format_milliseconds, format_number, listed
from bpfkit.protocol.timeline import ProvenEvent
from bpfkit.records.run import Run
from bpfkit.traces.analysis import Analysis
from bpfkit.ui.table import Table, cell, figure_columns, text_columns

_MOST_TOLD = 4


def sentences(analysis: Analysis) -> Iterator[str]:
    if run := analysis.run:
        yield from _what_happened(run)
        yield from _goodput(run)


def _what_happened(run: Run) -> Iterator[str]:
    happened = [event for event in run.result.get("events", []) if event["happened_s"] is not None]
    told = [_told(event) for event in happened if event["source"] == "asked"]
    if told:
        yield f"What happened: {first_few(told, _MOST_TOLD)}."
    if drawn := [event for event in happened if event["source"] == "drawn"]:
        hosts = sorted({str(event["host"]) for event in drawn})
        whom = listed(hosts) if len(hosts) <= _MOST_TOLD else counted(len(hosts), "host")
        yield f"{counted(len(drawn), 'random failure')} struck {whom}."
    if changes := sum(event["source"] == "trace" for event in happened):
        yield f"The bandwidth followed its trace through {counted(changes, 'change')}."
    if restarts := run.result.get("restarts"):
        repeated = run.result.get("repeated_steps")
        again = "" if repeated is None else f", and {counted(repeated, 'step')} had to be repeated"
        yield f"The run had {counted(restarts, 'restart')}{again}."


def _told(event: ProvenEvent) -> str:
    return f"{event['what']} at {event['happened_s']:,.1f} s"


def _goodput(run: Run) -> Iterator[str]:
    goodput, lost = run.result.get("goodput"), run.result.get("lost_s")
    if goodput is None:
        return
    pace_ms, elapsed_s = run.result.get("undisturbed_step_ms"), run.result.get("elapsed_s")
    over = f" over {format_number(elapsed_s)} s" if elapsed_s else ""
    pace = f", against an undisturbed step of {format_milliseconds(pace_ms)}" if pace_ms else ""
    yield f"Goodput is {goodput:.1%}{over}{pace}."
    by_part = cast(dict[str, float], lost or {})
    if parts := listed(f"{seconds:,.1f} s {part}" for part, seconds in by_part.items() if seconds >= 0.05):
        yield f"The lost time is {parts}."


def events(analysis: Analysis, top: int | None) -> Table:
    """List the events in the order in which they happened. Those that were asked for are never left out."""
    every = analysis.run.result.get("events", []) if analysis.run else []
    every = sorted(every, key=lambda event: (event["happened_s"] is None, event["happened_s"] or 0))
    others = [event for event in every if event["source"] != "asked"]
    left_out = set(map(id, others[top:])) if top else set()
    rows = [
        [
            event["what"],
            "" if event["source"] == "asked" else event["source"],
            _time(event["asked_s"]) if event["asked_step"] is None else f"step {event['asked_step']}",
            "no" if event["happened_s"] is None else _time(event["happened_s"]),
            cell(event["happened_step"], str),
            _time(event["ended_s"]),
            _time(event["stall_s"]),
        ]
        for event in every
        if id(event) not in left_out
    ]
    columns = text_columns("event", "from") + figure_columns(
        "asked", "happened", "at step", "ended", "longest stall"
    )
    footnotes = ["Times count from the end of the first step."]
    if left_out:
        footnotes.append(f"{len(left_out):,} more are on the page, and in --json.")
    return Table("Events", columns, rows, footnotes)


def _time(seconds: float | None) -> str:
    return MISSING if seconds is None else f"{seconds:,.2f} s"
