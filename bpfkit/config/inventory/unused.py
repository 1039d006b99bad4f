"""Finds the variables in an inventory that a playbook would obey, and the command line does not."""

import functools
import re
from collections.abc import Sequence

from bpfkit.assets import asset
from bpfkit.config.inventory.listing import ListedHost


def notes_on_unused(entries: Sequence[ListedHost]) -> tuple[str, ...]:
    notes: dict[str, str] = {}  # one for each variable, however many hosts have it
    for entry in entries:
        for name, value in entry.variables.items():
            if name in _role_variables():
                advice = "only playbooks read a role's variables. Here, use a flag or bpfkit.yml"
                notes.setdefault(name, f"{value.place} is not used: {advice}")
            elif name == "ansible_become_method" and str(value.data).rpartition(".")[2] not in ("sudo", ""):
                advice = (
                    f"the command line becomes root with sudo, not {value.data}. The playbooks can use it"
                )
                notes.setdefault(name, f"{value.place} is not used: {advice}")
    return tuple(notes.values())


@functools.cache
def _role_variables() -> set[str]:
    files = asset("roles").glob("*/defaults/main.yml")
    return {name for file in files for name in re.findall(r"^(\w+):", file.read_text(), re.M)}
