"""Training under `--limiter pace` beside the same job under tc, and what the pacer takes of a core.

The variables JOBS, RANKS and MBIT each choose some of the cases, and REPEATS says how often each runs.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.places import ROOT
from benchmarks.timing import busy_cores, verdict
from bpfkit.lab import Lab

JOBS = os.environ.get("JOBS", "ddp_accumulation fsdp2 all_to_all").split()
RANKS_PER_HOST = [int(count) for count in os.environ.get("RANKS", "1 2").split()]
RATES_MBIT = [int(rate) for rate in os.environ.get("MBIT", "20 100 1000").split()]
REPEATS = int(os.environ.get("REPEATS", "3"))
WARMUP = 3


class Measured(NamedTuple):
    step_ms: float  # by the job's own clock, so also where bpfkit withholds it
    wire_ms: float  # the time on a link of the bytes that the busier host sent in a step
    core_percent: float
    doubts: list[str]


def measure(lab: Lab, folder: Path, job: str, flags: list[str], mbit: int) -> Measured:
    bpfkit = [sys.executable, "-m", "bpfkit", "-i", str(lab.inventory)]
    words = ["run", "--json", "--shared-cores", f"--warmup={WARMUP}", "--bandwidth", f"{mbit}mbit", *flags]
    steps_measured = min(max(mbit // 6, 6), 40)  # a few seconds
    command = ["python", f"{job}.py", "--steps", str(WARMUP + steps_measured)]
    done = subprocess.run([*bpfkit, *words, "--", *command], cwd=folder, capture_output=True, text=True)
    result, run = json.loads(done.stdout), max(folder.glob("runs/2*"), key=os.path.getmtime)
    steps_ms, sent, shares = [], [], [0.0]
    for host in run.glob("hosts/*"):
        steps = [line for line in _lines(min(host.glob("rank*.steps.jsonl"))) if line.get("step", 0) > WARMUP]
        steps_ms.append(statistics.fmean(step["ms"] for step in steps))
        sent.append(statistics.fmean(step["sent_bytes"] for step in steps))
        cpu_s = [
            (sample["time"], seen["paced"]["cpu_s"])
            for sample in _lines(host / "samples.jsonl")
            for seen in sample["conditions"]
            if seen["paced"] and steps[0]["end"] <= sample["time"] <= steps[-1]["end"]
        ]
        if len(cpu_s) > 1:
            shares.append((cpu_s[-1][1] - cpu_s[0][1]) / (cpu_s[-1][0] - cpu_s[0][0]))
    doubts = [*result["reasons"], *filter(None, [result["withheld"].get("step_ms")])]
    return Measured(max(steps_ms), 8 * max(sent) / mbit / 1000, 100 * max(shares), doubts)


def _lines(file: Path) -> list[dict]:
    return [json.loads(line) for line in file.read_text().splitlines()]


def compare(lab: Lab, folder: Path, job: str, ranks: int, mbit: int) -> bool:
    runs: dict[str, list[Measured]] = {"tc": [], "pace": []}
    for _ in range(REPEATS):
        for limiter, measured in runs.items():
            measured.append(measure(lab, folder, job, ["--limiter", limiter, "--nproc", str(ranks)], mbit))
    print(f"{job}, {ranks} on a host, {mbit} Mbit/s")
    for limiter, measured in runs.items():
        print(f"  {limiter}, ms a step: {', '.join(f'{run.step_ms:.1f}' for run in measured)}")
        for doubt in (doubt for run in measured for doubt in run.doubts):
            print(f"    {doubt}")
    tc_ms, paced_ms = (statistics.median(run.step_ms for run in measured) for measured in runs.values())
    paced = runs["pace"]
    met = [
        verdict("% off tc", abs(100 * paced_ms / tc_ms - 100), at_most=10),
        verdict("times the time of its bytes", min(run.step_ms / run.wire_ms for run in paced), at_least=1),
        verdict("% of a core", max(run.core_percent for run in paced), at_most=3),
    ]
    return all(met) and not any(run.doubts for run in paced)


def main() -> bool:
    with tempfile.TemporaryDirectory() as scratch, busy_cores():
        folder = Path(scratch, "project")
        shutil.copytree(ROOT / "tests/zoo", folder)
        shutil.copy(ROOT / "benchmarks/all_to_all.py", folder)
        try:
            lab = Lab.up(Path(scratch, "lab"), docker=False)
            cases = [(job, ranks, mbit) for mbit in RATES_MBIT for job in JOBS for ranks in RANKS_PER_HOST]
            met = [compare(lab, folder, *case) for case in cases]
            return all(met)
        finally:
            Lab.remove(Path(scratch, "lab"))
