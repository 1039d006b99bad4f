"""Writes a sweep's artifact, whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from bpfkit.artifacts import manifest, settings
from bpfkit.artifacts.anonymous import anonymous_copy, hosts_in_order
from bpfkit.artifacts.code import code_of, folder_of
from bpfkit.artifacts.drawings import Drawings
from bpfkit.artifacts.markers import Mask
from bpfkit.artifacts.readme import readme
from bpfkit.artifacts.settings import CodeVersion, job_of, settings_of
from bpfkit.common.format import first_few, listed
from bpfkit.errors import InputError
from bpfkit.report.sweep.figure_settings import checked_figures
from bpfkit.report.sweep.finding import folder_of_sweep, open_sweep
from bpfkit.report.sweep.methods import methods
from bpfkit.report.sweep.study import Study
from bpfkit.report.sweep.verdict import verdict
from bpfkit.sweeps import grid
from bpfkit.sweeps.choices import Choice, read_levels
from bpfkit.sweeps.results import Results
from bpfkit.sweeps.snapshot import attached_name, files_of_settings, write_code

Note = Callable[[str], object]


def export(
    sweep: str | os.PathLike[str], folder: Path, baseline: Choice | None, until: str | None, note: Note
) -> list[str]:
    """Returns the names of the files. `note` is told what the author should look at before sharing them."""
    if not (source := folder_of_sweep(sweep)):
        raise InputError(f"there is no sweep {os.fspath(sweep)}; give its --name or its folder")
    results = open_sweep(source)
    target = None if until is None else open_sweep(source, until).until
    if not results.runs:
        raise InputError(f"the sweep {source.name} has made no run, so there is nothing to export")
    folder = folder.expanduser().resolve()
    manifest.refuse_if_in_use(folder, source.name)
    mask = Mask(hosts_in_order(results), results.runs, folder_of(results))
    files, versions = _code(results, mask, note)
    named = {
        key: attached_name(path, folder_of(results))
        for key, path in files_of_settings(job_of(results)).items()
    }
    with tempfile.TemporaryDirectory(prefix="bpfkit-export-") as scratch:
        anonymous = Results(anonymous_copy(results, mask, Path(scratch)), target)
        study = Study([anonymous], _baseline(baseline, results, anonymous), checked_figures([results]))
        stored, drawings = settings_of(anonymous, versions, named), Drawings(study)
        captions = {plan.name: plan.caption for plan in drawings.plans}
        text = readme(stored, verdict(study), "\n\n".join(methods(study)), captions)
        files |= drawings.files()
    files["README.md"] = text.encode(errors="backslashreplace")
    files[settings.FILE_NAME] = manifest.as_json(stored)
    files["redraw.py"] = Path(__file__).with_name("redraw.py").read_bytes()
    planned = len(grid.points_of(results.axes)) * results.journal.state.repeats
    if len(results.rows) < planned:
        note(f"the sweep has made only {len(results.rows)} of its {planned} runs")
    files[manifest.FILE_NAME] = manifest.manifest_of(files)
    _write(folder, files, {f"{one.folder}/{name}" for one in versions.values() for name in one.executable})
    return sorted(files)


def _code(results: Results, mask: Mask, note: Note) -> tuple[dict[str, bytes], dict[int, CodeVersion]]:
    journal, job = results.journal, job_of(results)
    numbers = sorted({len(journal.state.versions), *map(journal.version_of, grid.points_of(results.axes))})
    files, versions, telling = {}, {}, {}
    for number in numbers:
        found = code_of(results, number, job)
        version = versions[number] = CodeVersion(
            folder=f"{manifest.CODE}/v{number}" if len(numbers) > 1 else manifest.CODE,
            left_out=list(dict.fromkeys(map(mask.setting, found.snapshot.data))),
        )
        for name, file in sorted(found.snapshot.files.items()):
            contents = files[f"{version.folder}/{name}"] = mask.source(name, found.contents[file.digest])
            if file.is_executable:
                version.executable.append(name)
            if file.had_credentials:
                version.without_credentials.append(name)
            if contents != found.contents[file.digest]:
                version.with_markers.append(name)
            if words := mask.left_in(contents + b" " + os.fsencode(name)):
                telling[name] = f"{name} ({listed(words)})"
    for field, what in (
        (
            "left_out",
            "the job may need these files, which are data or lie outside the code, and are left out",
        ),
        ("without_credentials", "credentials were taken out of"),
        ("with_markers", "homes, users or hosts were taken out of"),
    ):
        if names := sorted({name for version in versions.values() for name in getattr(version, field)}):
            note(f"{what}: {first_few(names, 8)}")
    if telling:
        words_left = first_few(list(telling.values()), 8)
        note(f"a user's or a host's name stays where the program may need that word: {words_left}")
    return files, versions


def _baseline(choice: Choice | None, results: Results, anonymous: Results) -> Choice | None:
    """Name the baseline as the copy has it. Its axes and levels are in the same order."""
    columns = dict(zip(results.axes, anonymous.axes, strict=True))
    chosen = []
    for axis, level in read_levels(choice, results.axes, "baseline") if choice else ():
        masked = anonymous.axes[columns[axis]][results.axes[axis].index(level)]
        chosen.append(f"{columns[axis]}={masked if isinstance(masked, str) else grid.amount(axis, masked)}")
    return chosen or None


def _write(folder: Path, files: dict[str, bytes], executable: set[str]) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as scratch:
        draft = Path(scratch, "new")
        for name, contents in files.items():
            write_code(draft / name, contents, is_executable=name in executable)
        if not folder.exists():
            draft.rename(folder)
            return
        # The folder itself stays, since it may be a mount or somebody's working directory.
        for path in sorted(folder.iterdir(), key=lambda path: path.name != manifest.FILE_NAME):
            shutil.move(path, Path(scratch, f"old-{path.name}"))
        for path in sorted(draft.iterdir(), key=lambda path: path.name == manifest.FILE_NAME):
            shutil.move(path, folder)
