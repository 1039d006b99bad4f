"""`bpfkit.log`: a script says how its training is going."""

from __future__ import annotations

import atexit
import functools
import math
import os
import time
from pathlib import Path
from typing import Any, Mapping

from bpfkit.job.journal import Journal
from bpfkit.job.rank import recorder
from bpfkit.job.rank.rank_settings import RankSettings
from bpfkit.job.writing import harmless


def log(metrics: Mapping[str, Any] | None = None, /, *, step: int | None = None, **named: Any) -> None:
    """Record the values of metrics, as in `bpfkit.log(loss=loss)`. Outside a bpfkit job this does nothing.

    A value is a number, or a tensor that holds one. Reading that waits for its GPU, as `.item()` does.

    Args:
        metrics: Those whose names cannot be keywords, such as `val/loss`.
        step: The step that they belong to. By default, the one that bpfkit has counted. It may be given
            alone, and tells which steps a restart repeats.
    """
    record, settings = recorder.current(), RankSettings.read(os.environ)
    if record is None or settings is None or settings.background is not None:
        return
    path = settings.stem().with_suffix(".metrics.jsonl")
    values = {**(metrics or {}), **named} or ({} if step is None else {"step": step})
    for name, value in values.items():
        _log_one(path, name, value, step, record.earlier + record.working_step)


@harmless
def _log_one(path: Path, name: str, value: Any, step: int | None, counted: int) -> None:
    number: float | str
    try:
        number = float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        number = repr(value)[:80]
    line = metric_line(str(name), number, counted, time.time())
    _journal(path).add(line if step is None else {**line, "step": int(step), "counted": counted})


@functools.lru_cache(maxsize=None)
def _journal(path: Path) -> Journal:
    journal = Journal(path)
    atexit.register(journal.finish)
    return journal


def metric_line(name: str, number: float | str, step: int | None, at: float) -> dict[str, object]:
    """Make a line of metrics.jsonl. In place of a number there may be the text that could not be read."""
    line = {"name": name, "value": None, "step": step, "time": round(at, 6)}
    if isinstance(number, str):
        return {**line, "text": number}
    return {**line, "value": number if math.isfinite(number) else str(number)}  # JSON has no NaN
