"""This machine, with no SSH."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

from bpfkit.common import defaults
from bpfkit.config.host import Host
from bpfkit.remote.transports import Transport, Unreachable
from bpfkit.remote.wire import frames


class Local(Transport):
    logged_in = "not needed: it is this machine"
    passes_on_our_variables = True
    runtime_without_image = defaults.LOCAL_RUNTIME

    def command(self, host: Host, shell_text: str, *, terminal: bool = False) -> list[str]:
        return ["sh", "-c", shell_text]

    def host_program(self, host: Host, prefix: Sequence[str]) -> list[str]:
        return [*prefix, *frames.argv(sys.executable), ""]

    def by_hand(self, host: Host, shell_text: str) -> str:
        return shell_text

    def why_lost(self, host: Host, exit_code: int, said: str) -> Unreachable | None:
        return Unreachable(f"the host program was ended by signal {-exit_code}") if exit_code < 0 else None

    def forwarded(self, host: Host, socket_path: str) -> AbstractContextManager[str]:
        return nullcontext(socket_path)

    def ansible_variables(self, host: Host) -> Mapping[str, str | int]:
        return {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}
