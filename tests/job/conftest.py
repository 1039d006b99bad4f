import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from tests.harness import OLDEST_PYTHON, write_training_script

ROOT = Path(__file__).parents[2]
PATIENCE_S = 180


def launch_json(nproc=(1,), host_index=0, addresses=None, gpus=(), interface="eth0", **changes):
    hosts = [
        {
            "name": f"host{index}",
            "address": addresses[index] if addresses else "127.0.0.1",
            "interface": interface,
            "nproc": count,
            "gpus": list(gpus),
        }
        for index, count in enumerate(nproc)
    ]
    if isinstance(changes.get("profiler"), str):
        changes["profiler"] = yaml.safe_load((ROOT / "collect" / f"{changes['profiler']}.yml").read_text())
    return {
        "format": 1,
        "run": "run-1",
        "out": "/out",
        "control": "/control",
        "command": ["python", "train.py"],
        "background": [],
        "roles": [],
        "role_ports": {},
        "launch": "per-gpu",
        "servers": 1,
        "host_index": host_index,
        "hosts": hosts,
        "port": 29500,
        "spare_ports": [29501, 29502, 29503],
        "backend": None,
        "profiler": None,
        "steps": None,
        "warmup": 2,
        "profile_steps": 2,
        "batch_size": None,
        "numa_cpus": [],
        "manual": False,
        "confirm_within_s": 600,
        "stop_grace_s": 60,
        "mpi_key": None,
        "lease": None,
        "timeout_s": None,
        "metrics": {},
        "until": None,
        "pacing": None,
        "restart": "never",
        "checkpoint_every": None,
        "cues": [],
        "channel_secret": "secret",
        "slurm_job": None,
        **changes,
    }


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def free_ports(count):
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


class Launcher:
    """A real launcher process, standing for one host."""

    def __init__(self, folder, library, spec, env, workdir, confirmed):
        self.out, self.control = folder / "out", folder / "control"
        self.out.mkdir(parents=True)
        self.control.mkdir()
        spec = {**spec, "out": str(self.out), "control": str(self.control)}
        (self.control / "launch.json").write_text(json.dumps(spec))
        if confirmed:
            (self.control / "confirmed").touch()
        with (self.out / "launcher.log").open("w") as log:
            command = [OLDEST_PYTHON, library / "bpfkit/job/launch.py", self.control / "launch.json"]
            self.process = subprocess.Popen(command, env=env, cwd=workdir, stdout=log, stderr=log)

    def text(self, name):
        path = self.out / name
        return path.read_text(errors="replace") if path.exists() else ""

    def json(self, name):
        return json.loads((self.out / name).read_text())

    def steps(self, name):
        return [json.loads(line) for line in self.text(f"{name}.steps.jsonl").splitlines()]

    def logs(self):
        return "".join(f"--- {path.name}\n{self.text(path.name)}" for path in sorted(self.out.glob("*.log")))

    def wait_for(self, name, text=""):
        def there():
            ended = self.process.poll() is not None
            found = (self.out / name).exists() and text in self.text(name)
            assert found or not ended, self.logs()
            return found

        wait_until(there)

    def ends(self, exit_code=0, reason="finished"):
        assert self.process.wait(PATIENCE_S) == exit_code, self.logs()
        ending = self.json("exit.json")
        assert (ending["exit_code"], ending["reason"]) == (exit_code, reason), self.logs()
        assert (self.out / "failure.json").exists() == (reason == "failed")
        return self

    def close(self):
        (self.control / "hurry").touch()
        self.process.send_signal(signal.SIGTERM)
        self.process.wait(PATIENCE_S)


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """Only what travels to a host."""
    folder = tmp_path_factory.mktemp("library")
    shutil.copytree(ROOT / "bpfkit/job", folder / "bpfkit/job", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "bpfkit/__init__.py", folder / "bpfkit")
    return folder


@pytest.fixture
def start(tmp_path, library):
    """Start a job on as many loopback hosts as `nproc` has entries. `script` is saved as train.py."""
    launchers = []

    def start(script=None, nproc=(1,), env=(), confirmed=True, per_host=None, **changes):
        if script:
            write_training_script(tmp_path / "train.py", script)
        port, *spare_ports = free_ports(4)
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        environ = {"PATH": path, "HOME": str(tmp_path), "OMP_NUM_THREADS": "1", **dict(env)}
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        for index in range(len(nproc)):
            own = {
                "port": port,
                "spare_ports": spare_ports,
                **changes,
                **(per_host[index] if per_host else {}),
            }
            spec = launch_json(nproc, index, interface=loopback, **own)
            folder = tmp_path / f"host{len(launchers)}"
            launchers.append(Launcher(folder, library, spec, environ, tmp_path, confirmed))
        return launchers[-len(nproc) :] if len(nproc) > 1 else launchers[-1]

    yield start
    for launcher in launchers:
        launcher.close()


@pytest.fixture(name="launch_json", scope="session")
def launch_json_fixture():
    return launch_json


@pytest.fixture(name="wait_until", scope="session")
def wait_until_fixture():
    return wait_until
