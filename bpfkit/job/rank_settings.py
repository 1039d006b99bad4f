"""What a rank knows about its run and its own place in it."""

from __future__ import annotations

import os
import platform
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Mapping

from bpfkit.job.writing import write_json


@dataclass(frozen=True)
class RankSettings:
    out: Path
    warmup: int = 0
    steps: int | None = None
    profile_steps: int = 0
    profile_hook: str | None = None
    batch_size: int | None = None
    background: int | None = None  # the rank that this copy of the background command runs beside

    @classmethod
    def read(cls, environ: Mapping[str, str]) -> RankSettings | None:
        """Read the settings from a rank's variables. Returns None outside a job."""
        if "BPFKIT_OUT" not in environ:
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
        return group.get_rank(), group.get_world_size()
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def write_info(backend: str | None = None) -> None:
    """Record what this rank really runs with."""
    settings = RankSettings.read(os.environ)
    if settings is None or settings.background is not None:
        return
    group = torch_group()
    info = {
        "backend": str(group.get_backend()) if group else backend,
        "world_size": group.get_world_size() if group else place()[1],
        "group_size": group.get_world_size() if group else None,
        "versions": _versions(),
    }
    write_json(settings.stem().with_suffix(".info.json"), info)


def _versions() -> dict[str, str | None]:
    torch = sys.modules.get("torch")
    jax = sys.modules.get("jax")
    return {
        "python": platform.python_version(),
        "torch": str(torch.__version__) if torch else None,
        "cuda": torch.version.cuda if torch else None,
        "nccl": _nccl_version(torch) if torch else None,
        "jax": jax.__version__ if jax else None,
    }


def _nccl_version(torch: Any) -> str | None:
    if not (
        torch.version.cuda and torch.distributed.is_available() and torch.distributed.is_nccl_available()
    ):
        return None
    version = torch.cuda.nccl.version()
    return ".".join(map(str, version)) if isinstance(version, tuple) else str(version)
