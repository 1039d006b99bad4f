"""The scenarios that need no lab."""

import json
import re
import sys
from contextlib import chdir

import bpfkit
from tests.harness import SLEEP, eventually
from tests.harness.shapes import recorded_condition
from tests.traces.synthetic import gpu_events, write_run

# Makes eight steps, and saves the names of its variables.
JOB = """
import json, os, time
import bpfkit

with open(f"{os.environ['BPFKIT_OUT']}/variables.json", "w") as file:
    json.dump(sorted(os.environ), file)
for step in bpfkit.steps(range(8), samples=4):
    time.sleep(0.002)
print("done")
"""

# Its loss is 10 after the first step, and falls by 1 with each.
LEARNING = """
import time
import bpfkit

for step in bpfkit.steps(range(20), samples=4):
    time.sleep(0.1)
    bpfkit.log(loss=10 - step)
    print(f"accuracy: {step / 10}")
"""

EVERY_KEY = """
format: 1
hosts: hosts.yml
limit: here
interface: lo
runs: results
command: python job.py
background: python job.py
name: every-key
workdir: .
env: {SEED: "1"}
launch: per-gpu
servers: 1
backend: gloo
port: 29555
before: tasks.yml
after: tasks.yml
runtime: docker
image: mine:1
mounts: ["/tmp:/data:ro"]
install: {pip: [numpy], requirements: requirements.txt, shell: ["true"]}
gpus: {default: 0-1, here: "0"}
nproc: 2
cpus: 0.5
memory: 1G
shm_size: 1G
steps: 10
warmup: 2
batch_size: 4
global_batch_size: 8
separate_groups: true
timeout: 1h
metrics: {loss: 'loss: (.+)'}
until: loss <= 2.5
profile: torch
profile_steps: 3
collect: {include: ["*.log"], exclude: ["*.pt"]}
bandwidth: {default: 10, here: 500mbit}
limiter: tc
latency: 20ms
jitter: 2ms
loss: 0.1%
sites: {east: here, west: there}
between: [{sites: [east, west], bandwidth: 10, latency: 60ms}]
gpu_clock: 900
gpu_power: 250
sweep:
  name: every-axis
  repeats: 2
  seed: 1
  timeout: 1h
  patience: 30m
  retries: 1
  limiter: mlnx
  bandwidth: [1, unlimited]
  latency: [none, 20ms]
  jitter: [none, 2ms]
  loss: [none, 0.1%]
  gpu_clock: 900,1410
  gpu_power: [250]
  hosts: [1]
  gpus: [1, 2]
  cpus_per_gpu: [1]
  memory_per_gpu: [1G]
  args: {--lr: [1, 2]}
  env: {NCCL_ALGO: [Ring, Tree]}
"""

EVERY_HOST_VARIABLE = """
all:
  hosts:
    here:
      ansible_connection: local
      bpfkit_interface: lo
      bpfkit_gpus: none
      bpfkit_nproc: 2
      bpfkit_image: mine:1
      bpfkit_runtime: process
      bpfkit_mounts: ["/tmp:/data:ro"]
      bpfkit_env: {FROM_THE_HOST: "1"}
      bpfkit_dir: /tmp
      bpfkit_grace_s: 30
      bpfkit_slots: {gpus: 2, cpus: 2, memory: 1G}
"""

EVERY_PROFILER_KEY = """
description: Every key
env: {FROM_THE_PROFILER: "{out} {rank} {first_step} {last_step}"}
wrap: [env, FROM_THE_WRAPPER=1]
hook: torch
files: ["*.json"]
"""

# Between them, these use all that docs/reference/policies.md lets a user's policy read and define.
POLICIES = """
from bpfkit.sched import Allocation, Order, Tiresias

class Reader(Order):
    def sort(self, jobs, round):
        cluster = round.cluster
        assert (cluster.gpus, len(cluster.servers)) == (8, 1) and cluster.cores and cluster.memory_gb
        for job in jobs:
            assert job.id >= 0 and job.user is not None and job.arrival_s <= round.now
            assert job.attained_s(round.now) >= 0 and job.waiting_s(round.now) >= 0
            assert round.remaining_s(job) > 0 and job.duration_s > 0
            assert round.fractions(job)[0] == job.gpus / 8
            assert job.model.name and job.model.speed(3, 62.5) > 0
            assert all(start <= end for start, end in job.spells)
            if job.grant:
                (share,) = job.grant.shares
                assert share.server and share.gpus == job.gpus and share.cores and share.memory_gb
                open("saw-a-grant", "w").close()
        return list(jobs)

class Keyed:
    def key(self, job, round):
        return job.gpus

class TwoQueues(Tiresias):
    thresholds = (3600,)
    patience = 4

class Everybody:
    def admit(self, jobs, round):
        return list(jobs)

class TwoCores(Allocation):
    joint = True

    def demands(self, jobs, layout, round):
        return [round.demand(job, cores=2, memory_gb=62.5) for job in jobs]

class OneServer:
    def find(self, gpus, demand, layout):
        for server in layout.open:
            if layout.room(server, demand) >= gpus:
                return ((server, gpus),)
        return None
"""

# The others come from the login, or are between the launcher and its ranks.
FOR_THE_JOB = re.compile(
    r"(ACCELERATE|BYTEPS|CUDA|DMLC|GLOO|GROUP|JAX|LOCAL|MASTER|NCCL|NVIDIA|PET|FROM_THE)_\w+"
    r"|RANK|NODE_RANK|WORLD_SIZE|HOST_LIST|OMP_NUM_THREADS|PYTHONUNBUFFERED|PYTHONFAULTHANDLER"
    r"|BPF_INSTALL|BPFKIT_(OUT|RUN|CHECKPOINT)"
)
REPORT_TABLES = ("ranks", "steps", "step_times", "collectives", "arrivals", "kernels", "operators")


def settings(witness):
    """Every documented key is accepted, by a command that refuses any other."""
    project = witness.project
    for name in ("job.py", "requirements.txt"):
        project.write(name, "")
    project.write("tasks.yml", "[]")
    for config, inventory, exit_code in [
        (EVERY_KEY, EVERY_HOST_VARIABLE, 0),
        (EVERY_KEY.replace("  retries:", "  retrise:"), EVERY_HOST_VARIABLE, 2),
        (EVERY_KEY, EVERY_HOST_VARIABLE.replace("bpfkit_slots", "bpfkit_slost"), 2),
    ]:
        project.write("bpfkit.yml", config)
        project.write("hosts.yml", inventory)
        witness.json("exec --dry-run", "true", exit_code=exit_code, topic="bad input" if exit_code else None)

    witness.dry_run_and_json("init", "--force", "--", "python", "job.py")
    for shell in ("bash", "zsh", "fish"):
        witness.json("completion", shell)
    witness.json("tc add", "--no-such-flag", exit_code=2, topic="bad usage")


def jobs(witness):
    project = witness.project
    project.write("job.py", JOB)
    project.write("collect/mine.yml", EVERY_PROFILER_KEY)
    witness.json("run --dry-run", "--", "python", "job.py")
    witness.json("run", "--nproc=2", "--warmup=1", "--", "python", "job.py")
    note_variables(witness, "with two ranks", project.latest)
    witness.note_file("run.json", project.latest / "run.json")
    witness.note_columns("results.csv", "runs/results.csv")
    witness.json("ls")
    witness.json("logs")
    witness.json("clean")
    for place, words in {
        "with a profiler": ("--profile=mine", "--", "python"),
        "under BytePS": ("--launch=byteps", "--", "python"),
        "under torchrun": ("--", "torchrun"),
    }.items():
        path = project("run", "--json", *words, "job.py").json["path"]
        note_variables(witness, place, project.folder / path)
        project("clean", path)

    with chdir(project.folder):
        run = bpfkit.run([sys.executable, "job.py"], warmup=1)
    assert (run.exit_code, run.valid, run.path.parent.name) == (0, True, "runs")
    assert run.step_ms >= 2
    witness.note_keys("Run.result", run.result)
    project("clean", project.folder / run.path)


def exit_codes(witness):
    project = witness.project
    failing = ("--", "sh", "-c", "exit 7")
    witness.json("run", *failing, exit_code=7, topic="run of a job that fails")
    witness.json("wait", exit_code=7, topic="wait for a job that failed")
    project("clean")
    witness.json("exec", *failing, exit_code=1, topic="exec of a command that fails")

    with project.spawn("run", "--json", *SLEEP) as running:
        eventually(lambda: "| up" in project("logs", check=False).stdout)
        running.signal_group()
        interrupted = running.finish()
    assert interrupted.returncode == 130
    witness.note_keys("run that is interrupted", interrupted.json)
    project("clean", "--force")


def sweep(witness):
    project = witness.project
    project.write("job.py", JOB)
    flags = ("--name=s", "--warmup=1", "--arg=lr=1,2", "--var=MODE=a")
    witness.dry_run_and_json("sweep", *flags, "--", "python", "job.py")
    witness.note_columns("results.csv", "runs/s/results.csv")
    witness.note_file("sweep.json", "runs/s/sweep.json")
    witness.json("report", "s")

    with chdir(project.folder):
        report = bpfkit.sweep(
            "python job.py", name="s", warmup=1, args={"lr": [1, 2]}, variables={"MODE": ["a"]}
        )
    witness.note("SweepReport", "attributes", _public(report))
    witness.note_keys("SweepReport.points", report.points)
    witness.note_keys("SweepReport.rows", report.rows)


def methods(witness):
    project = witness.project
    project.write("job.py", LEARNING)
    flags = ("--name=s", "--warmup=1", "--arg=method=a,b", "--until=loss<=7", "--baseline=method=a")
    witness.json("sweep", *flags, "--", "python", "job.py")
    witness.note_columns("results.csv", "runs/s/results.csv")
    run = min(project.folder.glob("runs/s/*/run.json"))
    witness.note_file("run.json", run)

    with chdir(project.folder):
        stored, one = bpfkit.load("s", baseline="method=a"), bpfkit.load(run.parent)
    witness.note_keys("SweepReport.points", stored.points)
    witness.note_keys("SweepReport.curves()", stored.curves())
    # Of its attributes, the docs name only these. Others share their names with documented keys.
    assert one.path == run.parent and (one.valid, one.exit_code, one.result["target"]) == (True, 0, "reached")
    assert min(one.mean_step_ms, one.step_ms, one.time_to_target_s) > 0
    assert (len(one.rows), one.curves()["loss"][0].value) == (1, 10)


def report(witness):
    runs = witness.project.folder / "runs"
    limit = [recorded_condition("tc", "node0", 1e9)]
    healthy = write_run(runs / "20250101-000000-aaaa", gpu_events(), conditions=limit)
    late = gpu_events(delay=lambda rank, step: 3000 * rank)
    straggling = write_run(runs / "20250101-000001-bbbb", late, step_ms=12)
    witness.json("report", healthy)
    witness.json("report", healthy, straggling, topic="report of two runs")
    witness.json("merge", healthy, "-o", "merged.json")
    for table in REPORT_TABLES:
        witness.project("report", healthy, "--table", table, "--csv", "table.csv")
        witness.note_columns(f"report --table {table}", "table.csv")

    analysed = bpfkit.analyze(straggling)
    witness.note("Report", "attributes", _public(analysed))
    witness.note("Report.mean", "attributes", _public(analysed.mean))
    witness.note("Report.ranks[]", "attributes", _public(analysed.ranks[0]))


def sim(witness):
    project = witness.project
    project.env["XDG_CACHE_HOME"] = project.folder / "cache"
    small = ("--cluster=1x8", "--jobs=12", "--durations=short", "--workers=1")
    witness.json("sim", *small, "--csv=summary.csv", "--jobs-csv=jobs.csv", "--record=trace.csv")
    witness.note_columns("sim --csv", "summary.csv")
    witness.note_columns("sim --jobs-csv", "jobs.csv")
    witness.note_columns("sim --record", "trace.csv")
    witness.json("sim --describe", "--trace=trace.csv", "--cluster=1x8")

    project.write("mine.py", POLICIES)
    parts = (
        "--admission=mine.py:Everybody",
        "--allocation=mine.py:TwoCores",
        "--placement=mine.py:OneServer",
    )
    policies = "--policy=mine.py:Reader,mine.py:Keyed,mine.py:TwoQueues"
    witness.json("sim", *small, *parts, policies, topic="sim of several policies")
    assert (project.folder / "saw-a-grant").exists()


def note_variables(witness, place, run):
    """Note the variables that JOB got for its own use or for its framework's."""
    names = json.loads(min(run.glob("hosts/*/variables.json")).read_text())
    witness.note("the job's variables", place, filter(FOR_THE_JOB.fullmatch, names))


def _public(value):
    return [name for name in dir(value) if not name.startswith("_")]
