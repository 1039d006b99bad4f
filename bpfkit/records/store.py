"""Finds runs. Every command, and every playbook, means the same run by a name or by "the latest"."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from bpfkit.common.spelling import suggestion
from bpfkit.errors import InputError
from bpfkit.records.record import FILE_NAME
from bpfkit.records.run import Run


class NoSuchRun(InputError):
    pass


class RunStore:
    """A runs folder. It holds single runs, and sweeps that hold theirs."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def folders(self, *, in_sweeps: bool = True) -> list[Path]:
        """List the runs' folders, oldest first."""
        files = list(self.folder.glob(f"*/{FILE_NAME}"))
        if in_sweeps:
            files += self.folder.glob(f"*/*/{FILE_NAME}")
        return sorted((file.parent for file in files), key=_start_of)

    def latest(self) -> Run | None:
        folders = self.folders()
        return Run.open(folders[-1]) if folders else None

    def find(self, name: str | None = None) -> Run:
        return Run.open(self.locate(name))

    def locate(self, name: str | None = None) -> Path:
        """Find a run's folder by its id, its path, its `--name`, or the unique start or end of its id.

        None is the latest run, and so is a `--name` among the runs that have it.
        """
        if name is not None:
            for path in (self.folder / name, Path(name)):
                if (path / FILE_NAME).is_file():
                    return path.resolve()
        folders = self.folders()
        if name is None:
            if not folders:
                raise NoSuchRun(
                    f"there is no run in {self.folder}; start one with `bpfkit run` or `bpfkit start`"
                )
            return folders[-1]
        for path in reversed(self.folders(in_sweeps=False)):
            if _name_of(path) == name:
                return path
        matches = [
            path for path in folders if name and (path.name.startswith(name) or path.name.endswith(name))
        ]
        if len(matches) > 1:
            raise InputError(
                f"{name!r} fits {len(matches)} runs, such as {matches[-1].name}; give more of the id"
            )
        if not matches:
            hint = suggestion(name, [path.name for path in folders[-5:]]) if folders else ""
            raise NoSuchRun(f"there is no run {name!r} in {self.folder}. {hint}".strip())
        return matches[0]

    def single_runs(self, last: int | None, on_damage: Callable[[str], object]) -> Iterator[Run]:
        """Open the runs that belong to no sweep, or the `last` few of them."""
        folders = self.folders(in_sweeps=False)
        if last:
            folders = folders[-last:]
        for folder in folders:
            try:
                yield Run.open(folder)
            except InputError as error:
                on_damage(str(error))


def _name_of(folder: Path) -> object:
    with suppress(OSError, ValueError, KeyError, TypeError):  # a damaged record hides no other run
        return json.loads((folder / FILE_NAME).read_bytes())["job"]["name"]
    return None


def _start_of(folder: Path) -> str:
    """Date a run in the form of an id. One that was given a name has its time in its record."""
    if re.fullmatch(r"\d{8}-\d{6}-[0-9a-f]{4,8}", folder.name):
        return folder.name
    text = (folder / FILE_NAME).read_text(errors="replace")
    created = re.search(r'"created": "(\d+)-(\d+)-(\d+)T(\d+):(\d+):(\d+)', text)
    return "{}{}{}-{}{}{}".format(*created.groups()) if created else ""
