"""Tokens, bytes and joules of real runs on emulated hosts, against the job's own counts."""

import json
import os

import pytest

import bpfkit
from bpfkit.remote.emulation import requirements
from tests.harness.emulation import rootless_project
from tests.harness.hosts import STANDINS

pytestmark = pytest.mark.skipif(bool(_why := requirements.why_unavailable()), reason=str(_why))

# The GPU draws 400 W at the start, and 150 W in the steps. In each of those, a rank sends 200 kB.
# With `flood`, five times that also leaves outside its connection, by UDP.
JOB = """
    import json, os, socket, sys, time, bpfkit
    rank, state = int(os.environ["RANK"]), os.environ.get("NVIDIA_SMI_STATE")
    if rank == 0:
        line, _ = socket.create_server(("", 5000)).accept()
    else:
        while (line := socket.socket()).connect_ex(("node1", 5000)):
            time.sleep(0.05)
    def exchange(size):
        for is_sending in (rank == 0, rank == 1):
            line.sendall(bytes(size)) if is_sending else line.recv(size, socket.MSG_WAITALL)
    exchange(20_000_000)
    time.sleep(1)
    if state and rank == 0:
        json.dump({"gpus": [{"power_limit": 150}]}, open("next.json", "w"))
        os.replace("next.json", state)
    exchange(1)
    noise = socket.socket(type=socket.SOCK_DGRAM)
    numbers = range(1, int(sys.argv[1]) + 1)
    for step in bpfkit.steps(numbers, samples=4, tokens=lambda step: 100 + step % 2 * 200):
        exchange(200_000)
        for _ in range(1000 * ("flood" in sys.argv)):
            noise.sendto(bytes(1000), (line.getpeername()[0], 9))
        time.sleep(0.1)
        bpfkit.log(left=100 - step)
"""


@pytest.fixture
def project():
    with rootless_project() as project:
        project.write("job.py", JOB)
        yield project


def test_the_figures_are_those_of_the_steps_alone(project):
    state = project.write("gpus.json", json.dumps({"gpus": [{}]}))
    state.chmod(0o666)
    project.env |= {"PATH": f"{STANDINS}:{os.environ['PATH']}", "NVIDIA_SMI_STATE": state}
    flags = ("--name", "s", "--arg", "x=1", "--warmup", 2, "--separate-groups")
    project("sweep", "--emulate", 2, *flags, "--", "python", "job.py", 90)
    (row,) = bpfkit.load(project.folder / "runs/s", until="left<=10").rows
    step_s = row["mean_step_ms"] / 1000

    assert row["tokens_per_s"] == pytest.approx(2 * 200 / step_s, rel=0.01)
    assert row["sent_bytes_per_step"] == pytest.approx(200_000, rel=0.02)
    assert row["steps_to_target"] == 90
    if "too seldom" in row["withheld"]:
        pytest.skip("this machine is too busy to read the GPU often enough")
    assert row["energy_j_per_step"] == pytest.approx(150 * step_s, rel=0.01)  # both hosts have this GPU
    assert row["energy_j_to_target"] == pytest.approx(150 * row["time_to_target_s"], rel=0.01)


def test_other_traffic_does_not_pass_as_the_jobs(project):
    flags = ("--warmup", 1, "--separate-groups", "--json")
    result = project("run", "--emulate", 2, *flags, "--", "python", "job.py", 15, "flood").json
    assert result["valid"] and result["sent_bytes_per_step"] is None
    assert "beside the job's TCP connections" in result["withheld"]["sent_bytes_per_step"]
