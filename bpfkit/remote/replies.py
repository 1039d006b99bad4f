"""What a set of hosts answered. One host's failure never hides the others' answers."""

from collections.abc import Mapping
from typing import Generic, TypeVar

from bpfkit.errors import HostsError, Problem, hosts_error

T = TypeVar("T")


class Replies(Generic[T]):
    def __init__(self, outcomes: Mapping[str, T | Problem]) -> None:
        self.ok = {name: found for name, found in outcomes.items() if not isinstance(found, Problem)}
        self.failed = {name: found for name, found in outcomes.items() if isinstance(found, Problem)}

    def error(self) -> HostsError:
        return hosts_error(self.failed)

    def all(self) -> dict[str, T]:
        """Give every host's answer, or else raise an error that names those that failed."""
        if self.failed:
            raise self.error()
        return self.ok

    def with_failures(self, failed: Mapping[str, Problem]) -> "Replies[T]":
        """Add the hosts that dropped out in an earlier round."""
        return Replies({**self.ok, **self.failed, **failed})
