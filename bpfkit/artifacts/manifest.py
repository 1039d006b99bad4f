"""The list of an artifact's files with their digests, which tells whether it is whole and unchanged."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from bpfkit import __version__
from bpfkit.common.defaults import ARTIFACT_MANIFEST
from bpfkit.common.format import first_few
from bpfkit.errors import InputError
from bpfkit.sweeps.journal import read_stored
from bpfkit.sweeps.snapshot import digest_of, is_inside

FORMAT = 1
FILE_NAME = ARTIFACT_MANIFEST
CODE = "code"
REDRAWN = "redrawn"  # what the script writes
# What Python and file managers leave behind.
_STRAY = re.compile(r"(^|/)(__pycache__/|__MACOSX/|(\.DS_Store|\._[^/]*|Thumbs\.db|desktop\.ini)$)")
_MOST_NAMED = 8


class Manifest(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    bpfkit: str = __version__
    files: dict[str, str]  # each one's SHA-256
    digest: str  # of that list, so that a lost line shows too


def manifest_of(files: Mapping[str, bytes]) -> bytes:
    digests = {name: digest_of(files[name]) for name in sorted(files)}
    return as_json(Manifest(files=digests, digest=_digest_of_list(digests)))


def as_json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


def read_whole(folder: Path) -> dict[str, bytes]:
    """Read an artifact's files, and refuse it if any is missing or changed, or was added to its code."""
    manifest = _read(folder)
    files = {name: (folder / name).read_bytes() for name in manifest.files if (folder / name).is_file()}
    found = {
        "missing": [name for name in manifest.files if name not in files],
        "changed": [name for name in files if digest_of(files[name]) != manifest.files[name]],
        "added": [name for name in _unlisted(folder, manifest) if name.startswith(f"{CODE}/")],
    }
    if problems := [f"{what}: {first_few(names, _MOST_NAMED)}" for what, names in found.items() if names]:
        raise InputError(
            f"the artifact {folder} is not as it was exported ({'; '.join(problems)}); get a fresh copy"
        )
    return files


def refuse_if_in_use(folder: Path, name: str) -> None:
    """An export takes a new or empty folder, or replaces an untouched export of the same sweep."""
    advice = "an export overwrites nothing, so name a new folder"
    if not os.path.lexists(folder) or (folder.is_dir() and not any(_names_in(folder))):
        return
    if not (folder / FILE_NAME).is_file():
        raise InputError(f"{folder} exists and holds something else; {advice}")
    try:
        files = read_whole(folder)
    except InputError as error:
        raise InputError(f"{str(error).rpartition('; ')[0]}; {advice}") from None
    if added := [one for one in _unlisted(folder, _read(folder)) if not one.startswith(f"{REDRAWN}/")]:
        raise InputError(f"{folder} also holds {first_few(added, _MOST_NAMED)}; {advice}")
    if (other := msgspec.json.decode(files.get("settings.json", b"{}")).get("name")) != name:
        raise InputError(f"{folder} holds the export of another sweep, {other}; {advice}")


def _read(folder: Path) -> Manifest:
    file = folder / FILE_NAME
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; name one that `bpfkit export` wrote, unpacked")
    if not file.is_file():
        is_a_sweep = (folder / "sweep.json").exists()
        what = "is a sweep; `bpfkit export` it first" if is_a_sweep else "is no artifact, or is incomplete"
        raise InputError(f"{file} is missing, so {folder} {what}")
    manifest = read_stored(file, Manifest, FORMAT, "get a fresh copy")
    if manifest.digest != _digest_of_list(manifest.files) or not all(map(is_inside, manifest.files)):
        raise InputError(f"{file} was changed after the export; get a fresh copy")
    return manifest


def _digest_of_list(digests: Mapping[str, str]) -> str:
    return digest_of(msgspec.json.encode(sorted(digests.items())))


def _unlisted(folder: Path, manifest: Manifest) -> list[str]:
    return sorted(set(_names_in(folder)) - {*manifest.files, FILE_NAME})


def _names_in(folder: Path) -> Iterator[str]:
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return (name for path in paths if not _STRAY.search(name := path.relative_to(folder).as_posix()))
