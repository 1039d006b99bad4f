"""How a model's speed depends on the cores and memory that each of its GPUs gets.

The ten built-in models restate the one-GPU profiles of Synergy (Mohan et al., OSDI 2022;
github.com/msr-fiddle/synergy, MIT licence, copyright Microsoft Corporation). They were measured on V100
servers with 8 GPUs, 24 cores and 500 GB, and speed 1 is the speed at 3 cores and 62.5 GB per GPU.
"""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

# A measured point this close to the fastest counts as just as fast.
NOISE = 0.02


@dataclass(frozen=True, eq=False)
class Model:
    """A table of a model's speeds, in which more is never slower.

    `speeds[i][j]` is the speed with `cores[i]` and `memory_gb[j]` per GPU.
    """

    name: str
    cores: tuple[float, ...]
    memory_gb: tuple[float, ...]
    speeds: tuple[tuple[float, ...], ...]
    best_cores: float
    best_memory_gb: float
    iter_time_s: float | None = None
    built_in: bool = False

    def speed(self, cores: float, memory_gb: float) -> float:
        """Estimate the speed: linear between the measured points, and flat beyond them."""
        by_cores = [_interpolate(self.memory_gb, row, memory_gb) for row in self.speeds]
        return _interpolate(self.cores, by_cores, cores)


def measured_model(
    name: str, points: Mapping[tuple[float, float], float], iter_time_s: float | None = None
) -> Model:
    """Make a model from {(cores, GB) per GPU: speed}.

    Speeds may be in any unit, and the grid may have gaps.
    """
    cores = tuple(sorted({c for c, _ in points}))
    memory = tuple(sorted({m for _, m in points}))

    def fastest_within(most_cores: float, most_memory: float) -> float:
        within = (speed for (c, m), speed in points.items() if c <= most_cores and m <= most_memory)
        return max(within, default=min(points.values()))

    speeds = tuple(tuple(fastest_within(c, m) for m in memory) for c in cores)
    fast_enough = (1 - NOISE) * max(points.values())
    best_cores, best_memory = min(point for point, speed in points.items() if speed >= fast_enough)
    return Model(name, cores, memory, speeds, best_cores, best_memory, iter_time_s)


def _interpolate(xs: Sequence[float], ys: Sequence[float], x: float) -> float:
    right = bisect_right(xs, x)
    if right == 0:
        return ys[0]
    if right == len(xs):
        return ys[-1]
    left = right - 1
    return ys[left] + (ys[right] - ys[left]) * (x - xs[left]) / (xs[right] - xs[left])


_CORES = (1, 2, 3, 4, 5, 6, 9, 12, 24)
_MEMORY_GB = (20.83, 62.5, 125, 187.5, 250)


def _profile(
    name: str,
    iter_time_s: float,
    best: tuple[float, float],
    by_cores: Sequence[float] = (1,),
    by_memory: Sequence[float] = (0.1, float("inf")),
) -> Model:
    """Make a built-in model, whose speed is the lower of a limit set by cores and one set by memory.

    The last limit of each list holds for the rest of its axis.
    """

    def along(axis: Sequence[float], limits: Sequence[float]) -> list[float]:
        missing = len(axis) - len(limits)
        return list(limits) + [limits[-1]] * missing

    speeds = tuple(tuple(min(c, m) for m in along(_MEMORY_GB, by_memory)) for c in along(_CORES, by_cores))
    return Model(name, _CORES, _MEMORY_GB, speeds, *best, iter_time_s, built_in=True)


FAMILIES = {
    "image": (
        _profile("alexnet", 0.6, (12, 125), (0.3, 0.66, 1, 1.25, 1.53, 1.75, 2, 2.94), (0.1, 2, 2.94)),
        _profile("res18", 0.64, (9, 62.5), (0.37, 0.72, 1, 1.3, 1.53, 1.75, 2.4)),
        _profile("res50", 0.78, (4, 62.5), (0.4, 0.74, 1, 1.15)),
        _profile("mobilenet", 0.71, (6, 62.5), (0.37, 0.72, 1, 1.3, 1.49, 1.55)),
        _profile("shufflenet", 0.615, (12, 125), (0.3, 0.66, 1, 1.25, 1.53, 1.75, 2, 2.89), (0.1, 2, 2.89)),
    ),
    "language": (
        _profile("gnmt", 0.12, (1, 20), by_memory=(1,)),
        _profile("transformer", 0.67, (1, 20), by_memory=(1,)),
        _profile("lstm", 0.011, (1, 20), by_memory=(1,)),
    ),
    "speech": (
        _profile("m5", 0.6, (6, 187.5), (0.3, 0.66, 1, 1.2, 1.4, 2.5), (0.1, 1.5, 2, 2.5)),
        _profile("deepspeech", 0.757, (3, 62.5), (0.3, 0.66, 1)),
    ),
}
MODELS = {model.name: model for family in FAMILIES.values() for model in family}
