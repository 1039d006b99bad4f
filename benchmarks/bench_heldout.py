"""`predict` beside the measured step, for generated jobs that played no part in building the model.

Each is profiled once with no limit, and predicted at three rates. SEEDS=A-B names other jobs. Whoever changes
the model should develop on those, and draw new ones for the figure.
"""

import os
import sys
from collections.abc import Iterator

from benchmarks.generated_jobs import job_of
from benchmarks.predictions import Point, Recordings, errors_are_within, judge, ranges_are_good, recordings
from bpfkit.records.run import Run
from tests.harness.commands import ROOT, eventually

SEEDS = "62835-62854"  # Drawn at random once the model was final.
WARMUP, MEASURED, PROFILED = 3, 8, 6
SOCKET = "/tmp/warm"
# Importing torch takes longer than a job, so each host forks its ranks from a process that has done so.
SERVER = f"""
export PYTHONPATH={ROOT}:{ROOT}/bpfkit/job/startup BPFKIT_OUT= BPFKIT_PROFILE_HOOK=torch OMP_NUM_THREADS=1
sleep infinity | {sys.executable} -c "from tests.generated.warm import serve
serve('{SOCKET}', 'benchmarks.generated_rank')"
"""


def start_servers(kept: Recordings) -> None:
    lab = kept.zoo.lab
    for host in lab.hosts:
        lab.run(host.name, f"({SERVER}) >/dev/null 2>&1 &")
    eventually(lambda: all(lab.path(host.name, SOCKET).exists() for host in lab.hosts))


def points_of(kept: Recordings, seed: int) -> Iterator[Point]:
    job = job_of(seed)
    command = ["--", "python", "-S", f"{ROOT}/tests/generated/warm.py", SOCKET, str(seed)]

    def run(name: str, steps: int, *flags: str) -> Run:
        if kept.lacks(name) and not kept.zoo.lab.path("node1", SOCKET).exists():
            start_servers(kept)
        return kept.run(name, job.hosts, f"--warmup={WARMUP}", f"--steps={WARMUP + steps}", *flags, *command)

    phases = ", ".join(f"{one.kind} {one.op} {one.count} x {one.size / 1e3:.0f} kB" for one in job.phases)
    print(f"  seed {seed}: {job.hosts} hosts, the slowest {max(job.slowness)} times as slow; {phases}")
    profiled = run(f"{seed}", MEASURED + PROFILED + 1, "--profile=torch", f"--profile-steps={PROFILED}")
    for rate in job.rates_bps:
        measured = run(f"{seed}-{rate:.0f}", MEASURED, f"--bandwidth={rate:.0f}bit")
        yield judge(f"  {rate / 1e6:g} Mbit/s", [profiled], measured, bandwidth=rate / 1e9)


def main() -> bool:
    first, last = map(int, os.environ.get("SEEDS", SEEDS).split("-"))
    with recordings() as kept:
        points = [point for seed in range(first, last + 1) for point in points_of(kept, seed)]
    return all([errors_are_within("from one run", points, 3, 10), ranges_are_good(points)])
