"""Run distributed training under verified GPU clocks and network limits, and explain its traces.

This file travels into jobs, so it runs on Python 3.8 with the standard library and loads names lazily.
"""

from __future__ import annotations

import importlib
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "steps": "bpfkit.job.rank.stepping",
    "log": "bpfkit.job.rank.metric_log",
    "init_jax": "bpfkit.job.rank.jax_cluster",
    "run": "bpfkit.api",
    "sweep": "bpfkit.api",
    "load": "bpfkit.api",
    "compare": "bpfkit.api",
    "predict": "bpfkit.api",
    "export": "bpfkit.api",
    "analyze": "bpfkit.report.run.report",
    "BpfkitError": "bpfkit.errors",
    "InputError": "bpfkit.errors",
}

__all__ = [
    "BpfkitError",
    "InputError",
    "analyze",
    "compare",
    "export",
    "init_jax",
    "load",
    "log",
    "predict",
    "run",
    "steps",
    "sweep",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bpfkit' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*__all__, *(name for name in globals() if name.startswith("__"))})
