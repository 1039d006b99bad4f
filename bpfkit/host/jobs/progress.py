"""How each rank on this host is getting on."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from typing import TYPE_CHECKING

from bpfkit.common.files import read_json
from bpfkit.host.jobs.folders import RunFolder

if TYPE_CHECKING:
    from bpfkit.protocol.jobs import RankProgress
    from bpfkit.protocol.results import RankInfo, StepLine

_TAIL_BYTES = 8192


def progress_of(folder: RunFolder, at: float, excused_until: float) -> list[RankProgress]:
    """Tell of the ranks that have joined a group or taken a step, as of this time."""
    ranks = {*folder.numbered("rank", ".info.json"), *folder.numbered("rank", ".stack.json")}
    return [_progress(f"{folder.out}/rank{rank}", rank, at, excused_until) for rank in sorted(ranks)]


def _progress(stem: str, rank: int, at: float, excused_until: float) -> RankProgress:
    steps = _recent_steps(f"{stem}.steps.jsonl")
    info: RankInfo | None = read_json(f"{stem}.info.json")
    stalled = read_json(f"{stem}.stack.json")
    logged = steps[-1]["step"] if steps else 0
    is_current = bool(stalled) and stalled["step"] >= logged  # a GPU's steps are logged late
    after_the_first = [line["ms"] for line in steps[1:] or steps]  # which may have compiled for minutes
    return {
        "rank": rank,
        "step": stalled["step"] if is_current else logged,
        "quiet_s": round(max(at - max(steps[-1]["end"], excused_until), 0), 1) if steps else None,
        "usual_s": max(after_the_first) / 1000 if steps else None,
        "ended_by": info.get("ended_by") if info else None,
        "stack": stalled["frames"] if is_current else [],
    }


def _recent_steps(path: str) -> list[StepLine]:
    with suppress(OSError), open(path, "rb") as log:
        log.seek(max(0, os.path.getsize(path) - _TAIL_BYTES))
        return [json.loads(line) for line in log.read().split(b"\n") if line[:1] + line[-1:] == b"{}"]
    return []
