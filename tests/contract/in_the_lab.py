"""The scenarios that need two Docker hosts, with the stand-ins for nvidia-smi and mlnx_qos."""

import json
from contextlib import contextmanager

from tests.contract.on_this_machine import JOB, note_variables
from tests.harness import SLEEP, STANDINS, eventually

LAB = {"hosts": 2, "bin": STANDINS}


@contextmanager
def devices(lab):
    """Give each host two GPUs and a Mellanox NIC for a while."""
    states = {"/tmp/nvidia-smi.json": {"gpus": [{}, {}]}, "/tmp/mlnx_qos.json": {"eth0": {}}}
    files = {lab.path(host.name, name): state for host in lab.hosts for name, state in states.items()}
    for file, state in files.items():
        file.write_text(json.dumps(state))
    try:
        yield
    finally:
        for file in files:
            file.unlink()


def conditions(witness):
    with devices(witness.project.lab):
        for family, changes in [
            ("tc", [("add", 10)]),
            ("mlnx", [("add", 10)]),
            ("ip", [("add", 10), ("rate", 100)]),
            ("gpu", [("set", 900), ("power", 250)]),
        ]:
            for verb, value in changes:
                witness.dry_run_and_json(f"{family} {verb}", value)
            witness.json(f"{family} info")
            witness.dry_run_and_json(f"{family} reset")
        witness.json("gpu ac", 900)
        witness.json("status", topic="status with no run")
        witness.dry_run_and_json("reset")
        witness.json("doctor", "--runtime=process")
    witness.json("net check", "--seconds=0.3")


def jobs_on_hosts(witness):
    project = witness.project
    witness.dry_run_and_json("start", "--bandwidth=1", *SLEEP)
    project.await_logs("up", 2)
    witness.json("status")
    witness.json("logs")
    witness.dry_run_and_json("stop", "--now")
    witness.json("wait", exit_code=143)
    witness.dry_run_and_json("collect", "--tar")
    witness.dry_run_and_json("clean")

    project.write("job.py", JOB)
    job = ("--warmup=1", "--", "python", "job.py")
    with devices(project.lab):
        witness.json("run", "--runtime=process", "--bandwidth=1", "--gpu-clock=900", "--gpu-power=250", *job)
    note_variables(witness, "on GPUs, under a limit", project.latest)
    witness.note_file("run.json", project.latest / "run.json")

    axes = ("--num-hosts=2", "--gpus-per-host=1", "--cpus-per-gpu=1", "--memory-per-gpu=256M")
    witness.json("sweep", "--name=s", "--gpus=none", *axes, *job)
    witness.note_columns("a sweep's results.csv", "runs/s/results.csv")
    witness.note_columns("sensitivity.csv", "runs/s/sensitivity.csv")
    (run,) = project.folder.glob("runs/s/*/run.json")
    note_variables(witness, "in a container", run.parent)


def predictions(witness):
    profile = ("--profile=torch", "--profile-steps=3", "--warmup=2", "--steps=10")
    witness.json("run", "--site=east=node1", "--site=west=node2", "--latency=5ms", "--steps=7", "--warmup=1")
    witness.note_file("run.json with sites", witness.project.latest / "run.json")
    witness.project("run", "--bandwidth=1", *profile)
    witness.json("predict", "--bandwidth=100mbit,unlimited", "--latency=0,20ms")


def hosts(witness):
    project = witness.project
    project.env["DOCKER_HOST"] = f"unix://{project.folder}/no-engine-here"
    witness.dry_run_and_json("exec", "true")
    witness.json("shell --dry-run", "node1")
    witness.json("doctor")
    witness.dry_run_and_json("authorize")
    project.write("image/Dockerfile", f"FROM {project.lab.image}\nENV PINNED=1\n")
    witness.dry_run_and_json("image build", "image", "--tag=pinned:1")
    witness.dry_run_and_json("image push", "pinned:1")

    folder = f"--dir={project.folder / 'lab'}"
    try:
        witness.dry_run_and_json("lab up", folder, "--hosts=1", "--no-docker")
        witness.dry_run_and_json("lab cut", folder, "node1")
        witness.dry_run_and_json("lab heal", folder, "node1")
    finally:
        witness.dry_run_and_json("lab down", folder)


def queue(witness):
    project = witness.project
    project.env["BPFKIT_QUEUE"] = project.folder.with_name(f"{project.folder.name}-queue")
    project.write("job.py", JOB)
    with devices(project.lab), project.spawn("queue", "serve", "--runtime=process"):
        witness.json("queue serve --dry-run", "--runtime=process")
        eventually(lambda: project("queue", "ls", check=False).returncode == 0)
        finishing = witness.dry_run_and_json("queue submit", "--", "python", "job.py")["id"]
        failing = witness.json("queue submit", "--", "sh", "-c", "exit 7")["id"]
        witness.json("queue wait", finishing)
        witness.json("queue wait", failing, exit_code=7)
        (run,) = project.env["BPFKIT_QUEUE"].glob("runs/*/hosts/*/variables.json")
        note_variables(witness, "in the queue", run.parents[2])

        sleeping = witness.json("queue submit", *SLEEP)["id"]
        eventually(lambda: "up" in project("queue", "logs", sleeping, check=False).stdout)
        witness.json("queue ls")
        witness.json("queue ls", finishing, failing, topic="queue ls JOB")
        witness.json("queue logs", finishing)
        witness.dry_run_and_json("queue drain", "node2")
        witness.dry_run_and_json("queue join", "node2")
        witness.dry_run_and_json("queue cancel", sleeping)
        project("queue", "wait", sleeping, check=False)
        witness.json("queue history", "history.csv")
        witness.note_columns("queue history FILE", "history.csv")
