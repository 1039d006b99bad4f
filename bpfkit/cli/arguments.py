"""Keeps secrets out of this program's own arguments, which `ps` shows to every user."""

import json
import os
import re
import sys
from contextlib import suppress

from bpfkit.common.defaults import ARGUMENTS_VARIABLE


def own_arguments() -> list[str]:
    """Give the arguments. If any is to be hidden, first start again with them in the private environment."""
    if moved := os.environ.pop(ARGUMENTS_VARIABLE, None):
        return list(json.loads(moved))
    given = sys.argv[1:]
    if (
        any(word == "--" or "=" in word or " " in word for word in given)
        and (shown := _shown(given)) != given
    ):
        program = sys.orig_argv[: -len(given)]
        with suppress(OSError):  # too long for one variable
            os.execve(
                sys.executable, [*program, *shown], os.environ | {ARGUMENTS_VARIABLE: json.dumps(given)}
            )
    return given


def _shown(arguments: list[str]) -> list[str]:
    from bpfkit.records.redaction import without_secrets

    shown = without_secrets(arguments)
    for at, word in enumerate(arguments):
        flag = "" if at and arguments[at - 1] in ("-e", "--env") else "(?:-e|--env=)"
        if found := re.fullmatch(rf"({flag}(\w+)=)(.*)", word, re.DOTALL):
            shown[at] = found[1] + without_secrets({"env": {found[2]: found[3]}})["env"][found[2]]
    return shown
