"""The Docker runtime, through the `docker` command so that the user's contexts and logins apply."""

from __future__ import annotations

import grp
import json
import os
import re
from typing import Sequence

from bpfkit.host import channel
from bpfkit.host.base import BadInput, Command, Json, Problem, attempt, require, user_name, which, write_file
from bpfkit.host.jobs.spec import job_of

# These would change the `docker` command itself, so they go on its command line; all others go through its
# environment, where `ps` does not show their values.
_READ_BY_DOCKER = re.compile(r"PATH|HOME|LC_ALL|(DOCKER|LD|XDG|SSL)_\w+|SSH_AUTH_SOCK|GODEBUG|(?i:\w+_PROXY)")


def docker(*arguments: str, env: dict[str, str] | None = None, timeout_s: float = 120) -> str:
    if not which("docker"):
        raise Problem("Docker is not installed; install it, or use --runtime process")
    output = attempt(["docker", *arguments], env=env, timeout_s=timeout_s)
    if output.code or "Limitation discarded" in output.err:
        raise explain(output.err.strip() or output.text)
    return output.out.strip()


def explain(said: str) -> Problem:
    if "permission denied" in said and "docker.sock" in said:
        user = user_name(os.geteuid())
        return Problem(
            f"{user} may not use Docker; ask for `sudo usermod -aG docker {user}` and log in afresh "
            "with `bpfkit doctor`, or use --runtime process"
        )
    if "Cannot connect to the Docker daemon" in said or "failed to connect to the docker API" in said:
        return Problem(
            "Docker is not running; start it with `sudo systemctl start docker`, or use --runtime process"
        )
    if "could not select device driver" in said:
        return Problem(
            "Docker cannot hand out GPUs; install the NVIDIA Container Toolkit, and restart Docker"
        )
    if "invalid reference format" in said:
        return BadInput(f"that is not the name of an image ({said.splitlines()[0]})")
    return Problem(f"docker: {said}")


def refuse_rootless() -> None:
    """Its containers have neither the host's network nor the user's id."""
    may_be = os.path.exists(f"/run/user/{os.geteuid()}/docker.sock")
    if may_be and "rootless" in docker("info", "--format", "{{.SecurityOptions}}"):
        raise BadInput("rootless Docker cannot give a job the host's network; use --runtime process")


def inspect_image(name: str) -> Json | None:
    try:
        image = json.loads(docker("image", "inspect", "--", name))[0]
    except Problem as problem:
        if "no such image" in str(problem).lower():
            return None
        raise
    digests = image.get("RepoDigests") or [None]
    return {
        "name": name,
        "id": image["Id"],
        "digest": digests[0],
        "workdir": image["Config"].get("WorkingDir"),
    }


def image_path_variables(image_id: str) -> dict[str, str]:
    listed = json.loads(docker("image", "inspect", "--format", "{{json .Config.Env}}", image_id)) or []
    return {
        name: value for name, _, value in (v.partition("=") for v in listed) if name in ("PATH", "PYTHONPATH")
    }


def pull_image(request: Json) -> Json:
    import subprocess

    job = job_of(request)
    if job["runtime"] != "docker" or inspect_image(job["image"]):
        return {"changed": False}
    command = [require("docker"), "pull", "--", job["image"]]
    if request.get("dry_run"):
        return {"changed": True, "commands": [str(Command(command))]}
    layers: dict[str, bool] = {}
    line = ""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as pull:
        for line in pull.stdout or []:
            layer = re.match(r"([0-9a-f]{12}): (.*)", line)
            if layer:
                layers[layer[1]] = layer[2] in ("Pull complete", "Already exists")
                channel.send_event(done=sum(layers.values()), total=len(layers))
    if pull.returncode:
        raise BadInput(
            f"the image {job['image']} is not here and could not be pulled ({line.strip()}); "
            "check its name, or ship it with `bpfkit image push`"
        )
    return {"changed": True}


def container_name(request: Json) -> str:
    return re.sub(r"[^\w.-]", "_", f"bpfkit-{request['run']}-{request['host']['name']}", flags=re.A)


def mount_options(mounts: Sequence[Json]) -> list[str]:
    def quoted(field: str) -> str:  # the value is a line of CSV
        return '"' + field.replace('"', '""') + '"' if re.search('[,"]', field) else field

    return [
        f"--mount=type=bind,{quoted('src=' + m['source'])},{quoted('dst=' + m['target'])}"
        + (",readonly" if m.get("read_only") else "")
        for m in mounts
    ]


def env_options(env: dict[str, str]) -> tuple[list[str], dict[str, str]]:
    """Options for `docker`, and the environment that it must be given."""
    hidden = {name: value for name, value in env.items() if not _READ_BY_DOCKER.fullmatch(name)}
    return [f"--env={name}" if name in hidden else f"--env={name}={env[name]}" for name in env], hidden


def user_options() -> list[str]:
    groups = sorted(set(os.getgroups()) - {os.getegid()})
    return [f"--user={os.geteuid()}:{os.getegid()}", *(f"--group-add={gid}" for gid in groups)]


def resource_options(job: Json, gpus: list[int], has_rdma: bool) -> list[str]:
    options = ["--network=host", "--init", f"--shm-size={job['shm_bytes']}", "--cap-add=SYS_NICE"]
    if gpus:  # without the inner quotes, Docker splits the list at its commas
        options.append(f'--gpus="device={",".join(map(str, gpus))}"')
    if gpus or has_rdma:
        options.append("--ulimit=memlock=-1")
    if has_rdma:
        options += ["--device=/dev/infiniband", "--cap-add=IPC_LOCK"]
    if job["cpus"]:
        options.append(f"--cpus={job['cpus']:g}")
    if job["memory_bytes"]:
        options += [f"--memory={job['memory_bytes']}", f"--memory-swap={job['memory_bytes']}"]
    return options


def write_accounts(folder: str, home: str) -> None:
    """Without an entry for its user, getpass raises and ssh refuses to run."""

    def group_name(gid: int) -> str:
        try:
            return grp.getgrgid(gid).gr_name
        except KeyError:
            return f"gid{gid}"

    uid, gid = os.geteuid(), os.getegid()
    user = user_name(uid)
    users = [f"{user}:x:{uid}:{gid}::{home}:/bin/sh", *(["root:x:0:0::/root:/bin/sh"] if uid else [])]
    users += [f"{name}:x:65534:65534::/nonexistent:/bin/false" for name in ("nobody", "sshd")]
    groups = {0: "root:x:0:", 65534: "nogroup:x:65534:"}
    groups.update({number: f"{group_name(number)}:x:{number}:{user}" for number in {gid, *os.getgroups()}})
    write_file(f"{folder}/passwd", "\n".join(users) + "\n", 0o644)
    write_file(f"{folder}/group", "\n".join(groups.values()) + "\n", 0o644)


def container_state(name: str) -> Json:
    state: Json = json.loads(docker("container", "inspect", "--format", "{{json .State}}", name))
    return state


def remove(name: str) -> None:
    attempt(["docker", "rm", "--force", "--volumes", name])


def last_output(name: str) -> str:
    """What came before the launcher took over, such as an entry point's complaint."""
    return attempt(["docker", "logs", "--tail=20", name]).text
