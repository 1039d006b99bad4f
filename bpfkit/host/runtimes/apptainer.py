"""An Apptainer or Singularity container: the image's files, with the host's network, processes and user."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from bpfkit.common import image_names
from bpfkit.common.files import read_if_there, write_file
from bpfkit.errors import Problem
from bpfkit.host import processes
from bpfkit.host.jobs import layer
from bpfkit.host.jobs.folders import RunFolder
from bpfkit.host.jobs.spec import HostJob
from bpfkit.host.runtimes import Entering, Installation, Launch, Place, Remains, Surroundings, _sif
from bpfkit.host.runtimes import _container as container
from bpfkit.host.runtimes._child import ChildRuntime, fill_layer, spawn
from bpfkit.host.slurm_step import slingshot_variables
from bpfkit.host.tools import Command, Output, attempt, run, which
from bpfkit.host.users import user_name

if TYPE_CHECKING:
    from bpfkit.protocol.admin import RuntimeHealth
    from bpfkit.protocol.hosts import Image, MountSpec, Outcome
    from bpfkit.protocol.jobs import Ending, InstallRecord, Launched, Started

_STARTS_WITHIN_S = 900  # with neither FUSE nor setuid, it unpacks the whole image each time
_GAVE_UP = 255  # its exit code when it could not start the container
_BIND_VARIABLES = ("APPTAINER_BIND", "APPTAINER_BINDPATH", "SINGULARITY_BIND", "SINGULARITY_BINDPATH")
_FIXES = {  # by what Apptainer says
    "unknown flag": "use Apptainer 1.1, SingularityCE 3.10, or a later one",
    "user namespace": "ask the administrator to allow user namespaces, or to install apptainer-suid",
    "format not recognized": "name a .sif file or a sandbox folder, or an archive as docker-archive:FILE",
    "Requesting capability set": "log in as a user other than root, or set APPTAINER_USERNS=1 there",
}


class Apptainer(ChildRuntime):
    order = 30
    is_container = True

    def __init__(self) -> None:
        self._variables: dict[tuple[str, str], dict[str, str]] = {}  # by the image's path and id

    def describe(self, image: str | None) -> str:
        return f"in the Apptainer image {image}"

    def how_to_ship(self, image: str, source: str | None) -> str:
        if image_names.is_path(image):
            return "copy it from there, or keep it in a folder that the hosts share"
        return "name its .sif file, or an archive of it as docker-archive:FILE"

    def how_to_make_room(self) -> str:
        return "run `apptainer cache clean`, or set APPTAINER_CACHEDIR to a larger disk"

    def refuse_if_unusable(self, *, thorough: bool) -> None:
        _program()

    def examine(self, job: HostJob, *, uses_gpus: bool) -> RuntimeHealth:
        health: RuntimeHealth = {
            "found": run([_program(), "--version"]).strip().replace(" version", ""),
            "images_folder": None if image_names.is_path(job.image) else _sif.cache_folder(),
            "image_name": job.image,
            "image": _sif.identify(job.image),
        }
        if all(os.path.exists(mount["source"]) for mount in job.mounts):  # or that is the finding
            self.surroundings(job)
        return health

    def surroundings(self, job: HostJob) -> Surroundings:
        identity, path = _sif.identify(job.image), _sif.path_of(job.image)
        if identity is None:
            return Surroundings(None, {})
        if (path, identity["id"]) not in self._variables:
            self._variables[path, identity["id"]] = _variables_in_image(job)
        image: Image = {"name": job.image, "id": identity["id"], "digest": None, "workdir": None}
        return Surroundings(image, self._variables[path, identity["id"]])

    def try_out(self, job: HostJob, installed: InstallRecord | None, argv: Sequence[str]) -> Output:
        place = self._place(job, {**job.env, "CUDA_VISIBLE_DEVICES": ""}, installed)
        return attempt([*place.prefix, *argv], env=place.env, timeout_s=_STARTS_WITHIN_S)

    def pull(self, image: str, *, dry_run: bool) -> Outcome:
        file = _sif.path_of(image)
        if os.path.exists(file):
            return {"changed": False}
        if dry_run:
            return {"changed": True, "commands": [shlex.join(_sif.pull_command(_program(), image, file))]}
        _sif.convert(_program(), image)
        return {"changed": True}

    def install(self, installation: Installation) -> None:
        os.makedirs(installation.layer)
        folders = map(container.in_its_place, (installation.scratch, installation.layer))
        place = self._place(installation.job, installation.job.env, None, list(folders))
        fill_layer(installation, place.prefix, place.env)

    def command(self, launch: Launch) -> Command:
        return Command([*self._place_of(launch).prefix, *launch.argv])

    def start(self, launch: Launch, command: Command) -> Launched:
        folder, place = launch.folder, self._place_of(launch)
        container.write_hosts(launch)
        # A running container cannot be joined, but another like it shares its processes and its network.
        exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in place.env.items())
        write_file(_entrance(folder), f'{exports}cd /\nexec {shlex.join(place.prefix)} "$@"\n')
        return {
            "process": spawn(command.argv, "/", place.env, _log(folder)),
            "container": _entrance(folder),
            "image": launch.image,
            "workdir": _workdir_of(launch),
            "env": {},
        }

    def shell_place(self, launch: Launch, *, terminal: bool, dry_run: bool) -> Place:
        if not dry_run:
            container.write_hosts(launch)
        return self._place_of(launch)

    def enter(self, container: str | None, workdir: str, env: Mapping[str, str], how: Entering) -> Place:
        if not how.passed_on:
            return Place(prefix=["sh", str(container)], has_hosts_home=True)
        passed_on = " ".join(f'{name}="${name}"' for name in how.passed_on)
        return Place(["sh", "-c", f'exec sh "$0" env {passed_on} "$@"', str(container)], has_hosts_home=True)

    def clear_up(self, folder: RunFolder, started: Started, ending: Ending | None) -> Remains:
        super().clear_up(folder, started, ending)
        processes.kill_session(started["process"])  # a killed Apptainer leaves the image's FUSE server
        with suppress(FileNotFoundError):
            os.unlink(_entrance(folder))  # it holds the job's variables
        log = read_if_there(_log(folder)) if ending is None or ending["exit_code"] else ""
        return Remains(exit_code=_GAVE_UP if "FATAL:" in log else None, log=log)

    def _place_of(self, launch: Launch) -> Place:
        # --nv brings in all of the host's GPUs, under the host's numbers.
        env = {**slingshot_variables(), **launch.env, "CUDA_VISIBLE_DEVICES": ",".join(map(str, launch.gpus))}
        options = [f"--pwd={_workdir_of(launch)}", *(["--nv"] if launch.gpus else [])]
        return self._place(
            launch.job, env, launch.installed, container.run_mounts(launch, ["hosts"]), options
        )

    def _place(
        self,
        job: HostJob,
        env: Mapping[str, str],
        installed: InstallRecord | None,
        mounts: Sequence[MountSpec] = (),
        options: Sequence[str] = (),
    ) -> Place:
        # The home is the host's, and the packages in its .local would hide the image's.
        env = {"PYTHONNOUSERSITE": "1", "USER": user_name(os.geteuid()), **env}
        if installed:
            env.update(layer.variables(installed["layer"], {**self.surroundings(job).variables, **env}))
            mounts = [*mounts, {**container.in_its_place(installed["layer"]), "read_only": True}]
        prefix = _exec(job, mounts, options)
        if "HOME" in env:  # the one variable that Apptainer will not pass on
            prefix += ["env", f"HOME={env.pop('HOME')}"]
        # Through Apptainer's own environment, where `ps` does not show them.
        mark = f"{os.path.basename(_program()).upper()}ENV_"
        marked = {mark + name: value for name, value in env.items()}
        return Place(prefix, env={**_sites_binds(job), **marked}, has_hosts_home=True)


def _program() -> str:
    found = which("apptainer") or which("singularity")
    if not found:
        raise Problem(
            "neither apptainer nor singularity is on the PATH",
            "install Apptainer, or load its module: in ~/.bashrc for SSH, and before bpfkit under Slurm",
        )
    return found


def _exec(job: HostJob, mounts: Sequence[MountSpec] = (), options: Sequence[str] = ()) -> list[str]:
    """Write the words in front of a command. Unlike --bind, --mount takes any path."""
    always = ["--cleanenv", "--no-eval", "--no-mount=cwd"]
    mounted = container.mount_options([*job.mounts, *mounts])
    return [_program(), "--quiet", "exec", *always, *options, *mounted, _sif.path_of(job.image)]


def _sites_binds(job: HostJob) -> dict[str, str]:
    """Keep the login's binds, but for those at the target of a mount, which Apptainer would let win."""
    taken = {mount["target"] for mount in job.mounts}

    def is_free(bind: str) -> bool:
        return os.path.normpath(bind.split(":")[:2][-1]) not in taken  # source[:target[:options]]

    given = (name for name in _BIND_VARIABLES if name in os.environ)
    return {name: ",".join(filter(is_free, os.environ[name].split(","))) for name in given}


def _variables_in_image(job: HostJob) -> dict[str, str]:
    """Start the image and look, because scripts set its variables. This also proves that it starts."""
    command = [*_exec(job, (), ["--pwd=/"]), "cat", "/proc/self/environ"]
    output = attempt(command, env=_sites_binds(job), timeout_s=_STARTS_WITHIN_S)
    if output.code:
        fix = next((fix for words, fix in _FIXES.items() if words in output.err), None)
        raise Problem(
            f"Apptainer cannot run {job.image} ({_sif.last_words(output.err)})",
            fix or f"see what `apptainer exec {shlex.quote(_sif.path_of(job.image))} true` says there",
        )
    pairs = (variable.partition("=") for variable in output.out.split("\0") if variable)
    return {name.rpartition("\n")[2]: value for name, _, value in pairs}  # the scripts may have printed


def _workdir_of(launch: Launch) -> str:
    return launch.workdir or os.path.expanduser("~")


def _entrance(folder: RunFolder) -> str:
    return f"{folder.path}/container"


def _log(folder: RunFolder) -> str:
    """Name the file for what Apptainer says before the launcher takes over."""
    return f"{folder.path}/apptainer.log"
