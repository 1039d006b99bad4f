"""This machine, with no SSH."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

from bpfkit.common import defaults
from bpfkit.config.host import Gpus, Host
from bpfkit.errors import InputError
from bpfkit.host import nvidia, slurm_step
from bpfkit.remote.transports import Transport, Unreachable
from bpfkit.remote.wire import frames


class Local(Transport):
    logged_in = "not needed: it is this machine"
    passes_on_our_variables = True
    runtime_without_image = defaults.LOCAL_RUNTIME
    runtime_with_image = defaults.SLURM_RUNTIME if slurm_step.is_in_a_step() else defaults.RUNTIME

    def narrowed_gpus(self, host: Host, choice: Gpus | None) -> Gpus | None:
        """Go by CUDA_VISIBLE_DEVICES. A choice wins over the user's own, but not over Slurm's."""
        choice = host.gpus if choice is None else choice
        if choice == ():
            return choice
        if not slurm_step.is_in_a_step():
            visible = None if choice else nvidia.visible_indexes()
            return choice if visible is None else tuple(visible)
        given = tuple(slurm_step.gpus_of_the_step())
        if not given:  # it may manage none
            return choice or ()
        if not isinstance(choice, tuple):
            return given
        if others := [index for index in choice if index not in given]:
            raise InputError(
                f"GPU {others[0]} is not the Slurm job's, which has {', '.join(map(str, given))}"
            )
        return choice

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
