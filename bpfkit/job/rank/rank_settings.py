"""What a rank knows about its run and its own place in it."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Mapping


@dataclass(frozen=True)
class RankSettings:
    out: Path
    warmup: int = 0
    steps: int | None = None
    profile_steps: int = 0
    profile_hook: str | None = None
    batch_size: int | None = None
    data_interface: str | None = None  # known if the job has other hosts
    pacer: str | None = None  # its name, under the pace limiter
    counts_on: bool = False  # from where the rank's earlier processes stopped
    background: int | None = None  # the rank that this copy of the background command runs beside

    @classmethod
    def read(cls, environ: Mapping[str, str]) -> RankSettings | None:
        """Read the settings from a rank's variables. Returns None outside a job's main role."""
        if "BPFKIT_OUT" not in environ or "BPFKIT_UNCOUNTED" in environ:
            return None

        def number(name: str) -> int | None:
            return int(environ[name]) if environ.get(name) else None

        return cls(
            out=Path(environ["BPFKIT_OUT"]),
            warmup=number("BPFKIT_WARMUP") or 0,
            steps=number("BPFKIT_STEPS"),
            profile_steps=number("BPFKIT_PROFILE_STEPS") or 0,
            profile_hook=environ.get("BPFKIT_PROFILE_HOOK"),
            batch_size=number("BPFKIT_BATCH_SIZE"),
            data_interface=environ.get("BPFKIT_DATA_INTERFACE"),
            pacer=environ.get("BPFKIT_PACER"),
            counts_on="BPFKIT_COUNTS_ON" in environ,
            background=number("BPFKIT_BACKGROUND"),
        )

    def stem(self) -> Path:
        """Give the path that the names of this process's files begin with."""
        name = f"rank{place()[0]}" if self.background is None else f"background{self.background}"
        return self.out / name


def torch_group() -> Any:
    """Return torch.distributed if this process has joined a group, without ever importing torch."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed
    return None


def place() -> tuple[int, int]:
    """Give the rank and the world size. A script that spawns its own ranks has them only in torch."""
    group = torch_group()
    if group and group.get_world_size() > 1:
        return _within_its_role(group.get_rank(), group.get_world_size())
    return _within_its_role(int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))


def _within_its_role(rank: int, world_size: int) -> tuple[int, int]:
    """Count from the role's first process, where a script counts over all roles."""
    if os.environ.get("BPFKIT_ROLE_ALL_SIZE") != str(world_size):
        return rank, world_size
    own = f"BPFKIT_ROLE_{os.environ['BPFKIT_ROLE'].upper()}"
    earlier = int(os.environ["BPFKIT_ROLE_ALL_RANK"]) - int(os.environ[f"{own}_RANK"])
    return rank - earlier, int(os.environ[f"{own}_SIZE"])
