"""What a set of hosts answered. One host's failure never hides the others' answers."""

from typing import Generic, TypeVar

from bpfkit.errors import HostsError, HostsInputError
from bpfkit.remote.session import HostProblem

T = TypeVar("T")


class Replies(Generic[T]):
    def __init__(self, outcomes: dict[str, T | HostProblem]) -> None:
        self.ok = {name: found for name, found in outcomes.items() if not isinstance(found, HostProblem)}
        self.failed = {name: found for name, found in outcomes.items() if isinstance(found, HostProblem)}

    def error(self) -> HostsError:
        kind = HostsInputError if all(problem.bad_input for problem in self.failed.values()) else HostsError
        return kind({name: str(problem) for name, problem in self.failed.items()})

    def all(self) -> dict[str, T]:
        """Every host's answer, or else an error that names those that failed."""
        if self.failed:
            raise self.error()
        return self.ok
