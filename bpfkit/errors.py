"""The errors that users see. Each message names the place, what was found and the next step."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bpfkit.protocol.hosts import Trouble


class BpfkitError(Exception):
    """Something could not be done."""

    exit_code = 1


class InputError(BpfkitError):
    """A file, flag or value is wrong. Nothing was changed."""

    exit_code = 2


class Problem(BpfkitError):
    """What went wrong on one host, without the host's name, and the next step if one is known."""

    def __init__(self, found: str, fix: str | None = None) -> None:
        super().__init__(f"{found}; {fix}" if fix else found)
        self.found = found
        self.fix = fix

    def as_trouble(self) -> Trouble:
        return {"found": self.found, "fix": self.fix, "bad_input": isinstance(self, InputError)}

    @staticmethod
    def from_trouble(trouble: Trouble) -> Problem:
        sort = BadInput if trouble["bad_input"] else Problem
        return sort(trouble["found"], trouble["fix"])


class BadInput(Problem, InputError):
    """What was asked cannot work on this host."""


class HostsError(BpfkitError):
    """Some hosts failed."""

    def __init__(self, problems: Mapping[str, Problem]) -> None:
        super().__init__("\n".join(fold((host, str(problem)) for host, problem in problems.items())))
        self.problems = dict(problems)


class HostsInputError(HostsError, InputError):
    """What was asked cannot work on some hosts."""


def hosts_error(problems: Mapping[str, Problem]) -> HostsError:
    """Make one error of the hosts' problems. It is an `InputError` if all of those are."""
    if all(isinstance(problem, InputError) for problem in problems.values()):
        return HostsInputError(problems)
    return HostsError(problems)


def fold(messages: Iterable[tuple[str, str]]) -> list[str]:
    """Turn pairs of host and message into lines, in which hosts that said the same stand together."""
    hosts_by_message: dict[str, list[str]] = {}
    for host, message in messages:
        hosts_by_message.setdefault(message, []).append(host)
    return [f"{', '.join(hosts)}: {message}" for message, hosts in hosts_by_message.items()]
