"""Finds the things of one sort by name: the conditions, the runtimes, the trace readers and so on.

Each sort is a package. Its `__init__.py` holds the interface, and every other module in it defines one
class that implements it, known by the module's name. A new one is therefore one new file.
"""

from __future__ import annotations

import importlib
import os
import sys
from abc import ABC
from collections.abc import Iterator
from typing import Generic, TypeVar

from bpfkit.errors import BpfkitError


class Registered(ABC):  # noqa: B024  (each interface adds its own abstract methods)
    """The base of every interface whose implementations are found by name."""

    order = 100  # those with a lower one come first, and then the names decide

    @property
    def name(self) -> str:
        return type(self).__module__.rpartition(".")[2]


T = TypeVar("T", bound=Registered)


class Registry(Generic[T]):
    """The implementations in one package. Each is imported at its first use."""

    def __init__(self, package: str) -> None:
        self._package = package
        self._loaded: dict[str, T] = {}

    def names(self) -> list[str]:
        return module_names(self._package)

    def __contains__(self, name: str) -> bool:
        return name in self._loaded or name in self.names()

    def __getitem__(self, name: str) -> T:
        if name not in self:
            raise KeyError(name)
        if name not in self._loaded:
            self._loaded[name] = self._load(f"{self._package}.{name}")
        return self._loaded[name]

    def __iter__(self) -> Iterator[T]:
        return iter(sorted((self[name] for name in self.names()), key=lambda found: found.order))

    def get(self, name: str) -> T | None:
        return self[name] if name in self else None  # noqa: SIM401  (this is that method)

    def _load(self, module: str) -> T:
        classes = [
            found
            for found in vars(importlib.import_module(module)).values()
            if isinstance(found, type) and issubclass(found, Registered) and found.__module__ == module
        ]
        if len(classes) != 1:
            raise BpfkitError(f"{module} must define one class of its package's sort, not {len(classes)}")
        if missing := sorted(classes[0].__abstractmethods__):
            raise BpfkitError(f"{module} cannot be loaded: {classes[0].__name__} lacks {', '.join(missing)}")
        return classes[0]()  # type: ignore[return-value]


def module_names(package: str) -> list[str]:
    """List a package's modules, without those whose name starts with an underscore."""
    importlib.import_module(package)
    loader = sys.modules[package].__loader__
    if hasattr(loader, "files_in"):  # on a host, where the package is in memory
        files = loader.files_in(package)  # type: ignore[union-attr]
    else:
        files = os.listdir(sys.modules[package].__path__[0])
    return sorted(file[: -len(".py")] for file in files if file.endswith(".py") and file[0].isalpha())
