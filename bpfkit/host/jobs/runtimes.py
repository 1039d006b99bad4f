"""The two ways to start the launcher: in a container, or as a plain process."""

from __future__ import annotations

import os
from typing import NamedTuple

from bpfkit.host import network, processes
from bpfkit.host.base import Command, Json, Problem, read_text, user_name, write_file
from bpfkit.host.jobs import assignment, containers, install
from bpfkit.host.jobs.folders import RunFolder, store, store_path

# $1 is the launcher, $2 its instructions and $3 its log.
_RUN_LAUNCHER = 'exec "$(command -v python3 || echo python)" "$1" "$2" >>"$3" 2>&1'


class Launch(NamedTuple):
    request: Json
    job: Json
    folder: RunFolder
    library: str
    env: dict[str, str]
    gpus: list[int]

    @property
    def argv(self) -> list[str]:
        files = (f"{self.library}/bpfkit/job/launch.py", f"{self.folder.control}/launch.json")
        return ["sh", "-c", _RUN_LAUNCHER, "bpfkit", *files, f"{self.folder.out}/launcher.log"]

    @property
    def workdir(self) -> str | None:
        return self.folder.work if self.job["tree"] is not None else self.job["cwd"]


class Process:
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.command = Command(launch.argv)
        self.env = dict(launch.env)
        layer = install.installed(launch.request, launch.job).get("layer")
        if layer:
            self.env.update(install.layer_variables(layer, {**os.environ, **self.env}))

    def start(self) -> Json:
        import subprocess

        nowhere = subprocess.DEVNULL
        workdir = self.launch.workdir or os.path.expanduser("~")
        launcher = subprocess.Popen(
            self.command.argv,
            cwd=workdir,
            env={**os.environ, **self.env},
            stdin=nowhere,
            stdout=nowhere,
            stderr=nowhere,
            start_new_session=True,
        )
        return {
            "process": processes.identify(launcher.pid),
            "container": None,
            "image": None,
            "workdir": workdir,
        }


class Container:
    def __init__(self, launch: Launch, image: Json | None) -> None:
        request, job, folder = launch.request, launch.job, launch.folder
        self.launch, self.name = launch, containers.container_name(request)
        self.home = f"{store_path(request)}/home"
        self.image = image or containers.inspect_image(job["image"])
        user = user_name(os.geteuid())
        self.env = {"HOME": self.home, "USER": user, **launch.env}
        derived = install.installed(request, job)
        if derived:
            below = {**containers.image_path_variables(derived["image"]), **self.env}
            self.env.update(install.layer_variables(derived["layer"], below))
        self.workdir = launch.workdir or (self.image or {}).get("workdir") or self.home
        # Our folders have the same paths inside as outside, so a path in a log means one thing.
        mounts = [
            *job["mounts"],
            *({"source": path, "target": path} for path in self._writable_folders()),
            {"source": launch.library, "target": launch.library, "read_only": True},
            *(
                {"source": f"{folder.control}/{name}", "target": f"/etc/{name}", "read_only": True}
                for name in ("passwd", "group", "hosts")
                if all(mount["target"] != f"/etc/{name}" for mount in job["mounts"])
            ),
        ]
        env_options, self.hidden_env = containers.env_options(self.env)
        has_rdma = bool(network.rdma_adapters()) and os.path.isdir("/dev/infiniband")
        # What follows `docker run`, up to the image.
        self.arguments = [
            *(f"--name={self.name}", f"--workdir={self.workdir}"),
            *(f"--label=bpfkit.owner={user}", f"--label=bpfkit.run={folder.run}"),
            *containers.user_options(),
            *containers.resource_options(job, launch.gpus, has_rdma),
            *containers.mount_options(mounts),
            *env_options,
            derived.get("image") or job["image"],
        ]
        self.command = Command(["docker", "run", "--detach", *self.arguments, *launch.argv])

    def _writable_folders(self) -> list[str]:
        folder = self.launch.folder
        return [self.home, folder.out, folder.control, folder.work, folder.checkpoint]

    def write_etc(self) -> None:
        request, control = self.launch.request, self.launch.folder.control
        containers.write_accounts(control, store(request, "home"))
        hosts = assignment.hosts_file(
            read_text("/etc/hosts"), assignment.roster(request["peers"]), request["peers"]
        )
        write_file(f"{control}/hosts", hosts, 0o644)

    def start(self) -> Json:
        self.write_etc()
        try:
            containers.docker(*self.command.argv[1:], env=self.hidden_env)
            pid = containers.container_state(self.name)["Pid"]
        except Problem:
            containers.remove(self.name)
            raise
        return {
            "process": processes.identify(pid),
            "container": self.name,
            "image": self.image,
            "workdir": self.workdir,
        }
