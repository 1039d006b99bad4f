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

PACKAGE = "bpfkit_host"


class MemoryImporter:
    def __init__(self, files: "dict[str, bytes]", compiled: bool) -> None:
        self.files, self.compiled = files, compiled

    def _file(self, name: str) -> "str | None":
        top, *parts = name.split(".")
        files = ("/".join(parts) + ".py", "/".join([*parts, "__init__.py"])) if top == PACKAGE else ()
        return next((file for file in files if file in self.files), None)

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        file = self._file(name)
        if file is None:
            return None
        return ModuleSpec(name, self, origin=file, is_package=file.endswith("__init__.py"))  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        file = str(self._file(module.__name__))
        data = zlib.decompress(self.files[file])
        code = marshal.loads(data) if self.compiled else compile(data, file, "exec", dont_inherit=True)
        exec(code, vars(module))


def dialect() -> str:
    """Pythons that give the same text here run the same bytecode."""
    return sys.implementation.cache_tag + " " + sys.version_info.releaselevel


def _requests(files: "dict[str, bytes]") -> "Iterator[str]":
    """Each parcel on standard input holds a request, and the modules that it is the first to need."""
    for size in sys.stdin.buffer:
        more_files, request = marshal.loads(sys.stdin.buffer.read(int(size)))
        files.update(more_files)
        yield request


def start(files: "dict[str, bytes]", compiled_for: "str | None") -> None:
    if sys.hexversion < 0x03080000:
        found = sys.version.split()[0]
        sys.exit("Python " + found + " is too old; set ansible_python_interpreter to a Python 3.8 or later")
    if compiled_for not in (None, dialect()):
        sys.exit("this Python cannot run bytecode for " + str(compiled_for))
    gc.set_threshold(50000)  # or it would search what the imports make, many times over
    sys.meta_path.insert(0, MemoryImporter(files, compiled_for is not None))
    __import__(PACKAGE + ".serve", fromlist=["serve"]).serve(_requests(files))
