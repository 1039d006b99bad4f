"""The files in collect/: how to turn a profiler on."""

import os
from pathlib import Path

from bpfkit.assets import asset
from bpfkit.common.spelling import closest
from bpfkit.config.settings import read_command, read_env
from bpfkit.config.strict_yaml import read_yaml
from bpfkit.config.text import no_such_file
from bpfkit.errors import InputError
from bpfkit.protocol.jobs import ProfilerSpec

_HOOKS = ("torch", "cuda", "jax")
_SUFFIXES = (".yml", ".yaml")


def load_profiler(name_or_path: str | Path, folder: Path | None = None) -> ProfilerSpec:
    document = read_yaml(find_profiler(str(name_or_path), folder or Path.cwd()))
    # `files` means nothing, since all of a run's output is collected. Users' profilers may have it.
    given = document.fields(("description", "env", "wrap", "hook", "files"))
    if not given:
        document.fail("the profiler is empty. Give it env, wrap or hook")
    return {
        "description": given["description"].text() if "description" in given else "",
        "env": read_env(given["env"]) if "env" in given else {},
        "wrap": list(read_command(given["wrap"])) if "wrap" in given and given["wrap"].data else [],
        "hook": given["hook"].choice(_HOOKS) if "hook" in given else None,
    }


def find_profiler(name_or_path: str, folder: Path) -> Path:
    """Find a profiler's file. A name is looked up in the project's collect/, then in ours."""
    if "/" in name_or_path or name_or_path.endswith(_SUFFIXES):
        path = Path(os.path.abspath(folder / os.path.expanduser(name_or_path)))
        if not os.path.isfile(path):
            raise InputError(no_such_file(path))
        return path
    known = {
        path.stem: path
        for parent in (asset("collect"), folder.absolute() / "collect")
        for path in sorted(parent.glob("*"))
        if path.suffix in _SUFFIXES
    }
    if name_or_path not in known:
        likely = closest(name_or_path, known)
        guess = f"Did you mean {likely!r}? " if likely else ""
        choices = f"Choose from: {', '.join(sorted(known))}, or give a YAML file's path"
        raise InputError(f"unknown profiler {name_or_path!r}. {guess}{choices}")
    return known[name_or_path]
