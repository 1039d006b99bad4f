"""A job as it applies to this host: the job's own values, then the host's, then the defaults."""

from __future__ import annotations

import os

from bpfkit.host.base import Json

DEFAULTS: Json = {
    "command": ["python", "-m", "bpfkit.job.workloads.train"],
    "background": [],
    "runtime": "docker",
    "launch": "per-gpu",
    "servers": 1,
    "image": "pytorch/pytorch:2.7.1-cuda12.6-cudnn9-runtime",
    "gpus": None,
    "nproc": None,
    "cpus": None,
    "memory_bytes": None,
    "shm_bytes": 8 << 30,
    "port": None,
    "backend": None,
    "profiler": None,
    "profile_steps": 5,
    "steps": None,
    "warmup": 5,
    "batch_size": None,
    "tree": None,  # the working folder's files, which `trees.py` has been sent
    "cwd": None,  # or a folder that is on the host already
    "install": None,
    "project": "default",  # whose install to use
    "manual": False,
    "sockets_only": False,
    "data_adapters_only": False,  # also with no mlnx limit here, so that the hardware is the same
    "lease_s": None,
    "checkpoint": None,  # files to resume from, like `tree`
    "stop_grace_s": 30,
}


def job_of(request: Json) -> Json:
    host, job = request["host"], request["job"]
    merged = {
        **DEFAULTS,
        **{key: value for given in (host, job) for key, value in given.items() if value is not None},
    }
    mounts = {
        mount["target"]: mount for mount in map(_mount, [*host.get("mounts", []), *job.get("mounts", [])])
    }
    env = {name: str(value) for name, value in {**host.get("env", {}), **job.get("env", {})}.items()}
    return {
        **merged,
        "mounts": list(mounts.values()),
        "env": env,
        "command": list(map(str, merged["command"])),
    }


def _mount(given: Json | str) -> Json:
    if isinstance(given, str):  # as a plain playbook's variables have it
        *paths, mode = given.split(":") if given.endswith((":ro", ":rw")) else (*given.split(":"), "rw")
        given = {"source": paths[0], "target": paths[-1], "read_only": mode == "ro"}
    return {
        "source": os.path.expanduser(given["source"]),
        "target": os.path.expanduser(given["target"]),
        "read_only": given.get("read_only", False),
    }
