"""The first thing that a host runs: it imports the host program from memory, so that nothing is written.

It must get as far as its version check on any Python 3.
"""

import gc
import marshal
import sys
import zlib
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType


class MemoryImporter:
    """Imports from `files`, which maps paths such as bpfkit/host/serve.py to compressed code."""

    def __init__(self, files: "dict[str, bytes]", compiled: bool) -> None:
        self.files, self.compiled = files, compiled

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        stem = name.replace(".", "/")
        for file, is_package in ((stem + ".py", False), (stem + "/__init__.py", True)):
            if file in self.files:
                return ModuleSpec(name, self, origin=file, is_package=is_package)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        file = vars(module)["__spec__"].origin
        data = zlib.decompress(self.files[file])
        code = marshal.loads(data) if self.compiled else compile(data, file, "exec", dont_inherit=True)
        exec(code, vars(module))

    def files_in(self, package: str) -> "list[str]":
        """List what a package's folder would hold on a disk."""
        folder = package.replace(".", "/") + "/"
        return [file[len(folder) :] for file in self.files if file.rpartition("/")[0] + "/" == folder]


def python_tag() -> str:
    """Name this Python. Two that give the same text run the same bytecode."""
    return sys.implementation.cache_tag + " " + sys.version_info.releaselevel


def _requests() -> "Iterator[bytes]":
    for size in sys.stdin.buffer:
        yield sys.stdin.buffer.read(int(size))


def start(files: "dict[str, bytes]", compiled_for: "str | None") -> None:
    if sys.hexversion < 0x03080000:
        found = sys.version.split()[0]
        sys.exit("Python " + found + " is too old; set ansible_python_interpreter to a Python 3.8 or later")
    if compiled_for not in (None, python_tag()):
        sys.exit("this Python cannot run bytecode for " + str(compiled_for))
    gc.set_threshold(50000)  # or it would search what the imports make, many times over
    sys.meta_path.insert(0, MemoryImporter(files, compiled_for is not None))
    from bpfkit.host.serve import serve

    serve(_requests())
