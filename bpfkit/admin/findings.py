"""What `doctor` reports."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal, NamedTuple

from bpfkit.errors import Problem

Status = Literal["ok", "warning", "problem"]

_BEFORE_THE_RUNTIME = ("slurm", "ssh", "python", "sudo", "limiter", "emulate", "tools")
_AFTER_THE_RUNTIME = (
    "image",
    "libraries",
    "mounts",
    "gpus",
    "interface",
    "rdma",
    "disk",
    "clock",
    "conditions",
    "collective",
)


class Finding(NamedTuple):
    """A problem stops the job or spoils its figures. A warning may."""

    host: str
    check: str
    status: Status
    found: str
    fix: str | None = None

    @property
    def position(self) -> int:
        """Say where its check comes in the list. A runtime names its own."""
        order = (*_BEFORE_THE_RUNTIME, None, *_AFTER_THE_RUNTIME)
        return order.index(self.check if self.check in order else None)


def from_problem(host: str, check: str, problem: Problem, usual_fix: str) -> Finding:
    return Finding(host, check, "problem", problem.found, problem.fix or usual_fix)


def odd_ones(values: Mapping[str, object]) -> tuple[list[str], str]:
    """Find the hosts that differ from most, and one host that does not."""
    usual = Counter(values.values()).most_common(1)[0][0] if values else None
    odd = [host for host, value in values.items() if value != usual]
    return odd, next((host for host in values if host not in odd), "")
