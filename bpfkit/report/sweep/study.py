"""What one report is about: a sweep, or several side by side, and the words for its axes and points."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from bpfkit.common.format import first_few, printable
from bpfkit.config.axes import Level, Point, axis_of
from bpfkit.config.axes.bandwidth_trace import Traces
from bpfkit.config.axes.fail_every import FailEvery
from bpfkit.config.figures import Figures
from bpfkit.errors import InputError
from bpfkit.host.conditions.kinds import quantities
from bpfkit.host.conditions.links import BANDWIDTH
from bpfkit.host.timeline.parsing import as_typed
from bpfkit.records.emulation import remark_on
from bpfkit.records.run import Run, step_key
from bpfkit.report.sweep.baseline import Choice, read_baseline
from bpfkit.report.sweep.labels import Labels
from bpfkit.report.sweep.levels import is_numeric
from bpfkit.report.sweep.predicted import Forecasts
from bpfkit.report.sweep.targets import Target, target_of
from bpfkit.sweeps import grid
from bpfkit.sweeps.choices import SWEEP, is_named, spelled
from bpfkit.sweeps.results import Repeats, Results

OVER_SOCKETS = "(TCP)"


class Study:
    """The points of its sweeps on common axes. With several sweeps, the first axis says which."""

    def __init__(
        self, sweeps: Sequence[Results], baseline: Choice | None = None, figures: Figures | None = None
    ) -> None:
        self.sweeps = dict(zip(_names([one.journal.folder for one in sweeps]), sweeps, strict=True))
        self.is_combined = len(sweeps) > 1
        # Every row has the hosts and the conditions, so a sweep that held one fixed is a level on its axis.
        swept = dict.fromkeys(axis for one in sweeps for axis in one.axes)
        shared = [axis for axis in swept if _is_shared(axis, sweeps)]
        self._sources: dict[object, tuple[Results, Repeats]] = {}
        points = []
        for name, results in self.sweeps.items():
            for repeats in results.points:
                points.append(_among_others(name, results, repeats, shared) if self.is_combined else repeats)
                self._sources[_key(points[-1].point)] = results, repeats

        self.axes: dict[str, list[Level]] = {}
        if self.is_combined:
            self.axes[SWEEP] = list(dict.fromkeys(repeats.point[SWEEP] for repeats in points))
        for axis in shared:
            self.axes[axis] = grid.in_order(level for one in sweeps for level in _levels(one, axis))
        self.varied = [axis for axis, levels in self.axes.items() if len(levels) > 1]
        self.points = sorted(points, key=self._place)
        self._by_key = {_key(repeats.point): repeats for repeats in points}
        self.columns = list(dict.fromkeys([*self.axes, *(name for one in sweeps for name in one.columns)]))
        self.rows = [row for repeats in self.points for row in repeats.rows]
        self.runs = [run for one in sweeps for run in one.runs]
        self.step_column = step_key(self.runs)
        self._runs = {run.id: run for run in self.runs}
        self.metrics = list(dict.fromkeys(name for one in sweeps for name in one.metrics))
        self.baseline = read_baseline(baseline, self.axes) if baseline else {}
        self.figures = (figures or Figures()).of_sweep(self.name)
        self.labels = Labels(self.figures, self.axes)

    @property
    def name(self) -> str:
        return "+".join(one.journal.folder.name for one in self.sweeps.values())

    @cached_property
    def forecasts(self) -> Forecasts:
        """What single runs predict of the other points. Finding out reads their traces."""
        return Forecasts(self.points, self._runs, self.step_column)

    @cached_property
    def targets(self) -> list[Target]:
        return list(dict.fromkeys(filter(None, map(target_of, self.runs))))

    @property
    def target(self) -> Target | None:
        """The one target. Times to different targets are not compared."""
        return self.targets[0] if len(self.targets) == 1 else None

    @cached_property
    def method_axis(self) -> str | None:
        """The axis whose levels are rivals: the baseline's, or else one of words, or any of the user's."""
        named = [axis for axis in self.varied if is_named(axis) or axis_of(axis).is_of_the_method]
        return min(
            named,
            key=lambda axis: (axis not in self.baseline, is_numeric(self.axes[axis]), not is_named(axis)),
            default=None,
        )

    @cached_property
    def forced_sockets(self) -> bool:
        """Whether the runs with no limit on their bandwidth were kept from RDMA, like those with one."""
        if None not in self.axes.get(BANDWIDTH.field, []):
            return False
        unlimited = [
            run
            for run in self.runs
            if len(run.hosts) > 1 and not run.conditions.levels[BANDWIDTH.field].asked
        ]
        return bool(unlimited) and all(run.record["job"]["sockets_only"] for run in unlimited)

    @cached_property
    def emulation(self) -> str | None:
        """What must be said of its hosts, if any were emulated."""
        return remark_on(run.emulated for run in self.runs)

    @cached_property
    def fixed(self) -> str:
        """Word what all points have in common, as in `2 hosts, 40 ms latency`."""
        point = {axis: levels[0] for axis, levels in self.axes.items() if len(levels) == 1}
        counts = {len(run.hosts) for run in self.runs}
        if grid.HOSTS not in self.axes and len(counts) == 1:
            point = {grid.HOSTS: min(counts), **point}
        jobs = [run.record["job"] for run in self.runs]
        means_s = {job["fail_every_s"] for job in jobs}
        if FailEvery.column not in self.axes and len(means_s) == 1 and None not in means_s:
            point[FailEvery.column] = means_s.pop()
        unequal = []
        for quantity in quantities():
            runs = [run for run in self.runs if len(run.hosts) > 1 or not quantity.is_of_links]
            levels = [run.conditions.levels[quantity.field] for run in runs if run.valid]
            found = {level.unequal or level.asked or level.tightest for level in levels}
            is_an_axis = quantity.field in self.axes or (quantity == BANDWIDTH and Traces.column in self.axes)
            if not is_an_axis and len(found) == 1 and (value := found.pop()):
                if isinstance(value, str):
                    unequal.append(f"{quantity.title}: {printable(value)}")
                else:
                    point[quantity.field] = value
        has_sites = self.runs and all(run.conditions.sites for run in self.runs if len(run.hosts) > 1)
        sites = "network conditions only between sites" if has_sites and counts != {1} else None
        events = {tuple(map(as_typed, job["events"])) for job in jobs}
        struck = printable(first_few(events.pop(), 2)) if len(events) == 1 else None
        return "; ".join(filter(None, [self.describe(point), *unequal, sites, struck]))

    def has(self, column: str) -> bool:
        return any(one.has(column) for one in self.sweeps.values())

    def at(self, point: Point) -> Repeats | None:
        """Find a point. One host has no link, so its point stands for every rate."""
        as_run = grid.as_run(_without(point, SWEEP))
        return self._by_key.get(_key({**point, **as_run})) or self._by_key.get(_key(point))

    def baseline_of(self, repeats: Repeats) -> Repeats | None:
        return self.at({**repeats.point, **self.baseline}) if self.baseline else None

    def source_of(self, repeats: Repeats) -> tuple[Results, Repeats]:
        """Find a point's sweep, and the point as that sweep has it."""
        return self._sources[_key(repeats.point)]

    def run_named(self, run_id: str) -> Run:
        return self._runs[run_id]

    def settings(self, *axes: str | None) -> Iterator[Point]:
        """List the combinations of all axes but these."""
        return grid.combinations({axis: levels for axis, levels in self.axes.items() if axis not in axes})

    def title(self, axis: str) -> str:
        return self.labels.of_axis(axis) or (SWEEP if axis == SWEEP else printable(grid.title(axis)))

    def heading(self, axis: str) -> str:
        usual = "Sweep" if axis == SWEEP else printable(axis_of(axis).heading_of(axis))
        return self.labels.of_axis(axis) or usual

    def amount(self, axis: str, level: Level) -> str:
        words = self.labels.of_level(axis, level) or printable(spelled(axis, level))
        return self._with_path(words, axis, level)

    def phrase(self, axis: str, level: Level) -> str:
        """Word a level so that it can stand alone. The name of a method does, and one that the user gave."""
        is_word = is_named(axis) and not is_numeric(self.axes[axis])
        is_method = axis == SWEEP or (axis == self.method_axis and is_word)
        if is_method or self.labels.of_level(axis, level):
            return self.amount(axis, level)
        if is_named(axis) and (label := self.labels.of_axis(axis)):
            return f"{label} = {self.amount(axis, level)}"
        return self._with_path(printable(grid.describe({axis: level})), axis, level)

    def describe(self, point: Point) -> str:
        return ", ".join(self.phrase(axis, level) for axis, level in point.items())

    def describe_varied(self, point: Point) -> str:
        return self.describe({axis: level for axis, level in point.items() if axis in self.varied})

    def _with_path(self, words: str, axis: str, level: Level) -> str:
        is_over_sockets = axis == BANDWIDTH.field and level is None and self.forced_sockets
        return f"{words} {OVER_SOCKETS}" if is_over_sockets else words

    def _place(self, repeats: Repeats) -> list[int]:
        return [
            levels.index(repeats.point[axis]) if repeats.point[axis] in levels else len(levels)
            for axis, levels in self.axes.items()
        ]


def _names(folders: Sequence[Path]) -> list[str]:
    """Name sweeps by their folders, with as much of the path as tells them apart."""
    for folder in folders:
        if folders.count(folder) > 1:
            raise InputError(f"the sweep {folder} is named twice; name each once")
    names = [folder.name for folder in folders]
    if len(set(names)) == len(names):
        return names
    return [str(folder.relative_to(os.path.commonpath(folders))) for folder in folders]


def _is_shared(axis: str, sweeps: Sequence[Results]) -> bool:
    """A restart policy that differs between the sweeps belongs to each one's method."""
    if axis_of(axis).is_of_the_method:
        return all(one.axes.get(axis) == sweeps[0].axes.get(axis) for one in sweeps)
    return axis == FailEvery.column or all(axis in one.columns for one in sweeps)


def _among_others(name: str, results: Results, repeats: Repeats, shared: Sequence[str]) -> Repeats:
    """Put a point on the shared axes. An axis that only its own sweep has makes further methods."""
    own = _without(repeats.point, *shared)
    method = f"{name} ({grid.describe(own)})" if own else name
    point = {SWEEP: method, **{axis: _level(results, repeats, axis) for axis in shared}}
    return Repeats(point, [{**point, **row} for row in repeats.rows])


def _levels(results: Results, axis: str) -> Iterable[Level]:
    return results.axes.get(axis) or [_level(results, repeats, axis) for repeats in results.points]


def _level(results: Results, repeats: Repeats, axis: str) -> Level:
    """Give a point's level, also on an axis that its sweep held fixed."""
    if axis in repeats.point:
        return repeats.point[axis]
    fixed: Level = results.journal.state.identity.job.get(axis, repeats.rows[0].get(axis))
    if fixed is None:  # as the axis reads it: no latency is a latency of zero
        return axis_of(axis).parse(grid.amount(axis, None))
    return fixed


def _without(point: Point, *axes: str) -> Mapping[str, Level]:
    return {axis: level for axis, level in point.items() if axis not in axes}


def _key(point: Point) -> frozenset[tuple[str, Level]]:
    return frozenset(point.items())
