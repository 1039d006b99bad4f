"""`bpfkit.predict`: a prediction as Python values, text and JSON."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import click

from bpfkit.common.format import counted, format_milliseconds, format_number, format_rate, printable
from bpfkit.config.axes import Point
from bpfkit.errors import BpfkitError
from bpfkit.records.run import Row
from bpfkit.report.prediction import levels
from bpfkit.report.prediction.levels import BANDWIDTH, COLUMNS
from bpfkit.sweeps import grid
from bpfkit.traces.analysis import read_model
from bpfkit.traces.files.sources import locate
from bpfkit.traces.one_rank.program import NotReplayable
from bpfkit.traces.replay import prediction
from bpfkit.traces.replay.model import Model
from bpfkit.ui import notebook
from bpfkit.ui.layout import layout
from bpfkit.ui.table import Table, figure_columns

FORMAT = 1


class Prediction:
    """Steps that were simulated, not measured. Its attributes are the keys of `bpfkit predict --json`."""

    def __init__(self, path: os.PathLike[str], model: Model, axes: grid.Axes) -> None:
        prediction.refuse_if_unfit(model)
        self._model = model
        self.path = os.fspath(path)
        self.run = model.run.id if model.run else None
        self.recorded: Row = prediction.recorded_condition(model)._asdict()
        self.recorded_step_ms = round(model.recorded_ms, 3)
        self.replay_step_ms = round(model.replay_ms, 3)
        self.replay_error_pct = round(model.error_pct, 2) + 0.0  # never -0.0
        self.measured_step_ms = model.run.step_time_ms if model.run else None
        self.withheld = model.run.withheld if model.run else {}
        self.bytes_per_step_range = model.bytes_per_step
        self._at_knee = {axis: one[0] for axis, one in axes.items() if len(one) == 1 and axis != BANDWIDTH}
        self.knee_bps, self._knee_sentence = self._knee()
        self._axes = axes or levels.bandwidths_around(self.knee_bps, self.recorded[BANDWIDTH])
        asked = list(grid.combinations(self._axes))
        self.points = [self._row(point) for point in asked]
        self.caveats = list(prediction.caveats(model, [levels.condition_at(model, one) for one in asked]))

    def __repr__(self) -> str:
        return click.unstyle(self.text())

    def _repr_html_(self) -> str:
        return notebook.output(self._title(), self._sentences(), [self._table()], self.caveats)

    @property
    def rows(self) -> list[Row]:
        """A plain row for each point. Its `predicted` tells it from measured rows in one table."""
        return self.points

    def text(self) -> str:
        return layout(self._title(), self._sentences(), [self._table()], self.caveats)

    def to_dict(self) -> dict[str, Any]:
        return {"format": FORMAT} | {
            name: one for name, one in vars(self).items() if not name.startswith("_")
        }

    def _row(self, point: Point) -> Row:
        found = prediction.predict_point(self._model, levels.condition_at(self._model, point))
        times = {name: round(getattr(found, name), 3) for name in ("step_ms", "low_ms", "high_ms")}
        return {**self.recorded, **point, **times, "predicted": True}

    def _knee(self) -> tuple[float | None, str | None]:
        """Find the knee, with the sentence on it. A recording that shows no network has neither."""
        try:
            prediction.refuse_without_a_network(self._model)
        except NotReplayable:
            return None, None
        knee = prediction.knee_bps(self._model, levels.condition_at(self._model, self._at_knee))
        setting = f"with {grid.describe(self._at_knee)}" if self._at_knee else "with all else as recorded"
        if knee is None:
            return None, f"No knee is predicted {setting}: bandwidth hardly changes the step."
        doubt = " That is a best case, as the run had a limit." if self.recorded[BANDWIDTH] else ""
        return knee, (
            f"The knee is predicted at {format_rate(knee)}, {setting}: from there on, a step is within "
            f"{prediction.KNEE_WITHIN:.0%} of one with no limit.{doubt}"
        )

    def _title(self) -> str:
        name = f"run {self.run}" if self.run else os.path.basename(os.path.abspath(self.path))
        return printable(f"Predicted from {name}")

    def _sentences(self) -> list[str]:
        steps = counted(self._model.graph.step_count, "step")
        replay = (
            f"The replay's own error is {self.replay_error_pct:+.1f}%: it takes "
            f"{format_milliseconds(self.replay_step_ms)} for a step that was recorded at "
            f"{format_milliseconds(self.recorded_step_ms)}, over {steps}."
        )
        known = {column: level for column, level in self.recorded.items() if level or column == BANDWIDTH}
        recorded = f"It was recorded with {grid.describe(known)}."
        if self.run is None:
            recorded = f"Traces alone show no limit, so they are taken to be from {grid.describe(known)}."
        if self.measured_step_ms:
            recorded += f" The run's measured step took {format_milliseconds(self.measured_step_ms)}."
        if why := self.withheld.get("step_ms"):
            recorded += f" The run's step time is withheld: {why}."
        return [replay, recorded, *filter(None, [self._knee_sentence])]

    def _table(self) -> Table:
        shown = [column for column in COLUMNS if column in self._axes]
        rows = [
            [
                *(grid.amount(column, point[column]) for column in shown),
                format_number(point["step_ms"]),
                f"{format_number(point['low_ms'])} to {format_number(point['high_ms'])}",
            ]
            for point in self.points
        ]
        columns = figure_columns(*map(grid.title, shown), "predicted step (ms)", "range (ms)")
        footnote = (
            "These steps were simulated, not measured. `bpfkit sweep` with the same flags measures them."
        )
        return Table("Predicted steps", columns, rows, [footnote], keys=len(shown))


def predict_from(
    path: str | os.PathLike[str] | None,
    given: Mapping[str, object],
    *,
    comm: str | Iterable[str] = (),
    workers: int | None = None,
) -> Prediction:
    """Predict at each combination of the levels, which are `given` by column. A refusal is a BpfkitError."""
    axes = levels.read_levels(given)
    found = locate(path)
    try:
        return Prediction(found, read_model(found, comm=comm, workers=workers), axes)
    except NotReplayable as reason:
        raise BpfkitError(printable(f"cannot predict from {found}: {reason}")) from None
