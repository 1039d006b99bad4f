"""A job's `install:`, done once per host into a derived image, or a virtual environment for processes."""

from __future__ import annotations

import hashlib
import os
import shlex
from contextlib import suppress

from bpfkit.host.base import Json, Output, Problem, attempt, read_json, write_file, write_json
from bpfkit.host.jobs import containers
from bpfkit.host.jobs.folders import store, store_path
from bpfkit.host.jobs.spec import job_of

_IN_IMAGE = "/opt/bpfkit-env"
_TIMEOUT_S = 4 * 3600
# A layer over the job's own Python, which may be a virtual environment itself, or read-only.
_MAKE_LAYER = """\
set -e
base=$(command -v python || command -v python3) || { echo "there is no python on the PATH"; exit 1; }
"$base" -m venv --without-pip "$LAYER"
site=$("$LAYER/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
"$base" -c 'import site
folders = site.getsitepackages() + [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE)
for folder in folders: print("import site; site.addsitedir(%r)" % folder)' > "$site/base.pth"
ln -s "$site" "$LAYER/site"
for name in pip pip3; do
    printf '#!/bin/sh\\nexec "$(dirname "$0")/python" -m pip "$@"\\n' > "$LAYER/bin/$name"
    chmod +x "$LAYER/bin/$name"
done
export PATH="$LAYER/bin:$PATH" PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_CACHE_DIR=1
"""


def script(install: Json, layer: str, requirements_file: str) -> str:
    packages = [*(["-r", requirements_file] if install.get("requirements") else []), *install.get("pip", [])]
    steps = [shlex.join(["pip", "install", *packages])] if packages else []
    steps += [shlex.join(["sh", "-ec", step]) for step in install.get("shell", [])]
    return "\n".join([f"LAYER={shlex.quote(layer)}", _MAKE_LAYER, *steps, ""])


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _wanted(job: Json, image: Json | None) -> Json:
    return {"digest": _digest(sorted((job["install"] or {}).items())), "base": image["id"] if image else None}


def _record_file(request: Json, job: Json) -> str:
    base = job["image"] if job["runtime"] == "docker" else "process"
    return f"{store_path(request)}/installs/{_digest(job['project'], base, request['host']['name'])}.json"


def installed(request: Json, job: Json) -> Json:
    """This project's last install here, if it is still there: its `layer`, and its `image` under Docker."""
    record = read_json(_record_file(request, job))
    if record and (
        containers.inspect_image(record["image"]) if record["image"] else os.path.isdir(record["layer"])
    ):
        return record
    return {}


def remarks(request: Json, job: Json, image: Json | None) -> list[str]:
    record, wanted = installed(request, job), _wanted(job, image)
    if not record:
        declared = job["install"] and not job["install"].get("implied")
        return ["`install:` has not been run here; add --install to run it"] if declared else []
    if record["digest"] != wanted["digest"]:
        return [
            "`install:` has changed since it was run, and the old install is used; add --install to redo it"
        ]
    if record["base"] != wanted["base"]:
        return ["the image has changed since the install, and the old one is used; add --install to redo it"]
    return []


def install_job(request: Json) -> Json:
    import shutil
    import tempfile

    from bpfkit.host.jobs import trees

    job = job_of(request)
    if not job["install"]:
        return {"changed": False, "notes": ["there is nothing to install"]}
    image = containers.inspect_image(job["image"]) if job["runtime"] == "docker" else None
    wanted, before = _wanted(job, image), installed(request, job)
    if wanted.items() <= before.items():
        return {"changed": False, "notes": ["the install is up to date"]}
    record_file = _record_file(request, job)
    name = f"{os.path.basename(record_file)[:-5]}-{os.urandom(3).hex()}"
    layer = _IN_IMAGE if job["runtime"] == "docker" else f"{store_path(request)}/installs/{name}"
    if request.get("dry_run"):
        return {"changed": True, "commands": [script(job["install"], layer, "requirements.txt")]}

    scratch = tempfile.mkdtemp(dir=store(request, "installs"))
    try:
        trees.copy_out(request, job["tree"] or {}, f"{scratch}/work")
        # In its own place, a requirements file can name others beside it.
        name_there = job["install"].get("requirements_path")
        if job["cwd"] and name_there:
            requirements = f"{job['cwd']}/{name_there}"
        else:
            requirements = f"{scratch}/work/{(job['tree'] and name_there) or 'requirements.txt'}"
            if job["install"].get("requirements"):
                write_file(requirements, job["install"]["requirements"], 0o644)
        write_file(f"{scratch}/install.sh", script(job["install"], layer, requirements))
        tag = _into_image(job, image, scratch, name) if image else _into_folder(job, scratch, layer)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    write_json(record_file, {"format": 1, **wanted, "layer": layer, "image": tag})
    if before.get("image"):
        with suppress(Problem):  # a running job may still need it
            containers.docker("image", "rm", before["image"])
    return {"changed": True, "notes": [f"installed into {tag or layer}"]}


def _into_folder(job: Json, scratch: str, layer: str) -> str | None:
    import shutil

    folder = job["cwd"] or f"{scratch}/work"
    command = ["sh", "-c", 'cd "$1" && exec sh "$2" 2>&1', "sh", folder, f"{scratch}/install.sh"]
    output = attempt(command, env=job["env"], timeout_s=_TIMEOUT_S)
    if output.code:
        shutil.rmtree(layer, ignore_errors=True)
    _check(output)
    return None


def _into_image(job: Json, image: Json, scratch: str, name: str) -> str:
    """By run and commit, because a build could not see the job's mounts."""
    container, tag = f"bpfkit-install-{name}", f"bpfkit-install:{name}"
    # Sourced from a file, as variables given to Docker would be committed with the image.
    write_file(f"{scratch}/env.sh", "".join(f"export {k}={shlex.quote(v)}\n" for k, v in job["env"].items()))
    mounts = containers.mount_options([*job["mounts"], {"source": scratch, "target": scratch}])
    owner = f"{os.geteuid()}:{os.getegid()}"
    steps = f'. "$1/env.sh"; sh "$1/install.sh" 2>&1; code=$?; chown -R {owner} "$1"; exit $code'
    workdir = job["cwd"] or f"{scratch}/work"
    options = [f"--name={container}", "--network=host", "--user=0:0", *mounts]
    try:
        command = ["sh", "-c", f'cd "$2"; {steps}', "sh", scratch, workdir]
        _check(attempt(["docker", "run", *options, image["id"], *command], timeout_s=_TIMEOUT_S))
        containers.docker("commit", '--change=CMD ["sh"]', container, tag, timeout_s=_TIMEOUT_S)
    finally:
        containers.remove(container)
    return tag


def _check(output: Output) -> None:
    if output.code:
        tail = "\n".join(f"  {line}" for line in output.text.splitlines()[-12:])
        raise Problem(f"the install failed with exit code {output.code}, and nothing of it was kept:\n{tail}")


def layer_variables(layer: str, below: dict[str, str]) -> dict[str, str]:
    """PYTHONPATH too, because scripts such as torchrun name the base Python in their first line."""
    added = {"PATH": f"{layer}/bin", "PYTHONPATH": f"{layer}/site"}
    return {name: f"{folder}:{below[name]}" if below.get(name) else folder for name, folder in added.items()}
