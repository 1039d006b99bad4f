"""The names of all that a lab puts in its folder, which may also hold somebody's own files."""

from __future__ import annotations

from pathlib import Path

from bpfkit.common.files import read_if_there

COLLEAGUE = "colleague"
RECORD = "lab.json"
FORMAT_KEY = "bpfkit_lab"
# The record goes last, so that an interrupted removal can be repeated.
CONTENTS = (
    "inventory.yml",
    f"inventory-{COLLEAGUE}.yml",
    "ssh_config",
    f"ssh_config-{COLLEAGUE}",
    "known_hosts",
    "proxy.py",
    "keys",
    "images",
    "hosts",
    RECORD,
)


def belongs_to_a_lab(path: Path) -> bool:
    return path.name in CONTENTS and f'"{FORMAT_KEY}"' in read_if_there(str(path.with_name(RECORD)))
