"""Plain processes, in the login user's own environment."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from bpfkit.common.files import write_file
from bpfkit.host.jobs import layer
from bpfkit.host.jobs.folders import RunFolder
from bpfkit.host.jobs.spec import HostJob
from bpfkit.host.runtimes import Entering, Installation, Launch, Place, Remains, Surroundings
from bpfkit.host.runtimes._child import ChildRuntime, fill_layer, spawn
from bpfkit.host.tools import Command, Output, attempt

if TYPE_CHECKING:
    from bpfkit.protocol.admin import RuntimeHealth
    from bpfkit.protocol.jobs import Ending, InstallRecord, Launched, Started


class Process(ChildRuntime):
    is_container = False

    @property
    def check_name(self) -> str:
        return "docker"  # the finding says that none is needed

    def describe(self, image: str | None) -> str:
        return "as plain processes"

    def examine(self, job: HostJob, *, uses_gpus: bool) -> RuntimeHealth:
        return {"found": "not needed: the job runs as plain processes"}

    def surroundings(self, job: HostJob) -> Surroundings:
        return Surroundings(None, os.environ)

    def try_out(self, job: HostJob, installed: InstallRecord | None, argv: Sequence[str]) -> Output:
        return attempt(argv, env=_over_install(job.env, installed))

    def install(self, installation: Installation) -> None:
        fill_layer(installation, [], installation.job.env)

    def command(self, launch: Launch) -> Command:
        return Command(launch.argv)

    def start(self, launch: Launch, command: Command) -> Launched:
        workdir, env = launch.workdir or os.path.expanduser("~"), _environment(launch)
        if launch.job.manual:
            exports = (f"export {name}={shlex.quote(value)}\n" for name, value in env.items())
            write_file(variables_script(launch.folder.out), "".join(exports))
        return {
            "process": spawn(command.argv, workdir, env),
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
        with suppress(FileNotFoundError):
            os.unlink(variables_script(folder.out))
        return super().clear_up(folder, started, ending)


def variables_script(out: str) -> str:
    """Name the private file that gives the job's variables to a rank that is started by hand."""
    return f"{os.path.dirname(out)}/variables.sh"


def _environment(launch: Launch) -> dict[str, str]:
    return _over_install(launch.env, launch.installed)


def _over_install(env: Mapping[str, str], installed: InstallRecord | None) -> dict[str, str]:
    added = layer.variables(installed["layer"], {**os.environ, **env}) if installed else {}
    return {**env, **added}
