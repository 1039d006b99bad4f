"""What every operation needs: its error, JSON files and the host's own tools."""

from __future__ import annotations

import json
import os
import pwd
import shlex
from collections.abc import Mapping, Sequence

# Importing typing would add a fifth to a host's start, so what `status` and a limit load does without it.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Json = dict[str, Any]
else:
    Json = dict

# A login shell's PATH often lacks these, and tc, ip and iptables live there.
_SYSTEM_FOLDERS = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Problem(Exception):
    """An expected failure, worded for the user: what was found, and the next step."""


class BadInput(Problem):
    """What was asked cannot work on this host."""


class Command:
    def __init__(self, argv: Sequence[str], stdin: str = "") -> None:
        self.argv, self.stdin = argv, stdin

    def __str__(self) -> str:
        return shlex.join(self.argv) + (f" <<'END'\n{self.stdin}END" if self.stdin else "")


class Output:
    def __init__(self, code: int, out: str, err: str) -> None:
        self.code, self.out, self.err = code, out, err

    @property
    def text(self) -> str:
        return (self.out + self.err).strip()


def which(program: str, path: str | None = None) -> str | None:
    if "/" in program:
        return program if os.access(program, os.X_OK) else None
    folders = path or f"{os.environ.get('PATH', '')}:{_SYSTEM_FOLDERS}"
    candidates = (os.path.join(folder, program) for folder in folders.split(":") if folder.startswith("/"))
    return next((file for file in candidates if os.path.isfile(file) and os.access(file, os.X_OK)), None)


def require(program: str) -> str:
    found = which(program)
    if not found:
        raise Problem(f"{program} is not installed, or not on the PATH of a login over SSH")
    return found


def attempt(
    argv: Sequence[str], stdin: str = "", timeout_s: float = 60, env: Mapping[str, str] | None = None
) -> Output:
    """Run a tool to its end, whatever its exit code."""
    import subprocess

    pipe = subprocess.PIPE
    environment = {**os.environ, "LC_ALL": "C", **(env or {})}
    tool = subprocess.Popen(
        [require(argv[0]), *argv[1:]], stdin=pipe, stdout=pipe, stderr=pipe, env=environment
    )
    try:
        out, err = tool.communicate(stdin.encode(), timeout_s)
    except subprocess.TimeoutExpired:
        tool.kill()  # and no wait: a process that is stuck in a driver never ends
        raise Problem(f"{argv[0]} hung: it gave no answer in {timeout_s:g} s") from None
    return Output(tool.returncode, out.decode(errors="replace"), err.decode(errors="replace"))


def run(argv: Sequence[str], stdin: str = "", timeout_s: float = 60) -> str:
    output = attempt(argv, stdin, timeout_s)
    if output.code:
        raise Problem(f"`{shlex.join(argv[:5])}` failed: {output.err.strip() or output.text}")
    return output.out


def read_text(path: str) -> str:
    """A small file's text, or "" if it cannot be read: most of /sys and /proc is optional."""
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


def read_json(path: str) -> Json:
    """The object in a file, or {} if there is no such file."""
    value: Json = json.loads(read_text(path) or "{}")
    return value


def read_json_lines(path: str) -> list[Json]:
    """The whole lines of a file that may still be growing."""
    return [json.loads(line) for line in read_text(path).splitlines() if line.endswith("}")]


def write_file(path: str, data: str | bytes, mode: int = 0o600) -> None:
    folder, name = os.path.split(path)
    draft = os.path.join(folder, f".{name}.{os.urandom(4).hex()}.part")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            os.fchmod(file.fileno(), mode)
            file.write(os.fsencode(data))
        os.replace(draft, path)
    finally:
        if os.path.exists(draft):
            os.unlink(draft)


def write_json(path: str, value: Json, mode: int = 0o600) -> None:
    write_file(path, json.dumps(value, indent=2) + "\n", mode)


def own_folder(path: str, mode: int) -> str:
    """Make a folder, or check that the one which is there is ours alone to write."""
    if not os.path.lexists(path):
        os.makedirs(path, mode, exist_ok=True)
        os.chmod(path, mode)
    link, folder = os.lstat(path), os.stat(path)
    if {link.st_uid, folder.st_uid} != {os.geteuid()} or folder.st_mode & 0o022:
        raise Problem(f"{path} belongs to somebody else, or others can write to it; remove it or mend that")
    return path


def caller_uid() -> int:
    """Who asked, also under sudo."""
    return int(os.environ.get("SUDO_UID", 0)) if os.geteuid() == 0 else os.geteuid()


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid{uid}"
