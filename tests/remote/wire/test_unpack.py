import gzip
import io
import random
import tarfile
import zlib

import pytest

from bpfkit.errors import Problem
from bpfkit.remote.wire import unpack


def archive(*members):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, data, kind in members:
            member = tarfile.TarInfo(name)
            member.type, member.size, member.linkname = kind, len(data), "/etc"
            tar.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def receive(data, folder):
    unpack.unpack(gzip.GzipFile(fileobj=io.BytesIO(data)), folder)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("../escaped", tarfile.REGTYPE),
        ("a/../../escaped", tarfile.REGTYPE),
        ("{root}/escaped", tarfile.REGTYPE),
        ("way-out/escaped", tarfile.REGTYPE),
        (".", tarfile.REGTYPE),
        ("link", tarfile.SYMTYPE),
        ("link", tarfile.LNKTYPE),
        ("pipe", tarfile.FIFOTYPE),
    ],
)
def test_no_member_lands_outside_the_folder(tmp_path, name, kind):
    folder = tmp_path / "run"
    folder.mkdir()
    (folder / "way-out").symlink_to(tmp_path)
    with pytest.raises(Problem, match="refused"):
        receive(archive(("fine", b"1", tarfile.REGTYPE), (name.format(root=tmp_path), b"", kind)), folder)
    assert [path.name for path in (*tmp_path.iterdir(), *folder.iterdir())] == ["run", "way-out"]


@pytest.mark.parametrize("seed", range(40))
def test_a_damaged_stream_leaves_nothing(tmp_path, seed):
    chance = random.Random(seed)
    whole = archive(*((f"f{n}", chance.randbytes(3000), tarfile.REGTYPE) for n in range(3)))
    at = chance.randrange(20, len(whole))
    damaged = whole[:at] if seed % 2 else whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :]
    with pytest.raises((Problem, EOFError, OSError, zlib.error, tarfile.TarError)):
        receive(damaged, tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_batches_hold_every_file_once_with_the_small_ones_first():
    files = [["huge", 1 << 30, 0], *([f"log{n}", 20 << 20, 0] for n in range(4))]
    assert list(unpack.batches(files)) == [["log0", "log1", "log2"], ["log3"], ["huge"]]


@pytest.mark.parametrize(
    ("include", "exclude", "chosen"),
    [
        ([], [], True),
        (["*.json"], [], True),
        (["plugins/"], [], True),
        (["*.log"], [], False),
        ([], ["profile"], False),
    ],
)
def test_patterns_name_files_or_their_folders(include, exclude, chosen):
    assert unpack.is_selected("plugins/profile/a.json", include, exclude) is chosen
