"""A copy of bpfkit with one more module, to show that a new thing takes one file and no other change."""

import os
import shutil
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
TOYS = CHECKOUT / "tests" / "toys"
FOLDERS = ("bpfkit", "playbooks", "roles", "collect", "images")


def with_module(tmp_path, module, source):
    """Copy the checkout into `tmp_path`, add `source` as `bpfkit/<module>`, and return its variables.

    `source` is the module's text, or the path of a file that holds it. Further calls with the same `tmp_path`
    add to the same copy. Run the command line from outside the checkout, as Python looks in its folder first.
    """
    copy = tmp_path / "extended"
    if not copy.exists():
        for folder in FOLDERS:
            shutil.copytree(CHECKOUT / folder, copy / folder, symlinks=True)
    with (copy / "bpfkit" / module).open("x") as added:
        added.write(source.read_text() if isinstance(source, Path) else source)
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(copy), os.environ.get("PYTHONPATH")]))}
