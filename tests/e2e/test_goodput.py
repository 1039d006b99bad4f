"""A job that keeps its own account is killed, and bpfkit's account is held against it."""

import csv
import json
import sys
from itertools import pairwise
from statistics import fmean

import pytest

from bpfkit.remote.emulation import requirements
from tests.harness.emulation import rootless_project

pytestmark = pytest.mark.skipif(bool(_why := requirements.why_unavailable()), reason=str(_why))

LAST_STEP = 150
# Its ranks move in step over a socket, and save every 20 steps. Rank 0 notes each step that it has finished.
JOB = f"""
import json, os, pathlib, socket, sys, time
import bpfkit

is_first, how = os.environ["RANK"] == "0", sys.argv[1]
place = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
peer = socket.create_server(place).accept()[0] if is_first else socket.socket()
while not is_first and peer.connect_ex(place):
    peer = socket.socket()
    time.sleep(0.02)
peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
checkpoint = pathlib.Path("checkpoint")
first = int(checkpoint.read_text()) + 1 if checkpoint.exists() else 1
time.sleep(0.3)
began = None
for step in bpfkit.steps(range(first, {LAST_STEP + 1}), samples=4):
    began = began or time.time()
    time.sleep(0.03)
    peer.sendall(b"x")
    assert peer.recv(1)
    if is_first:
        if how == "log":
            bpfkit.log(loss=1 / step, step=step)
        elif step % 5 == 0:
            print(f"iteration {{step}}")
        if step % 20 == 0:
            pathlib.Path("draft").write_text(str(step))
            os.replace("draft", checkpoint)
        with open("own.jsonl", "a") as own:
            print(json.dumps([step, began, began := time.time()]), file=own)
"""
PRINTED = "--metric", r"step=iteration (\d+)"


def run(project, how, kills, *flags):
    project.write("job.py", JOB)
    events = [f"--event=step {step} kill node{1 + number % 2}" for number, step in enumerate(kills)]
    return project(
        "run", "--emulate=2", "--restart=job", *events, *flags, "--", sys.executable, "job.py", how
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "kills", "flags"),
    [("log", [50], ()), ("print", [27, 52, 71, 90, 128], PRINTED)],
    ids=["one", "five"],
)
def test_goodput_and_repeated_steps_are_the_jobs_own(how, kills, flags):
    with rootless_project() as project:
        said = run(project, how, kills, *flags).stdout
        result = project.record()["result"]
        own = list(map(json.loads, (project.folder / "own.jsonl").read_text().splitlines()))
        with (project.folder / "runs/results.csv").open() as table:
            (row,) = csv.DictReader(table)

    # The first step of a process holds its imports, so it is worth only a usual one.
    times = {began: ended - began for (*_, before), (_, began, ended) in pairwise(own) if began == before}
    kept_s = sum({step: times.get(began, fmean(times.values())) for step, began, _ in own[1:]}.values())
    elapsed_s, repeated = own[-1][2] - own[0][2], len(own) - LAST_STEP
    print(
        f"goodput {result['goodput']} for {kept_s / elapsed_s:.4f}; {result['repeated_steps']} for {repeated}"
    )
    assert result["valid"], result["reasons"]
    # A kill that falls between the job's note and the step's end makes the two differ by that step.
    assert result["restarts"] == len(kills) and repeated - 1 <= result["repeated_steps"] <= repeated
    assert result["goodput"] == pytest.approx(kept_s / elapsed_s, abs=0.02)
    assert sum(result["lost_s"].values()) == pytest.approx(
        (1 - result["goodput"]) * result["elapsed_s"], abs=0.01
    )
    assert result["lost_s"]["restarting"] > 0.25 * len(kills)
    assert (float(row["goodput"]), float(row["lost_repeating_s"])) == (
        result["goodput"],
        result["lost_s"]["repeating"],
    )
    assert f"{100 * result['goodput']:.1f}% of" in said


@pytest.mark.slow
def test_the_advice_for_a_job_that_tells_no_step_number_names_the_flag():
    with rootless_project() as project:
        result = run(project, "print", [50], "--json").json
    assert (result["valid"], result["restarts"]) == (True, 1)
    assert (result["goodput"], result["repeated_steps"], result["mean_step_ms"]) == (None, None, None)
    assert "--metric 'step=" in result["withheld"]["goodput"]
