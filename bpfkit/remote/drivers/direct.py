"""Changes go over the sessions that are open, as all other operations do."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from bpfkit.remote.cluster import Cluster
from bpfkit.remote.drivers import Change, Driver
from bpfkit.remote.wire.frames import Operation


class Direct(Driver):
    def has_use_for(self, cluster: Cluster) -> bool:
        return True

    def begin(
        self, cluster: Cluster, operations: Sequence[Operation[Any, Any]]
    ) -> AbstractContextManager[Change]:
        return nullcontext(cluster)
