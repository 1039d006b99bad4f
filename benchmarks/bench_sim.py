"""Simulating Synergy's default workload under FIFO and TUNE, and a trace of 30,940 jobs."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.places import DATA
from benchmarks.timing import side_by_side, verdict
from bpfkit.sched.readers.servers import read_cluster
from bpfkit.sched.rules import make_rules
from bpfkit.sched.sim.simulation import SimSettings, Simulation
from bpfkit.sched.sim.workload import Workload

# Quoted, not measured here: Synergy's own simulator (commit 1bb2bed) on a shared 2-core machine.
SYNERGY_S = 364.0
PUBLISHED_MEAN_H = 21.8766
CHRONUS = DATA / "scheduling/traces/chronus_philly_slo.csv"


class ReplanningEveryRound(Simulation):
    """The peer: the same core, with nothing carried over from one round to the next."""

    def decide(self) -> None:
        self.plan, self.settled = None, False
        super().decide()


def sim(*arguments: object) -> tuple[dict, float]:
    """The command's result, and its peak memory in MB."""
    command = [sys.executable, "-m", "bpfkit", "sim", "--json", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        result = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    if "error" in result:
        sys.exit(result["error"])
    return result, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def paper_default(trace: Path) -> bool:
    result, _ = sim("--allocation", "tune", "--record", trace)
    rules, settings = make_rules("synergy", allocation="tune"), SimSettings(measure=range(4000, 5000))
    ours, peer = side_by_side(
        {
            "bpfkit sim, with start-up and reading the trace": lambda: sim(
                "--trace", trace, "--allocation", "tune", "--measure", "4000-4999"
            ),
            "replanning every round, the simulation alone": lambda: ReplanningEveryRound(
                Workload(load=9), read_cluster("16x8"), rules, settings
            ).run(),
        }
    ).values()
    print(f"  {'Synergy (a quoted figure, not measured in this run)':<52} {SYNERGY_S:8.2f} s")
    error_s = abs(result["mean_jct_s"] - PUBLISHED_MEAN_H * 3600)
    return all(
        [
            verdict(f"seconds off the published mean of {PUBLISHED_MEAN_H} h", error_s, at_most=0.18),
            verdict("times faster than replanning every round", peer / ours, at_least=1),
            verdict("times faster than Synergy's quoted time", SYNERGY_S / ours, at_least=200),
        ]
    )


def long_trace() -> bool:
    if CHRONUS.is_file():
        name, workload = (
            "Chronus's Philly trace",
            ["--trace", CHRONUS, "--time-unit", "min", "--models", "none"],
        )
    else:
        print(f"  {CHRONUS} is absent, so a generated trace of that size stands in")
        name, workload = (
            "a generated trace",
            ["--jobs", 30940, "--load", 250, "--durations", "short", "--multi-gpu"],
        )
    started = time.perf_counter()
    _, peak_mb = sim(*workload, "--cluster", "64x8")
    return all(
        [
            verdict(f"seconds for {name} on 512 GPUs", time.perf_counter() - started, at_most=60),
            verdict("its peak memory in MB", peak_mb, at_most=500),
        ]
    )


def main() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        return all([paper_default(Path(folder) / "trace.csv"), long_trace()])
