"""`bpfkit.analyze`: a report as Python values, JSON, CSV or a page."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click
import msgspec

from bpfkit.errors import InputError
from bpfkit.protocol.timeline import Recovery
from bpfkit.report.run.page import report_page
from bpfkit.report.run.text import report_cell, report_text
from bpfkit.report.run.verdict import measured_step_ms, verdict
from bpfkit.storage import csv_text, write_atomically
from bpfkit.traces.all_ranks.bandwidth import single
from bpfkit.traces.all_ranks.rows import (
    Arrivals,
    CollectiveRow,
    Hotspot,
    RankRow,
    StallRow,
    StepRow,
    StepTime,
)
from bpfkit.traces.analysis import Analysis, measure
from bpfkit.traces.replay.what_if import rank_changes

FORMAT = 1
TOP = 10
ROW_TYPES: dict[str, type[msgspec.Struct]] = {
    "ranks": RankRow,
    "steps": StepRow,
    "step_times": StepTime,
    "collectives": CollectiveRow,
    "arrivals": Arrivals,
    "stalls": StallRow,
    "kernels": Hotspot,
    "operators": Hotspot,
}
FIRST_COLUMNS = ("rank", "host", "step")


class Report:
    """A report. Its attributes are the keys of `bpfkit report --json`, and a table is a list of rows."""

    def __init__(self, analysis: Analysis, *, what_if: bool = False) -> None:
        self._analysis = analysis
        self.verdict = verdict(analysis)
        self.mean = analysis.mean
        self.measured_step_ms = measured_step_ms(analysis)
        result: Mapping[str, object] = analysis.run.result if analysis.run else {}
        self.recovery = {key: result[key] for key in Recovery.__annotations__ if key in result} or None
        self.stragglers = analysis.stragglers
        self.bus_bps = analysis.bus_bps
        self.link_bps = single(analysis.link_bps)
        self.link_bps_range = analysis.link_bps
        self.bytes_per_step_range = analysis.bytes_per_step
        self.limit_bps = analysis.limit_bps
        self.ranks = analysis.ranks
        self.steps = analysis.steps
        self.step_times = [
            StepTime(rank=rank, step=logged.step, phase=logged.phase, step_ms=logged.ms)
            for rank, log in analysis.step_logs.items()
            for logged in log
        ]
        self.collectives = analysis.collectives
        self.arrivals = analysis.arrivals
        self.stalls = analysis.stalls
        self.kernels = analysis.kernels
        self.operators = analysis.operators
        self.critical_path = analysis.critical_path
        self.critical_path_withheld = analysis.replay if isinstance(analysis.replay, str) else None
        self.what_if = rank_changes(analysis.model_to_predict_from) if what_if else None
        self.withheld = analysis.withheld
        self.warnings = analysis.warnings
        self.notes = analysis.notes

    def __repr__(self) -> str:
        return click.unstyle(self.text())

    def _repr_html_(self) -> str:
        return report_cell(self._analysis, self.what_if, top=TOP)

    @property
    def rows(self) -> list[dict[str, Any]]:
        """A plain row for each rank. `to_dict` has the other tables in this form."""
        return [msgspec.to_builtins(rank) for rank in self.ranks]

    def text(self, top: int = TOP, *, per_step: bool = False) -> str:
        return report_text(self._analysis, self.what_if, top=top, per_step=per_step)

    def to_dict(self) -> dict[str, Any]:
        run = self._analysis.run
        about = {
            "format": FORMAT,
            "path": str(self._analysis.path),
            "run": run.id if run else None,
            "valid": run.valid if run else None,
            "reasons": run.result.get("reasons", []) if run else [],
            "emulated": bool(run and run.emulated),
            "ranks_share": run.result.get("ranks_share", []) if run else [],
            "profiler": self._analysis.profiler,
        }
        public = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        plain: dict[str, Any] = msgspec.to_builtins(about | public)
        return plain

    def to_csv(self, table: str = "ranks") -> str:
        if table not in ROW_TYPES:
            raise InputError(f"there is no table {table!r}; choose from {', '.join(ROW_TYPES)}")
        return rows_as_csv(ROW_TYPES[table], getattr(self, table))

    def write_figure(self, folder: str | os.PathLike[str] | None = None) -> list[Path]:
        """Draw a run with events or restarts over time, as PNG and PDF, by default into its `figures/`."""
        run = self._analysis.run
        if not (run and self._analysis.has_course and (folder or run.path.is_dir())):  # an archive has none
            return []
        from bpfkit.report.run import course

        return course.draw(self._analysis).write(Path(folder or run.path / "figures"), course.NAME)

    def write_html(self, path: str | os.PathLike[str], *, top: int = TOP) -> None:
        write_atomically(Path(path), report_page(self._analysis, top, self.what_if))


def analyze(
    path: str | os.PathLike[str] | None = None,
    *,
    comm: str | Iterable[str] = (),
    timeline_step: int | None = None,
    workers: int | None = None,
    what_if: bool = False,
) -> Report:
    """Report on a run (by default the latest), or on a folder, an archive or a file of traces.

    Kernels whose names match a regular expression in `comm` count as communication. `timeline_step` is the
    step that the page draws. `workers=1` reads in this process. `what_if` ranks changes by simulating each.
    """
    return Report(measure(path, comm=comm, timeline_step=timeline_step, workers=workers), what_if=what_if)


def rows_as_csv(row_type: type[msgspec.Struct], rows: Sequence[msgspec.Struct]) -> str:
    fields = row_type.__struct_fields__
    columns = [name for name in FIRST_COLUMNS if name in fields]
    columns += [name for name in fields if name not in FIRST_COLUMNS]
    return csv_text(columns, ({name: _cell(getattr(row, name)) for name in columns} for row in rows))


def _cell(value: object) -> object:
    if isinstance(value, dict):
        return "; ".join(f"{name}: {reason}" for name, reason in value.items())
    return "; ".join(map(str, value)) if isinstance(value, tuple) else value
