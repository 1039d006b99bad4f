"""The drivers: the ways to carry out a change. Each other module here is one.

A change installs, starts or stops a job, or applies or resets conditions. All else goes straight to a
host's session, whatever the driver, and so does clearing up after a failure or a time limit.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from bpfkit.common.registry import Registered, Registry
from bpfkit.config.host import Host
from bpfkit.remote.cluster import Cluster
from bpfkit.remote.replies import Replies
from bpfkit.remote.wire.frames import Operation, ReplyT, RequestT


class Change(Protocol):
    def ask_each(
        self, operation: Operation[RequestT, ReplyT], request_of: Callable[[Host], RequestT], /
    ) -> Replies[ReplyT]:
        """Carry out the next of the announced operations on all hosts."""


class Driver(Registered):
    @abstractmethod
    def has_use_for(self, cluster: Cluster) -> bool: ...

    @abstractmethod
    def begin(
        self, cluster: Cluster, operations: Sequence[Operation[Any, Any]]
    ) -> AbstractContextManager[Change]:
        """Get ready for these operations. Leaving the block cancels those that were not asked for."""


DRIVERS: Registry[Driver] = Registry(__name__)


def changing(
    cluster: Cluster, *operations: Operation[Any, Any], dry_run: bool = False
) -> AbstractContextManager[Change]:
    """Begin a change, with the cluster's driver if that has a use for these hosts."""
    driver = DRIVERS[cluster.driver]
    if dry_run or not driver.has_use_for(cluster):
        driver = DRIVERS["direct"]
    return driver.begin(cluster, operations)
