"""Finds a sweep's `figures:`, and tells its mistakes from entries that are meant for other sweeps."""

import csv
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

from bpfkit.common.spelling import suggestion
from bpfkit.config.axes import Level, all_axes
from bpfkit.config.figures import Entry, Figures
from bpfkit.config.project import Project, file_in, load_for_reports
from bpfkit.errors import InputError
from bpfkit.records.metrics import COLUMN_PREFIX
from bpfkit.report.sweep.labels import TIME, Labels
from bpfkit.report.sweep.study import Study
from bpfkit.sweeps import grid
from bpfkit.sweeps.choices import SWEEP, axes_called, matches, name_of, spelled
from bpfkit.sweeps.journal import Journal, is_sweep
from bpfkit.sweeps.results import CSV_NAME, Results

# A sweep is checked before it is known which of these it will measure.
MEASURES = (
    *("time_to_target", "step_time", "run_time", "throughput", "bytes", "energy", "energy_to_target"),
    *("scaling_efficiency", "time_to_target_ratio", "step_time_ratio", "run_time_ratio"),
    "goodput",
    TIME,
)


class _Known(NamedTuple):
    """What entries may refer to."""

    axes: dict[str, list[Level]]
    metrics: set[str]

    def joined(self, other: "_Known") -> "_Known":
        levels = {
            axis: [*self.axes.get(axis, []), *other.axes.get(axis, [])] for axis in self.axes | other.axes
        }
        return _Known(
            {axis: grid.in_order(found) for axis, found in levels.items()}, self.metrics | other.metrics
        )


def _project_of(journal: Journal) -> Project | None:
    """Read the bpfkit.yml that a sweep ran with, or else the nearest above it, or else the one here."""
    noted = journal.state.config and journal.folder / journal.state.config
    if noted and noted.is_file():
        return load_for_reports(noted.resolve())
    for path in filter(None, map(file_in, journal.folder.parents[:2])):
        if (project := load_for_reports(path)).runs_dir.resolve() == journal.folder.parent:
            return project
    here = file_in(Path.cwd())
    return load_for_reports(here) if here else None


def check_before_sweep(project: Project, folder: Path | None) -> None:
    """Refuse a mistake before the first run. Only a run shows which metrics the job logs itself."""
    own = _planned(project)
    if folder and is_sweep(folder):
        own = own.joined(_stored(folder))
    _check(project, folder.name if folder else project.sweep.name, own, knows_metrics=False)


def checked_figures(sweeps: Sequence[Results]) -> Figures | None:
    """Find the `figures:` of a report's first sweep, and refuse a mistake in it."""
    project = _project_of(sweeps[0].journal)
    if project:
        check_after_sweep(project, sweeps)
    return project.figures if project else None


def check_after_sweep(project: Project, sweeps: Sequence[Results]) -> None:
    study = Study(sweeps)
    _check(project, study.name, _Known(study.axes, set(study.metrics)), knows_metrics=bool(study.metrics))


def _check(project: Project, name: str | None, own: _Known, *, knows_metrics: bool) -> None:
    common = project.figures
    if common.labels or common.names or common.limits:
        _Scope(own.joined(_elsewhere(project)), own, "any sweep", knows_metrics).check(common)
    if name in common.sweeps:
        _Scope(own, own, "this sweep", knows_metrics).check(common.sweeps[name])
    applied = common.of_sweep(name or "")
    _refuse_equal_names(applied, own.axes)
    if applied.font:
        from bpfkit.ui.figure_style import installed_font

        applied.font.parse(installed_font)


class _Scope(NamedTuple):
    known: _Known
    own: _Known
    sweeps: str  # those that `known` is of, in words
    knows_metrics: bool

    def check(self, figures: Figures) -> None:
        for entry in figures.labels:
            self._label(entry)
        for entry, _ in figures.limits:
            if not self._is_measured(entry.key):
                self._refuse(entry, entry.key, "measure or metric", self._measured)
        for axis, entry in figures.names:
            self._name(axis, entry)

    @property
    def _measured(self) -> list[str]:
        return [*sorted(self.known.metrics), *MEASURES]

    def _is_measured(self, key: str) -> bool:
        if key.startswith(COLUMN_PREFIX):
            return not self.knows_metrics or key.removeprefix(COLUMN_PREFIX) in self.known.metrics
        return key in self._measured

    def _label(self, entry: Entry) -> None:
        key = entry.key
        if key in self.own.metrics and (axes := axes_called(key, self.own.axes)):
            entry.value.fail(f"{key!r} is both an axis and a metric. Write {axes[0]} or {COLUMN_PREFIX}{key}")
        if not self._is_measured(key) and not axes_called(key, self.known.axes):
            choices = [*map(name_of, self.known.axes), *self._measured]
            self._refuse(entry, key, "axis, measure or metric", choices)

    def _name(self, typed: str, entry: Entry) -> None:
        axes = {axis: self.known.axes[axis] for axis in axes_called(typed, self.known.axes)}
        levels = [spelled(axis, level) for axis in axes for level in axes[axis]]
        if not levels:
            swept = [name_of(axis) for axis, found in self.known.axes.items() if found]
            self._refuse(entry, typed, "axis", swept)
        if not any(matches(entry.key, axis, found) for axis, found in axes.items()):
            self._refuse(entry, entry.key, f"level of {typed}", levels)

    def _refuse(self, entry: Entry, word: str, kind: str, choices: list[str]) -> NoReturn:
        advice = suggestion(word, dict.fromkeys(choices)) if choices else "It has none"
        if not advice.endswith("?"):
            if "metric" in kind and not self.knows_metrics:
                advice += f". For a metric that the job logs itself, write {COLUMN_PREFIX}{word}"
            if self.known is not self.own:
                advice += ". For a sweep that has not begun, put the entry under figures.sweeps.NAME"
        entry.value.fail(f"{word!r} is no {kind} in {self.sweeps}. {advice}")


def _refuse_equal_names(figures: Figures, axes: grid.Axes) -> None:
    labels = Labels(figures, axes)
    for typed, (key, value) in figures.names:
        for axis in axes_called(typed, axes):
            shown = {level: labels.of_level(axis, level) or spelled(axis, level) for level in axes[axis]}
            for level in matches(key, axis, axes[axis]):
                if twins := [other for other in shown if other != level and shown[other] == shown[level]]:
                    value.fail(
                        f"{spelled(axis, twins[0])} is called {shown[level]!r} too. Give each its own name"
                    )


def _elsewhere(project: Project) -> _Known:
    """Gather what the file's own `sweep:` and the stored sweeps have, and the usual axes."""
    usual = (axis.column for axis in all_axes() if not axis.column.endswith(":"))
    known = _Known({axis: [] for axis in usual}, set()).joined(_planned(project))
    if project.path:  # flags may have replaced the file's axes
        with suppress(InputError):  # a batch job keeps to the file as it was submitted
            known = known.joined(_planned(load_for_reports(project.path)))
    for folder in filter(is_sweep, sorted(project.runs_dir.glob("*"))):
        with suppress(InputError):  # a damaged sweep is no reason to refuse this one
            known = known.joined(_stored(folder))
        known = known.joined(_Known({SWEEP: [folder.name]}, set()))
    return known


def _planned(project: Project) -> _Known:
    metrics = {*project.job.metrics, *([project.job.until["metric"]] if project.job.until else [])}
    return _Known({axis: list(levels) for axis, levels in project.sweep.axes.items()}, metrics)


def _stored(folder: Path) -> _Known:
    """Read a sweep's axes and metrics without opening its runs."""
    columns: list[str] = []
    with suppress(OSError, ValueError, csv.Error), (folder / CSV_NAME).open(encoding="utf-8") as table:
        columns = next(csv.reader(table), [])
    metrics = {name.removeprefix(COLUMN_PREFIX) for name in columns if name.startswith(COLUMN_PREFIX)}
    return _Known({axis: list(levels) for axis, levels in Journal.open(folder).state.axes.items()}, metrics)
