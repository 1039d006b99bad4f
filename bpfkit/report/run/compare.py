"""What changed between two runs."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import msgspec

from bpfkit.common.format import MISSING, format_milliseconds, format_number, format_rate, numbered, printable
from bpfkit.host.conditions.kinds import kind_named
from bpfkit.records.withheld import by_reason
from bpfkit.report.run import charts, tables
from bpfkit.report.run.parts import PART_LABELS, mean_overlap_pct, parts_of_step
from bpfkit.report.run.report import FORMAT, TOP, Report, rows_as_csv
from bpfkit.report.run.verdict import joined_reasons, measured_step_ms
from bpfkit.storage import write_atomically
from bpfkit.traces.all_ranks.rows import Hotspot
from bpfkit.traces.analysis import Analysis
from bpfkit.ui import html, notebook
from bpfkit.ui.layout import layout
from bpfkit.ui.table import Table, cell, figure_columns, text_columns

SAME_WITHIN = 0.02
MOST_PERCENT = 900
MOST_TIMES = 1000  # Beyond this, A is next to nothing, and the ratio is its noise.
BY_NAME = ("collectives", "kernels", "operators")
FIGURES = {
    "measured_step_ms": "measured step (ms)",
    "step_ms": "profiled step (ms)",
    "compute_ms": "compute (ms)",
    "exposed_comm_ms": "exposed comm (ms)",
    "memory_ms": "memory (ms)",
    "idle_ms": "idle (ms)",
    "comm_ms": "all comm (ms)",
    "overlap_pct": "overlap (%)",
    "bus_bps": "bus bandwidth",
}


class Difference(msgspec.Struct, frozen=True):
    """One figure in both runs. `table` is `figures`, or one of BY_NAME, which are in ms per step and rank."""

    table: str
    name: str
    a: float | None
    b: float | None
    change: float | None
    change_pct: float | None


def _change(table: str, name: str, a: float | None, b: float | None) -> Difference:
    if a is None or b is None:
        return Difference(table, name, a, b, None, None)
    return Difference(
        table, name, round(a, 6), round(b, 6), round(b - a, 6), round(100 * (b - a) / a, 2) if a else None
    )


def _figures(analysis: Analysis) -> dict[str, float | None]:
    figures = {
        "measured_step_ms": measured_step_ms(analysis),
        "overlap_pct": mean_overlap_pct(analysis),
        "bus_bps": analysis.bus_bps,
    }
    if analysis.steps:
        figures |= msgspec.structs.asdict(analysis.mean)
    return figures


def _per_step(analysis: Analysis) -> dict[str, dict[str, float]]:
    """Give the time of each collective, kernel and operator, in ms per step and rank.

    Runs differ in how many ranks and steps they record, so their totals cannot be compared.
    """
    ranks = sum(bool(rank.files) for rank in analysis.ranks)
    us_per_ms_and_step = 1e3 * (len(analysis.steps) or ranks)

    def by_name(found: list[Hotspot]) -> dict[str, float]:
        return {row.name: row.self_us / us_per_ms_and_step for row in found}

    collectives: dict[str, float] = {}
    for row in analysis.collectives:
        collectives[row.op] = collectives.get(row.op, 0) + row.total_us * ranks / us_per_ms_and_step
    return {
        "collectives": collectives,
        "kernels": by_name(analysis.kernels),
        "operators": by_name(analysis.operators),
    }


def _largest_first(table: str, a: Mapping[str, float], b: Mapping[str, float]) -> list[Difference]:
    changes = (_change(table, name, a.get(name, 0.0), b.get(name, 0.0)) for name in {**a, **b})
    return sorted(changes, key=lambda change: -abs(change.change or 0))


def _conditions(analysis: Analysis) -> str:
    settings = [
        f"{one['kind']} at {kind_named(one['kind']).unit.format(one['asked'])}" for one in analysis.conditions
    ]
    return ", ".join(dict.fromkeys(settings)) or "no limits"


def _stragglers(analysis: Analysis) -> str:
    if analysis.doubt:
        return "unknown"
    return numbered("rank", analysis.stragglers) if analysis.stragglers else "none"


@dataclass(frozen=True, repr=False)
class Comparison:
    """Two runs side by side. It can be shown in all the ways that a `Report` can."""

    a: Analysis
    b: Analysis

    def __repr__(self) -> str:
        return click.unstyle(self.text())

    def _repr_html_(self) -> str:
        return notebook.output(None, self.verdict(), self._tables(TOP), self._notes())

    @property
    def rows(self) -> list[dict[str, Any]]:
        """A plain row for each figure, collective, kernel and operator."""
        return [msgspec.structs.asdict(change) for change in self.changes()]

    def changes(self) -> list[Difference]:
        a, b = _figures(self.a), _figures(self.b)
        found = [_change("figures", name, a.get(name), b.get(name)) for name in FIGURES]
        are_traced = all(one.profiler and one.has_sums for one in (self.a, self.b))
        if are_traced and bool(self.a.steps) == bool(self.b.steps):
            before, after = _per_step(self.a), _per_step(self.b)
            found += [
                change for table in before for change in _largest_first(table, before[table], after[table])
            ]
        return found

    def verdict(self) -> list[str]:
        sides = {"A": self.a, "B": self.b}
        invalid = [
            f"{side} is not valid: {joined_reasons(analysis.invalid_because)}."
            for side, analysis in sides.items()
            if analysis.invalid_because is not None
        ]
        warnings = [f"Warning for {side}: {text}." for side, one in sides.items() for text in one.warnings]
        withheld = [
            f"Withheld for {side} ({figures}): {why}."
            for side, one in sides.items()
            for figures, why in by_reason(one.withheld)
        ]
        return list(map(printable, (*invalid, *self._speed(), *self._circumstances(), *withheld, *warnings)))

    def _speed(self) -> Iterator[str]:
        a, b = measured_step_ms(self.a), measured_step_ms(self.b)
        if any("step_ms" in one.withheld for one in (self.a, self.b)):
            return
        if not (a and b):
            a, b = self.a.mean.step_ms, self.b.mean.step_ms
        if not (a and b):
            yield f"Step times cannot be compared: {'B' if a else 'A'} has none."
            return
        times = f"{format_milliseconds(b)} against {format_milliseconds(a)}"
        if abs(b / a - 1) <= SAME_WITHIN:
            yield f"A step takes about as long in B as in A: {times}."
            return
        direction = "slower" if b > a else "faster"
        yield f"B is {max(a, b) / min(a, b):.2f} times {direction} than A: a step takes {times}."
        before, after = parts_of_step(self.a.mean), parts_of_step(self.b.mean)
        if before and after:
            old, new, label = max(
                zip(before, after, PART_LABELS, strict=True), key=lambda p: (p[1] - p[0]) * (b - a)
            )
            change = f"from {format_milliseconds(old)} to {format_milliseconds(new)}"
            yield f"The largest change is in {label}, {change}."

    def _circumstances(self) -> Iterator[str]:
        if self.a.run and self.b.run and _conditions(self.a) != _conditions(self.b):
            yield f"A ran with {_conditions(self.a)}, and B with {_conditions(self.b)}."
        if self.a.stragglers or self.b.stragglers:
            yield f"Stragglers: {_stragglers(self.a)} in A, {_stragglers(self.b)} in B."

    def _tables(self, top: int) -> list[Table]:
        changes = self.changes()
        columns = figure_columns("A", "B", "change", "relative")
        sides = [["A", tables.title(self.a)], ["B", tables.title(self.b)]]
        figures = [
            [FIGURES[one.name], *_cells(one)]
            for one in changes
            if one.table == "figures" and (one.a or one.b)
        ]
        shown = [
            Table("Compared", text_columns("", "what"), sides),
            Table("The average rank", text_columns("what") + columns, figures),
        ]
        unit = "ms per step and rank" if self.a.steps else "ms per rank"
        for table in BY_NAME:
            changed = [one for one in changes if one.table == table and one.change]
            rows = [[*_cells(one), tables.name_cell(one.name)] for one in changed[:top]]
            title = f"{table.capitalize()} that changed most ({unit})"
            shown.append(Table(title, [*columns, tables.NAME_COLUMN], rows))
        return shown

    def _notes(self) -> list[str]:
        return [*(f"A: {note}" for note in self.a.notes), *(f"B: {note}" for note in self.b.notes)]

    def to_dict(self) -> dict[str, Any]:
        sides = {"a": Report(self.a).to_dict(), "b": Report(self.b).to_dict()}
        return {
            "format": FORMAT,
            "verdict": self.verdict(),
            "changes": msgspec.to_builtins(self.changes()),
            **sides,
        }

    def to_csv(self, table: str = "figures") -> str:
        wanted = table if table in BY_NAME else "figures"
        return rows_as_csv(Difference, [change for change in self.changes() if change.table == wanted])

    def text(self, top: int = TOP) -> str:
        return layout(None, self.verdict(), self._tables(top), self._notes())

    def write_html(self, path: str | os.PathLike[str], *, top: int = TOP) -> None:
        sides = (("A", self.a), ("B", self.b))
        stacks = [charts.Stack(side, parts) for side, one in sides if (parts := parts_of_step(one.mean))]
        page = html.document(
            f"{self.b.path.resolve().name} (B) against {self.a.path.resolve().name} (A)",
            html.verdict_box(self.verdict()),
            html.section("A step of the average rank", charts.stacked_bars(stacks)) if stacks else "",
            html.table_sections(self._tables(top)),
            html.notes_section(self._notes()),
        )
        write_atomically(Path(path), page)


def _cells(one: Difference) -> list[str]:
    spell = format_rate if (one.table, one.name) == ("figures", "bus_bps") else format_number
    sign = "+" if one.change and one.change > 0 else ""
    return [cell(one.a, spell), cell(one.b, spell), sign + cell(one.change, spell), _relative(one.change_pct)]


def _relative(change_pct: float | None) -> str:
    if change_pct is None:
        return MISSING
    if change_pct < MOST_PERCENT:
        return f"{change_pct:+.1f}%"
    times = 1 + change_pct / 100
    return f"{times:.0f} times" if times <= MOST_TIMES else f"over {MOST_TIMES:,} times"
