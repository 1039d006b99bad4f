"""The first thing that a host runs: it imports the host program from memory, so that nothing is written.

It must get as far as its version check on any Python 3.
"""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

PACKAGE = "bpfkit_host"


class MemoryImporter:
    """Compiles a module only when an operation needs it."""

    def __init__(self, sources: "dict[str, str]") -> None:
        self.sources = sources

    def _file(self, name: str) -> "str | None":
        path = name.replace(".", "/")
        return next((file for file in (path + ".py", path + "/__init__.py") if file in self.sources), None)

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        file = self._file(name)
        if file is None:
            return None
        return ModuleSpec(name, self, origin=file, is_package=file.endswith("/__init__.py"))  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        file = str(self._file(module.__name__))
        exec(compile(self.sources[file], file, "exec", dont_inherit=True), vars(module))


def start(sources: "dict[str, str]") -> None:
    if sys.hexversion < 0x03080000:
        found = sys.version.split()[0]
        sys.exit("Python " + found + " is too old; set ansible_python_interpreter to a Python 3.8 or later")
    sys.meta_path.insert(0, MemoryImporter(sources))
    __import__(PACKAGE + ".serve", fromlist=["serve"]).serve()
