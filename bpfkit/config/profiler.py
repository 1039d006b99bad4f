"""The files in collect/: how to turn a profiler on."""

import os
from pathlib import Path

from bpfkit.assets import asset
from bpfkit.common.spelling import closest
from bpfkit.config.commands import read_command, read_env
from bpfkit.config.strict_yaml import read_yaml
from bpfkit.config.text import no_such_file
from bpfkit.errors import InputError
from bpfkit.protocol.jobs import ProfilerSpec

# `files` means nothing, since all of a run's output is collected. Users' profilers may have it.
KEYS = ("description", "env", "wrap", "hook", "files")
HOOKS = ("torch", "cuda", "jax")
_SUFFIXES = (".yml", ".yaml")


def load_profiler(name_or_path: str | Path, folder: Path | None = None) -> ProfilerSpec:
    document = read_yaml(find_profiler(str(name_or_path), folder or Path.cwd()))
    given = document.fields(KEYS)
    if not given:
        document.fail("the profiler is empty. Give it env, wrap or hook")
    return {
        "description": given["description"].text() if "description" in given else "",
        "env": read_env(given["env"]) if "env" in given else {},
        "wrap": list(read_command(given["wrap"])) if "wrap" in given and given["wrap"].data else [],
        "hook": given["hook"].choice(HOOKS) if "hook" in given else None,
    }


def find_profiler(name_or_path: str, folder: Path) -> Path:
    path = _file_named(name_or_path, folder)
    if not os.path.isfile(path):
        raise InputError(no_such_file(path))
    return path


def _file_named(name_or_path: str, project: Path) -> Path:
    """Look a name up in the project's collect/, then among the shipped profilers. A path may not exist."""
    if "/" in name_or_path or name_or_path.endswith(_SUFFIXES):
        return Path(os.path.abspath(project / os.path.expanduser(name_or_path)))
    known = {
        path.stem: path
        for parent in (asset("collect"), project.absolute() / "collect")
        for path in sorted(parent.glob("*"))
        if path.suffix in _SUFFIXES
    }
    if name_or_path not in known:
        likely = closest(name_or_path, known)
        guess = f"Did you mean {likely!r}? " if likely else ""
        choices = f"Choose from: {', '.join(sorted(known))}, or give a YAML file's path"
        raise InputError(f"unknown profiler {name_or_path!r}. {guess}{choices}")
    return known[name_or_path]
