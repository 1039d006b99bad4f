"""What the runtimes with no daemon share: the launcher is a child process, and an install is a folder."""

from __future__ import annotations

import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from bpfkit.common.files import read_json
from bpfkit.host import processes
from bpfkit.host.jobs import layer
from bpfkit.host.jobs.folders import RunFolder, store_path
from bpfkit.host.runtimes import Installation, Remains, Runtime
from bpfkit.host.tools import attempt

if TYPE_CHECKING:
    from bpfkit.protocol.hosts import HostSettings, ProcessId
    from bpfkit.protocol.jobs import Ending, InstallRecord, Started


class ChildRuntime(Runtime):
    has_engine = False
    installs_in_store = True

    def layer_folder(self, host: HostSettings, name: str) -> str:
        return f"{store_path(host)}/installs/{name}"

    def still_has(self, installed: InstallRecord) -> bool:
        return os.path.isdir(installed["layer"])

    def clear_up(self, folder: RunFolder, started: Started, ending: Ending | None) -> Remains:
        if ending is None:
            _kill_abandoned_ranks(folder)
        return Remains()


def spawn(argv: Sequence[str], folder: str, env: Mapping[str, str], log: str = os.devnull) -> ProcessId:
    """Start a command in a session of its own, with these variables added to ours."""
    import subprocess

    with open(log, "ab") as output:
        child = subprocess.Popen(
            argv,
            cwd=folder,
            env={**os.environ, **env},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    return processes.identify(child.pid)


def fill_layer(installation: Installation, prefix: Sequence[str], env: Mapping[str, str]) -> None:
    """Run install.sh behind the words of `prefix`. Its layer is kept only if it succeeds."""
    import shutil

    script = f"{installation.scratch}/install.sh"
    command = [*prefix, "sh", "-c", 'cd "$1" && exec sh "$2" 2>&1', "sh", installation.workdir, script]
    output = attempt(command, env=env, timeout_s=layer.INSTALLS_WITHIN_S)
    if output.code:
        shutil.rmtree(installation.layer, ignore_errors=True)
    layer.refuse_if_failed(output)


def _kill_abandoned_ranks(folder: RunFolder) -> None:
    groups: list[int] = read_json(f"{folder.control}/groups.json") or []
    for group in groups:
        was_reused = processes.run_of(group) != folder.run and processes.owner_of(group) is not None
        if not was_reused:
            with suppress(OSError):
                os.killpg(group, signal.SIGKILL)
