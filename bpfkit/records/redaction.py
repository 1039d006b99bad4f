"""Keeps what looks like a secret out of stored records."""

import re
from collections.abc import Mapping
from typing import TypeVar, cast

T = TypeVar("T")

HIDDEN = "<hidden>"
_SECRET_NAME = re.compile(
    r"(?i)secret|passw|passphrase|credential|apikey|(^|[_.-])(token|key|auth|pass|pwd|pat)(_?\d*)$"
)
_SECRET_VALUE = re.compile(
    r"://[^/\s@]+@|\b(hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[bp]-|AKIA)[\w-]{16}|PRIVATE KEY"
)
# NAME=VALUE or --name VALUE, also inside a shell's line.
_SETTING = re.compile(r"""((?<![\w.-])[\w.-]+=|--[\w-]+ (?!-))("[^"]*"|'[^']*'|[^\s;]+)""")


def without_secrets(value: T, name: str = "") -> T:
    """Copy a value without what looks like a secret, by its form or by the name or flag before it.

    A tuple comes back as a list, as it would from JSON.
    """
    return cast(T, _redact(value, name))


def _redact(value: object, name: str) -> object:
    if isinstance(value, Mapping):
        return {key: _redact(item, key) for key, item in value.items()}
    if isinstance(value, list | tuple):
        flags = [word if re.fullmatch(r"--[\w-]+", str(word)) else "" for word in ("", *value)]
        return [_redact(item, flag) for flag, item in zip(flags, value, strict=False)]
    if not isinstance(value, str):
        return value
    if _SECRET_NAME.search(name) or _SECRET_VALUE.search(value):
        return HIDDEN
    return _SETTING.sub(
        lambda found: found[1] + HIDDEN if _SECRET_NAME.search(found[1][:-1]) else found[0], value
    )
