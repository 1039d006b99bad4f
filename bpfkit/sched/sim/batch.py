"""Runs many scenarios in parallel, and remembers their results."""

import contextlib
import hashlib
import json
import multiprocessing
import os
import signal
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from functools import cache
from pathlib import Path

from bpfkit.errors import BpfkitError
from bpfkit.sched.sim.scenario import Scenario, SimResult
from bpfkit.sched.sim.simulation import ClusterSample, FinishedJob
from bpfkit.storage import write_atomically

_FORMAT = 1


def default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "bpfkit" / "sim"


def run_all(
    scenarios: Sequence[Scenario],
    *,
    cache_folder: Path | None = None,
    workers: int | None = None,
    on_result: Callable[[Scenario, bool], object] = lambda scenario, cached: None,
) -> list[SimResult]:
    # A user's policy may read anything, so its results are never kept. This also checks every name up front.
    cacheable = [not scenario.rules().plugins for scenario in scenarios]
    files = {
        number: cache_folder / f"{_fingerprint(scenario)}.json"
        for number, scenario in enumerate(scenarios)
        if cache_folder is not None and cacheable[number]
    }
    results = {number: result for number, file in files.items() if (result := _load(file))}
    for number in results:
        on_result(scenarios[number], True)
    missing = {number: scenario for number, scenario in enumerate(scenarios) if number not in results}
    with contextlib.closing(_compute(missing, min(workers or os.cpu_count() or 1, len(missing)))) as computed:
        for number, result in computed:
            results[number] = result
            if number in files:
                _save(files[number], result)
            on_result(scenarios[number], False)
    return [results[number] for number in range(len(scenarios))]


def _compute(scenarios: dict[int, Scenario], workers: int) -> Generator[tuple[int, SimResult], None, None]:
    if workers <= 1:
        yield from ((number, scenario.run()) for number, scenario in scenarios.items())
        return
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(workers, initializer=_leave_signals_to_parent) as pool:
        try:
            numbers = {pool.submit(scenario.run): number for number, scenario in scenarios.items()}
            for future in as_completed(numbers):
                yield numbers[future], future.result()
        except BrokenProcessPool:
            raise BpfkitError("a simulation was killed, perhaps for memory; try fewer --workers") from None
        except BaseException:
            # The pool would wait for the simulations that are under way.
            for worker in set(multiprocessing.active_children()) - others:
                worker.terminate()
            raise


def _leave_signals_to_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _fingerprint(scenario: Scenario) -> str:
    return hashlib.sha256(_simulator_source() + repr(scenario).encode()).hexdigest()


@cache
def _simulator_source() -> bytes:
    """Part of each fingerprint, so that no result outlives the code that gave it."""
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
