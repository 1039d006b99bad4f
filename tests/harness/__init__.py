"""What the tests share. A test starts from a `Workspace`, a user's project folder:

    project("tc", "add", 10)    the command line; also `spawn`, `in_process` and `playbook`
    project.hosts               the lab's hosts, seen from the inside, and their stand-in devices
    project.sweep               the sweep named `s`
    project.direct              bpfkit's own functions, where the command line and Ansible are not the point

Only internals.py knows how bpfkit is built.
"""

from tests.harness.commands import (
    OLDEST_PYTHON,
    ROOT,
    TIMEOUT_S,
    bpfkit,
    eventually,
    spawn,
    write_training_script,
)
from tests.harness.hosts import GBIT, MBIT, STANDINS, mellanox
from tests.harness.workspace import OFFLINE_PIP, SLEEP, Workspace, write_wheel

__all__ = [
    "GBIT",
    "MBIT",
    "OFFLINE_PIP",
    "OLDEST_PYTHON",
    "ROOT",
    "SLEEP",
    "STANDINS",
    "TIMEOUT_S",
    "Workspace",
    "bpfkit",
    "eventually",
    "mellanox",
    "spawn",
    "write_training_script",
    "write_wheel",
]
