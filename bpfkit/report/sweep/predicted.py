"""A profiled sweep's points as one of its runs predicts them, to set beside what was measured."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bpfkit.config.axes import Level, Point
from bpfkit.errors import BpfkitError
from bpfkit.records.run import Row, Run
from bpfkit.report.prediction.levels import BANDWIDTH, CLOCK, COLUMNS, HOSTS, LATENCY, condition_at
from bpfkit.sweeps import grid
from bpfkit.sweeps.results import Repeats
from bpfkit.traces.analysis import read_model
from bpfkit.traces.one_rank.program import NotReplayable
from bpfkit.traces.replay.model import Model
from bpfkit.traces.replay.prediction import PredictedPoint, Predictor, refuse_if_unfit

MOST_JOBS = 8  # Each needs a run's traces read.
_MOST_TRIES = 5


class Beside(NamedTuple):
    point: Point
    predicted: PredictedPoint
    measured_ms: float | None
    is_source: bool  # The run is from this point, so its error tests nothing.

    @property
    def error_pct(self) -> float | None:
        return 100 * (self.predicted.step_ms / self.measured_ms - 1) if self.measured_ms else None

    @property
    def is_in_range(self) -> bool | None:
        return (
            self.predicted.low_ms <= self.measured_ms <= self.predicted.high_ms if self.measured_ms else None
        )


class Forecast:
    """The points of one job, which differ only in their conditions, from one of its runs."""

    def __init__(self, run: Run, source: Point, points: Sequence[Repeats], step_column: str) -> None:
        self._model: Model = read_model(run.path)
        refuse_if_unfit(self._model)
        self._predictor = Predictor([self._model])
        self.run, self.source = run, source
        self.replay_error_pct = round(self._model.error_pct, 2) + 0.0  # never -0.0
        self.points: list[Beside] = []
        refusals = []
        for repeats in points:
            measured = repeats.estimate(step_column)
            try:
                predicted = self.at(repeats.point)
            except NotReplayable as reason:
                refusals.append(str(reason))
                continue
            is_source = repeats.point == source
            self.points.append(
                Beside(repeats.point, predicted, measured.mean if measured else None, is_source)
            )
        self.refusals = list(dict.fromkeys(refusals))
        if refusals and all(one.is_source for one in self.points):
            raise NotReplayable(refusals[0])
        self.caveats = list(self._predictor.caveats([one.predicted.condition for one in self.points]))

    def at(self, point: Point) -> PredictedPoint:
        changed = {axis: level for axis, level in point.items() if level != self.source[axis]}
        return self._predictor.point(condition_at(self._model, changed))

    @property
    def tested(self) -> list[Beside]:
        """The measured points that the run knew nothing of."""
        return [one for one in self.points if one.measured_ms and not one.is_source]

    @property
    def worst_error_pct(self) -> float | None:
        return max((abs(one.error_pct or 0) for one in self.tested), default=None)

    def to_dict(self) -> Row:
        errors = [abs(one.error_pct or 0) for one in self.tested]
        return {
            "run": self.run.id,
            "source": dict(self.source),
            "replay_error_pct": self.replay_error_pct,
            "mean_error_pct": sum(errors) / len(errors) if errors else None,
            "worst_error_pct": self.worst_error_pct,
            "points": [
                {
                    **one.point,
                    "predicted_ms": one.predicted.step_ms,
                    "low_ms": one.predicted.low_ms,
                    "high_ms": one.predicted.high_ms,
                    "measured_ms": one.measured_ms,
                    "error_pct": one.error_pct,
                    "in_range": one.is_in_range,
                    "is_source": one.is_source,
                }
                for one in self.points
            ],
            "caveats": self.caveats,
            "refusals": self.refusals,
        }


class Forecasts:
    """A forecast for each job of a sweep, that is for each setting of the axes that cannot be predicted."""

    def __init__(self, points: Sequence[Repeats], runs: Mapping[str, Run], step_column: str) -> None:
        self._by_job: dict[str, Forecast] = {}
        self.refused: list[tuple[Point, str]] = []
        jobs = defaultdict(list)
        for repeats in points:
            jobs[grid.key_of(_job_of(repeats.point))].append(repeats)
        profiled = {
            job: sources for job, own in jobs.items() if len(own) > 1 and (sources := _sources(own, runs))
        }
        for at, (job, sources) in enumerate(profiled.items()):
            setting = _job_of(jobs[job][0].point)
            if at >= MOST_JOBS:
                self.refused.append((setting, f"only {MOST_JOBS} settings get one; use `bpfkit predict RUN`"))
                continue
            try:
                self._by_job[job] = _from_the_first_fit(sources, jobs[job], step_column)
            except NotReplayable as reason:
                self.refused.append((setting, str(reason)))

    @property
    def made(self) -> list[Forecast]:
        return list(self._by_job.values())

    def covering(self, point: Point) -> Forecast | None:
        return self._by_job.get(grid.key_of(_job_of(point)))


def _job_of(point: Point) -> Point:
    return {axis: level for axis, level in point.items() if axis not in COLUMNS}


def _sources(points: Sequence[Repeats], runs: Mapping[str, Run]) -> list[tuple[Run, Point]]:
    """List the runs to predict from, the least limited first. Their errors play no part in the order."""

    def slowness(repeats: Repeats) -> tuple[float, ...]:
        def number(axis: str, unset: Level = None) -> float:
            return grid.as_number(repeats.point.get(axis) or unset) or 0

        return number(HOSTS) == 1, -number(BANDWIDTH), number(LATENCY, 0), -number(CLOCK), number(HOSTS)

    return [
        (runs[row["run"]], repeats.point)
        for repeats in sorted(points, key=slowness)
        for row in repeats.rows
        if row["valid"] and runs[row["run"]].is_profiled
    ]


def _from_the_first_fit(
    sources: Sequence[tuple[Run, Point]], points: Sequence[Repeats], step_column: str
) -> Forecast:
    reasons = []
    for run, source in sources[:_MOST_TRIES]:
        try:
            return Forecast(run, source, points, step_column)
        except (NotReplayable, BpfkitError) as reason:
            reasons.append(f"run {run.id}: {str(reason).splitlines()[0]}")
    raise NotReplayable(reasons[0])
