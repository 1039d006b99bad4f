"""Traces of processes that are no ranks."""

import pytest

from bpfkit.traces.analysis import measure
from bpfkit.traces.merge import merge
from tests.traces.synthetic import ALL_REDUCE, START_US, document, span, write, write_job

RANK = [
    span("kernel", "gemm", START_US, 2000, 0, 7),
    span("kernel", ALL_REDUCE, START_US + 2000, 8000, 0, 7),
]
SERVER = [span("cpu_op", "aten::empty", START_US + 5000 * number, 5) for number in range(3)]


@pytest.mark.parametrize("states_ranks", [True, False])
@pytest.mark.parametrize("name", ["api_server.json", "rank0/api_server.json"])
def test_a_server_beside_the_ranks_is_named_and_left_out(tmp_path, name, states_ranks):
    for rank in (0, 1):
        write(tmp_path / f"rank{rank}/worker.json", document(RANK, rank if states_ranks else None))
    write(tmp_path / name, document(SERVER, rank=None))
    analysis = measure(tmp_path)
    assert [(row.rank, row.kernel_us, row.exposed_comm_us) for row in analysis.ranks] == [
        (0, 10_000, 8000),
        (1, 10_000, 8000),
    ]
    assert analysis.notes[0].startswith(f"{name}: skipped")
    assert measure(tmp_path / name).ranks[0].compute_us == 15


def test_a_job_gets_no_more_ranks_than_it_had(tmp_path):
    write(write_job(tmp_path, [RANK, RANK]) / "encoder.json", document(RANK[:1], rank=None))
    assert [row.rank for row in measure(tmp_path).ranks] == [0, 1]


def test_files_that_are_all_alike_are_all_ranks(tmp_path):
    for name in ("a.json", "b.json"):
        write(tmp_path / name, document(SERVER, rank=None))
    assert [row.rank for row in measure(tmp_path).ranks] == [0, 1]


def test_a_rank_that_recorded_only_its_cpu_stays(tmp_path):
    write(tmp_path / "rank0.json", document(RANK))
    write(tmp_path / "rank1.json", document(SERVER, rank=None))
    assert [row.device for row in measure(tmp_path).ranks] == ["gpu", "cpu"]


def test_merge_keeps_the_server(tmp_path):
    job = write_job(tmp_path / "job", [RANK, RANK])
    write(job / "api_server.json", document(SERVER, rank=None))
    assert "api_server.json" in [row.file for row in merge(job, tmp_path / "merged.json").ranks]
