"""A rank's info.json: what it really runs with, and how it works with the other ranks."""

from __future__ import annotations

import contextlib
import json
import os
import platform
import sys
import time
from pathlib import Path
from typing import Any, Literal

from bpfkit.job.rank import earlier_lives
from bpfkit.job.rank.rank_settings import RankSettings, place, torch_group
from bpfkit.job.writing import harmless, wait_for_room, write_json

_known: dict[str, object] = {}
_of_first_life: dict[str, object] | None = None
_stem: Path | None = None
_unwritten: Path | None = None  # the file, while it lacks some of what is known


@harmless
def note(**facts: object) -> None:
    """Add to what is known of this rank, and write all of it down."""
    global _stem, _unwritten, _of_first_life
    settings = RankSettings.read(os.environ)
    if settings is None or settings.background is not None:
        return
    if _stem is None or torch_group():  # a rank that a script has spawned forgets its number with its group
        _stem = settings.stem()
    if _of_first_life is None:
        _of_first_life = _take_over(_stem) if settings.counts_on else {}
    _known.update({**facts, **_of_first_life}, versions=_versions(), pid=os.getpid())
    _known.setdefault("backend", None)
    if group := torch_group():
        _known["backend"] = str(group.get_backend())
    # A group that has been left since still counts.
    _known["group_size"] = _group_size() or _known.get("group_size")
    _known["world_size"] = _known["group_size"] or place()[1]
    _unwritten = _stem.with_suffix(".info.json")
    write()


def _take_over(stem: Path) -> dict[str, object]:
    """Keep what earlier lives have found. Returns the facts about the run's first step, which must stay."""
    if not earlier_lives.last_count(stem):
        return {}
    with contextlib.suppress(OSError, ValueError):
        earlier = json.loads(stem.with_suffix(".info.json").read_bytes())
        _known.update({key: value for key, value in earlier.items() if not key.startswith("ended_")})
    return {key: _known[key] for key in ("lead_in_ms", "sharing") if key in _known}


def write() -> None:
    """Write what is known, if a full disk has refused that so far."""
    global _unwritten
    if _unwritten:
        with contextlib.suppress(OSError):
            write_json(_unwritten, _known)
            _unwritten = None


def note_end(how: Literal["steps", "script"]) -> None:
    """Note that this rank has trained all that it will: it has had its `--steps`, or its script has ended."""
    if "ended_by" not in _known:
        note(ended_by=how, ended_at=time.time())
    if _unwritten:
        wait_for_room(_unwritten)
        write()


def _horovod_size() -> int | None:
    """Give the size of the Horovod or BytePS job that this process has joined."""
    for name in ("horovod.torch", "horovod.tensorflow", "byteps.torch", "byteps.tensorflow"):
        with contextlib.suppress(KeyError, AttributeError, ValueError):  # not imported, or not yet joined
            return int(sys.modules[name].size())
    return None


def _group_size() -> int | None:
    """Ask each library that the script has loaded how many processes it has joined."""
    group, mpi = torch_group(), sys.modules.get("mpi4py.MPI")
    jax = sys.modules.get("jax._src.distributed")
    rpc = sys.modules.get("torch.distributed.rpc.api")
    sizes: list[Any] = [
        group and group.get_world_size(),
        rpc and rpc._is_current_rpc_agent_set() and len(rpc._get_current_rpc_agent().get_worker_infos()),
        _horovod_size(),
        mpi and mpi.Is_initialized() and not mpi.Is_finalized() and mpi.COMM_WORLD.Get_size(),
        jax and jax.global_state.num_processes,  # `jax.process_count` would start its backend
    ]
    return max(filter(None, sizes), default=None)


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
