"""The files in collect/: how to turn a profiler on."""

import os
from pathlib import Path

from bpfkit.assets import asset
from bpfkit.common.profilers import HOOKS, KEYS, profiler_file
from bpfkit.config.settings import read_command, read_env
from bpfkit.config.strict_yaml import read_yaml
from bpfkit.config.text import no_such_file
from bpfkit.errors import InputError
from bpfkit.protocol.jobs import ProfilerSpec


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
    path = profiler_file(name_or_path, folder, shipped=asset("collect"))
    if not os.path.isfile(path):
        raise InputError(no_such_file(path))
    return path
