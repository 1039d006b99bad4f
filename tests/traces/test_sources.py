import shutil
import tarfile

import pytest
import zstandard

from bpfkit import InputError
from bpfkit.traces.analysis import measure
from tests.traces.synthetic import document, gpu_events, shifted, write, write_job, write_run


def test_a_runs_own_files_pass_in_silence(tmp_path):
    analysis = measure(write_run(tmp_path, gpu_events()))
    assert analysis.notes == []
    assert [(row.host, row.step_ms, row.measured_step_ms) for row in analysis.ranks] == [
        ("node0", 10, 9),
        ("node1", 10, 9),
    ]


@pytest.mark.parametrize("kind", ["tar", "gztar", "xztar", "zip", "zstd"])
def test_an_archive_reads_like_its_folder(tmp_path, kind):
    run = write_run(tmp_path / "run", gpu_events(), offsets=[0, 3.0])
    shutil.make_archive(tmp_path / "packed", kind.replace("zstd", "tar"), tmp_path, "run")
    (archive,) = tmp_path.glob("packed.*")
    if kind == "zstd":
        archive.write_bytes(zstandard.compress(archive.read_bytes()))
    packed, plain = measure(archive), measure(run)
    assert (packed.steps, packed.run.record, packed.notes) == (plain.steps, plain.run.record, [])
    assert packed.ranks[1].host == "node1"


def test_an_archive_writes_nowhere_else_and_loses_no_namesake(tmp_path):
    job = write_job(tmp_path / "job", gpu_events())
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        for file in job.iterdir():
            tar.add(file, f"../../{tmp_path}/escaped.json")
    assert [row.rank for row in measure(tmp_path / "a.tar").ranks] == [0, 1]
    assert not (tmp_path / "escaped.json").exists()


def test_an_archive_cut_short(tmp_path):
    shutil.make_archive(tmp_path / "a", "tar", write_job(tmp_path / "job", gpu_events(steps=40)))
    data = (tmp_path / "a.tar").read_bytes()
    analysis = measure(write(tmp_path / "a.tar", data[: len(data) * 4 // 5]))
    assert 40 > analysis.ranks[0].steps == analysis.ranks[1].steps > 0
    assert "archive is damaged" in analysis.notes[0]


def test_runs_are_found_by_id_and_the_latest_by_default(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="there is no run in"):
        measure(None)
    write_run(tmp_path / "runs/20250102-000000-aaaa", step_ms=2)
    write_run(tmp_path / "runs/20250101-000000-ffff", step_ms=1)
    assert (measure(None).mean.step_ms, measure("20250101-000000-ffff").mean.step_ms) == (2, 1)
    with pytest.raises(InputError, match="holds 2 runs; name one"):
        measure("runs")
    with pytest.raises(InputError, match="nope: there is no such file or folder, and no such run"):
        measure("nope")


def test_a_broken_record_or_step_log_costs_only_itself(tmp_path):
    write(write_run(tmp_path, gpu_events()) / "run.json", b'{"run": ')
    with (tmp_path / "hosts/node0/rank0.steps.jsonl").open("a") as log:
        log.write('{"step": 12, "m')
    analysis = measure(tmp_path)
    assert (analysis.ranks[0].compute_ms, analysis.ranks[0].measured_step_ms) == (5, None)
    assert sorted(note.split(":")[0].split()[0] for note in analysis.notes) == [
        "hosts/node0/rank0.steps.jsonl",
        "run.json",
    ]


def test_files_without_a_rank_take_it_from_their_name_or_get_a_free_one(tmp_path):
    events = gpu_events(1)[0]
    write(tmp_path / "a.json", document(events, rank=0, world_size=8))
    for name in ("b.json", "c.1700000000000.pt.trace.json", "rank-7.json"):
        write(tmp_path / name, document(events, rank=None))
    write(tmp_path / "c.1700000099000.pt.trace.json.tmp", document(shifted(events, 10**6), rank=None))
    assert [(row.rank, len(row.files)) for row in measure(tmp_path).ranks] == [(0, 1), (1, 1), (2, 2), (7, 1)]


def test_a_trace_beside_its_own_gzip_counts_once(tmp_path):
    analysis = measure(write_job(write_job(tmp_path, gpu_events()), gpu_events(), ".json.gz"))
    assert [row.steps for row in analysis.ranks] == [4, 4]
    assert "is a copy of worker0.json" in analysis.notes[0]


def test_links_are_followed_once(tmp_path):
    job = write_job(tmp_path / "job", gpu_events())
    (job / "loop").symlink_to(job)
    (job / "gone.json").symlink_to(tmp_path / "nowhere")
    analysis = measure(job)
    assert [row.steps for row in analysis.ranks] == [4, 4]
    assert analysis.notes == ["gone.json: skipped, it cannot be read (No such file or directory)"]


def test_the_earlier_version_that_collect_keeps_is_not_read(tmp_path):
    write_run(tmp_path, gpu_events())
    write(tmp_path / "hosts/node0/rank0.pt.trace.json.~1~", document(gpu_events(steps=3)[0]))
    analysis = measure(tmp_path)
    assert ([row.steps for row in analysis.ranks], analysis.notes) == ([4, 4], [])


@pytest.mark.parametrize("part", ["hosts", "hosts/node1", "hosts/node1/rank1.pt.trace.json"])
def test_a_part_of_a_run_finds_the_record_above_it(tmp_path, part):
    analysis = measure(write_run(tmp_path, gpu_events(), offsets=(0, 2)) / part)
    last = analysis.ranks[-1]
    assert (last.host, last.measured_step_ms, last.clock_offset_us) == ("node1", 9, 2_000_000)
