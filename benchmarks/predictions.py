"""What the benchmarks of `predict` share: a folder of recordings, and holding predictions against them.

With RECORDINGS=FOLDER the runs are kept. Those that are there already are judged again, with no lab.
"""

import os
import shutil
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import bpfkit
from benchmarks.timing import busy_cores, verdict
from bpfkit.lab import Lab
from bpfkit.records.run import Run
from bpfkit.traces.files.step_logs import read_step_log
from tests.harness.commands import ROOT
from tests.harness.zoo import Zoo

HOSTS = 4


class Recordings:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder, self._stack = folder, stack

    @cached_property
    def zoo(self) -> Zoo:
        scratch = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
        self._stack.enter_context(busy_cores())
        lab = Lab.up(scratch / "lab", HOSTS, docker=False, share=(str(ROOT),))
        self._stack.callback(lab.down)
        return Zoo(Path(tempfile.mkdtemp(dir=scratch)), lab)

    def lacks(self, name: str) -> bool:
        return not (self.folder / name).exists()

    def run(self, name: str, hosts: int, *arguments: str) -> Run:
        """Open the run of this name. If there is none yet, make it with these arguments of `bpfkit run`."""
        if self.lacks(name):
            made = self.zoo("run", "--json", f"--limit=node[1:{hosts}]", *arguments).json["path"]
            self.folder.mkdir(parents=True, exist_ok=True)
            shutil.move(self.zoo.folder / made, self.folder / name)
        return Run.open(self.folder / name)


@contextmanager
def recordings() -> Iterator[Recordings]:
    with ExitStack() as stack:
        folder = os.environ.get("RECORDINGS") or stack.enter_context(tempfile.TemporaryDirectory())
        yield Recordings(Path(folder), stack)


class Point(NamedTuple):
    error_pct: float
    is_in_range: bool
    width_pct: float


REFUSED = Point(100, is_in_range=False, width_pct=100)


def logged_step_ms(run: Run) -> float:
    """Take the mean of all ranks' measured steps. Each benchmark measures whole periods of its jobs."""
    logs = [read_step_log(path)[0] for path in run.path.glob("hosts/*/rank*.steps.jsonl")]
    return statistics.fmean(step.ms for log in logs for step in log if step.phase == "measured")


def judge(label: str, sources: Sequence[Run], measured: Run, **condition: object) -> Point:
    """Predict a measured run from others. A refusal counts as an error of 100%."""
    try:
        prediction = bpfkit.predict(*(run.path for run in sources), **condition)
    except bpfkit.BpfkitError as reason:
        print(f"  {label}: refused: {reason}", flush=True)
        return REFUSED
    (row,), true_ms = prediction.rows, logged_step_ms(measured)
    if row["step_ms"] is None:
        print(f"  {label}: withheld", flush=True)
        return REFUSED
    step_ms, low_ms, high_ms = row["step_ms"], row["low_ms"], row["high_ms"]
    error_pct, is_in_range = 100 * (step_ms / true_ms - 1), low_ms <= true_ms <= high_ms
    print(
        f"  {label:<44} measured {true_ms:7.1f}, predicted {step_ms:7.1f} {error_pct:+5.1f}%, "
        f"{'in' if is_in_range else 'OUTSIDE'} {low_ms:.0f} to {high_ms:.0f}, "
        f"replay {prediction.replay_error_pct:+.1f}%",
        flush=True,
    )
    return Point(abs(error_pct), is_in_range, 100 * (high_ms - low_ms) / true_ms)


def errors_are_within(what: str, points: Sequence[Point], mean_pct: float, worst_pct: float) -> bool:
    errors = [point.error_pct for point in points]
    return all(
        [
            verdict(f"{what}, mean error (%)", statistics.fmean(errors), at_most=mean_pct),
            verdict(f"{what}, worst error (%)", max(errors), at_most=worst_pct),
        ]
    )


def ranges_are_good(points: Sequence[Point]) -> bool:
    inside_pct = 100 * statistics.fmean(point.is_in_range for point in points)
    width_pct = statistics.median(point.width_pct for point in points)
    return all(
        [
            verdict("points inside their range (%)", inside_pct, at_least=90),
            verdict("the range's median width (% of the step)", width_pct, at_most=25),
        ]
    )
