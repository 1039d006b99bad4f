"""Recognises an inventory file by what it holds."""

import os
import re
from pathlib import Path

from bpfkit.common.spelling import closest
from bpfkit.config.inventory.ansible import VAULT_HEADER, Source, vars_folders
from bpfkit.config.inventory.hostlist import HOSTFILE_KEYS, meaningful_lines, read_hosts
from bpfkit.config.inventory.launchers import read_bpf_launcher, read_deeppool
from bpfkit.config.inventory.listing import Listing
from bpfkit.config.text import read_text, shown
from bpfkit.errors import InputError

_YAML_START = re.compile(r"""---|%YAML|-\s|\{|\[\s*("|'|$)|("[^"]*"|'[^']*'|[\w.-]+)\s*:(\s|$)""")
_INI_HEADING = re.compile(r"\[[^\]]*\]?")
_ANSIBLE_RANGE = re.compile(r"\[([a-zA-Z]:[a-zA-Z]|\w+:\w+:\w+)\]")
_ANSIBLE_HOST = re.compile(r"(?:[\w.-]|\[\w+:\w+(?::[0-9]+)?\])+")


def read_file(path: Path) -> Listing | Source:
    """Read the file's hosts, or name it as a Source if it is one of Ansible's."""
    if os.path.isdir(path):
        return Source(path, "any")
    if path.suffix == ".toml" and path.is_file():
        return Source(path, "toml")
    text = read_text(path)
    if text.startswith("#!"):
        if not os.access(path, os.X_OK):
            raise InputError(f"{shown(path)}: this script is not executable. Run: chmod +x {shown(path)}")
        return Source(path, "script")
    if text.startswith(VAULT_HEADER):
        return Source(path, "any")
    lines = meaningful_lines(text, shown(path))
    if lines and _YAML_START.match(lines[0].text()):
        return _read_yaml(path, text)
    if _is_ini([line.text() for line in lines], has_vars_folders=bool(vars_folders(path))):
        return Source(path, "ini", text)
    return read_hosts(lines)


def _read_yaml(path: Path, text: str) -> Listing | Source:
    from bpfkit.config.strict_yaml import parse_yaml

    text = re.sub(r"(?m)^[ \t]*//.*", "", text) if path.suffix == ".json" else text
    document = parse_yaml(text, path, allow_tags=True)
    if isinstance(document.data, list):
        return read_hosts(document.data)
    # In an Ansible inventory each top-level key is a group, and holds a mapping.
    others = [
        key for key, value in document.mapping().items() if not isinstance(value.data, dict) and value.data
    ]
    if "plugin" in others:
        return Source(path, "auto", text)
    if closest("serverList", others) or "workDir" in others:
        return read_deeppool(document)
    if closest("host", others) or "visible_device" in others:
        return read_bpf_launcher(document)
    return Source(path, "yaml", text, document)


def _is_ini(lines: list[str], *, has_vars_folders: bool) -> bool:
    if any(_INI_HEADING.fullmatch(line) for line in lines):
        return True
    keys = {key for line in lines for key in re.findall(r"([\w-]+)\s*=", line)}
    if keys:
        return any(key.startswith(("ansible_", "bpfkit_")) for key in keys) or not any(
            key in HOSTFILE_KEYS or closest(key, ("slots", "max_slots")) for key in keys
        )
    # Bare names read the same either way, but for variables beside them or a range of Ansible's own.
    only_ansible = has_vars_folders or any(map(_ANSIBLE_RANGE.search, lines))
    return bool(lines) and only_ansible and all(map(_ANSIBLE_HOST.fullmatch, lines))
