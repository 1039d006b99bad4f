"""Sends matched with receives: the stages, the bubbles, the slow stage and the network."""

import random

import pytest
from pytest import approx

from bpfkit import analyze
from tests.harness.shapes import recorded_condition
from tests.traces.pipelines import SEND_RECV, Gloo, Nccl, gpipe
from tests.traces.synthetic import START_US, document, shifted, span, write, write_job, write_run

both_backends = pytest.mark.parametrize("writer", [Gloo, Nccl])


def said(report):
    return " ".join(report.verdict)


def by_op(report):
    return {row.op: row for row in report.collectives}


@both_backends
@pytest.mark.parametrize(("stages", "microbatches"), [(2, 1), (4, 4), (3, 8)])
def test_an_even_pipeline_is_idle_for_as_long_as_gpipes_formula_says(tmp_path, writer, stages, microbatches):
    report = analyze(write_job(tmp_path, gpipe([10_000] * stages, 2, microbatches, writer=writer)))
    assert [row.stage for row in report.stalls] == list(range(stages))
    assert not any(row.slow for row in report.stalls)
    bubble = (stages - 1) / (microbatches + stages - 1)
    assert [row.waiting_pct for row in report.stalls] == approx([100 * bubble] * stages, abs=0.1)
    assert "Communication" not in said(report)
    assert ("Bubbles hold it back" in said(report)) == (bubble > 0.25)


@both_backends
@pytest.mark.parametrize("seed", range(8))
def test_the_slow_stage_is_named_whatever_the_clocks(tmp_path, writer, seed):
    rng = random.Random(seed)
    work = [1000] * rng.randint(2, 5)
    slow = rng.randrange(len(work))
    work[slow] = 5000
    events = [shifted(own, rng.randrange(-(10**7), 10**7)) for own in gpipe(work, 10, writer=writer)]
    report = analyze(write_job(tmp_path, events))
    assert [row.stage for row in report.stalls if row.slow] == [slow]
    assert report.verdict[1].startswith(f"Stage {slow} (rank {slow}) holds the pipeline up")
    assert "Communication" not in said(report)
    assert by_op(report)["recv"].transfer_us == approx(10, abs=1)


@both_backends
def test_a_limit_is_named_and_waiting_behind_a_transfer_is_the_networks(tmp_path, writer):
    """With one microbatch, the four stages work in turn: for 8 ms of a step, between 6 transfers."""
    limits = [recorded_condition("tc", "node0", 100e6)]
    events = gpipe([1000] * 4, 80_000, microbatches=1, writer=writer)
    report = analyze(write_run(tmp_path, events, offsets=[0, 1, -2, 3], step_ms=488, conditions=limits))
    first = report.stalls[0]
    assert (first.own_ms, first.network_ms, first.waiting_ms) == approx((2, 480, 6), abs=0.05)
    assert report.verdict[1].startswith("Communication holds it back: the stages wait for the network")
    assert "at 100 Mbit/s, 100% of the 100 Mbit/s limit, so the limit sets their pace" in said(report)
    assert (by_op(report)["send"].size_bytes, by_op(report)["send"].limit_pct) == (1e6, 100)


def test_gloos_peers_are_places_in_a_group_that_it_does_not_name(tmp_path):
    groups = {"0": [0, 1, 2, 3], "1": [0, 1], "2": [2, 3], "3": [0, 2], "4": [1, 3]}
    for ranks, work in (([0, 2], [1000, 1000]), ([1, 3], [1000, 4000])):
        stages = gpipe(work, 10, writer=lambda ranks=ranks: Gloo(ranks.index), ranks=ranks)
        for rank, events in zip(ranks, stages, strict=True):
            own = [{"pg_name": name, "ranks": members} for name, members in groups.items() if rank in members]
            trace = document(events, rank, 4)
            trace["distributedInfo"]["pg_config"] = own
            write(tmp_path / f"{rank}.json", trace)
    rows = analyze(tmp_path).stalls
    assert [(row.stage, row.slow) for row in rows] == [(0, False), (0, False), (1, False), (1, True)]


def test_a_batch_shares_one_kernel_and_a_ring_is_no_pipeline(tmp_path):
    """Each of three ranks sends to the next. Rank 2 works for 6 ms, and the others for 1."""
    writers = [Nccl() for _ in range(3)]
    for step in range(4):
        now = START_US + 8000 * step
        for rank, own in enumerate(writers):
            work = 6000 if rank == 2 else 1000
            own.events.append(span("user_annotation", f"ProfilerStep#{step}", now, 8000))
            own.work(now, work)
            own.call("send", (rank + 1) % 3, now + work - 2)
            own.call("recv", (rank - 1) % 3, now + work - 1)
            own.kernel(SEND_RECV, 20, now + work, 7000 - work)
    events = [own.events for own in writers]
    without_clocks = analyze(write_job(tmp_path / "bare", events))
    assert (without_clocks.stalls, by_op(without_clocks)["recv"].wait_us) == ([], None)
    report = analyze(write_run(tmp_path / "run", events, offsets=[0, 5, -5]))
    assert [(row.stage, row.network_ms, row.waiting_ms) for row in report.stalls] == [
        (None, 1, 5), (None, 1, 5), (None, 1, 0)
    ]  # fmt: skip
    assert report.verdict[1].startswith("Rank 2 on node2 holds the others up: its own work takes 7 ms a step")
    assert {(row.op, row.calls, row.transfer_us) for row in report.collectives} == {
        ("send", 4, 1000), ("recv", 4, 1000)
    }  # fmt: skip


def test_a_message_that_stays_open_while_its_ranks_go_on_is_not_the_networks_time(tmp_path):
    """One message is waited for, and takes 100 us. Both ranks come back to another only after a pause."""
    first, second = Gloo(), Gloo()
    first.message("send", 1, START_US, START_US + 100)
    second.message("recv", 0, START_US, START_US + 100)
    second.message("send", 0, START_US + 200, START_US + 10_000)
    first.message("recv", 1, START_US + 200, START_US + 10_000)
    for own in (first, second):
        own.work(START_US + 9000, 990)
    report = analyze(write_job(tmp_path, [first.events, second.events]))
    assert [rank.exposed_comm_us for rank in report.ranks] == approx([110, 110], abs=0.1)
    assert [row.network_ms for row in report.stalls] == approx([0.11, 0.11], abs=0.001)
    assert (by_op(report)["recv"].transfer_us, report.bus_bps) == approx((100, 80e9), rel=0.001)


def test_a_send_whose_span_opens_after_the_arrival_moves_no_clock(tmp_path):
    """A busy host can stop the sender between its sending and gloo's opening of the span."""
    events = gpipe([1000, 5000], 10)
    for event in events[0]:
        if event["name"] == "gloo:send":
            event |= {"ts": event["ts"] + event["dur"] + 0.5, "dur": 0.1}
    assert [rank.clock_offset_us for rank in analyze(write_job(tmp_path, events)).ranks] == [0, 0]


def test_a_step_that_lost_a_message_is_not_matched(tmp_path):
    events = gpipe([1000, 5000], 10)
    lost = next(event for event in events[1] if event["name"] == "c10d::recv_")
    events[1].remove(lost)
    report = analyze(write_job(tmp_path, events))
    assert by_op(report)["send"].transfer_us == approx(10, abs=1)
    assert by_op(report)["send"].calls == 16


@both_backends
def test_one_stages_trace_alone_does_not_blame_the_network(tmp_path, writer):
    report = analyze(write(tmp_path / "t.json", document(gpipe([1000, 5000], 10, writer=writer)[0])))
    assert (report.stalls, by_op(report)["recv"].wait_us) == ([], None)
    assert report.verdict[1].startswith("Communication or waiting for other ranks holds it back")
