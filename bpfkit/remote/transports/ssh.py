"""OpenSSH. Every command to a host, Ansible's too, shares one master connection."""

import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from bpfkit.config.host import Host
from bpfkit.errors import BpfkitError
from bpfkit.remote import openssh
from bpfkit.remote.transports import Transport, Unreachable
from bpfkit.slurm.jobs import enclosing_job

_SSH_FAILED = 255
_CONNECT_WITHIN_S = 10


class Ssh(Transport):
    def command(self, host: Host, shell_text: str, *, terminal: bool = False) -> list[str]:
        options = ["-t"] if terminal else ["-T", "-o", "BatchMode=yes"]
        options += [*openssh.shared_options(host), *openssh.login_options(host)]
        # The user's config may allow a new login longer, as for a slow tunnel.
        if not (self.needs_new_login(host) and _has_connect_timeout(host)):
            options += ["-o", f"ConnectTimeout={_CONNECT_WITHIN_S}"]
        return ["ssh", *options, "--", openssh.destination(host), shell_text]

    def by_hand(self, host: Host, shell_text: str) -> str:
        return shlex.join(["ssh", "-t", *openssh.login_options(host), openssh.destination(host), shell_text])

    def why_lost(self, host: Host, exit_code: int, said: str) -> Unreachable | None:
        if exit_code != _SSH_FAILED and exit_code >= 0:
            return None
        found, fix = openssh.explain(host, said)
        problem = Unreachable(
            found, f"{fix}. For a Slurm job's hosts, add --connection srun" if enclosing_job() else fix
        )
        problem.needs_a_person = openssh.needs_a_person(said)
        return problem

    def needs_new_login(self, host: Host) -> bool:
        return not openssh.control_path(host).exists()

    def log_in_by_hand(self, host: Host) -> bool:
        """Open the master on this terminal, where ssh can ask about a host key or a passphrase."""
        if not sys.stdin.isatty():
            return False
        options = ["-T", *openssh.shared_options(host), *openssh.login_options(host)]
        argv = ["ssh", *options, "--", openssh.destination(host), "true"]
        return subprocess.run(argv, stdout=subprocess.DEVNULL).returncode == 0

    def log_out(self, host: Host) -> None:
        openssh.tell_master(host, "stop")

    def abandon_login(self, host: Host) -> None:
        openssh.control_path(host).unlink(missing_ok=True)

    @contextmanager
    def forwarded(self, host: Host, socket_path: str) -> Iterator[str]:
        """Forward a socket over the host's master connection, which must be open."""
        with tempfile.TemporaryDirectory(dir=openssh.private_folder()) as folder:
            path = f"{folder}/socket"
            forwarding = ("-L", f"{path}:{socket_path}")
            asked = openssh.tell_master(host, "forward", *forwarding)
            if asked.returncode:
                raise BpfkitError(f"{host.name}: ssh could not forward {socket_path}: {asked.stderr.strip()}")
            try:
                yield path
            finally:
                openssh.tell_master(host, "cancel", *forwarding)

    def ansible_variables(self, host: Host) -> Mapping[str, str | int]:
        options = [
            "-o",
            "BatchMode=yes",
            "-o",
            "RequestTTY=no",
            *openssh.shared_options(host),
            *host.ssh_args,
        ]
        variables: dict[str, str | int | None] = {
            "ansible_connection": "ssh",
            "ansible_host": openssh.destination(host),
            "ansible_user": host.user,
            "ansible_port": host.port,
            "ansible_python_interpreter": host.python,
            "ansible_ssh_args": shlex.join(options),  # so that it rides on the master that is open
        }
        return {name: value for name, value in variables.items() if value is not None}


def _has_connect_timeout(host: Host) -> bool:
    return openssh.read_settings(host).get("connecttimeout", [""])[0].isdigit()
