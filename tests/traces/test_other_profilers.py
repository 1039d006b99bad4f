import pytest

from bpfkit.traces.analysis import measure
from tests.traces.synthetic import (
    byteps_document,
    gpu_events,
    horovod_text,
    jax_gpu_document,
    write,
    write_job,
    write_run,
)


@pytest.mark.parametrize("slow", [None, 2])
def test_horovod(tmp_path, slow):
    analysis = measure(write(tmp_path / "timeline", horovod_text(slow=slow)))
    (rank,), (collective,) = analysis.ranks, analysis.collectives
    assert (analysis.profiler, rank.steps, rank.step_ms, rank.comm_ms, rank.compute_ms) == (
        "horovod",
        5,
        10,
        1,
        None,
    )
    assert "only communication" in rank.unavailable["compute_us"]
    assert (collective.size_bytes, collective.calls, collective.group_size) == (8000, 6, 3)
    assert analysis.stragglers == ([] if slow is None else [slow])


def test_byteps_files_of_the_same_local_rank_stay_apart(tmp_path):
    write_run(tmp_path)
    write(tmp_path / "hosts/node0/0/comm.json", byteps_document(late_us=3000))
    write(tmp_path / "hosts/node1/0/comm.json", byteps_document())
    analysis = measure(tmp_path)
    assert [(row.rank, row.host, row.step_ms, row.comm_ms) for row in analysis.ranks] == [
        (0, "node0", 10, 1),
        (1, "node1", 10, 1),
    ]
    assert {row.name for row in analysis.operators} == {"PUSH_PULL", "COPYD2H", "PUSH", "PULL"}
    assert analysis.stragglers == [0]


def test_jax_on_gpus_counts_streams_once_and_aligns_its_relative_clocks(tmp_path):
    for rank, start_us in enumerate((0, 70_000)):
        write(tmp_path / f"rank{rank}.jax.trace.json.gz", jax_gpu_document(start_us))
        write(tmp_path / f"rank{rank}.jax.xplane.pb", b"\x0a\x00")
    analysis = measure(tmp_path)
    assert (analysis.mean.step_ms, analysis.mean.compute_ms, analysis.mean.exposed_comm_ms) == (10, 4, 3)
    assert [(row.rank, row.start_ns) for row in analysis.timeline] == [(0, 0), (1, 0)]
    assert analysis.stragglers == []
    assert ["no launches were recorded" in note for note in analysis.notes] == [True]


def test_a_build_without_kineto(tmp_path):
    events = [
        {"name": name, "ph": "X", "ts": ts, "dur": 100, "tid": 1, "pid": "CPU functions", "args": {}}
        for name, ts in (("aten::mm", 0), ("aten::add", 300))
    ]
    (rank,) = measure(write(tmp_path / "t.json", events)).ranks
    assert (rank.kernel_us, rank.compute_us, rank.idle_us) == (400, 200, 200)


def test_two_profilers_of_one_job_are_not_added_up(tmp_path):
    write(write_job(tmp_path, gpu_events()) / "horovod.json", horovod_text())
    analysis = measure(tmp_path)
    assert (analysis.mean.comm_ms, len(analysis.collectives)) == (3, 1)
    assert any(note.startswith("horovod.json: left out") for note in analysis.notes)
