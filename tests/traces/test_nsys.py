"""Exports of Nsight Systems: real ones against their known sums, and small ones with known answers."""

import gzip
import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from bpfkit.errors import InputError
from bpfkit.traces.analysis import measure, read_model
from bpfkit.traces.merge import merge
from bpfkit.traces.readers import reader_for
from bpfkit.traces.replay.prediction import Condition, Predictor
from bpfkit.traces.spans import UNKNOWN, SpanKind
from tests.harness import bpfkit
from tests.harness.shapes import recorded_condition, recorded_host, run_record, run_result
from tests.traces.nsys_exports import ALL_REDUCE, BEGAN_NS, SECRET, Export, Process, created, sized, two_ranks
from tests.traces.synthetic import write

REPORT = b"NVIDIA Tegra Profiler Report 2024@6@1\n" + bytes(range(256))


def read(path):
    return reader_for(path).read(path, ())


@pytest.mark.parametrize(
    ("name", "ranks", "kernels", "of_nccl"),
    [
        ("mfu_2gpu_before", 2, (4010, 535_200_650), (66, 25_401_752)),
        ("mfu_2gpu_after", 2, (3587, 488_835_406), (62, 33_742_101)),
        ("h200_nvfuser_2024", 1, (19, 393_539), (0, 0)),
    ],
)
def test_real_exports_give_their_kernel_counts_and_times(
    shared_data, tmp_path, name, ranks, kernels, of_nccl
):
    path = shared_data / "nsys" / f"{name}.sqlite"
    analysis = measure(path)

    def reported(*kinds):
        rows = [row for row in analysis.kernels if row.kind in kinds]
        return sum(row.calls for row in rows), round(sum(row.total_us for row in rows) * 1000)

    assert [row.rank for row in analysis.ranks] == list(range(ranks))
    assert reported("compute", "communication") == kernels
    assert reported("communication") == of_nccl
    events = json.loads(merge(path, tmp_path / "all.json").path.read_text())["traceEvents"]
    lengths = [event["dur"] for event in events if event.get("cat") in ("kernel", "device_comm")]
    assert (len(lengths), round(sum(lengths) * 1000)) == kernels


def test_one_file_gives_each_rank_in_the_order_of_the_gpus(tmp_path):
    analysis = measure(two_ranks(tmp_path / "job.sqlite"))
    figures = [(row.host, row.steps, row.step_ms, row.compute_ms, row.comm_ms) for row in analysis.ranks]
    assert figures == [("node0", 4, 10, 5, 3), ("node0", 4, 10, 6, 2)]
    assert "job.sqlite: its process 91 states no rank, and is shown as rank 0" in analysis.notes
    assert analysis.bus_bps == pytest.approx(8e6 / 2e-3)
    assert {row.name: row.calls for row in analysis.operators}["aten::mm"] == 8


@pytest.mark.parametrize(("second", "ranks"), [(2, [0, 1, 2, 3]), (1, [0, 1, 2, 3]), (8, [0, 1, 8, 9])])
def test_ranks_count_up_from_the_name_and_never_collide(tmp_path, second, ranks):
    for first in (0, second):
        two_ranks(tmp_path / f"rank{first}.sqlite", members=4)
    assert [(row.rank, row.steps) for row in measure(tmp_path).ranks] == [(rank, 4) for rank in ranks]


def test_waits_and_steps_follow_the_gpu(tmp_path):
    with Export(tmp_path / "a") as export:
        process = Process(export, 5)
        process.range("ProfilerStep#1", 100, 200)
        process.range("ProfilerStep#2", 200, None)
        process.kernel("gemm", 110, 120, 900)
        process.call("cudaEventQuery_v3020", 150, 160)
        process.on_device("MEMCPY", 900, 910, process.call("cudaMemcpyAsync_v3020", 210, 920), 2)
        process.call("cudaDeviceSynchronize_v3020", 930, 940)
    trace = read(tmp_path / "a")
    waits = [trace.names[name] for name in trace.name[trace.of(SpanKind.HOST_WAIT)]]
    assert waits == ["cudaMemcpyAsync", "cudaDeviceSynchronize"]
    assert trace.device_steps == [(1, BEGAN_NS + 100_000, BEGAN_NS + 900_000)]


@pytest.mark.parametrize(
    ("calls", "op", "size"),
    [
        ([("ncclAllReduce", sized(100)), ("ncclAllReduce", sized(20))], "all_reduce", 120),
        ([("ncclAllGather", sized(100))], "all_gather", 400),
        ([("ncclReduceScatter", sized(100))], "reduce_scatter", 400),
        ([("ncclAllGather", sized(100, communicator=1))], "all_gather", UNKNOWN),
        ([("ncclSend", sized(100))], "send", 100),
        ([("ncclSend", sized(100)), ("ncclRecv", sized(70))], "send_recv", 100),
        ([("ncclSend", sized(100)), ("ncclSend", sized(70))], "send", UNKNOWN),
        (
            [("ncclAllReduce", sized(100)), ("ncclAllReduce", sized(20, communicator=1))],
            "all_reduce",
            UNKNOWN,
        ),
        ([("ncclAllReduce", sized(100)[:-1])], "all_reduce", UNKNOWN),
        ([("ncclAllReduce", None)], "all_reduce", UNKNOWN),
    ],
)
def test_a_kernel_takes_its_size_from_the_calls_of_its_group(tmp_path, calls, op, size):
    with Export(tmp_path / "a") as export:
        process = Process(export, 5)
        process.nccl("ncclCommInitRank", 1, 2, created(4))
        process.group(100, calls, "ncclDevKernel_SendRecv", 200, 300)
        process.nccl("ncclBroadcast", 400, 410, sized(9))
        process.kernel("ncclDevKernel_Broadcast_RING_LL", 402, 420, 430)
        process.kernel(ALL_REDUCE, 500, 520, 530)
    found = [(one.op, one.size) for one in read(tmp_path / "a").collectives]
    assert found == [(op, size), ("broadcast", 9), ("all_reduce", UNKNOWN)]


@pytest.mark.parametrize(("ranks", "bus_bps"), [([0, 1], 8e6 / 2e-3), ([0, 1, 2], None)])
def test_a_group_is_counted_only_if_all_of_the_runs_ranks_were_traced(tmp_path, ranks, bus_bps):
    two_ranks(tmp_path / "hosts/node0/rank0.sqlite", members=None, call="ncclAllGather")
    hosts = [recorded_host("node0", ranks=ranks)]
    write(tmp_path / "run.json", run_record("r", hosts, result=run_result(step_ms=10.0)))
    assert measure(tmp_path).bus_bps == pytest.approx(bus_bps)


def test_no_output_holds_the_environment_the_jobs_output_or_the_process_list(tmp_path):
    assert SECRET.encode() in two_ranks(tmp_path / "rank0.sqlite").read_bytes()
    printed = bpfkit("report", "rank0.sqlite", "--html", "page.html", cwd=tmp_path).stdout
    merged = merge(tmp_path / "rank0.sqlite", tmp_path / "all.json")
    page = (tmp_path / "page.html").read_text()
    for output in (printed, page, merged.path.read_text(), repr(measure(tmp_path / "rank0.sqlite"))):
        assert "gemm" in output
        assert SECRET not in output


def test_a_wait_is_for_the_latest_recording_of_its_event(tmp_path):
    with Export(tmp_path / "a") as export:
        process = Process(export, 5)
        process.kernel("gemm", 10, 20, 30, stream=7)
        process.kernel(ALL_REDUCE, 15, 20, 30, stream=9)
        process.about_event("CUDA_EVENT", "cudaEventRecord", 40, 7, 1)
        process.about_event("CUDA_EVENT", "cudaEventRecord", 50, 9, 1)
        process.about_event("SYNCHRONIZATION", "cudaStreamWaitEvent", 60, 7, 1, 2)
        process.about_event("CUDA_EVENT", "cudaEventRecord", 70, 7, 1)
        process.about_event("SYNCHRONIZATION", "cudaEventQuery", 80, 2**32 - 1, 1, 1)
        process.about_event("SYNCHRONIZATION", "cudaEventSynchronize", 85, 2**32 - 1, 1, 1)
        process.about_event("SYNCHRONIZATION", "cudaStreamSynchronize", 90, 9, 2**32 - 1, 3)
    trace = read(tmp_path / "a")
    names = dict(enumerate(stream for _, stream in trace.tracks)) | {UNKNOWN: "host"}
    assert [
        (names[one.waiter], names[one.awaited], one.launched_before - BEGAN_NS) for one in trace.syncs
    ] == [
        ("stream 7", "stream 9", 50_000),
        ("host", "stream 7", 70_000),
        ("host", "stream 9", 90_000),
    ]


def test_a_run_under_nsys_can_be_replayed(tmp_path):
    """1 MB takes 2 ms of a step of 10 at 4 Gbit/s, and nothing hides it. So half the rate adds 2 ms."""
    hosts = [recorded_host(f"node{rank}", ranks=[rank]) for rank in range(2)]
    for rank in range(2):
        with Export(tmp_path / f"hosts/node{rank}/rank{rank}.sqlite") as export:
            Process(export, 5).train()
    limits = [recorded_condition("tc", host["name"], 4e9) for host in hosts]
    record = run_record("r", hosts, result=run_result(step_ms=10.0)) | {"conditions": limits}
    write(tmp_path / "run.json", record)
    model = read_model(tmp_path)
    steps_ms = [Predictor([model]).point(Condition(bps, None, None, None)).step_ms for bps in (4e9, 2e9)]
    assert steps_ms == pytest.approx([10, 12], rel=0.02)


def test_without_blobs_the_bandwidth_is_withheld_with_the_remedy(tmp_path):
    analysis = measure(two_ranks(tmp_path / "rank0.sqlite", size=None))
    assert analysis.bus_bps is None
    assert sum("--include-blobs=true" in note for note in analysis.notes) == 1


def test_graphs_that_were_recorded_whole_withhold_communication(tmp_path):
    with Export(tmp_path / "a") as export:
        process = Process(export, 5)
        process.range("ProfilerStep#1", 100, 1100)
        process.on_device("GRAPH_TRACE", 200, 900, process.call("cudaGraphLaunch_v10000", 110, 120), 1)
    (rank,) = measure(tmp_path / "a").ranks
    assert (rank.gpu_active_ms, rank.comm_ms) == (0.7, None)
    assert "--cuda-graph-trace=node" in rank.unavailable["comm_ms"]


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_is_read_and_a_report_beside_its_export_needs_no_note(tmp_path, kind):
    two_ranks(tmp_path / "job #1?" / "rank0.sqlite").with_suffix(".nsys-rep").write_bytes(REPORT)
    packed = measure(shutil.make_archive(tmp_path / "packed", kind, tmp_path / "job #1?"))
    assert packed.ranks == measure(tmp_path / "job #1?").ranks
    assert len(packed.ranks) == 2
    assert not any("nsys-rep" in note for note in packed.notes)


def test_merge_keeps_one_rank_and_step_of_a_file(tmp_path):
    merged = merge(two_ranks(tmp_path / "rank0.sqlite"), tmp_path / "one.json", ranks=[1], steps=[4])
    events = json.loads(merged.path.read_text())["traceEvents"]
    assert [event["dur"] for event in events if event["name"] == "gemm"] == [6000]


def changed_by(statement):
    def change(path):
        with closing(sqlite3.connect(path)) as database:
            database.executescript(statement)

    return change


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:20_000]), "damaged or unfinished"),
        (changed_by("UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET start = 'soon'"), "damaged or unfinished"),
        (changed_by("DROP TABLE StringIds"), "not an export of Nsight Systems"),
        (changed_by("DROP TABLE CUPTI_ACTIVITY_KIND_KERNEL"), "with no kernels"),
        (lambda path: path.write_bytes(REPORT), "run `nsys export --type=sqlite"),
        (lambda path: path.write_bytes(gzip.compress(path.read_bytes())), "decompress it"),
    ],
)
def test_a_file_that_cannot_be_read_says_why_and_spares_the_others(tmp_path, spoil, message):
    spoil(two_ranks(tmp_path / "bad"))
    with pytest.raises(InputError, match=message):
        measure(tmp_path / "bad")
    two_ranks(tmp_path / "rank0.sqlite")
    analysis = measure(tmp_path)
    assert len(analysis.ranks) == 2
    assert any(note.startswith("bad: skipped") and message in note for note in analysis.notes)


def test_a_kernel_with_no_end_gets_a_note(tmp_path):
    path = two_ranks(tmp_path / "rank0.sqlite")
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET end = NULL WHERE rowid = 1")
    assert "rank0.sqlite: kernels and copies with no end that were left out: 1" in measure(path).notes
