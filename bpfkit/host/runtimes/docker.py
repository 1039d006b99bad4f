"""A Docker container on each host, with the host's network and the login user's id."""

from __future__ import annotations

import json
import os
import re
import shlex
import signal
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from bpfkit.common.files import write_file
from bpfkit.errors import BadInput, Problem
from bpfkit.host import channel, processes
from bpfkit.host.docker_cli import docker, inspect_container, inspect_image
from bpfkit.host.jobs import layer
from bpfkit.host.jobs.folders import RunFolder
from bpfkit.host.jobs.spec import HostJob
from bpfkit.host.runtimes import Entering, Installation, Launch, Place, Remains, Runtime, Surroundings
from bpfkit.host.runtimes import _container as container
from bpfkit.host.tools import Command, Output, attempt, require, which

if TYPE_CHECKING:
    from bpfkit.protocol.admin import RuntimeHealth
    from bpfkit.protocol.hosts import HostSettings, Image, Outcome
    from bpfkit.protocol.jobs import Ending, InstallRecord, Launched, PullProgress, Started

_GPU_HOOKS = ("nvidia-container-runtime-hook", "nvidia-cdi-hook")
_ANSWERS_WITHIN_S = 20


class Docker(Runtime):
    order = 10
    is_container = True
    installs_as_root = True

    def describe(self, image: str | None) -> str:
        return f"in the Docker image {image}"

    def refuse_if_unusable(self, *, thorough: bool) -> None:
        if thorough:
            docker("version", timeout_s=_ANSWERS_WITHIN_S)
        # A rootless engine's containers have neither the host's network nor the user's id.
        may_be_rootless = os.path.exists(f"/run/user/{os.geteuid()}/docker.sock")
        if may_be_rootless and "rootless" in docker("info", "--format", "{{.SecurityOptions}}"):
            raise BadInput("rootless Docker cannot give a job the host's network", "use --runtime process")

    def examine(self, job: HostJob, *, uses_gpus: bool) -> RuntimeHealth:
        from bpfkit.host import images

        # Unlike `info`, this fails when the engine does not answer.
        version = docker("version", "--format", "{{.Server.Version}}", timeout_s=_ANSWERS_WITHIN_S)
        self.refuse_if_unusable(thorough=False)
        info = json.loads(docker("info", "--format", "{{json .}}", timeout_s=_ANSWERS_WITHIN_S))
        health: RuntimeHealth = {
            "found": version,
            "images_folder": info.get("DockerRootDir"),
            "image_name": job.image,
            "image": images.identify(job.image),
        }
        if uses_gpus and (health["images_folder"] or "").startswith("/var/snap/"):
            health["found"] += " is a snap, which does not hand out GPUs by --gpus alone"
            health["fix"] = "install Docker from its own packages, or use --runtime process"
        elif "nvidia" in (info.get("Runtimes") or {}) or any(map(which, _GPU_HOOKS)):
            health["found"] += ", with GPU support"
        elif uses_gpus:
            health["found"] += " cannot hand out GPUs"
            health["fix"] = "install the NVIDIA Container Toolkit, and restart Docker"
        return health

    def surroundings(self, image: str) -> Surroundings:
        inspected = inspect_image(image)
        if inspected is None:
            return Surroundings(None, {})
        config, digests = inspected.get("Config") or {}, inspected.get("RepoDigests")
        found: Image = {
            "name": image,
            "id": inspected["Id"],
            "digest": digests[0] if digests else None,
            "workdir": config.get("WorkingDir"),
        }
        pairs = (variable.partition("=") for variable in config.get("Env") or [])
        return Surroundings(found, {name: value for name, _, value in pairs})

    def try_out(self, job: HostJob, installed: InstallRecord | None, argv: Sequence[str]) -> Output:
        env = self._over_install({**job.env, "NVIDIA_VISIBLE_DEVICES": "void"}, installed)
        options = [
            "--network=none",
            f"--user={os.geteuid()}:{os.getegid()}",
            *container.mount_options(job.mounts),
            *container.env_options(env),
        ]
        image = (installed and installed["image"]) or job.image
        return attempt(
            ["docker", "run", "--rm", *options, "--", image, *argv], env=container.hidden_variables(env)
        )

    def pull(self, image: str, *, dry_run: bool) -> Outcome:
        import subprocess

        if inspect_image(image):
            return {"changed": False}
        command = [require("docker"), "pull", "--", image]
        if dry_run:
            return {"changed": True, "commands": [shlex.join(command)]}
        is_done: dict[str, bool] = {}  # by layer
        line = ""
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as pull:
            assert pull.stdout
            for line in pull.stdout:
                if found := re.match(r"([0-9a-f]{12}): (.*)", line):
                    is_done[found[1]] = found[2] in ("Pull complete", "Already exists")
                    progress: PullProgress = {"done": sum(is_done.values()), "total": len(is_done)}
                    channel.send_event(progress)
        if pull.returncode:
            raise BadInput(
                f"the image {image} is not here and could not be pulled ({line.strip()})",
                "check its name, or ship it with `bpfkit image push`",
            )
        return {"changed": True}

    def layer_folder(self, host: HostSettings, name: str) -> str:
        return "/opt/bpfkit-env"

    def install(self, installation: Installation) -> str:
        """Run a container and commit it, because a build could not see the job's mounts."""
        job, scratch = installation.job, installation.scratch
        name, tag = f"bpfkit-install-{installation.name}", f"bpfkit-install:{installation.name}"
        # Sourced from a file, as variables given to Docker would be committed with the image.
        exports = (f"export {variable}={shlex.quote(value)}\n" for variable, value in job.env.items())
        write_file(f"{scratch}/env.sh", "".join(exports))
        mounts = container.mount_options([*job.mounts, {"source": scratch, "target": scratch}])
        options = [f"--name={name}", "--network=host", "--user=0:0", *mounts]
        owner = f"{os.geteuid()}:{os.getegid()}"
        steps = f'cd "$2"; . "$1/env.sh"; sh "$1/install.sh" 2>&1; code=$?; chown -R {owner} "$1"; exit $code'
        base = installation.image["id"] if installation.image else job.image
        command = ["docker", "run", *options, base, "sh", "-c", steps, "sh", scratch, installation.workdir]
        try:
            layer.refuse_if_failed(attempt(command, timeout_s=layer.INSTALLS_WITHIN_S))
            docker("commit", '--change=CMD ["sh"]', name, tag, timeout_s=layer.INSTALLS_WITHIN_S)
        finally:
            attempt(_removal(name))
        return tag

    def still_has(self, installed: InstallRecord) -> bool:
        return bool(installed["image"] and inspect_image(installed["image"]))

    def discard(self, installed: InstallRecord) -> None:
        if installed["image"]:
            with suppress(Problem):  # a running job may still need it
                docker("image", "rm", installed["image"])

    def command(self, launch: Launch) -> Command:
        return Command(["docker", "run", "--detach", *self._arguments(launch), *launch.argv])

    def start(self, launch: Launch, command: Command) -> Launched:
        name = container.name_of(launch)
        container.write_etc(launch)
        try:
            docker(*command.argv[1:], env=container.hidden_variables(self._environment(launch)))
            pid = inspect_container(name)["Pid"]
        except Problem:
            attempt(_removal(name))
            raise
        return {
            "process": processes.identify(pid),
            "container": name,
            "image": launch.image,
            "workdir": container.workdir_of(launch),
            "env": {},
        }

    def shell_place(self, launch: Launch, *, terminal: bool, dry_run: bool) -> Place:
        if not dry_run:
            container.write_etc(launch)
        how = Entering(interactive=True, terminal=terminal)
        return Place(
            prefix=["docker", "run", "--rm", *_options_for(how), *self._arguments(launch)],
            env=container.hidden_variables(self._environment(launch)),
            removal=_removal(container.name_of(launch)),
        )

    def enter(self, container: str | None, workdir: str, env: Mapping[str, str], how: Entering) -> Place:
        return Place(prefix=["docker", "exec", *_options_for(how), str(container)])

    def send_signal(self, started: Started, number: signal.Signals) -> None:
        try:
            super().send_signal(started, number)
        except PermissionError:  # Docker remaps its users
            docker("kill", f"--signal={number.name}", str(started["container"]))

    def clear_up(self, folder: RunFolder, started: Started, ending: Ending | None) -> Remains:
        name, remains = str(started["container"]), Remains()
        if ending is None or ending["exit_code"]:
            with suppress(Problem):
                state = inspect_container(name)
                # What came before the launcher took over, such as an entry point's complaint.
                log = attempt(["docker", "logs", "--tail=20", name]).text
                remains = Remains(state["ExitCode"], state["OOMKilled"], log)
        return remains._replace(has_container=not _remove(name))

    def _environment(self, launch: Launch) -> dict[str, str]:
        return self._over_install({**container.user_variables(launch), **launch.env}, launch.installed)

    def _over_install(self, env: dict[str, str], installed: InstallRecord | None) -> dict[str, str]:
        if installed:
            below = self.surroundings(str(installed["image"])).variables
            return {**env, **layer.variables(installed["layer"], {**below, **env})}
        return env

    def _arguments(self, launch: Launch) -> list[str]:
        """Write what follows `docker run`, up to the image."""
        image = launch.installed["image"] if launch.installed else None
        return [*container.run_options(launch, self._environment(launch)), image or launch.job.image]


def _options_for(how: Entering) -> list[str]:
    flags = {"--interactive": how.interactive, "--tty": how.terminal, "--user=0:0": how.as_root}
    return [*(flag for flag, wanted in flags.items() if wanted), *(f"--env={name}" for name in how.passed_on)]


def _removal(name: str) -> list[str]:
    return ["docker", "rm", "--force", "--volumes", name]


def _remove(name: str) -> bool:
    """Remove a container, and wait for an engine that is restarting."""
    deadline = time.monotonic() + _ANSWERS_WITHIN_S
    while True:
        with suppress(Problem):
            removed = attempt(_removal(name), timeout_s=_ANSWERS_WITHIN_S)
            if not removed.code or "No such container" in removed.err:
                return True
        if time.monotonic() > deadline:
            return False
        time.sleep(0.5)
