"""Two counts of what a rank exchanges: what its host sends, and its own collectives."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Any, Literal

from bpfkit.job.rank.rank_settings import torch_group


class Sent:
    """The kernel's count of what the host has sent on the job's interface."""

    def __init__(self, unit: Literal["bytes", "packets"], interface: str | None) -> None:
        self._counter: int | None = None
        if interface:
            with contextlib.suppress(OSError):  # a container may have no /sys
                self._counter = os.open(f"/sys/class/net/{interface}/statistics/tx_{unit}", os.O_RDONLY)
        self._total = self._read()

    def since_last_asked(self) -> int | None:
        before, self._total = self._total, self._read()
        return None if before is None or self._total is None else self._total - before

    def _read(self) -> int | None:
        with contextlib.suppress(OSError):
            return None if self._counter is None else int(os.pread(self._counter, 32, 0))
        return None


class Collectives:
    """torch's count of this rank's collectives with others. It holds those that DDP starts from C++."""

    def __init__(self) -> None:
        self._totals: dict[int, int] = {}

    def since_last_asked(self) -> int | None:
        if not torch_group():
            return None
        try:
            groups = list(sys.modules["torch.distributed.distributed_c10d"]._world.pg_map)
            totals = {id(group): _sequence_number(group) for group in groups if group.size() > 1}
        except (AttributeError, RuntimeError):  # another version's internals, or a backend with no count
            return None
        before, self._totals = self._totals, totals
        return sum(abs(total - before.get(group, 0)) for group, total in totals.items())


def _sequence_number(group: Any) -> int:
    backends = {group._get_backend(device) for device in group._device_types}
    return sum(backend._get_sequence_number_for_group() for backend in backends)
