"""A first bpfkit.yml, from what the user has named so far."""

import os
from collections.abc import Sequence
from pathlib import Path

from bpfkit.config import commands, settings
from bpfkit.config.inventory import load_inventory
from bpfkit.config.job import Job
from bpfkit.config.project import FILE_NAME, Project
from bpfkit.config.template import starter_text
from bpfkit.config.value import Value
from bpfkit.errors import InputError


def draft_project(
    inventory: str | None, hosts: str | None, image: str | None, command: Sequence[str], *, replace: bool
) -> tuple[Path, str]:
    """Choose the file's place and write its text. The values are checked now, so that it loads later."""
    folder = Path.cwd()
    present = next(filter(os.path.lexists, (folder / FILE_NAME, folder / "bpfkit.yaml")), None)
    if present and not replace:
        raise InputError(f"{present.name} is there already; edit it, or pass --force to replace it")
    if inventory is not None and hosts is not None:
        raise InputError("give the hosts with -i or with -H, not both")
    if inventory is not None or hosts is not None:
        blank = Project(job=Job(), runs_dir=folder, folder=folder)
        load_inventory(blank, [] if inventory is None else [inventory], hosts)
    if image is not None:
        settings.read_image(Value(image, "--image"))
    words = commands.read_command(Value.of(command, "the command")) if command else ()
    return present or folder / FILE_NAME, starter_text(inventory or hosts, words, image)
