"""`bpfkit.predict`: a prediction as Python values, text and JSON."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import click

from bpfkit.common.format import counted, format_milliseconds, format_number, format_rate, listed, printable
from bpfkit.config.axes import Point
from bpfkit.records.run import Row
from bpfkit.report.prediction import levels, next_run
from bpfkit.report.prediction.levels import BANDWIDTH, COLUMNS
from bpfkit.report.prediction.runs import Given, read_runs, refusing
from bpfkit.sweeps import grid
from bpfkit.traces.one_rank.program import NotReplayable
from bpfkit.traces.replay import prediction
from bpfkit.traces.replay.prediction import Ceiling, Condition, PredictedPoint
from bpfkit.ui import notebook
from bpfkit.ui.layout import layout
from bpfkit.ui.table import Table, figure_columns

FORMAT = 1
_NEXT_RUN = "This run would narrow the widest range most. Afterwards, give it to `predict` as a further RUN:"


class Prediction:
    """Steps that were simulated, not measured. Its attributes are the keys of `bpfkit predict --json`."""

    def __init__(self, given: Given, axes: grid.Axes) -> None:
        self._predictor = predictor = given.predictor
        self._model = model = predictor.model
        self.path = os.fspath(given.path)
        self.run = model.run.id if model.run else None
        self.recorded: Row = prediction.recorded_condition(model)._asdict()
        self.recorded_step_ms = round(model.recorded_ms, 3)
        self.replay_step_ms = round(model.replay_ms, 3)
        self.replay_error_pct = round(model.error_pct, 2) + 0.0  # never -0.0
        self.measured_step_ms = model.run.step_time_ms if model.run else None
        self.withheld = model.run.withheld if model.run else {}
        emulated = model.run.emulated if model.run else None
        self.emulated, self.ranks_share = emulated is not None, emulated.shared if emulated else []
        self.bytes_per_step_range = model.bytes_per_step
        self._at_knee = {axis: one[0] for axis, one in axes.items() if len(one) == 1 and axis != BANDWIDTH}
        self.knee_bps, self._knee_sentence = self._knee()
        self._axes = axes or self._usual_bandwidths()
        asked = list(grid.combinations(self._axes))
        conditions = [levels.condition_at(model, one) for one in asked]
        found = [predictor.point(one) for one in conditions]
        ceilings = [predictor.ceiling_at(one) for one in conditions]
        self.points = list(map(self._row, asked, found, ceilings))
        self.other_runs = [
            {"run": run.id, **prediction.condition_of(run)._asdict(), "measured_step_ms": run.step_time_ms}
            for run in predictor.runs
            if run.id != self.run
        ]
        self.caveats = [
            *dict.fromkeys(_ceiling_note(one) for one in ceilings if one),
            *predictor.caveats(conditions),
            *given.notes,
        ]
        # No run on these hosts narrows a point that is beyond their ceiling, or that has been run.
        within_reach = (one for one, ceiling in zip(found, ceilings, strict=True) if not ceiling)
        widest = next_run.widest([one for one in within_reach if not predictor.has_seen(one.condition)])
        self.next_run = next_run.command_for(model.run, widest.condition) if model.run and widest else None

    def __repr__(self) -> str:
        return click.unstyle(self.text())

    def _repr_html_(self) -> str:
        notes = [*self.caveats, f"{_NEXT_RUN} {self.next_run}"] if self.next_run else self.caveats
        return notebook.output(self._title(), self._sentences(), [self._table()], notes)

    @property
    def rows(self) -> list[Row]:
        """A plain row for each point. Its `predicted` tells it from measured rows in one table."""
        return self.points

    def text(self) -> str:
        text = layout(self._title(), self._sentences(), [self._table()], self.caveats)
        # The command stays on one line, to be copied.
        return f"{text}\n\n{_NEXT_RUN}\n  {printable(self.next_run)}" if self.next_run else text

    def to_dict(self) -> dict[str, Any]:
        return {"format": FORMAT} | {
            name: one for name, one in vars(self).items() if not name.startswith("_")
        }

    def _usual_bandwidths(self) -> grid.Axes:
        rates = levels.bandwidths_around(self.knee_bps, self.recorded[BANDWIDTH])[BANDWIDTH]
        conditions = {rate: levels.condition_at(self._model, {BANDWIDTH: rate}) for rate in rates}
        return {BANDWIDTH: [rate for rate in rates if not self._predictor.ceiling_at(conditions[rate])]}

    def _row(self, point: Point, found: PredictedPoint, ceiling: Ceiling | None) -> Row:
        condition, step_ms, low_ms, high_ms = found
        source = self._predictor.source_of(condition).run
        row: Row = {
            **self.recorded,
            **point,
            "step_ms": round(step_ms, 3),
            "low_ms": round(low_ms * ceiling.unhindered_ms / step_ms if ceiling else low_ms, 3),
            "high_ms": round(high_ms, 3),
            "predicted": True,
            "from_run": source.id if source else None,
            "withheld": None,
        }
        if ceiling and ceiling.is_tcp:
            row |= {"step_ms": None, "withheld": _ceiling_note(ceiling)}
        return row

    def _knee(self) -> tuple[float | None, str | None]:
        """Find the knee, with the sentence on it. A recording that shows no network has neither."""
        try:
            prediction.refuse_without_a_network(self._model)
        except NotReplayable:
            return None, None
        knee = self._predictor.knee_bps(levels.condition_at(self._model, self._at_knee))
        setting = f"with {grid.describe(self._at_knee)}" if self._at_knee else "with all else as recorded"
        if knee is None:
            return None, f"No knee is predicted {setting}: bandwidth hardly changes the step."
        doubt = " That is a best case, as the run had a limit." if self._predictor.highest_limit_bps else ""
        return knee, (
            f"The knee is predicted at {format_rate(knee)}, {setting}: from there on, a step is within "
            f"{prediction.KNEE_WITHIN:.0%} of one with no limit.{doubt}"
        )

    def _title(self) -> str:
        if self.other_runs:
            return printable(f"Predicted from runs {listed([run.id for run in self._predictor.runs])}")
        name = f"run {self.run}" if self.run else os.path.basename(os.path.abspath(self.path))
        return printable(f"Predicted from {name}")

    def _sentences(self) -> list[str]:
        steps = counted(self._model.graph.step_count, "step")
        replay = (
            f"The replay's own error is {self.replay_error_pct:+.1f}%: it takes "
            f"{format_milliseconds(self.replay_step_ms)} for a step that was recorded at "
            f"{format_milliseconds(self.recorded_step_ms)}, over {steps}."
        )
        known = _described(Condition(**self.recorded))
        subject = f"Run {self.run}" if self.other_runs else "It"
        recorded = f"{subject} was recorded with {known}."
        if self.run is None:
            recorded = f"Traces alone show no limit, so they are taken to be from {known}."
        if self._model.run and (emulated := self._model.run.emulated):
            recorded += f" Its hosts were {emulated}."
        if self.measured_step_ms:
            recorded += f" The run's measured step took {format_milliseconds(self.measured_step_ms)}."
        if why := self.withheld.get("step_ms"):
            recorded += f" The run's step time is withheld: {why}."
        return [replay, recorded, *self._other_steps(), *filter(None, [self._knee_sentence])]

    def _other_steps(self) -> Iterator[str]:
        for run in self._predictor.runs:
            if run.id != self.run and run.step_time_ms:
                known = _described(prediction.condition_of(run))
                yield printable(
                    f"Run {run.id} measured {format_milliseconds(run.step_time_ms)} with {known}."
                )

    def _table(self) -> Table:
        shown = [column for column in COLUMNS if column in self._axes]
        rows = [
            [
                *(grid.amount(column, point[column]) for column in shown),
                "withheld" if point["withheld"] else format_number(point["step_ms"]),
                f"{format_number(point['low_ms'])} to {format_number(point['high_ms'])}",
            ]
            for point in self.points
        ]
        columns = figure_columns(*map(grid.title, shown), "predicted step (ms)", "range (ms)")
        footnote = (
            "These steps were simulated, not measured. `bpfkit sweep` with the same flags measures them."
        )
        return Table("Predicted steps", columns, rows, [footnote], keys=len(shown))


def _described(condition: Condition) -> str:
    return grid.describe({axis: one for axis, one in condition._asdict().items() if one or axis == BANDWIDTH})


def _ceiling_note(ceiling: Ceiling) -> str:
    reached = format_rate(float(f"{ceiling.reached_bps:.2g}"))
    if ceiling.is_tcp:
        return (
            f"the job ran over TCP and reached {reached}, so a step above that rate is withheld. Its range "
            "spans from a full link to TCP's pace; to settle it, profile a run over RDMA or on that network"
        )
    return (
        f"the hosts reached {reached}, so a step above that rate is theirs under such a limit; "
        "its range goes down to that of a network that is really so fast"
    )


def predict_from(
    paths: Sequence[str | os.PathLike[str] | None],
    given: Mapping[str, object],
    *,
    comm: str | Iterable[str] = (),
    workers: int | None = None,
) -> Prediction:
    """Predict at each combination of the levels, which are `given` by column. A refusal is a BpfkitError."""
    axes = levels.read_levels(given)
    runs = read_runs(paths, comm, workers)
    with refusing(runs.path):
        return Prediction(runs, axes)
