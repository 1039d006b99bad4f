"""Real traces, against Holistic Trace Analysis's values for them."""

import csv
import gzip
import json
import re
import shutil

import pytest

from bpfkit.traces.analysis import measure
from bpfkit.traces.merge import merge

SETS = [
    "cuda_sync_no_steps",
    "ddp_2020_allreduces",
    "ddp_collective_meta",
    "dlrm_8rank",
    "h100_no_rank",
    "legacy_two_files_one_rank/worker0.1623212756351",
    "legacy_two_files_one_rank/worker0.1623213129365",
    "mi250_tiny",
    "mi300_ddp_rccl",
    "ns_epoch_no_base",
    "recsys_rank3_of_8",
]


@pytest.fixture
def traces(shared_data):
    return shared_data / "traces"


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.parametrize("name", SETS)
def test_totals_and_kernels_agree_with_hta(traces, name):
    analysis = measure(traces / "kineto" / (f"{name}.pt.trace.json.gz" if "/" in name else name))
    assert not analysis.doubt and "left out, as" not in " ".join(analysis.notes)
    reference = traces / "reference" / name / "exact"
    expected = zip(rows(reference / "temporal.csv"), rows(reference / "overlap.csv"), strict=True)
    for rank, (temporal, overlap) in zip(analysis.ranks, expected, strict=True):
        assert rank.rank == int(temporal["rank"])
        for figure in ("kernel", "idle", "compute", "non_compute"):
            theirs = float(temporal[f"{figure}_time(us)"])
            assert getattr(rank, f"{figure}_us") == pytest.approx(theirs, abs=rank.kernel_us * 1e-5)
        theirs = overlap["comp_comm_overlap_pctg"]
        assert rank.overlap_pct == (pytest.approx(float(theirs), abs=0.01) if theirs else None)
        assert theirs or rank.unavailable["overlap_pct"]
    for kernel in analysis.kernels[:5]:
        sums = [
            float(row["sum (us)"])
            for row in rows(reference / "kernels_all.csv")
            if row["name"] == kernel.name
        ]
        assert kernel.total_us == pytest.approx(sum(sums), abs=0.01)


def test_gpu_copies_of_steps_are_no_steps_and_unlaunched_work_is_counted_aloud(traces):
    analysis = measure(traces / "kineto/mi300_ddp_rccl")
    assert [row.step for row in analysis.steps] == [15, 16, 17]
    assert any(note.startswith("968 GPU events") for note in analysis.notes)
    assert analysis.ranks[0].idle_ms < 1


def test_a_gpu_two_steps_behind_its_host_takes_the_time_between_its_own_optimizer_steps(traces):
    """The profiler's own copies of `Optimizer.step` on the GPU, which bpfkit does not read, end each step."""
    (file,) = (traces / "kineto/mi300_ddp_rccl").glob("*.gz")
    events = json.loads(gzip.decompress(file.read_bytes()))["traceEvents"]
    copies = [e for e in events if e.get("cat") == "gpu_user_annotation" and "Optimizer.step" in e["name"]]
    first, second, third = sorted((e["ts"] + e["dur"]) / 1e3 for e in copies)
    steps = [row.step_ms for row in measure(file).steps]
    assert steps[1:] == pytest.approx([second - first, third - second], abs=0.001)
    assert steps[0] == pytest.approx(second - first, rel=0.01)  # The host's span has 16.8 ms.


def test_two_cycles_of_a_worker_without_a_rank_add_up(traces):
    (rank,) = measure(traces / "kineto/legacy_two_files_one_rank").ranks
    references = (traces / "reference/legacy_two_files_one_rank").glob("*/exact/temporal.csv")
    assert (len(rank.files), rank.steps) == (2, 12)
    assert rank.compute_us == sum(float(rows(path)[0]["compute_time(us)"]) for path in references)


def test_gloo_without_operators_gives_what_it_can(traces):
    analysis = measure(traces / "kineto/gloo_cpu_only")
    (rank,) = analysis.ranks
    assert (rank.rank, rank.step_ms, rank.comm_ms, rank.compute_ms) == (34, 210.109162, 178.777427, None)
    assert "no kernel or operator" in rank.unavailable["compute_ms"]
    assert (analysis.collectives[0].size_bytes, analysis.collectives[0].group_size) == (4 * 321271, 300)


def test_last_arrivals_of_dlrm(traces):
    analysis = measure(traces / "kineto/dlrm_8rank")
    last = [int(row["last_rank"]) for row in rows(traces / "reference/dlrm_8rank/own_collectives.csv")]
    assert [row.times_last for row in analysis.arrivals] == [last.count(rank) for rank in range(8)]
    assert analysis.stragglers == [7]


@pytest.mark.parametrize(("rank", "shift_us"), [(3, 50_000), (0, -50_000)])
def test_merge_recovers_a_shifted_clock(traces, tmp_path, rank, shift_us):
    folder = shutil.copytree(traces / "kineto/dlrm_8rank", tmp_path / "job", copy_function=shutil.copyfile)
    (file,) = folder.glob(f"worker{rank}_*")
    text = re.sub(
        r'"ts": (\d+)',
        lambda ts: f'"ts": {int(ts[1]) + shift_us}',
        gzip.decompress(file.read_bytes()).decode(),
    )
    file.write_text(text)
    offsets = [row.clock_offset_us for row in merge(folder, tmp_path / "merged.json").ranks]
    assert offsets[rank] - offsets[5] == pytest.approx(shift_us, abs=50)
    events = json.loads((tmp_path / "merged.json").read_text())["traceEvents"]
    last_end = {
        e["pid"]: e["ts"] + e["dur"]
        for e in sorted(events, key=lambda e: e.get("ts", 0))
        if "_AllReduce_" in e.get("name", "")
    }
    assert len(last_end) == 8
    assert max(last_end.values()) - min(last_end.values()) < 50


@pytest.mark.parametrize("name", ["gpu_8rank.json.gz", "old_unterminated_12rank.json.gz"])
def test_horovod_phases_and_last_ranks(traces, name):
    analysis = measure(traces / "horovod" / name)
    phases = [row for row in rows(traces / "reference/own_horovod_phases.csv") if row["file"] == name]
    assert {row.name: (row.calls, row.total_us) for row in analysis.operators} == {
        row["phase"]: (int(row["count"]), int(row["sum_us"])) for row in phases
    }
    last = [row for row in rows(traces / "reference/own_horovod_last_ready.csv") if row["file"] == name]
    assert {row.rank: row.times_last for row in analysis.arrivals if row.times_last} == {
        int(row["rank"]): int(row["times_last"]) for row in last
    }
    assert analysis.stragglers == ([0] if name.startswith("old") else [])
    assert not any("cut short" in note for note in analysis.notes)


def test_jax_on_cpu(traces):
    analysis = measure(traces / "jax")
    assert [(row.step, row.step_ms) for row in analysis.steps] == [(0, 1.16705), (1, 0.778975), (2, 0.723873)]
    assert [(row.op, row.calls) for row in analysis.collectives] == [("all_reduce", 3)]
    assert {row.name for row in analysis.operators if row.kind == "compute"} >= {"ynn_fusion"}
