"""Draws the figures again, into redrawn/. It needs only matplotlib: python redraw.py

The numbers come from means.csv and curves.csv, and the labels and colours from figures.json.
"""

import csv
import json
import math
from itertools import groupby
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

HERE = Path(__file__).resolve().parent
Table = dict[tuple[str, str], list[dict[str, str]]]


def read(name: str, column: str) -> Table:
    """Group a table's rows by their point and one more column."""
    groups: Table = {}
    with open(HERE / name, newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            groups.setdefault((row["point"], row[column]), []).append(row)
    return groups


def means(axes: Axes, spec: Any, curve: Any, table: Table) -> None:
    """A measure against an axis, with 95% intervals. A point that has no mean says why."""
    rows = [table.get((point, spec["measure"]), [{}])[0] for point in curve["points"]]
    ys, lows, highs = ([float(row.get(key) or "nan") for row in rows] for key in ("mean", "low", "high"))
    errors = [[abs(y - end) for y, end in zip(ys, ends, strict=True)] for ends in (lows, highs)]
    line = "-" if spec["joined"] else "none"
    axes.errorbar(
        spec["places"], ys, errors, linestyle=line, capsize=2, label=curve["label"], **curve["look"]
    )
    for x, row in zip(spec["places"], rows, strict=True):
        if row.get("note"):
            top = 0.97 - 0.07 * curve["number"]
            where: Any = {"transform": axes.get_xaxis_transform(), "ha": "center", "va": "top"}
            axes.text(x, top, row["note"], color=curve["look"]["color"], size="x-small", **where)
    axes.set_xticks(spec["places"], spec["ticks"])
    axes.set_xlim(-0.15, 1.15)


def curves(axes: Axes, spec: Any, curve: Any, table: Table) -> None:
    """A metric against time, with a line for each run from each restart on. An invalid run's is dotted."""
    rows = table.get((curve["points"][0], spec["measure"]), [])
    for number, (_, line_rows) in enumerate(groupby(rows, lambda row: (row["run"], row["restarts"]))):
        own = list(line_rows)
        xs, ys = ([float(row[key]) for row in own] for key in ("time_s", "value"))
        line, label = "-" if own[0]["valid"] == "true" else ":", "" if number else curve["label"]
        axes.plot(xs, ys, line, color=curve["look"]["color"], linewidth=0.8, label=label)
    if spec["target"] is not None:
        axes.axhline(spec["target"], color="grey", linestyle="--", linewidth=0.6)


def draw(spec: Any, common: Any, tables: dict[str, Table]) -> Figure:
    columns = min(len(spec["panels"]), 3)
    rows = math.ceil(len(spec["panels"]) / columns)
    figure = Figure(figsize=(3.4 if columns == 1 else 7, 0.8 + 2.1 * rows), layout="constrained")
    panels = list(figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).flat)
    keys: dict[str, Any] = {}
    for axes, panel in zip(panels, spec["panels"], strict=False):
        for curve in panel["curves"]:
            (curves if spec["table"] == "curves" else means)(axes, spec, curve, tables[spec["table"]])
        axes.set(title=panel["title"], xlabel=spec["x_label"], ylabel=spec["y_label"], yscale=spec["y_scale"])
        axes.label_outer()
        handles, labels = axes.get_legend_handles_labels()
        keys.update(zip(labels, handles, strict=True))
    for axes in panels[len(spec["panels"]) :]:
        axes.set_axis_off()
    panels[0].set(xlim=spec["x_limits"], ylim=spec["y_limits"])
    if spec["y_scale"] == "log":
        panels[0].yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        panels[0].yaxis.set_major_formatter("{x:g}")
        panels[0].yaxis.set_minor_formatter(NullFormatter())
    legend: Any = {"loc": "outside upper center", "ncols": 3, "frameon": False, "title": common["heading"]}
    figure.legend(keys.values(), keys.keys(), **legend)
    figure.supxlabel(common["note"], size="small", color="dimgrey", wrap=True)
    return figure


def main() -> None:
    common = json.loads((HERE / "figures.json").read_text(encoding="utf-8"))
    tables = {"means": read("means.csv", "measure"), "curves": read("curves.csv", "metric")}
    matplotlib.rcParams.update(
        {"font.size": common["font_size"], "text.parse_math": False, "pdf.fonttype": 42}
    )
    (HERE / "redrawn").mkdir(exist_ok=True)
    for spec in common["figures"]:
        figure = draw(spec, common, tables)
        for suffix in ("png", "pdf"):
            figure.savefig(HERE / "redrawn" / f"{spec['name']}.{suffix}", dpi=300)
        print(f"redrawn/{spec['name']}.png and .pdf")


if __name__ == "__main__":
    main()
