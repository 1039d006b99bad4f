"""The replay of made-up CPU traces, whose steps under other conditions can be worked out by hand."""

import json
import random

import pytest

from bpfkit.traces.analysis import read_model
from bpfkit.traces.one_rank.program import NotReplayable
from bpfkit.traces.replay.costs import Scenario
from bpfkit.traces.replay.prediction import Condition, Predictor
from bpfkit.traces.replay.wire import Wire, head_start_ns
from tests.harness.shapes import recorded_condition
from tests.traces.synthetic import write_run

MBIT = 1e6
STEPS = 4
TRANSFER_MS = 1


def wire_ms(size, bps):
    """What a link takes for so many bytes: 1448 of them in each frame of 1514."""
    return 8000 * size * 1514 / 1448 / bps


class Rank:
    def __init__(self, folder, rank, world_size):
        self.path = folder / f"rank{rank}.pt.trace.json"
        self.head = {"distributedInfo": {"rank": rank, "world_size": world_size}, "host_name": f"host{rank}"}
        self.events = []

    def span(self, name, start_ms, ms, thread=1, **args):
        category = "cpu_op" if "::" in name else "user_annotation"
        times = {"ts": 1.7e15 + 1000 * start_ms, "dur": 1000 * ms}
        self.events.append(
            {"ph": "X", "cat": category, "name": name, "pid": 1, "tid": thread, "args": args} | times
        )

    def all_reduce(self, called, over, size, thread=2):
        self.span("c10d::allreduce_", called - 0.01, 0.01)
        shapes = {"Input Dims": [[size // 4]], "Input type": ["float"]}
        self.span("gloo:all_reduce", called, over - called, thread, **shapes)

    def write(self):
        self.path.write_text(json.dumps({"schemaVersion": 1, **self.head, "traceEvents": self.events}))


def blocking(folder, compute_ms, size):
    """Each rank computes for its own time, and then waits for an all-reduce."""
    step_ms = max(compute_ms) + TRANSFER_MS + 1
    for number, own_ms in enumerate(compute_ms):
        rank = Rank(folder, number, len(compute_ms))
        for step in range(STEPS):
            at = step * step_ms
            rank.span(f"ProfilerStep#{step}", at, step_ms)
            rank.span("aten::mm", at, own_ms - 0.01)
            rank.all_reduce(at + own_ms, at + step_ms - 1, size)
            rank.span("aten::add_", at + step_ms - 1, 1)
        rank.write()
    return read_model(folder)


def overlapping(folder, size):
    """DDP with two buckets. The first comes 10 ms into a backward pass of 30, and hides behind the rest."""
    for number in range(2):
        rank = Rank(folder, number, 2)
        for step in range(STEPS):
            at = step * 42
            rank.span(f"ProfilerStep#{step}", at, 42)
            rank.span("DistributedDataParallel.forward", at, 10)
            rank.span("aten::mm", at, 10)
            for start, ms, thread in ((10, 10, 2), (20, 20, 3)):
                rank.span("autograd::engine::evaluate_function: MmBackward0", at + start, ms)
                rank.all_reduce(
                    at + start + ms - 0.01, at + start + ms + TRANSFER_MS, size + thread * 4, thread
                )
            rank.span("torch.distributed.ddp.reducer::copy_bucket_to_grad", at + 41, 1)
            rank.span("aten::copy_", at + 41, 1)
        rank.write()
    return read_model(folder)


def functional(folder, transfer_ms, size):
    """As DTensor does it, the operator that uses an all-reduce's result waits for it."""
    step_ms = 10 + transfer_ms + 2
    for number in range(2):
        rank = Rank(folder, number, 2)
        for step in range(STEPS):
            at = step * step_ms
            rank.span(f"ProfilerStep#{step}", at, step_ms)
            rank.span("aten::mm", at, 9.99)
            rank.all_reduce(at + 10, at + 10 + transfer_ms, size)
            rank.span("aten::add", at + 10.05, transfer_ms + 1.95)
            rank.span("_c10d_functional::wait_tensor", at + 10.1, transfer_ms - 0.1)
        rank.write()
    return read_model(folder)


def uneven(folder):
    """At 400 Mbit/s, a megabyte's all-reduce is over after 20 ms on one rank, and after 30 on the other."""
    ranks = [Rank(folder, number, 2) for number in range(2)]
    for rank, transfer_ms in zip(ranks, (20, 30), strict=True):
        for step in range(STEPS):
            at = step * 40
            rank.span(f"ProfilerStep#{step}", at, 40)
            rank.span("aten::mm", at, 4.99)
            rank.all_reduce(at + 5, at + 5 + transfer_ms, 10**6)
            rank.span("aten::add_", at + 5 + transfer_ms, 3.99)
            rank.all_reduce(at + 9 + transfer_ms, at + 39.99, 4)
            rank.span("aten::item", at + 39.99, 0.01)
    limit = [recorded_condition("tc", "node0", 400 * MBIT)]
    return read_model(write_run(folder, [rank.events for rank in ranks], step_ms=40, conditions=limit))


def step_at(model, bps=None, latency_ms=None, hosts=None):
    return Predictor([model]).point(Condition(bps, latency_ms, None, hosts)).step_ms


@pytest.mark.parametrize("seed", range(12))
def test_properties_of_a_random_job(tmp_path, seed):
    chance = random.Random(seed)
    compute_ms = [chance.randint(5, 80) for _ in range(chance.randint(2, 5))]
    ranks, size = len(compute_ms), 4 * chance.randint(10**5, 10**7)
    model = blocking(tmp_path, compute_ms, size)
    assert step_at(model) == model.replay_ms == pytest.approx(max(compute_ms) + TRANSFER_MS + 1, rel=1e-3)
    path = model.critical_path()
    assert sum(path.values()) == pytest.approx(model.replay_ms)
    assert path["transfer"] == pytest.approx(TRANSFER_MS, abs=0.01)  # the others' waiting is in no part
    rates = sorted(10 ** chance.uniform(7, 11) for _ in range(8))
    steps = [step_at(model, rate) for rate in rates]
    assert steps == sorted(steps, reverse=True)
    ring_ms = wire_ms(2 * size * (ranks - 1) / ranks, 20 * MBIT)
    assert step_at(model, 20 * MBIT) == pytest.approx(max(compute_ms) + ring_ms + 1, rel=0.005)


def test_a_wait_that_cost_nothing_bites_on_a_slower_link(tmp_path):
    model = overlapping(tmp_path, size=10**6)
    assert model.replay_ms == pytest.approx(42, rel=1e-3)
    # The link is busy from the first bucket until both have passed.
    assert step_at(model, 100 * MBIT) == pytest.approx(20 + wire_ms(2e6, 100 * MBIT) + 1, rel=0.01)
    # Here the first still hides.
    assert step_at(model, 800 * MBIT) == pytest.approx(40 + wire_ms(1e6, 800 * MBIT) + 1, rel=0.03)


def test_a_wait_inside_an_operator_is_not_compute(tmp_path):
    model = functional(tmp_path, transfer_ms=50, size=10**6)
    path = model.critical_path()
    assert (path["compute"], path["transfer"]) == pytest.approx((12, 50), abs=0.2)
    assert step_at(model, 40 * MBIT) == pytest.approx(12 + wire_ms(1e6, 40 * MBIT), rel=0.01)


def test_a_member_that_ends_late_is_still_in_the_transfer(tmp_path):
    path = uneven(tmp_path).critical_path()
    assert (path["compute"], path["transfer"], path["host"]) == pytest.approx((9, 31, 0), abs=0.1)


def test_the_range_allows_that_a_late_end_follows_the_rate(tmp_path):
    point = Predictor([uneven(tmp_path)]).point(Condition(100 * MBIT, None, None, None))
    assert point.step_ms == pytest.approx(10 + wire_ms(1e6, 100 * MBIT) + 10, rel=0.02)
    assert point.high_ms > 10 + wire_ms(1e6, 100 * MBIT) + 4 * 10


def test_more_hosts_lengthen_the_ring(tmp_path):
    model = overlapping(tmp_path, size=10**6)
    assert step_at(model, 50 * MBIT, hosts=4) == pytest.approx(21 + wire_ms(3e6, 50 * MBIT), rel=0.01)


def test_a_small_all_reduce_of_two_takes_two_round_trips(tmp_path):
    model = blocking(tmp_path, [10, 10], size=400)
    assert step_at(model, latency_ms=20) == pytest.approx(12 + 40, rel=0.01)


def test_without_its_straggler_a_job_goes_at_the_others_pace(tmp_path):
    model = blocking(tmp_path, [10, 50, 10], size=400)
    assert model.step_ms(Scenario(has_stragglers=False)) == pytest.approx(12, rel=0.1)


def test_the_knee_is_where_a_tenth_is_lost(tmp_path):
    model = blocking(tmp_path, [98, 98], size=10**7)
    by_hand = 8000 * 1e7 * 1514 / 1448 / (10 + 0.5)  # half of the 1 ms is overhead
    assert Predictor([model]).knee_bps(Condition(None, None, None, None)) == pytest.approx(by_hand, rel=0.1)


@pytest.mark.parametrize(
    ("compute_ms", "condition", "reason"),
    [
        ([10], Condition(MBIT, None, None, None), "say nothing about a network"),
        ([10, 10], Condition(None, None, 900, None), "ran on no GPU"),
        ([10, 10], Condition(None, None, None, 4), "profile it on 4 hosts"),
    ],
)
def test_what_cannot_be_known_is_refused(tmp_path, compute_ms, condition, reason):
    with pytest.raises(NotReplayable, match=reason):
        Predictor([blocking(tmp_path, compute_ms, size=400)]).point(condition)


def test_flows_share_only_the_links_that_they_have_in_common():
    wire, ends = Wire(), {}
    for name, (alone_ns, link) in enumerate([(100, "a"), (300, "a"), (150, "b")]):
        wire.send(alone_ns, [link], lambda name=name: ends.update({name: wire.now}))
    wire.run()
    assert ends == {2: 150, 0: 200, 1: 400}


def test_the_head_start_is_what_the_lab_shows():
    """Half of what an exchange of 250 kB gained there, in ms."""
    found = [head_start_ns(mbit * MBIT) / 1e6 for mbit in (10, 100, 200, 500, 1000)]
    assert found == pytest.approx([0, 0.31, 0.23, 0, 0.75], abs=0.1)
