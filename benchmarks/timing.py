"""Times bpfkit beside a peer in one run, and prints the ratio beside its target."""

import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager


def side_by_side(
    contenders: Mapping[str, Callable[[], object]],
    repeats: int = 3,
    reset: Callable[[], object] = lambda: None,
) -> dict[str, float]:
    """Median seconds of each. They take turns, so that a busy machine slows them alike."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, work in contenders.items():
            reset()
            started = time.perf_counter()
            work()
            seconds[name].append(time.perf_counter() - started)
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    for name, median in medians.items():
        print(f"  {name:<52} {median:8.2f} s", flush=True)
    return medians


def percent_off(value: float, reference: float) -> float:
    return 100 * abs(value / reference - 1)


def verdict(what: str, value: float, *, at_most: float | None = None, at_least: float | None = None) -> bool:
    met = (at_most is None or value <= at_most) and (at_least is None or value >= at_least)
    target = f"at most {at_most:g}" if at_most is not None else f"at least {at_least:g}"
    print(f"  {what:<52} {value:8.2f}   {target}: {'met' if met else 'MISSED'}", flush=True)
    return met


@contextmanager
def busy_cores() -> Iterator[None]:
    """Keep each core in a loop that yields to all else. An idle one can wake late, which slows a limit."""
    # Where the kernel shares the cores out by session, the loop's session must yield too.
    loop = ["chrt", "--idle", "0", "sh", "-c", "echo 19 >/proc/self/autogroup; while :; do :; done"]
    loops = [
        subprocess.Popen(loop, stderr=subprocess.DEVNULL, start_new_session=True)
        for _ in os.sched_getaffinity(0)
    ]
    try:
        yield
    finally:
        for process in loops:
            process.kill()
            process.wait()
