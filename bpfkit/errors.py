"""The errors that users see. Each message names the place, what was found and the next step."""

from collections.abc import Mapping


class BpfkitError(Exception):
    """Something could not be done."""

    exit_code = 1


class InputError(BpfkitError):
    """A file, flag or value is wrong. Nothing was changed."""

    exit_code = 2


class HostsError(BpfkitError):
    """Some hosts failed. Hosts that gave the same message share a line."""

    def __init__(self, problems: Mapping[str, str], *, bad_input: bool = False) -> None:
        hosts_by_message: dict[str, list[str]] = {}
        for host, message in problems.items():
            hosts_by_message.setdefault(message, []).append(host)
        super().__init__("\n".join(f"{', '.join(hosts)}: {text}" for text, hosts in hosts_by_message.items()))
        self.problems = dict(problems)
        self.exit_code = InputError.exit_code if bad_input else BpfkitError.exit_code
