"""What Docker and Podman share: one command line, with which an engine keeps a container for each job."""

from __future__ import annotations

import os
import re
import shlex
import signal
import time
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from bpfkit.common import image_names
from bpfkit.common.files import write_file
from bpfkit.errors import BadInput, Problem
from bpfkit.host import channel, network, processes
from bpfkit.host.docker_cli import EngineCli
from bpfkit.host.jobs import layer
from bpfkit.host.jobs.folders import RunFolder
from bpfkit.host.jobs.spec import HostJob
from bpfkit.host.runtimes import Entering, Installation, Launch, Place, Remains, Runtime, Surroundings
from bpfkit.host.runtimes import _container as container
from bpfkit.host.tools import Command, Output, attempt, require

if TYPE_CHECKING:
    from bpfkit.protocol.admin import RuntimeHealth
    from bpfkit.protocol.hosts import HostSettings, Image, Outcome
    from bpfkit.protocol.jobs import Ending, InstallRecord, Launched, PullProgress, Started

ANSWERS_WITHIN_S = 20


class Engine(Runtime):
    is_container = True
    sets_limits = True
    installs_as_root = True
    cli: EngineCli
    starts_within_s = 120

    # Where the engines differ

    @property
    def is_rootless(self) -> bool:
        return False

    def own_options(self) -> list[str]:
        """List what every container of this engine needs."""
        return []

    def user_options(self) -> list[str]:
        """Make a container's processes the login user's."""
        other_groups = sorted(set(os.getgroups()) - {os.getegid()})
        return [f"--user={os.geteuid()}:{os.getegid()}", *(f"--group-add={gid}" for gid in other_groups)]

    @abstractmethod
    def gpu_options(self, launch: Launch) -> list[str]: ...

    def environment(self, launch: Launch) -> dict[str, str]:
        return self._over_install({**container.user_variables(launch), **launch.env}, launch.installed)

    def full_name(self, image: str) -> str:
        return image

    def removal(self, name: str) -> list[str]:
        return [*self.cli.words, "rm", "--force", "--volumes", name]

    # What they share

    def describe(self, image: str | None) -> str:
        return f"in the {self.cli.title} image {image}"

    def how_to_pull(self, image: str) -> str:
        return f"`bpfkit exec -- {self.cli.program} pull {self.full_name(image)}`"

    def how_to_make_room(self) -> str:
        return f"remove unused images; see `{self.cli.program} system df`"

    def health(self, job: HostJob, found: str, images_folder: str | None) -> RuntimeHealth:
        from bpfkit.host import images

        self._refuse_if_for_apptainer(job.image)
        return {
            "found": found,
            "images_folder": images_folder,
            "image_name": job.image,
            "image": images.identify(self.cli, job.image),
            "lifts_memlock": not self.is_rootless,
        }

    def surroundings(self, job: HostJob) -> Surroundings:
        self._refuse_if_for_apptainer(job.image)
        return self._look_at(job.image)

    def _refuse_if_for_apptainer(self, image: str) -> None:
        if image_names.is_for_apptainer(image):
            raise BadInput(f"{self.cli.title} cannot run the image {image}", "use --runtime apptainer")

    def _look_at(self, image: str) -> Surroundings:
        inspected = self.cli.inspect_image(image)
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
            *self.own_options(),
            *self.user_options(),
            *container.mount_options(job.mounts),
            *container.env_options(env, "/dev/stdin"),
        ]
        image = (installed and installed["image"]) or job.image
        command = [*self.cli.words, "run", "--rm", *options, "--", image, *argv]
        return attempt(
            command, container.env_file_text(env), self.starts_within_s, container.hidden_variables(env)
        )

    def pull(self, image: str, *, dry_run: bool) -> Outcome:
        import subprocess

        if self.cli.inspect_image(image):
            return {"changed": False}
        program, *words = self.cli.words
        command = [require(program), *words, "pull", "--", self.full_name(image)]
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
        # Sourced from a file, as variables given to the engine would be committed with the image.
        exports = (f"export {variable}={shlex.quote(value)}\n" for variable, value in job.env.items())
        write_file(f"{scratch}/env.sh", "".join(exports))
        mounts = container.mount_options([*job.mounts, container.in_its_place(scratch)])
        options = [f"--name={name}", "--network=host", "--user=0:0", *self.own_options(), *mounts]
        owner = "0:0" if self.is_rootless else f"{os.geteuid()}:{os.getegid()}"  # the user, either way
        steps = f'cd "$2"; . "$1/env.sh"; sh "$1/install.sh" 2>&1; code=$?; chown -R {owner} "$1"; exit $code'
        base = installation.image["id"] if installation.image else job.image
        command = [
            *self.cli.words,
            "run",
            *options,
            base,
            "sh",
            "-c",
            steps,
            "sh",
            scratch,
            installation.workdir,
        ]
        try:
            layer.refuse_if_failed(attempt(command, timeout_s=layer.INSTALLS_WITHIN_S))
            self.cli("commit", '--change=CMD ["sh"]', name, tag, timeout_s=layer.INSTALLS_WITHIN_S)
        finally:
            attempt(self.removal(name))
        return tag

    def still_has(self, installed: InstallRecord) -> bool:
        return bool(installed["image"] and self.cli.inspect_image(installed["image"]))

    def discard(self, installed: InstallRecord) -> None:
        if installed["image"]:
            with suppress(Problem):  # a running job may still need it
                self.cli("image", "rm", installed["image"])

    def command(self, launch: Launch) -> Command:
        return Command([*self.cli.words, "run", "--detach", *self._arguments(launch), *launch.argv])

    def start(self, launch: Launch, command: Command) -> Launched:
        name, env = container.name_of(launch), container.hidden_variables(self.environment(launch))
        self._write_files(launch)
        try:
            self.cli(*command.argv[len(self.cli.words) :], env=env, timeout_s=self.starts_within_s)
            pid = self.cli.inspect_container(name)["Pid"]
        except Problem:
            attempt(self.removal(name))
            raise
        finally:
            os.unlink(container.env_file_of(launch))
        return {
            "process": processes.identify(pid),
            "container": name,
            "image": launch.image,
            "workdir": container.workdir_of(launch),
            "env": {},
        }

    def shell_place(self, launch: Launch, *, terminal: bool, dry_run: bool) -> Place:
        if not dry_run:
            self._write_files(launch)
        how = Entering(interactive=True, terminal=terminal)
        # No --rm: when two removals meet, Podman can forget a container that still runs.
        return Place(
            prefix=[*self.cli.words, "run", *_options_for(how), *self._arguments(launch)],
            env=container.hidden_variables(self.environment(launch)),
            removal=self.removal(container.name_of(launch)),
        )

    def enter(self, container: str | None, workdir: str, env: Mapping[str, str], how: Entering) -> Place:
        return Place(prefix=[*self.cli.words, "exec", *_options_for(how), str(container)])

    def send_signal(self, started: Started, number: signal.Signals) -> None:
        try:
            super().send_signal(started, number)
        except PermissionError:  # Docker remaps its users
            self.cli("kill", f"--signal={number.name}", str(started["container"]))

    def clear_up(self, folder: RunFolder, started: Started, ending: Ending | None) -> Remains:
        name, remains = str(started["container"]), Remains()
        if ending is None or ending["exit_code"]:
            with suppress(Problem):
                state = self.cli.inspect_container(name)
                # What came before the launcher took over, such as an entry point's complaint.
                log = attempt([*self.cli.words, "logs", "--tail=20", name]).text
                remains = Remains(state["ExitCode"], state["OOMKilled"], log)
        return remains._replace(has_container=not self._remove(name))

    def _write_files(self, launch: Launch) -> None:
        container.write_etc(launch)
        write_file(container.env_file_of(launch), container.env_file_text(self.environment(launch)))

    def _over_install(self, env: dict[str, str], installed: InstallRecord | None) -> dict[str, str]:
        if installed:
            below = self._look_at(str(installed["image"])).variables
            return {**env, **layer.variables(installed["layer"], {**below, **env})}
        return env

    def _arguments(self, launch: Launch) -> list[str]:
        """Write what follows `run`, up to the image."""
        image = launch.installed["image"] if launch.installed else None
        has_rdma = bool(network.rdma_adapters()) and os.path.isdir("/dev/infiniband")
        options = [*self.own_options(), *self.user_options(), *container.limit_options(launch.job)]
        if launch.gpus:
            options += self.gpu_options(launch)
        if (launch.gpus or has_rdma) and not self.is_rootless:  # only root can raise it
            options.append("--ulimit=memlock=-1")
        if has_rdma:
            options += ["--device=/dev/infiniband", "--cap-add=IPC_LOCK"]
        return [*options, *container.run_options(launch, self.environment(launch)), image or launch.job.image]

    def _remove(self, name: str) -> bool:
        """Remove a container, and wait for an engine that is restarting."""
        deadline = time.monotonic() + ANSWERS_WITHIN_S
        while True:
            with suppress(Problem):
                removed = attempt(self.removal(name), timeout_s=ANSWERS_WITHIN_S)
                if not removed.code or "no such container" in removed.err.lower():
                    return True
            if time.monotonic() > deadline:
                return False
            time.sleep(0.5)


def _options_for(how: Entering) -> list[str]:
    flags = {"--interactive": how.interactive, "--tty": how.terminal, "--user=0:0": how.as_root}
    return [*(flag for flag, wanted in flags.items() if wanted), *(f"--env={name}" for name in how.passed_on)]
