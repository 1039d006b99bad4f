"""Has the release write the files in samples/, and unpacks them for a test."""

import json
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from tests.contract.in_the_lab import devices
from tests.contract.on_this_machine import JOB
from tests.contract.witness import CHECKOUT
from tests.harness import eventually
from tests.harness.slurm import Login

SAMPLES = Path(__file__).with_name("samples")
RELEASES = ("bf4b775", "10d6acb")
SLURM_LAB = {"hosts": 3, "slurm": True, "docker": False, "user": "researcher", "sudo": "none"}
# These stand for the folders in which a sample was written.
PROJECT, LAB = "/tmp/project", "/tmp/lab"
SWEEP = ("sweep", "--name=s", "--warmup=1", "--var=MODE=a,b")
RUN_FILES = ("runs/*/run.json", "runs/*/hosts/*/*.steps.jsonl", "runs/*/hosts/*/rank*.log")

# Its loss is 10 after the first step, and falls by 1 with each.
EXCHANGING = """
import torch
import torch.distributed as dist
import bpfkit

dist.init_process_group("gloo")
for step in bpfkit.steps(range(200), samples=4):
    dist.all_reduce(torch.ones(1 << 18))
    bpfkit.log(loss=10 - step)
    print(f"accuracy: {step / 10}")
"""


def unpack(release, name, project):
    """Copy a sample into a project, as if it had been written there."""
    sample = SAMPLES / release / name
    assert sample.is_dir()
    for file in sample.rglob("*"):
        if file.is_file():
            copy = project.folder / file.relative_to(sample)
            copy.parent.mkdir(parents=True, exist_ok=True)
            text = file.read_text()
            if project.lab:
                text = text.replace(LAB, str(project.lab.dir))
            copy.write_text(text.replace(PROJECT, str(project.folder)))


def _keep(name, project, *patterns, known_as=None):
    """Store a project's files as a sample, with neutral words for this machine's paths and name."""
    commit = subprocess.check_output(["git", "-C", CHECKOUT, "rev-parse", "--short=7", "HEAD"], text=True)
    sample = SAMPLES / commit.strip() / name
    neutral = {
        known_as or str(project.folder): PROJECT,
        str(project.folder.parent): "/tmp",
        sys.prefix: "/opt/venv",
        str(CHECKOUT): "/opt/bpfkit",
        f'"{socket.gethostname()}"': '"controller"',
    }
    shutil.rmtree(sample, ignore_errors=True)
    for pattern in patterns:
        for file in project.folder.glob(pattern):
            text = file.read_text()
            for real, word in neutral.items():
                text = text.replace(real, word)
            copy = sample / file.relative_to(project.folder)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(text)


def config(project):
    project("init", "--", "python", "-c", "print('from the sample')")
    _keep("config", project, "bpfkit.yml")


def sweep(project):
    project.write("job.py", JOB)
    project(*SWEEP, "--", "python", "job.py")
    _keep("sweep", project, "job.py", "runs/s/sweep.json", "runs/s/results.csv", "runs/s/*/run.json")


def queue(project):
    """One job has finished, one has failed, one was cancelled, and one waits for a drained host."""
    project.env["BPFKIT_QUEUE"] = project.folder / "queue"
    with project.spawn("queue", "serve", "--slots=1"):
        eventually(lambda: project("queue", "ls", check=False).returncode == 0)
        project("queue", "submit", "--name=finishes", "--", "sleep", "1")
        project("queue", "submit", "--name=fails", "--", "sh", "-c", "exit 7")
        project("queue", "wait", check=False)
        project("queue", "drain", "localhost")
        project("queue", "submit", "--name=is-cancelled", "--", "true")
        project("queue", "cancel", 3)
        project("queue", "submit", "--name=waits", "--env=WORD=kept", "--", "printenv", "WORD")
    with closing(sqlite3.connect(project.folder / "queue/queue.db")) as database:
        lines = list(database.iterdump())
        for pragma in ("application_id", "user_version"):
            (value,) = database.execute(f"PRAGMA {pragma}").fetchone()
            lines.append(f"PRAGMA {pragma} = {value};")
    project.write("queue.sql", "\n".join(lines) + "\n")
    _keep("queue", project, "queue.sql")


def command_run(project):
    profile = ("--profile=torch", "--profile-steps=2", "--warmup=1", "--steps=7")
    project("run", "--bandwidth=1", *profile)
    _keep("command_run", project, *RUN_FILES, "runs/results.csv")


def playbook_run(project):
    profile = {"job_profile": "torch", "job_profile_steps": 2, "job_warmup": 1, "job_steps": 7}
    project.playbook("run", root=CHECKOUT, job_bandwidth=1, **profile)
    _keep("playbook_run", project, *RUN_FILES)


def sites_run(project):
    """A run with latency between two sites, which reaches its target after its eighth step."""
    project.write("job.py", EXCHANGING)
    links = ("--site=east=node1", "--site=west=node2", "--latency=20ms", "--bandwidth=100mbit")
    metrics = ("--metric", r"accuracy=accuracy: (\S+)", "--until=loss<=3")
    project("run", *links, *metrics, "--warmup=1", "--", "python", "job.py")
    _keep("sites_run", project, *RUN_FILES, "runs/*/hosts/*/*.metrics.jsonl", "runs/results.csv")


def batch_run(project):
    """A run that was handed to Slurm, and has finished."""
    user = Login(project.lab, "project")
    user.write("job.py", JOB)
    user.run("bpfkit run --sbatch '--nodes 2' --name batch --warmup 1 --separate-groups -- python job.py")
    user.run("bpfkit wait")
    submission = ("runs/.slurm/submitted/*/submission.json", "runs/.slurm/submitted/*/target")
    files = (*RUN_FILES, *submission, "runs/slurm-*.out", "runs/results.csv")
    _keep("batch_run", user, *files, known_as=user.remote_folder)


def ledger(project):
    """The ledger of node1, with what its entries describe: the tc commands and the state of the GPUs."""
    lab = project.lab
    with devices(lab):
        plan = project("tc", "add", 10, "--dry-run", "--json").json
        project.write("tc.sh", "".join(f"{line}\n" for line in plan["hosts"][0]["commands"]))
        project("tc", "add", 10)
        project("gpu", "set", 900)
        project("gpu", "power", 250)
        for path in ("/run/bpfkit/ledger.json", "/tmp/nvidia-smi.json"):
            content = json.loads(lab.path("node1", path).read_text())
            project.write(Path(path).name, json.dumps(content, indent=1) + "\n")
        project("reset")
    _keep("ledger", project, "tc.sh", "ledger.json", "nvidia-smi.json")


ON_THIS_MACHINE = [config, sweep, queue]
IN_THE_LAB = [ledger, command_run, playbook_run, sites_run]
UNDER_SLURM = [batch_run]
