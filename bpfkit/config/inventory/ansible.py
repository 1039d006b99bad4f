"""Ansible inventories of every kind: INI, YAML, folders, scripts and plugins."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, TypedDict

from msgspec import Struct, json

from bpfkit.config.inventory.checks import Origins, check_ini, check_ini_comments, check_yaml, yaml_variables
from bpfkit.config.inventory.listing import ListedHost, Listing, check_count
from bpfkit.config.inventory.variables import VARIABLES
from bpfkit.config.text import read_text, shown
from bpfkit.config.value import Value
from bpfkit.errors import BpfkitError, InputError

VAULT_HEADER = "$ANSIBLE_VAULT"

_VARS_FOLDERS = ("group_vars", "host_vars")
# Ansible reads such a file in a folder as something else, or passes over it.
_NOT_INI = (".yml", ".yaml", ".json", ".toml", ".cfg", ".md", ".txt", ".rst", ".bak", ".orig", ".retry", "~")
_YAML_SUFFIXES = ("", ".yml", ".yaml", ".json")


class _ReadHost(TypedDict):
    name: str
    file: str | None
    variables: dict[str, object]
    problem: str | None


class _Reading(TypedDict, total=False):
    """What `ansible_child.py` answers: an error, or the other two."""

    error: str
    hosts: list[_ReadHost]
    groups: dict[str, list[str]]


class Source(Struct, frozen=True):
    path: Path
    plugin: Literal["ini", "yaml", "script", "auto", "toml", "any"]  # the one of Ansible's that reads it
    text: str = ""
    document: Value | None = None  # for a static YAML inventory


def read_ansible(sources: Sequence[Source]) -> Listing:
    """Read them as one inventory, as repeated -i does for Ansible."""
    written = Origins()
    for source in sources:
        _check(written, source, alone=len(sources) == 1)
    listing = _ask_ansible(sources, written)
    listing.ansible_sources = tuple(str(source.path) for source in sources if _is_readable_as_is(source))
    return listing


def _check(written: Origins, source: Source, *, alone: bool) -> None:
    if source.document:
        check_yaml(written, source.document)
    elif source.plugin == "ini":
        check_ini(written, source.text, shown(source.path), alone=alone)
    else:
        for document in _documents(source.path.glob("[!.]*.y*ml")):
            if "plugin" not in document.mapping():
                check_yaml(written, document)
        for path in _ini_files(source.path):
            check_ini_comments(path.read_text(encoding="utf-8", errors="replace"), shown(path))
    for folder in vars_folders(source.path):
        for document in _documents(folder.rglob("[!.]*[!~]")):
            written.add_variables(yaml_variables(document))


def _ini_files(folder: Path) -> Iterator[Path]:
    """Find the files of an inventory folder that Ansible may read as INI."""
    for path in sorted(folder.glob("[!.]*")):
        if path.name in _VARS_FOLDERS or path.name.endswith(_NOT_INI):
            continue
        if path.is_dir():
            yield from _ini_files(path)
        elif path.is_file() and os.access(path, os.R_OK) and not _is_script(path):
            yield path


def _is_script(path: Path) -> bool:
    with path.open("rb") as file:
        return os.access(path, os.X_OK) and file.read(2) == b"#!"


def vars_folders(source: Path) -> list[Path]:
    parent = source if source.is_dir() else source.parent
    return [parent / name for name in _VARS_FOLDERS if (parent / name).is_dir()]


def _documents(paths: Iterable[Path]) -> Iterator[Value]:
    from bpfkit.config.strict_yaml import parse_yaml

    for path in sorted(paths):
        if path.suffix in _YAML_SUFFIXES and path.is_file():
            text = read_text(path)
            if not text.startswith(VAULT_HEADER):
                yield parse_yaml(text, path, allow_tags=True)


def _is_readable_as_is(source: Source) -> bool:
    if not source.text:
        return True
    if not source.path.is_file() or (source.plugin == "yaml" and source.path.suffix not in _YAML_SUFFIXES):
        return False
    return source.path.read_bytes().replace(b"\r\n", b"\n") == source.text.encode()


def _ask_ansible(sources: Sequence[Source], written: Origins) -> Listing:
    import tempfile

    with tempfile.TemporaryDirectory(prefix="bpfkit-") as scratch:
        paths = {
            str(_readable(source, Path(scratch, str(i)))): str(source.path)
            for i, source in enumerate(sources)
        }
        reply, warnings = _run_child({"sources": list(paths), "copies": paths, "wanted": VARIABLES})
    names = ", ".join(shown(source.path) for source in sources)
    if problem := _problem(reply, warnings, sources):
        for copy, original in paths.items():
            problem = problem.replace(copy, original)
        raise InputError(f"{names}: Ansible cannot read this inventory: {_tidy(problem)}")
    check_count(len(reply["hosts"]), names)

    origins = {(name, _plain(value)): value.origin for name, value in written.variables}
    any_origin = {name: value.origin for name, value in written.variables}
    entries = []
    for host in reply["hosts"]:
        file = shown(Path(host["file"])) if host["file"] else names
        entry = ListedHost(host["name"], written.hosts.get(host["name"], file))
        entry.problem = _tidy(host["problem"]) if host["problem"] else None
        for name, data in host["variables"].items():
            origin = origins.get((name, _plain(Value.of(data, file, name))))
            if name not in VARIABLES:  # only the names of these come back from Ansible
                origin = origin or any_origin.get(name)
            entry.variables[name] = Value.of(data, origin or f"{file}: {entry.name}", name)
        entries.append(entry)
    return Listing(entries, {group: set(hosts) for group, hosts in reply["groups"].items()})


def _plain(value: Value) -> object:
    """Give its content alone, in a form that can be a key."""
    if isinstance(value.data, dict):
        return tuple((name, _plain(item)) for name, item in value.data.items())
    return value.data if isinstance(value.data, str) else tuple(map(_plain, value.data))


def _readable(source: Source, folder: Path) -> Path:
    """Give the source itself, or a clean copy of one that has a byte-order mark or a misleading name."""
    if _is_readable_as_is(source):
        return source.path
    folder.mkdir()
    for original in vars_folders(source.path):
        (folder / original.name).symlink_to(original)
    copy = folder / ("hosts.ini" if source.plugin == "ini" else "hosts.yml")
    copy.write_text(source.text, encoding="utf-8")
    return copy


def _run_child(request: dict[str, object]) -> tuple[_Reading, str]:
    import locale
    import subprocess

    env = os.environ | {
        "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "1",
        "ANSIBLE_FORCE_COLOR": "0",
        "ANSIBLE_NOCOLOR": "1",
        "ANSIBLE_VERBOSITY": "0",
    }
    if locale.getencoding().lower() != "utf-8" or "LC_ALL" in env:  # Ansible refuses any other locale
        env["LC_ALL"] = "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"
    command = [sys.executable, "-P", str(Path(__file__).with_name("ansible_child.py"))]
    done = subprocess.run(command, input=json.encode(request), capture_output=True, env=env, check=False)
    warnings = done.stderr.decode(errors="replace")
    if done.returncode or not done.stdout:
        raise BpfkitError(f"Ansible did not start: {' '.join(warnings.strip().splitlines()[-3:])}")
    return json.decode(done.stdout), warnings


def _problem(reply: _Reading, stderr: str, sources: Sequence[Source]) -> str | None:
    """Find what went wrong. Ansible only warns of a misspelt key, and buries a failure among warnings."""
    warnings = [" ".join(text.split("\n\n")[0].split()) for text in stderr.split("[WARNING]:")[1:]]
    if "error" not in reply:
        return next((text for text in warnings if re.match("Skipping (unexpected|'.*' as this)", text)), None)
    failures = [text for text in warnings if "Failed to parse" in text]
    for plugin in [*(source.plugin for source in sources), "yaml", "ini"]:
        for text in failures:
            if found := re.search(f"with '?{plugin}'? plugin: (.*)", text):
                return found[1]
    return reply["error"]


def _tidy(message: str) -> str:
    line = " ".join(message.split("\n\n")[0].split()).rstrip(".")[:400]
    if re.search("vault secret|decrypt", line, re.IGNORECASE):
        return f"{line}. Set ANSIBLE_VAULT_PASSWORD_FILE to the file that holds the vault's password"
    if "script" in line.lower() and "exit code" in line:
        return f"{line}. Run it with --list to see why"
    return line
