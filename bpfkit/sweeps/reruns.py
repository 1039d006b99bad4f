"""`--rerun`: new code for some points. The others keep their runs, and their code for those that are left."""

import copy
import os
import re
from collections.abc import Collection
from pathlib import Path

from bpfkit.common.format import counted, first_few
from bpfkit.config.axes import Point
from bpfkit.errors import InputError
from bpfkit.host.jobs.live_code import PROGRAMS
from bpfkit.runs.inputs import JobInputs
from bpfkit.runs.workdir import Tree
from bpfkit.sweeps import grid, versions
from bpfkit.sweeps.choices import Choice, read_levels
from bpfkit.sweeps.identity import Identity
from bpfkit.sweeps.journal import Journal
from bpfkit.sweeps.snapshot import Snapshot, stored_copy, write_code
from bpfkit.sweeps.versions import Levels, Rerun, Version


def begin_rerun(journal: Journal, choice: Choice, now: Identity, *, has_new_code: bool) -> str | None:
    """Set the chosen points' runs aside, and say so. A rerun that has begun before just goes on."""
    state, chosen = journal.state, Levels()
    for axis, level in sorted(read_levels(choice, state.axes, "rerun"), key=str):
        chosen[axis] = grid.in_order([*chosen.get(axis, []), level])
    if has_new_code:
        state.versions[-1].compared = state.identity.code
        state.versions.append(Version())
        state.identity.code, state.identity.is_job_writing = dict(now.code), False
    if any(one.chosen == chosen and one.version == len(state.versions) for one in state.reruns):
        return None
    spared = {axis: [one for one in state.axes[axis] if one not in chosen[axis]] for axis in chosen}
    if grid.HOSTS in state.axes:  # a single host runs with no limit, whatever the levels are
        for axis in spared:
            if None not in chosen[axis] and None not in spared[axis]:
                spared[axis].append(None)
    rerun = Rerun(chosen=chosen, spared=spared, version=len(state.versions))
    state.reruns.append(rerun)
    before = len(journal.history())
    for attempt in state.attempts:
        is_open = attempt.outcome == "open"
        if rerun.covers(attempt.point) or (is_open and has_new_code):  # that one may have seen the edit
            attempt.replaced = True
            attempt.interrupted |= is_open
    kept, code = len(journal.history()), "the new code" if has_new_code else "the same code"
    return (
        f"{versions.describe(chosen)} runs again with {code}: "
        f"{counted(before - kept, 'run')} set aside, {kept} kept"
    )


def earlier_inputs(journal: Journal, point: Point, newest: JobInputs, *, dry_run: bool) -> JobInputs:
    """Give a point's earlier code a folder, where links lead to the project's data and other files."""
    number = journal.version_of(point)
    version, state = journal.state.versions[number - 1], journal.state
    snapshot = version.snapshot or Snapshot()
    copies = {
        name: contents
        for name, file in snapshot.files.items()
        if not file.had_credentials and (contents := stored_copy(journal.folder, file)) is not None
    }
    # Python would follow a link to a program, and import the new code beside it.
    needed = [name for name in snapshot.files if name.endswith(PROGRAMS)]
    changed = versions.changed_files(version.compared, state.identity.code)
    changed = [name for name in changed if name in version.compared]
    needed += changed
    command = " ".join(state.identity.job["command"])
    elsewhere = _imported_by_another_way(changed, copies, command)
    if lost := elsewhere + [
        name for name in dict.fromkeys(needed) if name not in copies or f"{newest.folder}/" in command
    ]:
        raise InputError(
            f"{grid.describe(point)} has runs left, and its earlier code cannot be put back "
            f"({first_few(lost, 4)}); name it in --rerun too, or ask only for the runs that it has"
        )
    if dry_run:
        return newest
    inputs = copy.copy(newest)
    inputs.folder = journal.folder / f".code-{number}"
    for name, contents in copies.items():
        write_code(inputs.folder / name, contents, is_executable=snapshot.files[name].is_executable)
    added = (state.versions[-1].snapshot or Snapshot()).files.keys() - snapshot.files.keys()
    added = {name for name in added if name.endswith(PROGRAMS)}
    _link_the_rest(newest.folder, inputs.folder, {newest.folder / name for name in added}, journal.folder)
    if newest.tree:
        inputs.tree = newest.tree.under(Tree(inputs.folder, (inputs.folder / name for name in copies)), added)
    return inputs


def _imported_by_another_way(changed: list[str], copies: dict[str, bytes], command: str) -> list[str]:
    """Find the modules that Python would not find beside the job's script.

    It may reach those by an install that leads to the project itself, as `pip install -e .` makes.
    """
    text = b"\n".join(contents for name, contents in copies.items() if name.endswith(PROGRAMS)).decode(
        errors="replace"
    )
    imported = set(re.findall(r"(?m)(?:^\s*(?:import|from)|\s-m) +(\w+)", f"{text}\n {command}"))
    scripts = [Path(word) for word in command.split() if word.endswith(".py")]
    starts = {script.parent for script in scripts} or {Path()}
    paths = [Path(name).with_suffix("") for name in copies if name.endswith(".py")]
    beside = {part.name for path in paths for part in (path, *path.parents) if part.parent in starts}
    return [
        name for name in changed if name.endswith(".py") and _top_of(Path(name), copies) & (imported - beside)
    ]


def _top_of(module: Path, names: Collection[str]) -> set[str]:
    """Give the names by which an import of a module could begin: not those within a package."""
    parts = (module.with_suffix(""), *module.parents)
    return {part.name for part in parts if (part.parent / "__init__.py").as_posix() not in names}


def _link_the_rest(source: Path, target: Path, left_out: set[Path], sweep_folder: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for path in source.iterdir():
        twin = target / path.name
        if path in left_out or path.name == "__pycache__" or sweep_folder.is_relative_to(path):
            continue
        if not os.path.lexists(twin):
            twin.symlink_to(path)
        elif path.is_dir() and twin.is_dir() and not twin.is_symlink():
            _link_the_rest(path, twin, left_out, sweep_folder)
