"""Plain processes, in the login user's own environment."""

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
from bpfkit.host.jobs.spec import HostJob
from bpfkit.host.runtimes import Entering, Installation, Launch, Place, Remains, Runtime, Surroundings
from bpfkit.host.tools import Command, Output, attempt

if TYPE_CHECKING:
    from bpfkit.protocol.admin import RuntimeHealth
    from bpfkit.protocol.hosts import HostSettings
    from bpfkit.protocol.jobs import Ending, InstallRecord, Launched, Started


class Process(Runtime):
    is_container = False

    @property
    def check_name(self) -> str:
        return "docker"  # the finding says that none is needed

    def describe(self, image: str | None) -> str:
        return "as plain processes"

    def examine(self, job: HostJob, *, uses_gpus: bool) -> RuntimeHealth:
        return {"found": "not needed: the job runs as plain processes"}

    def surroundings(self, image: str) -> Surroundings:
        return Surroundings(None, os.environ)

    def try_out(self, job: HostJob, installed: InstallRecord | None, argv: Sequence[str]) -> Output:
        return attempt(argv, env=_over_install(job.env, installed))

    def layer_folder(self, host: HostSettings, name: str) -> str:
        return f"{store_path(host)}/installs/{name}"

    def install(self, installation: Installation) -> None:
        import shutil

        script = f"{installation.scratch}/install.sh"
        command = ["sh", "-c", 'cd "$1" && exec sh "$2" 2>&1', "sh", installation.workdir, script]
        output = attempt(command, env=installation.job.env, timeout_s=layer.INSTALLS_WITHIN_S)
        if output.code:
            shutil.rmtree(installation.layer, ignore_errors=True)
        layer.refuse_if_failed(output)

    def still_has(self, installed: InstallRecord) -> bool:
        return os.path.isdir(installed["layer"])

    def command(self, launch: Launch) -> Command:
        return Command(launch.argv)

    def start(self, launch: Launch, command: Command) -> Launched:
        import subprocess

        workdir, env = launch.workdir or os.path.expanduser("~"), _environment(launch)
        launcher = subprocess.Popen(
            command.argv,
            cwd=workdir,
            env={**os.environ, **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        return {
            "process": processes.identify(launcher.pid),
            "container": None,
            "image": None,
            "workdir": workdir,
            "env": env,
        }

    def shell_place(self, launch: Launch, *, terminal: bool, dry_run: bool) -> Place:
        return Place(folder=launch.workdir, env=_environment(launch))

    def enter(self, container: str | None, workdir: str, env: Mapping[str, str], how: Entering) -> Place:
        return Place(folder=workdir, env=env)

    def clear_up(self, folder: RunFolder, started: Started, ending: Ending | None) -> Remains:
        if ending is None:
            _kill_abandoned_ranks(folder)
        return Remains()


def _environment(launch: Launch) -> dict[str, str]:
    return _over_install(launch.env, launch.installed)


def _over_install(env: Mapping[str, str], installed: InstallRecord | None) -> dict[str, str]:
    added = layer.variables(installed["layer"], {**os.environ, **env}) if installed else {}
    return {**env, **added}


def _kill_abandoned_ranks(folder: RunFolder) -> None:
    groups: list[int] = read_json(f"{folder.control}/groups.json") or []
    for group in groups:
        was_reused = processes.run_of(group) != folder.run and processes.owner_of(group) is not None
        if not was_reused:
            with suppress(OSError):
                os.killpg(group, signal.SIGKILL)
