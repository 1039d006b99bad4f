"""A sweep's results as Python values, text, JSON, figures and a page."""

import os
from pathlib import Path
from typing import Any

import click

from bpfkit.report.sweep import tables
from bpfkit.report.sweep.methods import methods
from bpfkit.report.sweep.page import sweep_page
from bpfkit.storage import csv_text, write_atomically
from bpfkit.sweeps.journal import Journal, is_sweep
from bpfkit.sweeps.results import Results
from bpfkit.ui.layout import layout

FORMAT = 1


class SweepReport:
    """The results of a sweep.

    `rows` are those of results.csv, `points` are their means over the repeats, and the rest are paths.
    """

    def __init__(self, results: Results) -> None:
        self._results = results
        self.path = results.journal.folder
        self.name = self.path.name
        self.rows = results.rows
        self.points = tables.point_records(results)
        self.methods = methods(results)
        self.csv = results.csv
        self.sensitivity = results.sensitivity
        self.page = self.path / "report.html"
        self.figures = sorted(self.path.glob("figures/*.p[nd][gf]"))

    def __repr__(self) -> str:
        return click.unstyle(self.text())

    def text(self) -> str:
        results = self._results
        return layout(None, tables.verdict(results), [tables.points(results)], tables.notes(results))

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "name": self.name,
            "path": str(self.path),
            "csv": str(self.csv),
            "sensitivity": self.sensitivity and str(self.sensitivity),
            "page": str(self.page),
            "figures": list(map(str, self.figures)),
            "methods": self.methods,
            "points": self.points,
            "rows": self.rows,
        }

    def to_csv(self) -> str:
        return csv_text(self._results.columns, self.rows)

    def write(self) -> None:
        """Write the figures and the page into the sweep's folder."""
        from bpfkit.report.sweep.figures import draw

        drawn = draw(self._results)
        self.figures = []
        for figure in drawn:
            self.figures += figure.images.write(self.path / "figures", figure.name)
        write_atomically(self.page, sweep_page(self._results, drawn))

    def write_html(self, path: str | os.PathLike[str]) -> None:
        from bpfkit.report.sweep.figures import draw

        write_atomically(Path(path), sweep_page(self._results, draw(self._results)))


def find_sweep(named: str | os.PathLike[str] | None) -> SweepReport | None:
    """Find a sweep by its folder, its sweep.json or results.csv, or its name. None if that is no sweep."""
    from bpfkit.config.project import load_project

    if named is None:
        return None
    path = Path(named).expanduser()
    if not path.exists():
        path = load_project().runs_dir / named
    elif path.name in ("sweep.json", "results.csv"):
        path = path.parent
    return SweepReport(Results(Journal.open(path.resolve()))) if is_sweep(path) else None
