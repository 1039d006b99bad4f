"""Made-up studies that are hard to draw, each from a function of its folder."""

import math
import random

from bpfkit.sweeps.journal import Journal
from bpfkit.sweeps.results import Results
from tests.report.made import BANDWIDTH, CLOCK, UNTIL, G, made_sweep
from tests.report.replayable import profiled_sweep

METHOD = "arg:method"
M = 10**6
EIGHT = ["ddp", "powersgd", "diloco", "topk", "signsgd", "local_sgd", "qsgd", "fp16"]
LONG = [
    "hierarchical all-reduce with error feedback, rank 4",
    "hierarchical all-reduce with error feedback, rank 8",
    "_configs/experiments/streaming_diloco_fragments_16_overlap_2.yml",
]


def _study(folder, axes, *, repeats=3, noise=0.04, ends=lambda *_: 2.0, job=UNTIL, **more):
    """Each later method computes for longer and sends less, so that the curves cross."""

    def step_ms(point, repeat):
        rank = axes[METHOD].index(point[METHOD]) if METHOD in axes else 0
        wire = 10 * G / point[BANDWIDTH] if point.get(BANDWIDTH) else 0
        exact = (60 + 9 * rank) * 1400 / point.get(CLOCK, 1400) + wire / (1 + 2 * rank)
        return exact * random.Random(f"{point} {repeat}").gauss(1, noise)

    def losses(point, repeat):
        end = ends(point, repeat)
        return [5.0, 4.4, 9.0, end] if math.isnan(end) else [end + 3 * 0.9**step for step in range(30)]

    return made_sweep(folder, axes, repeats, step_ms, losses=losses, job=job, **more)


def like_the_example(folder):
    axes = {BANDWIDTH: [25 * M, 400 * M], "latency_ms": [40], METHOD: EIGHT[:3]}
    return _study(folder, axes)


def long_names(folder):
    return _study(folder, {METHOD: LONG, BANDWIDTH: [100 * M, G, None]})


def eight_methods_with_misses(folder):
    def ends(point, repeat):
        rank = EIGHT.index(point[METHOD])
        return math.nan if rank == 7 else 2.8 if rank > 3 and repeat <= rank - 3 else 2.0

    axes = {METHOD: EIGHT, BANDWIDTH: [50 * M, 100 * M, G, 10 * G, None]}
    return _study(folder, axes, ends=ends, is_valid=lambda point, n: (point[BANDWIDTH], n) != (G, 2))


def three_axes(folder):
    axes = {BANDWIDTH: [100 * M, G, None], CLOCK: [600, 900, 1400], METHOD: EIGHT[:3]}
    return _study(folder, axes, repeats=2, noise=0.1, job={})


def only_methods(folder):
    return _study(folder, {METHOD: EIGHT}, compute_ms=40, exposed_comm_ms=15, idle_ms=5)


def many_close_levels(folder):
    rates = [n * 100 * M for n in (10, 11, 12, 13, 15, 17, 20, 25, 30, 40, 55, 75)]
    return _study(folder, {BANDWIDTH: [*rates, None], "hosts": [2, 4]}, repeats=2, job={})


def nothing_valid(folder):
    return _study(folder, {METHOD: EIGHT[:2], BANDWIDTH: [G, None]}, repeats=1, is_valid=lambda *_: False)


def predicted(folder):
    rates = [20 * M, 22 * M, 25 * M, 50 * M, 100 * M, None]
    return Results(Journal.open(profiled_sweep(folder, {BANDWIDTH: rates})))


STUDIES = (
    predicted,
    like_the_example,
    long_names,
    eight_methods_with_misses,
    three_axes,
    only_methods,
    many_close_levels,
    nothing_valid,
)
