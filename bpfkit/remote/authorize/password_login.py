"""A login by password, with Fabric. OpenSSH judges the host key first, and Fabric accepts only that key."""

import logging
import re
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from bpfkit.config.host import Host
from bpfkit.errors import Problem
from bpfkit.remote import openssh
from bpfkit.remote.authorize.ssh_settings import SshSettings

_PATIENCE_S = 30
_HOST_KEY_ALGORITHMS = (
    "ssh-ed25519",
    "rsa-sha2-512",
    "rsa-sha2-256",
    "ssh-rsa",
    "ecdsa-sha2-nistp256",
    "ecdsa-sha2-nistp384",
    "ecdsa-sha2-nistp521",
)


class WrongPassword(Problem):
    pass


class UnknownHostKey(Problem):
    pass


class PasswordLogin(NamedTuple):
    """A host that OpenSSH trusts, and that wants a password."""

    algorithm: str
    fingerprint: str


def try_key_login(host: Host, *, accept_new: bool = False) -> PasswordLogin | None:
    """Try to log in with no password. None if that works."""
    trust = ["-o", "StrictHostKeyChecking=accept-new"] if accept_new else []
    # In a file of its own, the log holds nothing that a jump host's ssh or a banner says.
    with tempfile.NamedTemporaryFile("r", errors="replace") as file:
        options = ["-T", "-E", file.name, "-o", "LogLevel=DEBUG1", "-o", "BatchMode=yes", *trust]
        argv = [*openssh.fresh_login(host, *options, "-o", "ConnectTimeout=10"), "true"]
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
        log = file.read()
    if "Authenticated to " in log:
        return None
    said = "\n".join(line for line in log.splitlines() if not line.startswith(("debug", "OpenSSH_")))
    if "Host key verification failed" in said and openssh.needs_a_person(said):
        found, fix = openssh.explain(host, said)
        raise UnknownHostKey(found, f"{fix}, or pass --accept-new")
    methods = re.search(r"Permission denied \((.*)\)", said)
    algorithm = re.search(r"^debug1: kex: host key algorithm: (\S+?)(-cert-\S+)?$", log, re.M)
    key = re.search(r"^debug1: Server host (?:key|certificate): \S+ (SHA256:[\w+/]+)", log, re.M)
    if not (methods and algorithm and key and openssh.needs_a_person(said)):
        proxy_said = "" if "IDENTIFICATION" in said else done.stderr.strip()
        raise Problem(*openssh.explain(host, proxy_said or said))
    if not {"password", "keyboard-interactive"} & set(methods[1].split(",")):
        raise Problem("it takes no password, and none of your keys", "send its administrator your public key")
    return PasswordLogin(algorithm[1], key[1])


def ask_about_host_key(host: Host) -> None:
    """On a terminal, let ssh show the key and record the answer. It then leaves without logging in."""
    if sys.stdin.isatty():
        argv = openssh.fresh_login(
            host, "-T", "-o", "PreferredAuthentications=none", "-o", "ConnectTimeout=10"
        )
        subprocess.run([*argv, "true"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


class _OnlyThatKey:
    """Paramiko's policy for a host that it does not know, which here is every host."""

    def __init__(self, login: PasswordLogin) -> None:
        self._door = login

    def missing_host_key(self, client: object, hostname: str, key: Any) -> None:
        if key.fingerprint != self._door.fingerprint:
            raise Problem("it showed another host key than a moment ago, so the password was not sent")


def run_with_password(
    settings: SshSettings, login: PasswordLogin, password: str, command: str
) -> tuple[int, str]:
    """Run a command, and return its exit code and output."""
    import fabric
    import paramiko

    logging.getLogger("paramiko").setLevel(logging.CRITICAL)  # it would print tracebacks from its threads
    others = [name for name in _HOST_KEY_ALGORITHMS if name != login.algorithm]
    with _tunnel(settings) as tunnel:
        connection = fabric.Connection(
            settings.address,
            settings.user,
            settings.port,
            config=fabric.Config(
                ssh_config=paramiko.SSHConfig(), lazy=True
            ),  # no file: `ssh -G` has read them
            connect_timeout=_PATIENCE_S,
            connect_kwargs={
                "password": password,
                "sock": tunnel,
                "allow_agent": False,
                "look_for_keys": False,
                "banner_timeout": _PATIENCE_S,
                "disabled_algorithms": {"keys": others},
            },
        )
        connection.client.set_missing_host_key_policy(_OnlyThatKey(login))
        try:
            done = connection.run(command, hide=True, warn=True, in_stream=False)
        except paramiko.AuthenticationException:
            raise WrongPassword(f"it refused the password of {settings.user}") from None
        except (paramiko.SSHException, OSError, EOFError) as error:
            raise Problem(f"the login by password broke off ({error or 'no reason'})", "try again") from None
        finally:
            connection.client.close()
    return done.exited, done.stdout + done.stderr


@contextmanager
def _tunnel(settings: SshSettings) -> Iterator[socket.socket | None]:
    """Open a socket through the jump host or the ProxyCommand. None where the way is direct."""
    command = settings.proxy_command
    if command is None:
        yield None
        return
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            end = theirs.fileno()
            proxy = subprocess.Popen(["sh", "-c", f"exec {command}"], stdin=end, stdout=end)
        try:
            if settings.jump_host or settings.get("proxyusefdpass") != "yes":
                yield ours
                return
            descriptors = socket.recv_fds(ours, 1, 1)[1]
            if not descriptors:
                raise Problem("its ProxyCommand gave no connection", "try again")
            with socket.socket(fileno=descriptors[0]) as handed_over:
                yield handed_over
        finally:
            proxy.kill()
            proxy.wait()
