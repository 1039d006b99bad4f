"""Which figures a sweep gets, with their names and captions, and which of them answer its question."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import NamedTuple

from matplotlib.figure import Figure

from bpfkit.common.format import listed
from bpfkit.config.axes import slug
from bpfkit.config.axes.fail_every import FailEvery
from bpfkit.config.figures import USUAL_FONT_SIZE
from bpfkit.report.prediction.levels import COLUMNS
from bpfkit.report.sweep import crossings, goodput, measures, significance
from bpfkit.report.sweep.curves import panels_of
from bpfkit.report.sweep.drawing.heat_map import heat_map
from bpfkit.report.sweep.drawing.lines import lines
from bpfkit.report.sweep.drawing.rows import breakdown, lost_time, spread
from bpfkit.report.sweep.drawing.sheet import MOST_PANELS
from bpfkit.report.sweep.drawing.training import training
from bpfkit.report.sweep.levels import SWEEP
from bpfkit.report.sweep.measures import Measure
from bpfkit.report.sweep.study import Study
from bpfkit.report.sweep.tables import remarks_on_the_setup
from bpfkit.sweeps import grid
from bpfkit.ui.figure_style import Images, figure_style, render

MOST_LEADING = 3
MOST_BARS = 32
MOST_SPREAD_ROWS = 64
MOST_METRICS = 12
_LOST = "lost_time"


class Plan(NamedTuple):
    """A figure that is yet to be drawn. It shows a measure against an axis, a metric, or something else."""

    name: str
    caption: str
    build: Callable[[], Figure]
    measure: Measure | None = None
    axis: str | None = None
    metric: str | None = None


class Drawn(NamedTuple):
    name: str
    caption: str
    inches: float
    images: Images
    is_leading: bool


def draw(study: Study, *, only_leading: bool = False) -> list[Drawn]:
    count = len(leading(study))
    with style_of(study):
        return [
            Drawn(name, caption, figure.get_figwidth(), render(figure), at < count)
            for at, (name, caption, figure) in enumerate(
                itertools.islice(figures_of(study), count if only_leading else None)
            )
        ]


def style_of(study: Study) -> AbstractContextManager[None]:
    font = study.figures.font
    return figure_style(font.text() if font else None, study.figures.font_size or USUAL_FONT_SIZE)


def figures_of(study: Study) -> Iterator[tuple[str, str, Figure]]:
    """Build the figures one by one, each after its name and caption. The leading ones come first."""
    remarks = [f"In all runs: {study.fixed}."] if study.fixed else []
    remarks += remarks_on_the_setup(study)
    first = [plan.name for plan in leading(study)]
    for plan in sorted(plans(study), key=lambda plan: [*first, plan.name].index(plan.name)):
        yield plan.name, " ".join([plan.caption, *remarks]), plan.build()


def leading(study: Study) -> list[Plan]:
    """Choose the figures that answer the question: the times against the conditions, and the training.

    Under failures, goodput and the lost time come before those.
    """
    every = list(plans(study))
    axes = [axis for axis in study.varied if axis != study.method_axis] or study.varied
    by_subject = {(plan.measure.name, plan.axis): plan for plan in every if plan.measure}
    times = [time.name for time in measures.times(study)]
    wanted = [(time, axis) for axis in axes for time in times]
    wanted += [("scaling_efficiency", grid.HOSTS), *(("throughput", axis) for axis in axes[:1])]
    chosen = [by_subject[subject] for subject in wanted if subject in by_subject]
    chosen[1:1] = [plan for plan in every if plan.metric][:1]
    if goodput.has_failures(study):
        along = FailEvery.column if FailEvery.column in axes else next(iter(axes), None)
        of_failures = [
            plan for plan in every if plan is by_subject.get(("goodput", along)) or plan.name == _LOST
        ]
        chosen = [*of_failures, *chosen]
    return (chosen or every)[:MOST_LEADING]


def plans(study: Study) -> Iterator[Plan]:
    if not study.points:
        return
    times = [_labelled(study, measure) for measure in measures.times(study)]
    conditions = [axis for axis in study.varied if axis != study.method_axis]
    for measure, axis in itertools.product(measures.measured(study), _methods_last(study)):
        is_time = any(measure.name == time.name for time in times)
        crossed = [one for one in crossings.along(study, axis, measure) if one.is_clear] if is_time else []
        yield _against_axis(study, axis, measure, crossed)
    if grid.HOSTS in study.varied and any(row["samples_per_s"] for row in study.rows):
        yield _against_axis(study, grid.HOSTS, measures.scaling_efficiency(study))
    if study.baseline:
        free = [axis for axis in study.varied if axis not in study.baseline]
        for measure, axis in itertools.product(times, free or study.varied):
            yield _against_axis(study, axis, significance.against_baseline(study, measure))
    if len(study.varied) > 1:
        across, up = (conditions if len(conditions) > 1 else _methods_last(study))[:2]
        yield from (_heat_map(study, across, up, measure) for measure in times)
    if _has_repeats(study):
        yield from (_spread(study, measure) for measure in times)
    yield from _against_time(study)
    if any(map(goodput.lost_shares, study.points)):
        caption = "Where the time went that goodput lacks, as a share of the run and a mean over the repeats."
        caption += _cut(len(study.points), MOST_BARS, "points")
        yield Plan(_LOST, caption, partial(lost_time, study, study.points[:MOST_BARS]))
    if study.has("compute_ms") and len(study.points) <= MOST_BARS:
        caption = "Where a profiled step's time goes, as a mean over the ranks."
        yield Plan("breakdown", caption, partial(breakdown, study))


def _labelled(study: Study, measure: Measure) -> Measure:
    return measure._replace(title=study.labels.of_measure(measure.name) or measure.title)


def _against_axis(
    study: Study, axis: str, measure: Measure, crossed: Sequence[crossings.Crossing] = ()
) -> Plan:
    measure, panels = _labelled(study, measure), panels_of(study, axis)
    caption = (
        f"{measure.title} against {'the failure rate' if axis == FailEvery.column else study.title(axis)}."
    )
    if _has_repeats(study):
        caption += " Error bars are 95% confidence intervals over the repeats."
    if len(panels[0].curves) > 1:
        caption += " Marks that would overprint stand side by side."
    if any(measure.read(repeats).misses for repeats in study.points):
        lack = "a time to the target" if "to_target" in measure.name else "this figure"
        caption += f" The strip counts the repeats without {lack}. A point with any has no mean."
        if measure.is_relative:
            caption += " Where the baseline has none, there is no ratio."
    if any(
        measure.read(repeats).is_withheld and not measure.read(repeats).misses for repeats in study.points
    ):
        caption += " Runs whose figure is withheld are left out."
    if crossed:
        caption += " Two methods cross somewhere along each ring's bar, which joins two measured levels."
    if measure.can_be_predicted and axis in COLUMNS and (made := study.forecasts.made):
        runs = listed(one.run.id for one in made)
        caption += (
            f" Marks are measured. A dashed line is predicted from one run ({runs}),"
            " and its band is the prediction's range. A percentage is the prediction's error."
        )
    caption += _cut(len(panels), MOST_PANELS, "panels")
    name = f"{measure.name}_vs_{_axis_slugs(study)[axis]}"
    return Plan(
        name, caption, partial(lines, study, axis, measure, panels[:MOST_PANELS], crossed), measure, axis
    )


def _against_time(study: Study) -> Iterator[Plan]:
    if not study.metrics:
        return
    aimed_at = {target.metric for target in study.targets}
    metrics = sorted(study.metrics, key=lambda metric: metric not in aimed_at)[:MOST_METRICS]
    logs = cache(lambda: {run.id: run.curves() for run in study.runs})
    panels = panels_of(study)

    def build(metric: str) -> Figure:
        return training(study, metric, panels[:MOST_PANELS], logs())

    for metric, name in zip(metrics, _distinct(map(slug, metrics)), strict=True):
        label = study.labels.of_metric(metric)
        caption = f"{label} against the time since the first step began, with a line for each run."
        if goodput.has_failures(study):
            caption += " A line is broken where its rank was started again."
        if metric in aimed_at:
            caption += " A filled mark is where a run reached the target."
        caption += _cut(len(panels), MOST_PANELS, "panels") + _cut(
            len(study.metrics), MOST_METRICS, "metrics"
        )
        yield Plan(f"metric_{name}_vs_time", caption, partial(build, metric), metric=metric)


def _heat_map(study: Study, across: str, up: str, measure: Measure) -> Plan:
    settings = list(study.settings(across, up))
    caption = f"{measure.title} over {study.title(across)} and {study.title(up)}, as means of the valid runs."
    caption += _cut(len(settings), MOST_PANELS, "panels")
    return Plan(
        f"{measure.name}_map", caption, partial(heat_map, study, across, up, measure, settings[:MOST_PANELS])
    )


def _spread(study: Study, measure: Measure) -> Plan:
    caption = f"{measure.title}: how far each valid repeat is from its point's mean, which is on the right."
    caption += _cut(len(study.points), MOST_SPREAD_ROWS, "points")
    return Plan(
        f"{measure.name}_spread", caption, partial(spread, study, measure, study.points[:MOST_SPREAD_ROWS])
    )


def _has_repeats(study: Study) -> bool:
    return any(sum(row["valid"] for row in repeats.rows) > 1 for repeats in study.points)


def _methods_last(study: Study) -> list[str]:
    return sorted(study.varied, key=lambda axis: axis == study.method_axis)


def _cut(count: int, most: int, things: str) -> str:
    return f" Only the first {most} of {count} {things} are drawn." if count > most else ""


def _axis_slugs(study: Study) -> dict[str, str]:
    slugs = (SWEEP if axis == SWEEP else grid.slug(axis) for axis in study.varied)
    return dict(zip(study.varied, _distinct(slugs), strict=True))


def _distinct(slugs: Iterable[str]) -> Iterator[str]:
    """Number the names that a file system would take for the same."""
    seen: list[str] = []
    for name in slugs:
        seen.append(name.lower())
        twins = seen.count(name.lower())
        yield f"{name}_{twins}" if twins > 1 else name
