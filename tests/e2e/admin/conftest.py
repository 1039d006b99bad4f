import json
import os
import sys

import pexpect
import pytest

from tests.harness import STANDINS, TIMEOUT_S, Workspace


@pytest.fixture(scope="session")
def shared_hosts(make_lab):
    """Hosts as a newcomer finds them: a jump host, another port, password sudo and one shared home."""
    return make_lab(user="ada", jump=True, port=2222, shared_home=True, bin=STANDINS)


@pytest.fixture
def on_shared_hosts(shared_hosts, tmp_path):
    """A project whose bpfkit.yml names `shared_hosts`."""
    (tmp_path / "bpfkit.yml").write_text(f"hosts: {json.dumps(str(shared_hosts.inventory))}\n")
    return Workspace(tmp_path)


@pytest.fixture
def in_terminal(tmp_path):
    """Starts bpfkit on a terminal of its own."""
    started = []

    def start(*args):
        env = {k: v for k, v in os.environ.items() if k not in ("BPFKIT_INVENTORY", "SSH_AUTH_SOCK")}
        argv = ["-m", "bpfkit", *map(str, args)]
        options = {"cwd": tmp_path, "env": env, "encoding": "utf-8", "timeout": TIMEOUT_S / 4}
        started.append(pexpect.spawn(sys.executable, argv, **options))
        return started[-1]

    yield start
    for terminal in started:
        terminal.close(force=True)
