"""The page's three drawings: stacked bars, step times and the timeline."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from bpfkit.common.format import format_microseconds, format_milliseconds
from bpfkit.report.run.parts import PART_LABELS, PART_NAMES, Parts
from bpfkit.traces.analysis import TimelineRow
from bpfkit.traces.files.step_logs import LoggedStep
from bpfkit.ui.html import Html, tag

# The chart of step times, and its margins.
WIDTH, HEIGHT = 1060, 220
LEFT, TOP, BOTTOM = 70, 20, 26
MOST_POINTS = 400
MOST_DOTS = 1000
TIMELINE_WIDTH = 10_000
LANES = {"compute": (0, 15), "communication": (16, 12), "memory": (29, 5)}  # Top and height.


class Stack(NamedTuple):
    label: str
    parts: Parts
    late: bool = False


def _legend(labels: Mapping[str, str]) -> Html:
    return tag(
        "div", (tag("span", tag("i", class_=name), label) for name, label in labels.items()), class_="legend"
    )


def stacked_bars(stacks: Sequence[Stack]) -> list[Html]:
    if not stacks:
        return []
    longest = max(sum(stack.parts) for stack in stacks)
    cells = []
    for label, parts, late in stacks:
        pieces = (
            tag(
                "div",
                class_=name,
                style=f"width:{100 * ms / longest:.3f}%",
                title=f"{what}: {format_milliseconds(ms)}",
            )
            for name, what, ms in zip(PART_NAMES, PART_LABELS, parts, strict=True)
        )
        cells += [
            tag("span", label, class_="late" if late else None),
            tag("div", pieces, class_="stack"),
            tag("span", format_milliseconds(sum(parts))),
        ]
    return [_legend(dict(zip(PART_NAMES, PART_LABELS, strict=True))), tag("div", cells, class_="bars")]


def _round_gap(span: float, ticks: int) -> float:
    """Choose a round distance between ticks, so that at most `ticks` of them cover `span`."""
    power = 10.0 ** math.floor(math.log10(span / ticks))
    return next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= span / ticks)


class _Axes:
    def __init__(self, steps: Sequence[LoggedStep]) -> None:
        self.first = min(step.step for step in steps)
        self.last = max(step.step for step in steps)
        # A first step that compiles for a minute would flatten all the others.
        tallest = max([step.ms for step in steps if step.phase != "warmup"] or [step.ms for step in steps])
        self.gap = _round_gap(max(tallest, 1e-3), 4)
        self.top = self.gap * (max(tallest, 0) // self.gap + 1)

    def x(self, step: float) -> float:
        return round(LEFT + (WIDTH - LEFT) * (step - self.first + 0.5) / (self.last - self.first + 1), 1)

    def y(self, ms: float) -> float:
        return round(TOP + (HEIGHT - TOP - BOTTOM) * (1 - min(ms / self.top, 1)), 1)

    def grid(self) -> Iterator[Html]:
        for ms in (self.gap * tick for tick in range(round(self.top / self.gap) + 1)):
            yield tag("line", x1=LEFT, x2=WIDTH, y1=self.y(ms), y2=self.y(ms))
            yield tag(
                "text",
                format_milliseconds(ms) if ms else "0",
                x=LEFT - 8,
                y=self.y(ms) + 4,
                text_anchor="end",
            )
        yield tag("text", "step", x=LEFT - 8, y=HEIGHT - 6, text_anchor="end")
        gap = max(1, round(_round_gap(self.last - self.first + 1, 20)))
        for step in range(self.first + -self.first % gap, self.last + 1, gap):
            yield tag("text", str(step), x=self.x(step), y=HEIGHT - 6, text_anchor="middle")

    def phases(self, log: Sequence[LoggedStep]) -> Iterator[Html]:
        for phase, run in groupby(log, key=lambda step: step.phase):
            numbers = [step.step for step in run]
            left = self.x(numbers[0] - 0.5)
            width = max(self.x(numbers[-1] + 0.5) - left - 2, 1)
            if phase != "measured":
                yield tag("rect", x=left, y=0, width=round(width, 1), height=HEIGHT - BOTTOM)
            if width > 8 * len(phase):
                yield tag("text", phase, x=left + 6, y=14)


def step_chart(logs: Mapping[int, Sequence[LoggedStep]], late: Collection[int]) -> Html:
    """Draw a line of step times for each rank. Of a long run, the slowest step of each stretch is drawn."""
    axes = _Axes([step for log in logs.values() for step in log])
    lines = []
    for rank, log in sorted(logs.items(), key=lambda item: item[0] in late):
        stretch = math.ceil(len(log) / MOST_POINTS)
        shown = [max(log[at : at + stretch], key=lambda step: step.ms) for at in range(0, len(log), stretch)]
        line = tag("polyline", points=" ".join(f"{axes.x(step.step)},{axes.y(step.ms)}" for step in shown))
        dots = []
        if len(shown) * len(logs) <= MOST_DOTS:
            for step in shown:
                tip = tag("title", f"rank {rank}, step {step.step}: {format_milliseconds(step.ms)}")
                dots.append(tag("circle", tip, cx=axes.x(step.step), cy=axes.y(step.ms), r=3))
        lines.append(
            tag("g", tag("title", f"rank {rank}"), line, dots, class_="late" if rank in late else None)
        )
    phases = axes.phases(max(logs.values(), key=len))
    frame = {"viewBox": f"0 0 {WIDTH} {HEIGHT}", "role": "img", "aria_label": "The time of each step"}
    return tag("svg", phases, axes.grid(), lines, class_="chart", **frame)


def timeline(rows: Sequence[TimelineRow], late: Collection[int]) -> list[Html]:
    """Draw one step of each rank on a common clock, with a control to zoom."""
    total = max(1, *(row.start_ns + row.timeline.step.end - row.timeline.step.start for row in rows))
    labels = (tag("span", f"rank {row.rank}", class_="late" if row.rank in late else None) for row in rows)
    frame = {"viewBox": f"0 0 {TIMELINE_WIDTH} 34", "preserveAspectRatio": "none"}
    drawn = (tag("svg", _timeline_bars(row, TIMELINE_WIDTH / total), **frame) for row in rows)
    view = tag("div", tag("div", drawn, tag("div", class_="axis")), class_="scrolls")
    return [
        tag(
            "label",
            "zoom ",
            Html('<input type="range" min="0" max="5" step="0.25" value="0">'),
            class_="zoom",
        ),
        _legend({"compute": "compute", "communication": "communication", "memory": "memory copies"}),
        tag("div", tag("div", labels, class_="labels"), view, class_="timeline", data_ms=total / 1e6),
    ]


def _timeline_bars(row: TimelineRow, scale: float) -> Iterator[Html]:
    def place(start: int, end: int) -> dict[str, float]:
        return {
            "x": round((row.start_ns + start) * scale, 1),
            "width": round(max((end - start) * scale, 2), 1),
        }

    yield tag("rect", class_="step", height=34, **place(0, row.timeline.step.end - row.timeline.step.start))
    for lane, (top, height) in LANES.items():
        for bar in row.timeline.lanes[lane]:
            more = f" and {bar.spans - 1:,} more" if bar.spans > 1 else ""
            tip = tag("title", f"{bar.name[:80]}{more}: {format_microseconds((bar.end - bar.start) / 1e3)}")
            yield tag("rect", tip, class_=lane, y=top, height=height, **place(bar.start, bar.end))
