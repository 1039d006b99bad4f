"""Which files of the host program a module needs, and how they are packed for the trip."""

from __future__ import annotations

import functools
import marshal
import posixpath
import re
import sys
import threading
import zlib
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Iterator

from ..loader import dialect

FOLDER = Path(__file__).resolve().parent.parent
_IMPORT = re.compile(r"^ *from (\.+)([\w.]*) import (\([^)]*\)|.*)", re.M)
_IMPORTS_ITS_NEIGHBOURS_BY_NAME = "conditions/control.py"
_one_thread_packs = threading.Lock()  # or each host's thread would fill the caches for itself


def runs_our_bytecode(host_dialect: str) -> bool:
    # Only final releases promise to keep the bytecode of their minor version.
    return host_dialect == dialect() and sys.version_info.releaselevel == "final"


def files_for(module: str) -> frozenset[str]:
    with _one_thread_packs:
        return _reachable_from(f"{module.replace('.', '/')}.py")


def pack(files: frozenset[str], compiled: bool) -> dict[str, bytes]:
    """Each by itself, so that a host unpacks only what it imports."""
    with _one_thread_packs:
        return {file: _packed(file, compiled) for file in files}


@functools.lru_cache(maxsize=None)
def source(file: str) -> bytes:
    return (FOLDER / file).read_bytes()


@functools.lru_cache(maxsize=None)
def _packed(file: str, compiled: bool) -> bytes:
    if not compiled:
        return zlib.compress(source(file), 1)
    return zlib.compress(marshal.dumps(SourceFileLoader(file, str(FOLDER / file)).get_code(file)), 1)


@functools.lru_cache(maxsize=None)
def _reachable_from(root: str) -> frozenset[str]:
    found, waiting = set(), {root}
    while waiting:
        file = waiting.pop()
        found.add(file)
        waiting |= {name for name in set(_may_import(file)) - found if (FOLDER / name).exists()}
    return frozenset(found)


def _may_import(file: str) -> Iterator[str]:
    """Imports inside functions count too: a watcher may reach one when its controller is long gone."""
    package = posixpath.dirname(file)
    yield posixpath.join(package, "__init__.py")
    if file == _IMPORTS_ITS_NEIGHBOURS_BY_NAME:
        yield from (f"{package}/{neighbour.name}" for neighbour in (FOLDER / package).glob("*.py"))
    for dots, module, names in _IMPORT.findall(source(file).decode()):
        origin = posixpath.join(package, *[".."] * (len(dots) - 1), *module.split("."))
        for path in (origin, *(posixpath.join(origin, name) for name in re.findall(r"\w+", names))):
            yield f"{posixpath.normpath(path)}.py"
