import os
import textwrap

import pytest


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in list(os.environ):
        if name.startswith(("ANSIBLE_", "SLURM_", "BPFKIT_INVENTORY")):
            monkeypatch.delenv(name)


@pytest.fixture
def write(tmp_path):
    def write(name, text, encoding="utf-8", newline="\n"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding=encoding, newline=newline)
        return path

    return write
