"""Writes the script that gives a person a shell where the job would run, and clears up after them."""

from __future__ import annotations

import os
import shlex
import shutil
from typing import TYPE_CHECKING

from bpfkit.common.files import write_file
from bpfkit.host.execute import inside_run
from bpfkit.host.jobs import start
from bpfkit.host.jobs.folders import RunFolder
from bpfkit.host.runtimes import RUNTIMES, Entering, Place

if TYPE_CHECKING:
    from bpfkit.protocol.admin import PreparedShell, ShellRequest
    from bpfkit.protocol.hosts import HostSettings

_SHELL = ["sh", "-c", 'exec "$(command -v bash || echo sh)"']
# The host's .bashrc would put the host's modules and conda in front of the image's programs.
_BARE_SHELL = ["sh", "-c", "command -v bash >/dev/null && exec bash --norc; exec sh"]


def prepare_shell(host: HostSettings, request: ShellRequest) -> PreparedShell:
    folder = RunFolder(host, request["session"])
    scratch, script = os.path.dirname(folder.path), f"{folder.path}/enter"
    if not request["dry_run"]:
        folder.make()
    try:
        if "run" in request:
            how = Entering(interactive=True, terminal=request["has_terminal"])
            place = inside_run(host, request["run"], how)
        else:
            place = _like_the_job(host, request)
    except BaseException:
        shutil.rmtree(scratch, ignore_errors=True)
        raise
    if not request["dry_run"]:
        write_file(script, _script(place, scratch))
    notes = []
    if "like" in request and request["like"]["job"].get("tree"):
        notes.append("the working folder is a copy, and goes when the shell ends; keep files in $HOME")
    return {"script": script, "commands": [_shell_in(place)], "notes": notes}


def _like_the_job(host: HostSettings, request: ShellRequest) -> Place:
    launch = start.launch_of(host, request["like"])
    runtime = RUNTIMES[launch.job.runtime]
    below = {**runtime.surroundings(launch.job).variables, **launch.job.env}
    launch.env["PYTHONPATH"] = ":".join(filter(None, (launch.library, below.get("PYTHONPATH"))))
    launch.env["BPFKIT_OUT"] = launch.folder.out
    del launch.env["BPFKIT_RUN"]
    if not request["dry_run"]:
        start.lay_out_files(launch, request["like"]["library"])
    return runtime.shell_place(launch, terminal=request["has_terminal"], dry_run=request["dry_run"])


def _shell_in(place: Place) -> str:
    return shlex.join([*place.prefix, *(_BARE_SHELL if place.has_hosts_home else _SHELL)])


def _script(place: Place, scratch: str) -> str:
    removals = filter(None, [place.removal, ["rm", "-rf", scratch]])
    clear_up = "{ " + "; ".join(map(shlex.join, removals)) + "; } >/dev/null 2>&1"
    shell = _shell_in(place)
    if place.prefix and not place.has_hosts_home:
        # A container outlasts a lost terminal, and a trap waits for a command in the foreground.
        shell = f"exec 3<&0; {shell} <&3 & wait $!"
    lines = [
        f"trap {shlex.quote(clear_up)} EXIT",
        "trap 'exit 129' HUP TERM",
        *(f"export {name}={shlex.quote(value)}" for name, value in place.env.items()),
        f"cd {shlex.quote(place.folder) if place.folder else ''} || exit",
        shell,
    ]
    return "\n".join(lines) + "\n"
