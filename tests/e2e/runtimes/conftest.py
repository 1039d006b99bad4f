import subprocess

import pytest

from tests.harness import STANDINS, TIMEOUT_S, Workspace


@pytest.fixture(scope="module")
def cluster(make_lab):
    """A user with no Docker and a shared home, on hosts with Podman and Apptainer."""
    tools = {"docker": False, "podman": True, "apptainer": True, "bin": STANDINS}
    lab = make_lab(user="ada", sudo="none", shared_home=True, **tools)
    yield lab
    lab.down()


@pytest.fixture
def on_cluster(tmp_path, cluster):
    return Workspace(tmp_path, cluster)


@pytest.fixture
def as_ada(cluster):
    """`as_ada(shell_text, host)` runs it as a login would, and gives its output."""

    def run(text, host="node1"):
        argv = ["ssh", "-F", cluster.ssh_config, host, text]
        return subprocess.run(
            argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, check=True, timeout=TIMEOUT_S
        ).stdout

    return run


@pytest.fixture
def login_with(cluster):
    """`login_with(shell_text)` adds to what each of ada's logins begins with."""
    file = cluster.path("node1", "/home/ada/.bashrc")
    before = file.read_text() if file.exists() else ""
    yield lambda text: file.write_text(f"{text}\n{before}")
    file.write_text(before)


@pytest.fixture
def three_gpus(on_cluster):
    files = [on_cluster.lab.path(name, "/tmp/nvidia-smi.json") for name in on_cluster.hosts.names]
    on_cluster.hosts.give("nvidia-smi", {"gpus": [{}, {}, {}]})
    for file in files:
        file.chmod(0o666)
    yield
    for file in files:
        file.unlink()
