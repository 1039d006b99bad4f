"""Which file a profiler's name means, and what such a file may hold."""

from __future__ import annotations

import os
from pathlib import Path

from bpfkit.common.spelling import closest
from bpfkit.errors import InputError

# `files` means nothing, since all of a run's output is collected. Users' profilers may have it.
KEYS = ("description", "env", "wrap", "hook", "files")
HOOKS = ("torch", "cuda", "jax")
_SUFFIXES = (".yml", ".yaml")


def profiler_file(name_or_path: str, project: Path, shipped: Path) -> Path:
    """Look a name up in the project's collect/, then among the shipped profilers. A path may not exist."""
    if "/" in name_or_path or name_or_path.endswith(_SUFFIXES):
        return Path(os.path.abspath(project / os.path.expanduser(name_or_path)))
    known = {
        path.stem: path
        for parent in (shipped, project.absolute() / "collect")
        for path in sorted(parent.glob("*"))
        if path.suffix in _SUFFIXES
    }
    if name_or_path not in known:
        likely = closest(name_or_path, known)
        guess = f"Did you mean {likely!r}? " if likely else ""
        choices = f"Choose from: {', '.join(sorted(known))}, or give a YAML file's path"
        raise InputError(f"unknown profiler {name_or_path!r}. {guess}{choices}")
    return known[name_or_path]
