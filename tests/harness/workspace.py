"""A user's project folder, with the command line and plain Ansible pointed at a lab."""

import json
import os
import subprocess
import sys
import textwrap
import zipfile
from functools import cached_property
from pathlib import Path

from tests.harness import sharing
from tests.harness.commands import ROOT, TIMEOUT_S, bpfkit, eventually, in_process, spawn
from tests.harness.hosts import Hosts
from tests.harness.sweep import Sweep

SLEEP = ("--", "python", "-c", "import time; print('up'); time.sleep(600)")
# Without dependencies, pip skips checking every package of this environment for conflicts.
OFFLINE_PIP = "{PIP_NO_INDEX: '1', PIP_NO_DEPS: '1'}"


class Workspace:
    """With no lab it has no hosts, and jobs run on this machine."""

    def __init__(self, folder, lab=None, inventory=None):
        self.folder = folder
        self.lab = lab
        self.inventory = inventory or (lab and lab.inventory)
        self.env = {"BPFKIT_INVENTORY": self.inventory}
        self.hosts = lab and Hosts(lab)
        self.sweep = Sweep(self)

    @cached_property
    def direct(self):
        # Imported late, because the contract is recorded with a release whose internals differ.
        from tests.harness.internals import Direct

        return Direct(self)

    def __call__(self, *args, **options):
        return bpfkit(*args, cwd=self.folder, env=self.env, **options)

    def spawn(self, *args, **options):
        return spawn(*args, cwd=self.folder, env=self.env, **options)

    def in_process(self, *args):
        return in_process(*args, cwd=self.folder, env=self.env)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    @property
    def latest(self):
        return max(self.folder.glob("runs/*/run.json")).parent

    def record(self):
        return json.loads((self.latest / "run.json").read_text())

    def collected(self, host, name):
        return (self.latest / "hosts" / host / name).read_text()

    def out(self, host):
        """Where this machine finds the latest run's output folder on a lab host."""
        return self.lab.path(
            host, next(found["out"] for found in self.record()["hosts"] if found["name"] == host)
        )

    def await_logs(self, word, count):
        eventually(lambda: self("logs", check=False).stdout.count(f"| {word}") >= count)

    def playbook(
        self, name, *arguments, fails=False, bin=Path(sys.executable).parent, root=ROOT, **variables
    ):
        """Run a playbook under plain Ansible. It must succeed or, with `fails`, fail."""
        command = [bin / "ansible-playbook", "-i", self.inventory, root / "playbooks" / f"{name}.yml"]
        done = subprocess.run(
            [*command, "-e", json.dumps(sharing.in_settings(variables, "job_shared_cores")), *arguments],
            cwd=self.folder,
            env=os.environ | {"LC_ALL": "C.UTF-8"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=TIMEOUT_S,
        )
        assert (done.returncode != 0) == fails, done.stdout
        return done


def write_wheel(folder, name, source):
    """A wheel of one module, for hosts that have no network."""
    path, info = folder / f"{name}-1-py3-none-any.whl", f"{name}-1.dist-info"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{name}.py", source)
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")
    return path
