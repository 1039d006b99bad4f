"""A dozen jobs in the live queue on lab hosts, beside `sim --rules live` for the same trace."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean, median

from benchmarks.timing import verdict
from bpfkit.lab import Lab, why_unavailable
from bpfkit.sched.job_trace import TraceJob, write_trace
from bpfkit.sched.queue.client import Client

BPFKIT = [sys.executable, "-m", "bpfkit"]
ROUND_S = 30
STEP_S = 0.25
# Arrival, GPUs and duration. The first minute brings 1.6 times the work that eight GPUs can do in it.
JOBS = [
    *((0, 2, 70), (3, 1, 95), (7, 4, 50), (12, 1, 40), (18, 1, 45), (24, 2, 35)),
    *((35, 1, 50), (41, 1, 30), (47, 2, 40), (52, 1, 25), (66, 1, 45), (72, 1, 35)),
]
TRACE = [TraceJob(number, *job) for number, job in enumerate(JOBS)]
# It sleeps, so that the lab's hosts do not compete for this machine's cores.
SLEEPER = f"""
import sys, time, bpfkit
for _ in bpfkit.steps(range(int(sys.argv[1])), checkpoint=lambda folder: None):
    time.sleep({STEP_S})
"""


@contextmanager
def served(folder: Path, lab: Lab, hosts: str, policy: str) -> Iterator[Client]:
    options = ["--dir", folder, "-i", lab.inventory, "--limit", hosts, "--policy", policy, "--round", ROUND_S]
    command = [*BPFKIT, "queue", "serve", *map(str, options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            if not server.stdout.readline():
                sys.exit("the queue did not start")
            yield Client(folder)
        finally:
            server.terminate()


def replay(client: Client, trace: list[TraceJob]) -> list[dict]:
    began, ids = time.monotonic(), []
    for job in trace:
        time.sleep(max(began + job.arrival_s - time.monotonic(), 0))
        command = ["python", "-c", SLEEPER, str(round(job.duration_s / STEP_S))]
        ids.append(client.ask("submit", submission={"job": {"command": command}, "gpus": job.gpus})["id"])
    jobs = client.wait(ids, print)
    if failed := [job for job in jobs if job["state"] != "finished"]:
        sys.exit(f"job {failed[0]['id']} {failed[0]['state']}: {failed[0]['detail']}")
    return jobs


def simulated(trace: Path, policy: str, start_cost_s: float) -> dict:
    options = ["--trace", trace, "--cluster", "2x4", "--policy", policy, "--round", ROUND_S]
    command = [*BPFKIT, "sim", "--json", "--rules", "live", *options, "--start-cost", f"{start_cost_s:.2f}"]
    return json.loads(subprocess.check_output(list(map(str, command))))


def compare(trace: Path, policy: str, live: list[dict], start_cost_s: float) -> bool:
    live_s = fmean(job["jct_s"] for job in live)
    print(f"{policy}: mean completion time")
    print(f"  {'live':<52} {live_s:8.2f} s   {sum(job['preemptions'] for job in live)} preemptions")
    met = []
    for label, cost_s in {"sim": 0, f"sim --start-cost {start_cost_s:.1f}": start_cost_s}.items():
        result = simulated(trace, policy, cost_s)
        print(f"  {label:<52} {result['mean_jct_s']:8.2f} s   {result['preemptions']} preemptions")
        met.append(
            verdict("live differs from it, in %", 100 * abs(live_s / result["mean_jct_s"] - 1), at_most=10)
        )
    return all(met)


def main() -> bool:
    if reason := why_unavailable(docker=False):
        print(f"skipped: {reason}")
        return True
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        lab = Lab.up(folder / "lab", 4, docker=False, gpus=4)
        try:
            # From other jobs, beforehand: the simulator is told nothing about the run that it predicts.
            with served(folder / "probe", lab, "node1", "fifo") as client:
                probes = [replay(client, [TraceJob(0, 0, 1, STEP_S)])[0] for _ in range(3)]
            start_cost_s = median(job["jct_s"] for job in probes) - STEP_S

            def run_live(policy: str, hosts: str) -> list[dict]:
                with served(folder / policy, lab, hosts, policy) as client:
                    time.sleep(1.5 * (policy == "las"))  # or both would start their jobs at the same moments
                    return replay(client, TRACE)

            hosts_by_policy = {"fifo": "node1,node2", "las": "node3,node4"}
            with ThreadPoolExecutor() as both:
                live = list(both.map(run_live, hosts_by_policy, hosts_by_policy.values()))
        finally:
            lab.down()
        write_trace(folder / "jobs.csv", TRACE)
        met = [
            compare(folder / "jobs.csv", *pair, start_cost_s)
            for pair in zip(hosts_by_policy, live, strict=True)
        ]
    return all(met)
