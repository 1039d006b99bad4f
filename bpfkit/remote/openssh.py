"""OpenSSH's options, settings and complaints, for the ssh transport and for `authorize`."""

import hashlib
import os
import shlex
import subprocess
from contextlib import suppress
from pathlib import Path

from bpfkit.common.files import own_folder
from bpfkit.config.host import Host
from bpfkit.errors import BpfkitError, Problem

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
_NEEDS_A_PERSON = ("Host key verification failed", "Permission denied")
_MASTER_ANSWERS_WITHIN_S = 10


def private_folder() -> Path:
    """Make the folder for sockets and requests. It is under /tmp, since a Mac's own is too long a path."""
    try:
        return Path(own_folder(f"/tmp/bpfkit-ssh-{os.getuid()}", 0o700))
    except Problem as problem:
        raise BpfkitError(str(problem)) from None


def control_path(host: Host) -> Path:
    """Name a host's master connection. Editing an ssh config retires it: an alias may have moved."""
    edited = []
    for file in (os.path.expanduser("~/.ssh/config"), *filter(os.path.isabs, host.ssh_args)):
        with suppress(OSError):
            edited.append(os.stat(file).st_mtime_ns)
    identity = repr((destination(host), host.user, host.port, host.ssh_args, edited))
    return private_folder() / hashlib.sha256(identity.encode()).hexdigest()[:20]


def destination(host: Host) -> str:
    return host.address or host.name


def login_options(host: Host) -> list[str]:
    """List the options that the user would type themselves."""
    options = []
    if host.user:
        options += ["-l", host.user]
    if host.port:
        options += ["-p", str(host.port)]
    return [*options, *host.ssh_args]


def shared_options(host: Host) -> list[str]:
    options = {"ControlPath": control_path(host), **_OPTIONS}
    return [word for name, value in options.items() for word in ("-o", f"{name}={value}")]


def fresh_login(host: Host, *options: str) -> list[str]:
    """Write a login of its own, which rides on no master and opens none of the config's forwardings."""
    fresh = ("-o", "ControlPath=none", "-o", "RemoteCommand=none", "-o", "ClearAllForwardings=yes")
    return ["ssh", *options, *fresh, *login_options(host), "--", destination(host)]


def read_settings(host: Host) -> dict[str, list[str]]:
    """Ask ssh how it would reach a host, so that the Include and Match of the user's config just work."""
    done = subprocess.run(fresh_login(host, "-G"), stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise Problem(f"ssh cannot read its settings: {done.stderr.strip()}")
    settings: dict[str, list[str]] = {}
    for line in done.stdout.splitlines():
        name, _, value = line.partition(" ")
        settings.setdefault(name, []).append(value)
    return settings


def tell_master(host: Host, verb: str, *options: str) -> subprocess.CompletedProcess[str]:
    """Send the master a request. With a config, its forwardings would open too, or ours be cleared."""
    argv = ["ssh", "-F", os.devnull, "-S", str(control_path(host)), "-O", verb, *options, "--"]
    argv.append(destination(host))
    try:
        return subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_MASTER_ANSWERS_WITHIN_S
        )
    except subprocess.TimeoutExpired:
        control_path(host).unlink(missing_ok=True)
        return subprocess.CompletedProcess(argv, 1, "", "the master connection does not answer")


def needs_a_person(said: str) -> bool:
    return any(words in said for words in _NEEDS_A_PERSON) and "IDENTIFICATION HAS CHANGED" not in said


def explain(host: Host, said: str) -> tuple[str, str]:
    """Turn ssh's complaint into what was found, and the next step."""
    by_hand = shlex.join(["ssh", *login_options(host), destination(host)])
    if "IDENTIFICATION HAS CHANGED" in said:
        return "its host key has changed", f"find out why, then run `{by_hand}` for the way to replace it"
    if "Host key verification failed" in said:
        return "its host key is not known", f"run `{by_hand}` once, and check the key that it shows"
    if "Permission denied" in said:
        return (
            f"`{by_hand}` was refused",
            "unlock your key with ssh-add, or install it with `bpfkit authorize`",
        )
    last = said.splitlines()[-1] if said else "the connection was lost"
    return f"cannot be reached ({last})", f"try `{by_hand}`"
