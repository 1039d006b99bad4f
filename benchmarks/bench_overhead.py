"""What measuring costs a job: its own pace under `bpfkit run`, beside plain torchrun.

A machine's speed drifts by far more than 1% from one run to the next. So both jobs run at once, and take
short turns: while one trains, every process of the other is stopped. bpfkit's timers run on through the
other's turns, so its periodic work counts up to twice.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.places import ROOT
from benchmarks.timing import verdict
from tests.zoo.tally import read_tallies

ROUNDS = 10
TURNS = 50
TURN_S = 0.25
WARMUP = 20
STUDENTS_T = 2.26  # for a 95% interval from ten rounds
BIN = Path(sys.executable).parent
# Of the zoo's jobs, this one makes the most calls that bpfkit hooks.
JOB = ["ddp_accumulation.py", "--steps", "5000"]
PLAIN = [BIN / "torchrun", "--nproc-per-node", "2", "--master-addr", "127.0.0.1", *JOB]
MEASURED = [BIN / "bpfkit", "run", "--nproc", "2", "--gpus", "none", "--", BIN / "torchrun", *JOB]


class Contender:
    """A job that trains only in its turns."""

    def __init__(self, processes: list[psutil.Process], log: Path) -> None:
        self._processes = processes
        self._log = log
        self._turns: list[tuple[float, float]] = []

    def pause(self) -> None:
        for process in self._processes:
            with suppress(psutil.NoSuchProcess):
                process.suspend()

    def resume(self) -> None:
        for process in self._processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()

    def take_turn(self) -> None:
        start = time.time()
        self.resume()
        time.sleep(TURN_S)
        self.pause()
        self._turns.append((start, time.time()))

    def step_ms(self) -> float:
        """The mean step of rank 0, on a clock that runs only during the turns."""
        first, last = self._turns[0][0], self._turns[-1][1]
        tallies = read_tallies(self._log.read_text())
        ends = [line["end"] for line in tallies if line["rank"] == 0 and first < line["end"] < last]
        spent = sum(max(0, min(end, ends[-1]) - max(start, ends[0])) for start, end in self._turns)
        return 1000 * spent / (len(ends) - 1)


@contextmanager
def warmed_up(command: list[str | Path], folder: Path) -> Iterator[Contender]:
    mark = uuid.uuid4().hex  # bpfkit's launcher and monitor are no children of the command, but inherit this
    environment = {name: value for name, value in os.environ.items() if name != "BPFKIT_INVENTORY"}
    environment |= {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "CONTENDER": mark}
    log = folder / f"{mark}.log"
    with log.open("w") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        job = subprocess.Popen(command, cwd=folder, env=environment, **streams)
    while len(read_tallies(log.read_text())) < 2 * WARMUP:
        if job.poll() is not None:
            raise RuntimeError(f"the job ended early:\n{log.read_text()}")
        time.sleep(0.2)
    everyone = psutil.process_iter(["environ"])
    contender = Contender([one for one in everyone if mark in (one.info["environ"] or {}).values()], log)
    try:
        contender.pause()
        yield contender
    finally:
        contender.resume()
        job.terminate()
        job.wait()


def one_round(folder: Path) -> tuple[float, float]:
    with warmed_up(PLAIN, folder) as plain, warmed_up(MEASURED, folder) as measured:
        for _ in range(TURNS):
            plain.take_turn()
            measured.take_turn()
    return plain.step_ms(), measured.step_ms()


def main() -> bool:
    costs = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(ROOT / "tests/zoo", Path(scratch, "zoo"))
        for _ in range(ROUNDS):
            plain, measured = one_round(folder)
            costs.append(100 * (measured / plain - 1))
            print(
                f"  a step: {plain:6.2f} ms under torchrun, {measured:6.2f} ms under bpfkit run", flush=True
            )
    margin = STUDENTS_T * statistics.stdev(costs) / ROUNDS**0.5
    return verdict(f"added to a step, in % (95% interval: ±{margin:.2f})", statistics.fmean(costs), at_most=1)
