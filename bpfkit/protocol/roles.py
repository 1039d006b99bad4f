"""A job's roles: groups of hosts with commands of their own."""

from collections.abc import Sequence
from typing import TypedDict


class Readiness(TypedDict, total=False):
    """How to tell that a role is ready on a host. It has `timeout_s` and one of the others."""

    port: int  # 0 is the port that the role is given
    log: str
    command: Sequence[str]
    timeout_s: float


class Role(TypedDict):
    """A job has none, or a list in starting order, of which one is the main role."""

    name: str
    main: bool  # its processes are the job's ranks, so its command and `nproc` are the job's own
    hosts: Sequence[str]  # in the order of the job's
    command: Sequence[str]
    env: dict[str, str]
    nproc: int
    ready: Readiness | None
