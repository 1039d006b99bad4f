import errno
import gzip
import os
import random
from pathlib import Path

import pytest

from bpfkit.errors import Problem
from bpfkit.host import archive
from bpfkit.host.jobs.folders import RunFolder, store
from bpfkit.remote.wire import unpack

SIZES = {"empty": 0, "block": 512, "piece": 1 << 20, "odd": (2 << 20) + 7}
REQUEST = {"run": "r", "compression": "gzip", "files": list(SIZES)}


@pytest.fixture
def host(tmp_path):
    """This machine, with the files of a run."""
    host = {"name": "here", "dir": str(tmp_path)}
    out = Path(store(host, "runs/r/here/out"))
    for name, size in SIZES.items():
        (out / name).write_bytes(random.Random(size).randbytes(size))
    return host


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize("refused_share", [0, 0.5, 1])
def test_files_arrive_whole_whether_or_not_sendfile_works(host, tmp_path, monkeypatch, refused_share):
    real, chance = os.sendfile, random.Random(0)

    def sendfile(*arguments):
        if chance.random() < refused_share:
            raise OSError(errno.EINVAL, "Invalid argument")
        return real(*arguments)

    monkeypatch.setattr(os, "sendfile", sendfile)
    with gzip.open(archive.spool_files(host, REQUEST)["path"]) as stream:
        unpack.unpack(stream, tmp_path / "received")
    assert contents(tmp_path / "received") == contents(RunFolder(host, "r").out)


def test_a_file_that_shrinks_on_its_way_is_named(host, monkeypatch):
    real, path = os.fstat, Path(RunFolder(host, "r").out, "odd")

    def fstat_then_shrink(descriptor):
        found = real(descriptor)
        if found.st_size == SIZES["odd"]:
            os.truncate(path, 1000)
        return found

    monkeypatch.setattr(os, "fstat", fstat_then_shrink)
    with pytest.raises(Problem, match="odd shrank"):
        archive.spool_files(host, REQUEST)
