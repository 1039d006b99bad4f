"""Runs a job's `install:` once on each host, and remembers it for the project's later runs."""

from __future__ import annotations

import hashlib
import os
import shutil
from typing import TYPE_CHECKING

from bpfkit.common import defaults
from bpfkit.common.files import read_json, write_file, write_json
from bpfkit.host.jobs import layer, trees
from bpfkit.host.jobs.folders import store, store_path
from bpfkit.host.jobs.spec import HostJob, job_on
from bpfkit.host.runtimes import RUNTIMES, Installation

if TYPE_CHECKING:
    from bpfkit.protocol.hosts import HostSettings, Image, Outcome
    from bpfkit.protocol.jobs import InstallRecord, InstallSpec, JobRequest

_NOTHING_NAMED = "there is no `install:` and no requirements.txt"


def install_job(host: HostSettings, request: JobRequest) -> Outcome:
    import tempfile

    job = job_on(host, request["job"])
    if not job.install:
        return _drop_install(host, job, dry_run=bool(request.get("dry_run")))
    runtime = RUNTIMES[job.runtime]
    image, before = runtime.surroundings(job).image, installed(host, job)
    if before and (before["digest"], before["base"]) == (_digest_of(job), _id_of(image)):
        return {"changed": False, "notes": ["the install is up to date"]}
    name = f"{_key(host, job)}-{os.urandom(3).hex()}"
    folder = runtime.layer_folder(host, name)
    if request.get("dry_run"):
        return {"changed": True, "commands": [layer.script(job.install, folder, "requirements.txt")]}

    scratch = tempfile.mkdtemp(dir=store(host, "installs"))
    try:
        trees.copy_out(host, job.tree or {}, f"{scratch}/work")
        requirements = _place_requirements(job, job.install, f"{scratch}/work")
        write_file(f"{scratch}/install.sh", layer.script(job.install, folder, requirements))
        tag = runtime.install(Installation(job, image, name, scratch, job.cwd or f"{scratch}/work", folder))
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    record: InstallRecord = {
        "format": 1,
        "digest": _digest_of(job),
        "base": _id_of(image),
        "layer": folder,
        "image": tag,
    }
    write_json(_record_file(host, job), record)
    if before:
        runtime.discard(before)
    return {"changed": True, "notes": [f"installed into {tag or folder}"]}


def _drop_install(host: HostSettings, job: HostJob, *, dry_run: bool) -> Outcome:
    """Bring the host in line with a project that has nothing to install."""
    before = installed(host, job)
    if not before:
        return {"changed": False, "notes": [f"nothing to install: {_NOTHING_NAMED}"]}
    if dry_run:
        return {"changed": True, "commands": [f"rm {_record_file(host, job)}"]}
    os.unlink(_record_file(host, job))
    RUNTIMES[job.runtime].discard(before)
    return {"changed": True, "notes": [f"dropped the earlier install, as {_NOTHING_NAMED}"]}


def installed(host: HostSettings, job: HostJob) -> InstallRecord | None:
    """Find this project's last install here, if it is still there."""
    record: InstallRecord | None = read_json(_record_file(host, job))
    return record if record and RUNTIMES[job.runtime].still_has(record) else None


def remarks(host: HostSettings, job: HostJob, image: Image | None) -> list[str]:
    """Say so if a job that starts without --install would not get what its `install:` names."""
    record = installed(host, job)
    if not record:
        is_declared = job.install and not job.install.get("implied")
        return ["`install:` has not been run here; add --install to run it"] if is_declared else []
    if not job.install:
        return [f"{_NOTHING_NAMED}, but an earlier install is still used; add --install once to drop it"]
    if record["digest"] != _digest_of(job):
        source = "requirements.txt" if job.install.get("implied") else "`install:`"
        return [f"{source} has changed since the install, and the old one is used; add --install to redo it"]
    if record["base"] != _id_of(image):
        return ["the image has changed since the install, and the old one is used; add --install to redo it"]
    return []


def _place_requirements(job: HostJob, install: InstallSpec, work: str) -> str:
    """Find or write the requirements file. In its own place, it can name others beside it."""
    own_place = install.get("requirements_path")
    if job.cwd and own_place:
        return f"{job.cwd}/{own_place}"
    path = f"{work}/{own_place}" if job.tree and own_place else f"{work}/requirements.txt"
    if install.get("requirements"):
        write_file(path, install["requirements"], 0o644)
    return path


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _digest_of(job: HostJob) -> str:
    return _digest(sorted((job.install or {}).items()))


def _id_of(image: Image | None) -> str | None:
    return image["id"] if image else None


def _key(host: HostSettings, job: HostJob) -> str:
    if not RUNTIMES[job.runtime].is_container:
        base = job.runtime
    else:  # one name is another image in each runtime
        base = job.image if job.runtime == defaults.RUNTIME else f"{job.runtime} {job.image}"
    # Slurm gives other hosts each time.
    is_for_any_host = host.get("slurm") and RUNTIMES[job.runtime].installs_in_store
    return _digest(job.project, base, None if is_for_any_host else host["name"])


def _record_file(host: HostSettings, job: HostJob) -> str:
    return f"{store_path(host)}/installs/{_key(host, job)}.json"
