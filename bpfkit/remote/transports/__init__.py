"""The transports: the ways to reach a host. Each other module here is one.

The host program needs only standard input and output, so a transport is little more than a command line.
"""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from bpfkit.common import defaults
from bpfkit.common.registry import Registered, Registry
from bpfkit.config.host import Gpus, Host
from bpfkit.errors import BpfkitError, Problem
from bpfkit.host.conditions.kinds import AnyKind
from bpfkit.host.runtimes import Runtime
from bpfkit.outages import Away
from bpfkit.protocol.record import Context, CutOff
from bpfkit.remote.wire import frames


class Unreachable(Problem):
    needs_a_person = False


class Gone(Unreachable):
    """The host is no longer ours, so waiting for it is of no use."""


class Interference(NamedTuple):
    cut_off: CutOff | None = None  # the lender has taken the hosts away
    halt: str | None = None  # it has stopped their processes for a while


class Loan(ABC):
    """A scheduler's grant of hosts for a limited time. The next one may be of other hosts."""

    name: str  # for messages
    for_the_record: Context

    @abstractmethod
    def interference(self, since: float) -> Interference:
        """Ask the lender what it has done to the hosts."""

    @abstractmethod
    def refuse_neighbours(self, hosts: Sequence[Host], harm: str) -> None:
        """Raise an error if other work has these hosts too. `harm` says what we would do to it."""


class Transport(Registered):
    logged_in = "logged in"  # what `doctor` says when it works
    # If so, a command is never killed once it has started something that must last.
    ends_what_it_started = False
    passes_on_our_variables = False  # so that a job of plain processes can use our Python
    # For a job that names no runtime.
    runtime_with_image = defaults.RUNTIME
    runtime_without_image = defaults.RUNTIME

    @abstractmethod
    def command(self, host: Host, shell_text: str, *, terminal: bool = False) -> list[str]:
        """Write the command that runs some shell text on the host."""

    def host_program(self, host: Host, prefix: Sequence[str]) -> list[str]:
        """Write the command that starts the host program. `prefix` makes it root."""
        return self.command(host, f"{shlex.join(prefix)} {frames.shell_command(host.python)}".strip())

    def by_hand(self, host: Host, shell_text: str) -> str:
        """Write the line that a person would type to run some shell text there."""
        return shlex.join(self.command(host, shell_text, terminal=True))

    @abstractmethod
    def why_lost(self, host: Host, exit_code: int, said: str) -> Unreachable | Away | None:
        """Explain a command's end, if it was the way to the host that failed and not the command."""

    def commands_words(self, said: str) -> str:
        """Take the transport's own remarks out of what a command has printed."""
        return said

    def loan(self, host: Host) -> Loan | None:
        """Give the loan under which the host is ours, if that is only for a time."""
        return None

    def check_job_command(self, command: Sequence[str]) -> None:
        """Refuse a command that cannot work on hosts that are reached this way."""

    def check_setup(self, runtime: Runtime, kinds: Collection[AnyKind]) -> None:
        """Refuse a runtime or a condition that cannot work there."""

    def narrowed_gpus(self, host: Host, choice: Gpus | None) -> Gpus | None:
        """Keep a job's choice to the GPUs that are ours. None leaves it to the host's own setting."""
        return choice

    def needs_new_login(self, host: Host) -> bool:
        """Tell whether the next command must log in. Only a few hosts do that at once."""
        return False

    def log_in_by_hand(self, host: Host) -> bool:
        """Let a person answer a login's questions, and tell whether it worked."""
        return False

    def log_out(self, host: Host) -> None:
        """Make the next command log in afresh."""

    def abandon_login(self, host: Host) -> None:
        """Do the same without a word to the login that is open, which may be stuck."""

    def forwarded(self, host: Host, socket_path: str) -> AbstractContextManager[str]:
        """Make one of the host's Unix sockets appear on this machine, and yield its path here."""
        raise BpfkitError(f"{host.name}: a socket cannot be forwarded over {self.name}")

    def ansible_variables(self, host: Host) -> Mapping[str, str | int] | None:
        """Tell Ansible how to take the same way. With None, changes go by the direct driver."""
        return None


TRANSPORTS: Registry[Transport] = Registry(__name__)


def transport_of(host: Host) -> Transport:
    return TRANSPORTS[host.transport]


def loan_of(hosts: Iterable[Host]) -> Loan | None:
    """Give the loan of the first host that is lent."""
    return next(filter(None, (transport_of(host).loan(host) for host in hosts)), None)
