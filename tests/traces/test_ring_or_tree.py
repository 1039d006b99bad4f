"""Two hosts of four GPUs compute for 52 ms, and then all-reduce 100 MB."""

import json

import pytest

import bpfkit
from tests.harness.shapes import recorded_condition, recorded_host, run_record, run_result
from tests.traces.played_gpu import COMPUTE, PlayedGpu
from tests.traces.synthetic import document, write

SIZE, COMPUTE_MS, GBIT = 10**8, 52, 10**9
TREE, RING = 1, 2 * 7 / 8  # How many times the message leaves a host.


def wire_ms(times, bps):
    return 8000 * times * SIZE / bps * 1514 / 1448


def recorded(folder, transfer_ms, limit_bps=None, sent_bytes=None, transport="rdma", profiled=True):
    def step(gpu):
        with gpu.inside("DistributedDataParallel.forward"):
            gpu.kernel(50_000)
        gpu.wait(COMPUTE, gpu.all_reduce(round(1000 * transfer_ms), SIZE, ranks=8))
        gpu.kernel(2000)
        gpu.sync_device()

    events = PlayedGpu().play(step).events
    hosts = [recorded_host(f"node{at}", ranks=list(range(4 * at, 4 * at + 4))) for at in range(2)]
    line = {"step": 0, "ms": COMPUTE_MS + transfer_ms, "phase": "profiled", "traced": True}
    for host in hosts:
        for rank in host["ranks"]:
            out = folder / "hosts" / host["name"]
            if profiled:
                write(out / f"rank{rank}.json", document(events, rank, 8))
            write(out / f"rank{rank}.steps.jsonl", json.dumps(line | {"sent_bytes": sent_bytes}).encode())
    limits = [recorded_condition("tc", host["name"], limit_bps) for host in hosts if limit_bps]
    result = run_result(step_ms=COMPUTE_MS + transfer_ms, transport=transport)
    job = {"command": ["python", "train.py"], "profile": "torch" if profiled else None}
    write(folder / "run.json", run_record(folder.name, hosts, result=result, conditions=limits, job=job))
    return folder


@pytest.mark.parametrize("gbit", [1, 10, 25])
def test_two_hosts_take_a_tree_unless_the_recording_tells(tmp_path, gbit):
    (point,) = bpfkit.predict(recorded(tmp_path, 4), bandwidth=[gbit], workers=1).points
    assert point["step_ms"] == pytest.approx(COMPUTE_MS + wire_ms(TREE, gbit * GBIT), rel=0.02)
    assert point["high_ms"] > COMPUTE_MS + wire_ms(RING, gbit * GBIT)


@pytest.mark.parametrize("times", [TREE, RING])
def test_under_a_limit_the_times_tell(tmp_path, times):
    run = recorded(tmp_path, wire_ms(times, 10 * GBIT), limit_bps=10 * GBIT)
    for point in bpfkit.predict(run, bandwidth=[1, 5], workers=1).points:
        assert point["step_ms"] == pytest.approx(
            COMPUTE_MS + wire_ms(times, point["bandwidth_bps"]), rel=0.02
        )
        assert point["high_ms"] - point["low_ms"] < 0.2 * point["step_ms"]


@pytest.mark.parametrize("times", [TREE, RING])
def test_over_tcp_the_hosts_sent_bytes_tell(tmp_path, times):
    run = recorded(tmp_path, 60, sent_bytes=round(1.02 * times * SIZE), transport="socket")
    (point,) = bpfkit.predict(run, bandwidth=[1], workers=1).points
    assert point["step_ms"] == pytest.approx(COMPUTE_MS + wire_ms(times, GBIT), rel=0.02)
    assert point["high_ms"] - point["low_ms"] < 0.2 * point["step_ms"]


@pytest.mark.parametrize("times", [TREE, RING])
def test_the_run_that_predict_names_tells(tmp_path, times):
    first = recorded(tmp_path / "first", 4)
    alone = bpfkit.predict(first, bandwidth=[1, 25], workers=1)
    assert alone.next_run == "bpfkit run --limit node0,node1 --bandwidth 1gbit -- python train.py"
    second = recorded(tmp_path / "second", wire_ms(times, GBIT), limit_bps=GBIT, profiled=False)
    both = bpfkit.predict(first, second, bandwidth=[0.5, 25], workers=1)
    for point in both.points:
        assert point["step_ms"] == pytest.approx(
            COMPUTE_MS + wire_ms(times, point["bandwidth_bps"]), rel=0.02
        )
        assert point["high_ms"] - point["low_ms"] < 0.2 * point["step_ms"]
    assert both.next_run is None


def test_a_recording_over_tcp_gives_no_step_for_a_faster_network(tmp_path):
    run = recorded(tmp_path, wire_ms(TREE, 12 * GBIT), sent_bytes=SIZE, transport="socket")
    prediction = bpfkit.predict(run, bandwidth=[10, 100, None], workers=1)
    slower, faster, as_it_was = prediction.points
    assert slower["step_ms"] == pytest.approx(COMPUTE_MS + wire_ms(TREE, 10 * GBIT), rel=0.02)
    assert (faster["step_ms"], slower["withheld"], as_it_was["withheld"]) == (None, None, None)
    assert "over TCP and reached 12 Gbit/s" in faster["withheld"]
    assert (
        faster["low_ms"] < COMPUTE_MS + wire_ms(TREE, 100 * GBIT) < as_it_was["step_ms"] < faster["high_ms"]
    )
    assert "withheld" in next(line for line in repr(prediction).splitlines() if "100 Gbit/s" in line)
    assert all(point["step_ms"] for point in bpfkit.predict(run, workers=1).points)


def test_the_algorithm_is_chosen_anew_for_more_hosts(tmp_path):
    run = recorded(tmp_path, wire_ms(TREE, 10 * GBIT), limit_bps=10 * GBIT)
    (point,) = bpfkit.predict(run, num_hosts=[4], workers=1).points
    assert point["step_ms"] == pytest.approx(COMPUTE_MS + wire_ms(2 * 15 / 16, 10 * GBIT), rel=0.02)
    assert point["high_ms"] > COMPUTE_MS + wire_ms(2, 10 * GBIT)
