"""The errors that users see. Each message names the place, what was found and the next step."""

from __future__ import annotations

from collections.abc import Iterable, Mapping


class BpfkitError(Exception):
    """Something could not be done."""

    exit_code = 1


class InputError(BpfkitError):
    """A file, flag or value is wrong. Nothing was changed."""

    exit_code = 2


class HostsError(BpfkitError):
    """Some hosts failed."""

    def __init__(self, problems: Mapping[str, str]) -> None:
        super().__init__("\n".join(fold(problems.items())))
        self.problems = dict(problems)


class HostsInputError(HostsError, InputError):
    """What was asked cannot work on some hosts."""


def fold(messages: Iterable[tuple[str, str]]) -> list[str]:
    """From pairs of host and message to lines, in which hosts that said the same stand together."""
    hosts_by_message: dict[str, list[str]] = {}
    for host, message in messages:
        hosts_by_message.setdefault(message, []).append(host)
    return [f"{', '.join(hosts)}: {message}" for message, hosts in hosts_by_message.items()]
