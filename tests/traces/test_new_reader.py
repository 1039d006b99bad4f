"""A reader for a format that is not JSON, added as one file to a copy of bpfkit."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.extending import TOYS, with_module
from tests.harness import bpfkit
from tests.traces.synthetic import gpu_events, write, write_job

EPOCH_US = 1_700_000_000_000_000
SECOND_CLOCK_AHEAD_US = 3_000_000


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    return with_module(tmp_path_factory.mktemp("toy"), "traces/readers/toy.py", TOYS / "reader.py")


@pytest.fixture
def job(tmp_path):
    """Two ranks take three steps of 10 ms. Each computes from 1 to 6 ms, and reduces from 5 to 9 ms."""
    folder = tmp_path / "job"
    folder.mkdir()
    for rank in range(2):
        spans = []
        for step in range(3):
            now = EPOCH_US + rank * SECOND_CLOCK_AHEAD_US + 10_000 * step
            spans.append(("step", "train", 1, now, 10_000))
            spans.append(("compute", "matmul", 1, now + 1000, 5000))
            spans.append(("all_reduce", "gradients", 2, now + 5000, 4000))
        with closing(sqlite3.connect(folder / f"rank{rank}.toy")) as database, database:
            database.execute("CREATE TABLE toy_spans (category, name, thread, start_us, length_us)")
            database.executemany("INSERT INTO toy_spans VALUES (?, ?, ?, ?, ?)", spans)
    return folder


def test_without_its_reader_the_format_is_unknown(job):
    refused = bpfkit("report", ".", cwd=job, check=False)
    assert refused.returncode == 2
    assert "rank0.toy, rank1.toy: skipped, it is an sqlite database, but not an export" in refused.stderr


@pytest.mark.parametrize("arguments", ["job", "job --workers 2", "job.tar.gz"])
def test_report_gives_its_figures(tmp_path, job, env, arguments):
    shutil.make_archive(job, "gztar", job)
    report = bpfkit("report", *arguments.split(), "--json", cwd=tmp_path, env=env).json
    assert (report["profiler"], report["notes"]) == ("toy", [])
    figures = ("rank", "steps", "step_ms", "compute_ms", "exposed_comm_ms", "idle_ms", "overlap_pct")
    assert [[rank[name] for name in figures] for rank in report["ranks"]] == [
        [0, 3, 10, 5, 3, 2, 25],
        [1, 3, 10, 5, 3, 2, 25],
    ]
    assert [(row["op"], row["calls"], row["transfer_us"]) for row in report["collectives"]] == [
        ("all_reduce", 3, 4000)
    ]


def test_merge_puts_its_spans_on_one_clock(job, env):
    merged = bpfkit("merge", ".", "-o", "../all.json", "--steps", "0,2", "--json", cwd=job, env=env).json
    assert [rank["clock_offset_us"] for rank in merged["ranks"]] == [0, SECOND_CLOCK_AHEAD_US]
    events = json.loads((job.parent / "all.json").read_text())["traceEvents"]
    processes = {event["args"]["name"]: event["pid"] for event in events if event["name"] == "process_name"}
    assert list(processes) == ["rank 0: 0", "rank 1: 0"]
    for pid in processes.values():
        assert [(e["name"], e["ts"], e["dur"]) for e in events if e["ph"] == "X" and e["pid"] == pid] == [
            ("train", 0, 10_000),
            ("matmul", 1000, 5000),
            ("gradients", 5000, 4000),
            ("train", 20_000, 10_000),
            ("matmul", 21_000, 5000),
            ("gradients", 25_000, 4000),
        ]


def test_help_and_notes_name_it(job, env):
    assert "BytePS or Toy" in " ".join(bpfkit("report", "--help", cwd=job, env=env).stdout.split())
    write(write_job(job, gpu_events()) / "other.json", [{"ph": "X", "name": "paint", "ts": 1, "dur": 1}])
    notes = bpfkit("report", ".", "--json", cwd=job, env=env).json["notes"]
    assert (
        "other.json: skipped, it is not from torch.profiler, Nsight Systems, JAX, Horovod, BytePS or Toy"
        in notes
    )
    assert any(note.startswith("rank0.toy: left out, as the torch traces say more") for note in notes)
