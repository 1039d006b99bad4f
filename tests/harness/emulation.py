"""A project of a user who has no root, and a look at what runs in other namespaces than ours."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.harness.commands import ROOT, TIMEOUT_S
from tests.harness.workspace import Workspace

_SPARE_ID = 61234  # not nobody's, which is also what an id looks like that has no mapping


def _as_ordinary_user():
    """Give Popen's options. Tests that have no root, or whose checkout is private, stay who they are."""
    options = {"user": _SPARE_ID, "group": _SPARE_ID, "extra_groups": []}
    with suppress(PermissionError):
        if not subprocess.run([sys.executable, "-c", "import bpfkit"], cwd=ROOT, **options).returncode:
            return options
    return {}


class Rootless(Workspace):
    def __init__(self, folder):
        super().__init__(folder)
        self._options = _as_ordinary_user()
        self.uid = self._options.get("user", os.getuid())
        os.chown(folder, self.uid, self._options.get("group", os.getgid()))
        self.env |= {"HOME": folder, "USER": "someone", "LOGNAME": "someone"}

    def spawn(self, *args, **options):
        return super().spawn(*args, **self._options | options)

    def __call__(self, *args, check=True):
        with self.spawn(*args) as process:
            result = process.finish(timeout=TIMEOUT_S)
        assert not (check and result.returncode), result.stdout + result.stderr
        return result


@contextmanager
def rootless_project():
    """pytest's own folders are closed to other users."""
    folder = Path(tempfile.mkdtemp(prefix="bpfkit-rootless-"))
    try:
        yield Rootless(folder)
    finally:
        shutil.rmtree(folder)


def live_processes_with(variable):
    """List the processes that have NAME=VALUE in their environment. A zombie has none."""
    found = []
    for file in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if variable.encode() in file.read_bytes().split(b"\0"):
                found.append(int(file.parent.name))
    return found


def namespaces_in_use():
    links = set()
    for link in Path("/proc").glob("[0-9]*/ns/*"):
        with suppress(OSError):
            links.add(os.readlink(link))
    return links
