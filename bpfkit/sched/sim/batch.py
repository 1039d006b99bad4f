"""Runs many scenarios in parallel, and remembers their results."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from bpfkit.sched.sim.history import ClusterSample, FinishedJob
from bpfkit.sched.sim.scenario import Scenario, SimProgress, SimResult
from bpfkit.storage import write_atomically

_FORMAT = 1


class BatchProgress(NamedTuple):
    """Says that one more scenario has its result."""

    scenario: Scenario
    cached: bool
    done: int
    total: int


def default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "bpfkit" / "sim"


def run_all(
    scenarios: Sequence[Scenario],
    *,
    cache_folder: Path | None,
    workers: int | None,
    on_progress: Callable[[BatchProgress], None],
    on_long_run: Callable[[SimProgress], None],
) -> list[SimResult]:
    """Give each scenario's result, from the cache or by simulating it. A lone scenario is simply run.

    `on_long_run` may be called in another process, so it must be importable.
    """
    if len(scenarios) == 1:
        return [scenarios[0].run(on_long_run)]
    from bpfkit.workers import map_in_workers, usable_cores  # Only here, so that one run starts quickly.

    files = [_cache_file(scenario, cache_folder) for scenario in scenarios]
    results: dict[int, SimResult] = {}

    def keep(number: int, result: SimResult, *, cached: bool) -> None:
        results[number] = result
        on_progress(BatchProgress(scenarios[number], cached, len(results), len(scenarios)))

    for number, file in enumerate(files):
        if file and (result := _load(file)):
            keep(number, result, cached=True)
    missing = [number for number in range(len(scenarios)) if number not in results]

    def save_and_keep(place: int, result: SimResult) -> None:
        if file := files[missing[place]]:
            _save(file, result)
        keep(missing[place], result, cached=False)

    to_run = [scenarios[number] for number in missing]
    map_in_workers(
        partial(Scenario.run, on_progress=on_long_run), to_run, workers or usable_cores(), save_and_keep
    )
    return [results[number] for number in range(len(scenarios))]


def _cache_file(scenario: Scenario, folder: Path | None) -> Path | None:
    """Name the file of a scenario's result. One with a user's policy has none, as that may read anything."""
    rules = scenario.rules()  # This also refuses a wrong name before anything has run.
    if folder is None or rules.plugins:
        return None
    return folder / f"{_fingerprint(scenario)}.json"


def _fingerprint(scenario: Scenario) -> str:
    return hashlib.sha256(_simulator_source() + repr(scenario).encode()).hexdigest()


@cache
def _simulator_source() -> bytes:
    """Read the code of the scheduler, so that no cached result outlives the code that gave it."""
    return b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))


def _load(file: Path) -> SimResult | None:
    try:
        stored = json.loads(file.read_bytes())
        if stored["format"] != _FORMAT:
            return None
        outcomes = [FinishedJob(*row) for row in stored["outcomes"]]
        return SimResult(
            stored["summary"],
            outcomes,
            [ClusterSample(*row) for row in stored["timeline"]],
            stored["arrivals"],
        )
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _save(file: Path, result: SimResult) -> None:
    with contextlib.suppress(OSError):  # A full or read-only home costs only the cache.
        write_atomically(file, json.dumps({"format": _FORMAT, **vars(result)}))
