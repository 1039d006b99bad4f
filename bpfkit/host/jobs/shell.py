"""Writes the script that gives a person a shell where the job would run, and clears up after them."""

from __future__ import annotations

import os
import shlex

from bpfkit.host import topology
from bpfkit.host.base import Command, Json, write_file
from bpfkit.host.execute import Place, inside_run
from bpfkit.host.jobs import containers, runtimes, start
from bpfkit.host.jobs.folders import RunFolder, store, store_path
from bpfkit.host.jobs.spec import job_of

_SHELL = ["sh", "-c", 'exec "$(command -v bash || echo sh)"']


def prepare_shell(request: Json) -> Json:
    """`session` names a scratch folder. With `run` the shell joins that run, and else it is the job's."""
    folder = RunFolder(request, request["session"])
    interactive = ["--interactive", *(["--tty"] if request["has_terminal"] else [])]
    if not request["dry_run"]:
        store(request, os.path.relpath(folder.path, store_path(request)))
    container, notes = None, []
    try:
        if request["run"]:
            place = inside_run(request, interactive)
        else:
            place, container = _like_the_job({**request, "run": folder.run}, folder, interactive)
            if request["job"].get("tree"):
                notes = ["the working folder is a copy, and goes when the shell ends; keep files in $HOME"]
    except BaseException:
        _remove(folder)
        raise
    script = f"{folder.path}/enter"
    if not request["dry_run"]:
        write_file(script, _script(place, container, os.path.dirname(folder.path)))
    return {"script": script, "commands": [str(Command([*place.prefix, *_SHELL]))], "notes": notes}


def _like_the_job(request: Json, folder: RunFolder, interactive: list[str]) -> tuple[Place, str | None]:
    job, checked = job_of(request), topology.own_probe(request)
    launch = start.launch_of(request, job, folder, [gpu["index"] for gpu in checked["gpus"]])
    launch.env["BPFKIT_OUT"] = folder.out
    del launch.env["BPFKIT_RUN"]
    in_docker = job["runtime"] == "docker"
    if not in_docker:
        below = os.environ.copy()
    else:
        below = containers.image_path_variables(checked["image"]["id"]) if checked["image"] else {}
    launch.env["PYTHONPATH"] = ":".join(
        filter(None, (launch.library, {**below, **job["env"]}.get("PYTHONPATH")))
    )
    if not request["dry_run"]:
        start.lay_out_files(launch)
    if not in_docker:
        return Place([], launch.workdir, runtimes.Process(launch).env), None
    container = runtimes.Container(launch, checked["image"])
    if not request["dry_run"]:
        container.write_etc()
    run = ["docker", "run", "--rm", *interactive, *container.arguments]
    return Place(run, None, container.hidden_env), container.name


def _script(place: Place, container: str | None, scratch: str) -> str:
    removals = [["docker", "rm", "--force", container]] if container else []
    clear_up = "; ".join(map(shlex.join, [*removals, ["rm", "-rf", scratch]]))
    shell = shlex.join([*place.prefix, *_SHELL])
    return "\n".join(
        [
            f"trap {shlex.quote(f'{{ {clear_up}; }} >/dev/null 2>&1')} EXIT",
            "trap 'exit 129' HUP TERM",
            *(f"export {name}={shlex.quote(value)}" for name, value in place.env.items()),
            f"cd {shlex.quote(place.folder) if place.folder else ''} || exit",
            # Docker outlasts a lost terminal, and a trap waits for a command in the foreground.
            f"exec 3<&0; {shell} <&3 & wait $!" if place.prefix else shell,
            "",
        ]
    )


def _remove(folder: RunFolder) -> None:
    import shutil

    shutil.rmtree(os.path.dirname(folder.path), ignore_errors=True)
