"""A metric's curve as it is drawn: with no line across the time in which its rank was down."""

import math
from bisect import bisect_right
from collections.abc import Sequence

from bpfkit.common.files import read_json_lines
from bpfkit.records.metrics import MetricPoint
from bpfkit.records.run import Run


def restarts_of(run: Run, name: str) -> list[float]:
    """List when the rank that gave a metric was started again, on the clock of the metric's curve."""
    if not run.result.get("restarts"):
        return []
    metric = run.result["metrics"][name]
    lines = read_json_lines(f"{run.path}/hosts/{metric['host']}/rank{metric['rank']}.steps.jsonl")
    return [line["born"] - metric["origin"] for line in lines if "born" in line][1:]


def broken(points: Sequence[MetricPoint], restarts_s: Sequence[float]) -> tuple[list[float], list[float]]:
    """Give the times and the values, with a value that is no number at each restart."""
    times, values = [point.time_s for point in points], [point.value for point in points]
    for restart_s in restarts_s:
        if 0 < (at := bisect_right(times, restart_s)) < len(times):
            times.insert(at, restart_s)
            values.insert(at, math.nan)
    return times, values


def lone_places(values: Sequence[float]) -> list[int]:
    """Find the values that have no neighbour to draw a line to, and so need a mark."""
    are_known = [False, *map(math.isfinite, values), False]
    return [at for at in range(len(values)) if are_known[at : at + 3] == [False, True, False]]
