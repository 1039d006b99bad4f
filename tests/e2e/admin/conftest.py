import json
import os
import sys
from pathlib import Path

import pexpect
import pytest

from tests.harness.commands import TIMEOUT_S, bpfkit

STANDINS = Path(__file__).parents[2] / "standins"


@pytest.fixture(scope="session")
def shared_hosts(make_lab):
    """Hosts as a newcomer finds them: a jump host, another port, password sudo and one shared home."""
    return make_lab(user="ada", jump=True, port=2222, shared_home=True, bin=STANDINS)


@pytest.fixture
def on_hosts(shared_hosts, tmp_path):
    """Runs bpfkit in a project whose hosts are `shared_hosts`."""
    (tmp_path / "bpfkit.yml").write_text(f"hosts: {json.dumps(str(shared_hosts.inventory))}\n")
    return lambda *args, **options: bpfkit(*args, cwd=tmp_path, **options)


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
