"""OpenSSH command lines. Every command to a host, Ansible's too, shares one master connection."""

import hashlib
import os
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from bpfkit.config.host import Host
from bpfkit.errors import BpfkitError
from bpfkit.host.base import Problem, own_folder

_OPTIONS = {
    "ControlMaster": "auto",
    "ControlPersist": "600",
    "ServerAliveInterval": "3",
    "ServerAliveCountMax": "4",
    # What a user's config sets up for their own shells would break a piped program.
    "RemoteCommand": "none",
    "ClearAllForwardings": "yes",
    "ForwardX11": "no",
}
_CONNECT_WITHIN_S = 10
_NEEDS_A_PERSON = ("Host key verification failed", "Permission denied")


def private_folder() -> Path:
    """Under /tmp, since a Mac's temporary folder is too long a path for a socket."""
    try:
        return Path(own_folder(f"/tmp/bpfkit-ssh-{os.getuid()}", 0o700))
    except Problem as problem:
        raise BpfkitError(str(problem)) from None


def control_path(host: Host) -> Path:
    """Editing an ssh config retires the masters that it made: an alias may now be another machine."""
    edited = []
    for file in (os.path.expanduser("~/.ssh/config"), *filter(os.path.isabs, host.ssh_args)):
        with suppress(OSError):
            edited.append(os.stat(file).st_mtime_ns)
    identity = repr((destination(host), host.user, host.port, host.ssh_args, edited))
    return private_folder() / hashlib.sha256(identity.encode()).hexdigest()[:20]


def destination(host: Host) -> str:
    return host.address or host.name


def login_options(host: Host) -> list[str]:
    """What the user would type themselves."""
    return [
        *(["-l", host.user] if host.user else []),
        *(["-p", str(host.port)] if host.port else []),
        *host.ssh_args,
    ]


def shared_options(host: Host) -> list[str]:
    options = {"ControlPath": control_path(host), **_OPTIONS}
    return [word for name, value in options.items() for word in ("-o", f"{name}={value}")]


def command(host: Host, remote: str, *, terminal: bool = False) -> list[str]:
    mode = ["-t"] if terminal else ["-T", "-o", "BatchMode=yes"]
    options = [*mode, *shared_options(host), *login_options(host), *_connect_timeout(host)]
    return ["ssh", *options, "--", destination(host), remote]


def _connect_timeout(host: Host) -> list[str]:
    """Ours, unless a new login is due and the user's config has one, as for a slow tunnel."""
    if not control_path(host).exists():
        argv = ["ssh", "-G", *login_options(host), "--", destination(host)]
        settings = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True).stdout
        if re.search(rb"^connecttimeout \d", settings, re.M):
            return []
    return ["-o", f"ConnectTimeout={_CONNECT_WITHIN_S}"]


def tell_master(host: Host, verb: str, *options: str) -> subprocess.CompletedProcess[str]:
    """With no config: its forwardings would be opened too, or ClearAllForwardings would drop ours."""
    argv = ["ssh", "-F", os.devnull, "-S", str(control_path(host)), "-O", verb, *options, "--"]
    return subprocess.run(
        [*argv, destination(host)], stdin=subprocess.DEVNULL, capture_output=True, text=True
    )


def needs_a_person(said: str) -> bool:
    return any(words in said for words in _NEEDS_A_PERSON) and "IDENTIFICATION HAS CHANGED" not in said


def log_in_by_hand(host: Host) -> bool:
    """Open the master on this terminal, where ssh can ask about a host key, passphrase or second factor."""
    if not sys.stdin.isatty():
        return False
    argv = ["ssh", "-T", *shared_options(host), *login_options(host), "--", destination(host), "true"]
    return subprocess.run(argv, stdout=subprocess.DEVNULL).returncode == 0


def explain(host: Host, said: str) -> str:
    by_hand = shlex.join(["ssh", *login_options(host), destination(host)])
    if "IDENTIFICATION HAS CHANGED" in said:
        return f"its host key has changed; find out why, then run `{by_hand}` for the way to replace it"
    if "Host key verification failed" in said:
        return f"its host key is not known; run `{by_hand}` once, and check the key that it shows"
    if "Permission denied" in said:
        return f"`{by_hand}` was refused; unlock your key with ssh-add, or install it with `bpfkit authorize`"
    last = said.splitlines()[-1] if said else "the connection was lost"
    return f"cannot be reached ({last}); try `{by_hand}`"
