"""An artifact's figures and tables, and what redraw.py needs to make the ones from the others."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import cache
from typing import Any

from matplotlib.axes import Axes

from bpfkit.artifacts.manifest import as_json
from bpfkit.config.axes import Point
from bpfkit.records.run import Row
from bpfkit.report.curves import restarts_of
from bpfkit.report.sweep import measures
from bpfkit.report.sweep.curves import panels_of, scale_of
from bpfkit.report.sweep.drawing.looks import look_of
from bpfkit.report.sweep.drawing.sheet import MOST_PANELS
from bpfkit.report.sweep.figures import Plan, plans, style_of
from bpfkit.report.sweep.labels import TIME, with_unit
from bpfkit.report.sweep.measures import Measure
from bpfkit.report.sweep.records import curve_records
from bpfkit.report.sweep.study import Study
from bpfkit.storage import csv_cell, csv_text
from bpfkit.sweeps import grid
from bpfkit.sweeps.results import CSV_NAME
from bpfkit.ui.figure_style import render

_USUAL_FONT_SIZE = 8


class Drawings:
    """The figures against an axis and those of metrics. The others show the same numbers in other forms."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self.plans = [plan for plan in plans(study) if plan.metric or (plan.measure and plan.axis)]
        self._numbers = {grid.key_of(one.point): str(at) for at, one in enumerate(study.points, 1)}

    def files(self) -> dict[str, bytes]:
        study, files, specs = self._study, dict[str, bytes](), []
        with style_of(study):
            for plan in self.plans:
                figure = plan.build()
                images = render(figure)
                files |= {f"figures/{plan.name}.png": images.png, f"figures/{plan.name}.pdf": images.pdf}
                specs.append(self._spec(plan, figure.axes[0]))
        common = {"heading": study.fixed, "note": study.emulation or ""}
        font_size = study.figures.font_size or _USUAL_FONT_SIZE
        files["figures.json"] = as_json({**common, "font_size": font_size, "figures": specs})
        restarts_s = cache(lambda run, metric: restarts_of(study.run_named(run), metric))
        curves = (
            {
                "point": self._number({axis: row[axis] for axis in study.axes}),
                **row,
                "restarts": bisect_right(restarts_s(row["run"], row["metric"]), row["time_s"]),
            }
            for row in curve_records(study)
        )
        tables = {
            CSV_NAME: csv_text(study.columns, study.rows),
            "means.csv": csv_text(
                ["point", *study.axes, "measure", "unit", "mean", "low", "high", "runs", "note"],
                self._means(),
            ),
            "curves.csv": csv_text(
                [
                    "point",
                    *study.axes,
                    "repeat",
                    "run",
                    "valid",
                    "metric",
                    "step",
                    "time_s",
                    "value",
                    "restarts",
                ],
                curves,
            ),
        }
        return files | {name: text.encode(errors="backslashreplace") for name, text in tables.items()}

    def _means(self) -> Iterator[Row]:
        drawn = (plan.measure for plan in self.plans if plan.measure)
        by_name: dict[str, Measure] = {one.name: one for one in (*measures.measured(self._study), *drawn)}
        for measure in by_name.values():
            for repeats in self._study.points:
                reading = measure.read(repeats)
                note = str(reading.misses) if reading.misses else "withheld" if reading.is_withheld else ""
                has_run = any(row["valid"] for row in repeats.rows)
                yield {
                    "point": self._number(repeats.point),
                    **repeats.point,
                    "measure": measure.name,
                    "unit": measure.unit,
                    **(reading.estimate._asdict() if reading.estimate else {}),
                    "runs": len(reading.values),
                    "note": "" if reading.estimate else note or ("no figure" if has_run else "no valid run"),
                }

    def _spec(self, plan: Plan, drawn: Axes) -> dict[str, Any]:
        study, labels = self._study, self._study.labels
        if plan.measure and plan.axis:
            scale, levels = scale_of(study, plan.axis), study.axes[plan.axis]
            low, high = labels.limits(plan.measure.name)
            if plan.measure.is_percent:  # `figures:` has percentages, and the table has shares
                low, high = (end and end / 100 for end in (low, high))
            along: list[Point] = [{plan.axis: level} for level in levels]
            spec = {
                "table": "means",
                "measure": plan.measure.name,
                "x_label": scale.label,
                "y_label": with_unit(plan.measure.title, plan.measure.unit),
                "places": [scale.places[level] for level in levels],
                "ticks": [scale.ticks[level] for level in levels],
                "joined": scale.is_numeric,
                "x_limits": [None, None],
                "y_limits": [0 if drawn.get_ylim()[0] == 0 else low, high],
            }
        else:
            assert plan.metric
            along, target = [{}], study.target
            spec = {
                "table": "curves",
                "measure": csv_cell(plan.metric),
                "x_label": with_unit(labels.of_measure(TIME) or "Time", "s"),
                "y_label": labels.of_metric(plan.metric),
                "target": target.bound if target and target.metric == plan.metric else None,
                "x_limits": list(labels.limits(TIME)),
                "y_limits": list(labels.limits_of_metric(plan.metric)),
            }
        panels = [
            {
                "title": panel.title,
                "curves": [
                    {
                        "number": at,
                        "label": label and f" {label}",  # matplotlib hides one that starts with _
                        "look": look_of(study, levels),
                        "points": [self._number({**panel.setting, **levels, **place}) for place in along],
                    }
                    for at, (label, levels) in enumerate(panel.curves.items())
                ],
            }
            for panel in panels_of(study, *filter(None, [plan.axis]))[:MOST_PANELS]
        ]
        return {"name": plan.name, **spec, "y_scale": drawn.get_yscale(), "panels": panels}

    def _number(self, point: Point) -> str:
        """Give a point's number in the tables. One that has not run has none."""
        repeats = self._study.at(point)
        return self._numbers[grid.key_of(repeats.point)] if repeats else ""
