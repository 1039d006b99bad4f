import bz2
import io
import tarfile
import zipfile
from pathlib import Path

import pytest
import zstandard

from bpfkit import BpfkitError, InputError
from bpfkit.traces.analysis import measure
from tests.traces.synthetic import gpu_events, write_job

MIB = 1 << 20
OPENING = b'{"traceEvents": ['


def tar_pieces(name, start, mebibytes):
    entry = tarfile.TarInfo(name)
    entry.size = mebibytes * MIB
    return entry.tobuf() + start.ljust(MIB), b" " * MIB, mebibytes - 1


def pack(compress, first, again, times):
    """Compressed streams may follow one another, so a huge file takes no time to make."""
    return compress(first) + compress(again) * times


@pytest.mark.parametrize("compress", [zstandard.compress, bz2.compress], ids=["zstd", "bzip2"])
@pytest.mark.parametrize(("start", "mebibytes"), [(OPENING, 2048), (b"no trace", 40_000)])
def test_a_small_archive_that_holds_gigabytes_is_refused_by_name(tmp_path, compress, start, mebibytes):
    archive = tmp_path / "small.tar"
    archive.write_bytes(pack(compress, *tar_pieces("rank0.json", start, mebibytes)))
    with pytest.raises(InputError, match=f"{archive}: its .* unpack to more than .* unpack it yourself"):
        measure(archive)


def test_a_zip_and_a_lone_trace_have_the_same_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("bpfkit.traces.decoding.inflation.Allowance.__init__.__defaults__", (MIB,))
    event = b'{"ph": "X", "cat": "cpu_op", "name": "a", "pid": 1, "tid": 1, "ts": 1, "dur": 1},'
    trace = b'{"schemaVersion": 1, "traceEvents": [' + event * 100_000
    (tmp_path / "rank0.json.zst").write_bytes(zstandard.compress(trace))
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.writestr("rank0.json", trace)
    for name in ("rank0.json.zst", "a.zip"):
        with pytest.raises(InputError, match=f"{name}: its .* unpack to more than"):
            measure(tmp_path / name)


def test_a_large_member_that_is_no_trace_is_passed_over(tmp_path):
    traces = io.BytesIO()
    with tarfile.open(fileobj=traces, mode="w") as tar:
        tar.add(write_job(tmp_path / "job", gpu_events()), "job")
    zeros = pack(zstandard.compress, *tar_pieces("model.ckpt", b"weights", 200))
    (tmp_path / "a.tar.zst").write_bytes(zeros + zstandard.compress(traces.getvalue()))
    assert [row.steps for row in measure(tmp_path / "a.tar.zst").ranks] == [4, 4]


def test_a_full_scratch_folder_is_named(tmp_path, monkeypatch):
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.add(write_job(tmp_path / "job", gpu_events()), "job")
    really_open = Path.open
    monkeypatch.setattr(
        Path, "open", lambda path, mode="r": really_open(Path("/dev/full") if mode == "ab" else path, mode)
    )
    with pytest.raises(BpfkitError, match=r"into .*bpfkit-traces-.*: No space left on device; set TMPDIR"):
        measure(tmp_path / "a.tar")
