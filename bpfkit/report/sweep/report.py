"""The results of a sweep, or of several, as Python values, text, JSON, figures and a page."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from bpfkit.config.figures import Figures
from bpfkit.protocol.jobs import Until
from bpfkit.records.run import Row
from bpfkit.report.sweep import tables
from bpfkit.report.sweep.agreement import agreements
from bpfkit.report.sweep.baseline import Choice
from bpfkit.report.sweep.crossings import crossings
from bpfkit.report.sweep.methods import methods
from bpfkit.report.sweep.mismatches import mismatches
from bpfkit.report.sweep.notes import notes
from bpfkit.report.sweep.page import sweep_cell, sweep_page
from bpfkit.report.sweep.races import races
from bpfkit.report.sweep.records import curve_records, point_records
from bpfkit.report.sweep.study import Study
from bpfkit.report.sweep.verdict import verdict
from bpfkit.storage import csv_text, write_atomically
from bpfkit.sweeps.results import CSV_NAME, Results
from bpfkit.ui.layout import layout
from bpfkit.ui.table import Table

FORMAT = 1
_LONGEST_NAME = 200
_RELATIONS = {"<=": "at-most", "<": "below", ">=": "at-least", ">": "above"}


def _folder_for(until: Until) -> str:
    """Name the folder for another target's files, which must not replace the sweep's own."""
    return f"until-{quote(until['metric'], safe='@')}-{_RELATIONS[until['relation']]}-{until['bound']:.12g}"


class SweepReport:
    """The results of a sweep, or of several side by side.

    `rows` are those of results.csv, and `points` are their means over the repeats.
    """

    def __init__(
        self, *sweeps: Results, baseline: Choice | None = None, figures: Figures | None = None
    ) -> None:
        self._study = study = Study(sweeps, baseline, figures)
        self.name = study.name
        self.path = sweeps[0].journal.folder
        if study.is_combined:
            self.path = self.path.with_name(self.name[:_LONGEST_NAME])
        self._has_own_table = study.is_combined or bool(sweeps[0].until)
        if until := sweeps[0].until:
            self.path /= _folder_for(until)
        self.rows = study.rows
        self.points = point_records(study)
        self.verdict = verdict(study)
        self.warnings = mismatches(study)
        self.first_to_target = [race.to_dict() for race in races(study)]
        self.agreement = [point.to_dict() for point in agreements(study)]
        self.crossings = [crossing.to_dict() for crossing in crossings(study)]
        self.predictions = [forecast.to_dict() for forecast in study.forecasts.made]
        self.predictions_withheld = [{**job, "reason": why} for job, why in study.forecasts.refused]
        self.methods = "\n\n".join(methods(study))
        self.csv = self.path / CSV_NAME
        self.sensitivity = None if study.is_combined else sweeps[0].sensitivity
        self.page = self.path / "report.html"
        self.figures = sorted(self.path.glob("figures/*.p[nd][gf]"))
        self.unused_settings = [  # which may be misspelt, or for a sweep that is yet to come
            name
            for name in (figures.sweeps if figures else ())
            if name != self.name and not (sweeps[0].journal.folder.parent / name).exists()
        ]
        self.leading_figures: list[Path] = []  # of those that `write` has drawn

    def __repr__(self) -> str:
        return click.unstyle(self.text())

    def __fspath__(self) -> str:
        """Stand for the sweep's folder, as in `bpfkit.compare(a, b)`."""
        return str(self.path)

    def _repr_html_(self) -> str:
        from bpfkit.report.sweep.figures import draw

        return sweep_cell(self._study, draw(self._study, only_leading=True))

    def curves(self) -> list[Row]:
        """List every value of a metric that a run logged, with the run's point."""
        return list(curve_records(self._study))

    def text(self) -> str:
        return layout(None, self.verdict, tables.summary(self._study), notes(self._study))

    def to_dict(self) -> dict[str, Any]:
        study = self._study
        return {
            "format": FORMAT,
            "name": self.name,
            "path": str(self.path),
            "sweeps": {name: str(one.journal.folder) for name, one in study.sweeps.items()},
            "csv": str(self.csv),
            "sensitivity": self.sensitivity and str(self.sensitivity),
            "page": str(self.page),
            "figures": list(map(str, self.figures)),
            "verdict": self.verdict,
            "warnings": self.warnings,
            "methods": self.methods,
            "until": study.target._asdict() if study.target else None,
            "baseline": study.baseline or None,
            "first_to_target": self.first_to_target,
            "crossings": self.crossings,
            "agreement": self.agreement,
            "predictions": self.predictions,
            "predictions_withheld": self.predictions_withheld,
            "points": self.points,
            "rows": self.rows,
        }

    def to_csv(self) -> str:
        return csv_text(self._study.columns, self.rows)

    def to_latex(self) -> str:
        """Give the tables for a paper. Its preamble needs the packages booktabs and graphicx."""
        from bpfkit.ui.latex import latex_tables

        study = self._study

        def standing_alone(table: Table) -> Table:
            """A table is copied into a paper alone, so each has the remarks on the setup."""
            fixed = [] if study.fixed in table.title else [f"In all runs: {study.fixed}."]
            footnotes = [*table.footnotes, *fixed, *tables.remarks_on_the_setup(study)]
            return table._replace(footnotes=list(dict.fromkeys(footnotes)))

        return latex_tables(map(standing_alone, tables.summary(study)), self.name)

    def write(self) -> None:
        """Write the figures and the page into `path`. Several sweeps, or another target, get a table too."""
        from bpfkit.report.sweep.figures import draw

        drawn = draw(self._study)
        self.figures, self.leading_figures = [], []
        for figure in drawn:
            paths = figure.images.write(self.path / "figures", figure.name)
            self.figures += paths
            if figure.is_leading:
                self.leading_figures += paths
        write_atomically(self.page, sweep_page(self._study, drawn))
        if self._has_own_table:
            write_atomically(self.csv, self.to_csv())

    def write_html(self, path: str | os.PathLike[str]) -> None:
        from bpfkit.report.sweep.figures import draw

        write_atomically(Path(path), sweep_page(self._study, draw(self._study)))
