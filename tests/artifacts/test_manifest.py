"""Which differences make an artifact a changed one, and which folders an export may take."""

import json

import pytest

from bpfkit.artifacts import manifest
from bpfkit.errors import InputError

FILES = {"settings.json": b'{"name": "s"}', "results.csv": b"a\n1\n", "code/train.py": b"pass\n"}


@pytest.fixture
def folder(tmp_path):
    for name, contents in (FILES | {manifest.FILE_NAME: manifest.manifest_of(FILES)}).items():
        put(tmp_path / name, contents)
    return tmp_path


def put(path, contents=b"x"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents)


def edit_manifest(folder, **fields):
    file = folder / manifest.FILE_NAME
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda folder: put(folder / "results.csv", b"a\n2\n"), "changed: results.csv"),
        (lambda folder: (folder / "code/train.py").unlink(), "missing: code/train.py"),
        (lambda folder: put(folder / "code/torch.py"), "added: code/torch.py"),
        (lambda folder: (folder / manifest.FILE_NAME).unlink(), "manifest.json is missing"),
        (lambda folder: put(folder / manifest.FILE_NAME, b'{"fi'), "manifest.json is damaged"),
        (lambda folder: edit_manifest(folder, files={}), "manifest.json was changed"),
        (lambda folder: edit_manifest(folder, format=2), "newer bpfkit"),
    ],
)
def test_a_change_is_refused_by_the_files_name_and_never_overwritten(folder, change, said):
    change(folder)
    with pytest.raises(InputError, match=said):
        manifest.read_whole(folder)
    with pytest.raises(InputError, match="overwrites nothing"):
        manifest.refuse_if_in_use(folder, "s")


def test_redrawing_and_strays_are_no_change(folder):
    for name in ("redrawn/a.png", ".DS_Store", "code/.DS_Store", "code/__pycache__/a.pyc", "code/._train.py"):
        put(folder / name)
    assert manifest.read_whole(folder) == FILES
    manifest.refuse_if_in_use(folder, "s")


def test_an_export_replaces_neither_a_note_nor_another_sweep(folder):
    with pytest.raises(InputError, match="another sweep, s"):
        manifest.refuse_if_in_use(folder, "t")
    put(folder / "notes.txt")
    assert manifest.read_whole(folder) == FILES
    with pytest.raises(InputError, match=r"also holds notes\.txt"):
        manifest.refuse_if_in_use(folder, "s")
