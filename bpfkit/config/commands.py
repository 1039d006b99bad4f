"""Readers for a command and its variables."""

import os
import re
import shlex

from bpfkit.config.text import NO_BREAK_SPACE
from bpfkit.config.value import Value

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)


def read_command(value: Value) -> tuple[str, ...]:
    """Read a command. A list is taken as it is. A text is split as by a shell, but none runs it."""
    words = _split_command(value) if isinstance(value.data, str) else [i.verbatim() for i in value.items()]
    if not words or not words[0].strip():
        value.fail("the command is empty")
    tight = [item for item in value.items() if item.follows_comma]
    if 0 < len(tight) < len(words) - 1:
        tight[0].fail(
            f"the comma before {tight[0].data!r} starts a new argument. "
            "Put quotes around an argument that has commas, or else a space after the comma"
        )
    if re.match(r"[A-Za-z_]\w*=", words[0]):
        value.fail(f"{words[0]!r} sets a variable and is no program. Put it under env, or use --env")
    return tuple(words)


def _split_command(value: Value) -> list[str]:
    text = _QUOTED.sub(lambda match: "" if match[0] == "\\\n" else match[0], value.text())
    words = split_words(value.holding(text))
    unquoted = _QUOTED.sub("_", text)
    if "\n" in unquoted:
        value.fail("several lines need a shell. End each with \\ to make one command, or use [sh, -c, ...]")
    if operator := re.search(r"[|&;<>`]+|\$[({]?\w*|(?<=\s)#", unquoted):
        value.fail(
            f"{operator[0]!r} needs a shell, and the command runs without one. "
            f"Quote it to pass it as text, or write: sh -c {shlex.quote(text)}"
        )
    return words


def split_words(value: Value) -> list[str]:
    if "\N{NO-BREAK SPACE}" in _QUOTED.sub("", value.verbatim()):
        value.fail(NO_BREAK_SPACE)
    try:
        return shlex.split(value.verbatim())
    except ValueError as error:
        value.fail(f"cannot split this into arguments: {str(error).lower()}")


def read_env(value: Value) -> dict[str, str]:
    """Read a mapping, or NAME=VALUE texts. A NAME alone takes this machine's value."""
    if isinstance(value.data, dict):
        return {variable_name(name, item): item.verbatim() for name, item in value.data.items()}
    env: dict[str, str] = {}
    for item in value.items():
        name, equals, text = item.verbatim().partition("=")
        if variable_name(name, item) not in os.environ and not equals:
            item.fail(f"{name} is not set on this machine. Write {name}=VALUE")
        env[name] = text if equals else os.environ[name]
    return env


def variable_name(name: str, at: Value) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        hint = ". Inside { } or [ ], put quotes around a value that has commas" if at.bare else ""
        at.fail(f"{name!r} is not a variable's name: use letters, digits and '_'{hint}")
    return name
