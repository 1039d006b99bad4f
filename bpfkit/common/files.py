"""Small files on a host, or beside the Ansible plugin."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from bpfkit.common.full_disk import when_there_is_room
from bpfkit.errors import Problem


def read_if_there(path: str) -> str:
    """Read a small file's text, or "" if it cannot be read: most of /sys and /proc is optional."""
    try:
        with open(path, errors="replace") as file:
            return file.read().strip()
    except OSError:
        return ""


def list_folder(path: str) -> list[str]:
    try:
        return sorted(os.listdir(path))
    except OSError:
        return []


def read_json(path: str) -> Any:
    """Read the value in a file, or None if there is no such file. The caller declares its type."""
    return json.loads(read_if_there(path) or "null")


def read_json_lines(path: str) -> Iterator[Any]:
    """Read the whole lines of a file that may still be growing, or that a full disk has torn."""
    with suppress(OSError), open(path, errors="replace") as lines:
        for line in lines:
            with suppress(ValueError):
                yield json.loads(line)


def write_file(path: str, data: str | bytes, mode: int = 0o600) -> None:
    """Write a file under another name and rename it, so that readers see all of it or none."""
    when_there_is_room(lambda: _write_and_rename(path, os.fsencode(data), mode))


def _write_and_rename(path: str, data: bytes, mode: int) -> None:
    folder, name = os.path.split(path)
    draft = os.path.join(folder, f".{name}.{os.urandom(4).hex()}.part")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            os.fchmod(file.fileno(), mode)
            file.write(data)
        os.replace(draft, path)
    finally:
        if os.path.exists(draft):
            os.unlink(draft)


def make_folder(path: str, mode: int = 0o777) -> None:
    when_there_is_room(lambda: os.makedirs(path, mode, exist_ok=True))


def write_json(path: str, value: Mapping[str, object], mode: int = 0o600) -> None:
    write_file(path, json.dumps(value, indent=2) + "\n", mode)


def own_folder(path: str, mode: int) -> str:
    """Make a folder, or check that the one which is there is ours alone to write."""
    if not os.path.lexists(path):
        make_folder(path, mode)
        os.chmod(path, mode)
    link, folder = os.lstat(path), os.stat(path)
    if {link.st_uid, folder.st_uid} != {os.geteuid()} or folder.st_mode & 0o022:
        raise Problem(f"{path} belongs to somebody else, or others can write to it", "remove it or mend that")
    return path
