"""The parts of bpfkit that travel, packed for the trip: the host program, and the library for jobs."""

import functools
import marshal
import sys
import threading
import zlib
from importlib.machinery import SourceFileLoader
from pathlib import Path

from bpfkit.assets import PACKAGE
from bpfkit.host.loader import python_tag

HOST_PROGRAM = ("__init__.py", "errors.py", "common/**/*.py", "host/**/*.py")
JOB_LIBRARY = ("__init__.py", "job/**/*.py")

_one_thread_packs = threading.Lock()  # or each host's thread would fill the cache for itself


def runs_our_bytecode(host_tag: str | None) -> bool:
    # Only final releases promise to keep the bytecode of their minor version.
    return host_tag == python_tag() and sys.version_info.releaselevel == "final"


def host_program(*, compiled: bool) -> dict[str, bytes]:
    """Pack each file by itself, so that a host unpacks only what it imports."""
    with _one_thread_packs:
        return _host_program(compiled)


@functools.cache
def loader_source() -> bytes:
    return (PACKAGE / "host/loader.py").read_bytes()


@functools.cache
def job_library() -> dict[str, str]:
    return {name: file.read_text("utf-8") for name, file in files_of(JOB_LIBRARY).items()}


def files_of(patterns: tuple[str, ...]) -> dict[str, Path]:
    files = (file for pattern in patterns for file in sorted(PACKAGE.glob(pattern)))
    return {f"bpfkit/{file.relative_to(PACKAGE).as_posix()}": file for file in files}


@functools.cache
def _host_program(compiled: bool) -> dict[str, bytes]:
    packed = {}
    for name, file in files_of(HOST_PROGRAM).items():
        if compiled:
            data = marshal.dumps(SourceFileLoader(name, str(file)).get_code(name))
        else:
            data = file.read_bytes()
        packed[name] = zlib.compress(data, 1)
    return packed
