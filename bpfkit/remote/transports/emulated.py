"""Hosts that are namespaces on this machine. `remote/emulation/` makes them."""

import os
import shlex
import sys
from collections.abc import Collection, Mapping, Sequence

from bpfkit.common import defaults
from bpfkit.config.host import Host
from bpfkit.errors import InputError
from bpfkit.host import processes
from bpfkit.host.conditions.kinds import AnyKind
from bpfkit.host.runtimes import Runtime
from bpfkit.outages import Away
from bpfkit.remote.emulation.namespaces import OF_A_HOST, entering
from bpfkit.remote.transports import Gone, Transport, Unreachable
from bpfkit.remote.wire import frames

_ENDED = "it was emulated, and has ended with the command that made it"


class Emulated(Transport):
    logged_in = "not needed: it is emulated on this machine"
    passes_on_our_variables = True
    runtime_without_image = defaults.LOCAL_RUNTIME
    runtime_with_image = defaults.FILE_RUNTIME

    def command(self, host: Host, shell_text: str, *, terminal: bool = False) -> list[str]:
        return [*_way_in(host, as_root=False), "sh", "-c", shell_text]

    def host_program(self, host: Host, prefix: Sequence[str]) -> list[str]:
        """Root needs no sudo here. The last word is what $SSH_CONNECTION would be."""
        return [*_way_in(host, as_root=bool(prefix)), *frames.argv(sys.executable), f"- 0 {host.address} 22"]

    def why_lost(self, host: Host, exit_code: int, said: str) -> Unreachable | Away | None:
        if not _is_up(host):
            return Gone(_ENDED)
        return Unreachable(f"the host program was ended by signal {-exit_code}") if exit_code < 0 else None

    def check_setup(self, runtime: Runtime, kinds: Collection[AnyKind]) -> None:
        if runtime.has_engine:
            raise InputError(
                f"{runtime.name} would start the job outside the emulated hosts; "
                f"give --runtime {self.runtime_without_image} or {self.runtime_with_image}"
            )
        for kind in kinds:
            if kind.quantity and (not kind.quantity.is_of_links or kind.data_path == "rdma"):
                raise InputError(
                    f"an emulated host cannot set the {kind.quantity.title} with {kind.family}, "
                    "because the card belongs to the whole machine; leave it out, or use real hosts"
                )

    def ansible_variables(self, host: Host) -> Mapping[str, str | int]:
        return {
            "ansible_connection": "bpfkit_prefix",
            "ansible_prefix_command": shlex.join(_way_in(host, as_root=False)),
            "ansible_python_interpreter": sys.executable,
        }


def _is_up(host: Host) -> bool:
    return host.emulation is not None and processes.is_alive(host.emulation.holder)


def _way_in(host: Host, *, as_root: bool) -> list[str]:
    emulation = host.emulation
    if not emulation or not _is_up(host):
        raise Gone(_ENDED)
    words = ["taskset", "--cpu-list", ",".join(map(str, host.cores))]
    words += entering(emulation.holder["pid"], OF_A_HOST)
    if emulation.users_pid and not as_root:
        return [*words, *entering(emulation.users_pid, ())]
    return [*words, "env", f"SUDO_UID={os.getuid()}"]
