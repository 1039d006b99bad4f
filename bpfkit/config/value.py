"""A value as the user typed it, which knows its place and so can word its own errors."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn, TypeVar

from bpfkit.common.parse import parse_choice, parse_integer, parse_number
from bpfkit.common.spelling import suggestion
from bpfkit.config.text import no_such_file
from bpfkit.errors import InputError

T = TypeVar("T")


@dataclass(frozen=True, slots=True)  # no Struct, because the Ansible plugin has no msgspec
class Value:
    """Scalars stay text until the key that holds them says what they are."""

    data: str | list[Value] | dict[str, Value]
    origin: str  # "file:line" or "--flag"
    key: str = ""  # the path to it in the file, as in install.pip
    base: Path = Path()  # where its relative paths start
    bare: bool = False  # YAML with no quotes, where "" and "null" mean nothing was given
    tag: str | None = None
    follows_comma: bool = False  # as the 1 does in [0,1], with no space between

    @classmethod
    def of(cls, data: object, origin: str, key: str = "") -> Value:
        """Wrap what did not come from YAML text, such as a flag's value."""
        if isinstance(data, Mapping):
            entries = {str(k): cls.of(v, origin, key and f"{key}.{k}") for k, v in data.items()}
            return cls(entries, origin, key)
        if isinstance(data, list | tuple):
            return cls([cls.of(item, origin, key) for item in data], origin, key)
        return cls("" if data is None else str(data), origin, key, bare=data is None)

    @property
    def place(self) -> str:
        return f"{self.origin}: {self.key}" if self.key else self.origin

    @property
    def is_null(self) -> bool:
        return self.bare and self.data in ("", "null", "Null", "NULL", "~")

    def children(self) -> list[Value]:
        """List the items of a list or the values of a mapping. A scalar has none."""
        if isinstance(self.data, str):
            return []
        return list(self.data.values()) if isinstance(self.data, dict) else self.data

    def fail(self, problem: str) -> NoReturn:
        raise InputError(f"{self.place}: {problem}") from None

    def holding(self, text: str) -> Value:
        """Make another text at the same place, such as one item of a comma-separated list."""
        return replace(self, data=text, bare=False)

    def verbatim(self) -> str:
        """Give the text exactly, even if empty."""
        if isinstance(self.data, dict):
            self.fail("expected text, found a mapping. Put quotes around text that has ': ' or starts with {")
        if isinstance(self.data, list):
            self.fail("expected one value, found a list. Put quotes around text that starts with [")
        if "\0" in self.data:
            self.fail("text cannot hold a NUL character")
        return self.data

    def text(self) -> str:
        if not (text := self.verbatim().strip()):
            self.fail("the value is empty")
        return text

    def parse(self, parser: Callable[[str], T]) -> T:
        text = self.text()
        try:
            return parser(text)
        except InputError as error:
            self.fail(str(error))

    def integer(self, least: int = 1, most: int = 10**12) -> int:
        return self.parse(lambda text: parse_integer(text, least, most))

    def number(self) -> float:
        return self.parse(parse_number)

    def choice(self, choices: Collection[str]) -> str:
        return self.parse(lambda text: parse_choice(text, choices))

    def path(self) -> Path:
        return Path(os.path.abspath(self.base / os.path.expanduser(self.text())))

    def file(self) -> Path:
        if not os.path.isfile(path := self.path()):
            self.fail(f"{path} is a folder, not a file" if os.path.isdir(path) else no_such_file(path))
        return path

    def items(self) -> list[Value]:
        """Give a list's items. A lone value counts as a list of one."""
        if isinstance(self.data, dict):
            self.fail("expected a list, found a mapping")
        return self.data if isinstance(self.data, list) else [self]

    def texts(self) -> tuple[str, ...]:
        return tuple(item.text() for item in self.items())

    def mapping(self) -> dict[str, Value]:
        if self.is_null:
            return {}
        if not isinstance(self.data, dict):
            found = "a list" if isinstance(self.data, list) else repr(self.data[:60])
            self.fail(f"expected 'key: value' lines, with a space after the colon, found {found}")
        return self.data

    def fields(self, known: Collection[str]) -> dict[str, Value]:
        """Give the keys that have a value. Any key outside `known` is refused."""
        for name, value in self.mapping().items():
            if name not in known:
                replace(value, key=self.key).fail(f"unknown key {name!r}. {suggestion(name, known)}")
            if value.bare and value.data == "~":
                value.fail('YAML reads a bare ~ as nothing. Write "~" for the home folder, or remove the key')
        return {name: value for name, value in self.mapping().items() if not value.is_null}
