"""gloo's messages over sockets, in made-up traces of jobs that sleep. Their steps are worked out by hand."""

import random
from collections import Counter

import pytest
from pytest import approx

from bpfkit.traces.analysis import read_model
from bpfkit.traces.replay.gloo import ALGORITHMS, Action, Instruction, script_of
from bpfkit.traces.replay.sockets import Exchange, Party, Path, Playing
from bpfkit.traces.replay.wire import Wire
from tests.traces.test_replay import MBIT, STEPS, Rank, step_at, wire_ms

MB = 10**6
RATE = 100 * MBIT


def shapes(size):
    return {"Input Dims": [[size // 4]], "Input type": ["float"]}


class MarkedRank(Rank):
    """As bpfkit's profiler records it. Its sleeps are holes, and each transfer takes 0.1 ms."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.calls = 0

    def collective(self, op, size, at, *, begins=None, waits=None, thread=2, root=None):
        """`begins` is when the last rank calls it. With no `waits`, it blocks."""
        self.calls += 1
        over, waits = (begins or at) + 0.1, waits or at + 0.02
        self.span(f"Collective#{self.calls}" + ("" if root is None else f" root {root}"), at, 0.015)
        self.span(f"c10d::{op.replace('_', '')}_", at + 0.005, 0.005)
        self.span(f"gloo:{op}", at + 0.01, over - at - 0.01, thread, **shapes(size))
        self.span(f"Wait#{self.calls}", waits, max(over - waits, 0) + 0.001)

    def message(self, op, peer, size, at, over):
        call = {"send": "c10d::send", "recv": "c10d::recv_"}[op]
        self.span(call, at, 0.01, **{"Concrete Inputs": ["", "", str(peer), "0"]})
        self.span(f"gloo:{op}", at + 0.005, over - at - 0.005, **shapes(size))


def job(folder, ranks, step_ms, step, **head):
    for number in range(ranks):
        rank = MarkedRank(folder, number, ranks)
        rank.head |= {key: value(number) for key, value in head.items()}
        for count in range(STEPS):
            rank.span(f"ProfilerStep#{count}", count * step_ms, step_ms)
            rank.span("aten::add_", (count + 1) * step_ms - 0.01, 0.01)
            step(rank, number, count * step_ms)
        rank.write()
    model = read_model(folder)
    assert model.error_pct == approx(0, abs=0.1)
    return model


@pytest.mark.parametrize(("tcp_wmem_max", "buffered"), [(4 << 20, 2 * MB), (MB // 2, MB // 2)])
def test_a_sender_goes_on_while_its_socket_drains(tmp_path, tcp_wmem_max, buffered):
    """Rank 0 works for 200 ms, and then sends 2 MB. Rank 1 only receives."""

    def step(rank, number, at):
        if number == 0:
            rank.span("aten::mm", at, 199.8)
            rank.message("send", 1, 2 * MB, at + 199.8, at + 199.9)
        else:
            rank.message("recv", 0, 2 * MB, at, at + 199.9)

    model = job(tmp_path, 2, 200, step, tcp_wmem_max=lambda _: tcp_wmem_max)
    assert step_at(model, RATE) == approx(200 + wire_ms(2 * MB - buffered, RATE), rel=0.005)


def test_a_clear_to_send_behind_data_makes_two_ranks_take_turns(tmp_path):
    """The later rank is cleared at once, so it sends its half before it announces its own receive."""

    def step(rank, number, at):
        rank.collective("all_to_all", 2 * MB, at + 10 + number, begins=at + 11)

    assert step_at(job(tmp_path, 2, 11.2, step), RATE) == approx(11 + 2 * wire_ms(MB, RATE), rel=0.01)


@pytest.mark.parametrize("overlap_ms", [0, 30, 120])
def test_a_marked_wait_is_told_from_a_sleep(tmp_path, overlap_ms):
    def step(rank, _, at):
        rank.collective("all_reduce", MB, at, waits=at + overlap_ms + 0.02)

    model = job(tmp_path, 2, 150, step)
    assert step_at(model, RATE) == approx(150 + max(wire_ms(MB, RATE) - overlap_ms, 0), rel=0.005)
    assert not model.programs[0].guesses


@pytest.mark.parametrize("root", range(4))
def test_a_broadcast_goes_down_a_binomial_tree(tmp_path, root):
    """The root's link carries two copies, and then its first child's carries one."""

    def step(rank, _, at):
        rank.collective("broadcast", 2 * MB, at + 1, root=root)
        rank.collective("all_reduce", 4, at + 2)

    model = job(tmp_path, 4, 10, step)
    assert step_at(model, RATE) == approx(10 + 3 * wire_ms(2 * MB, RATE), rel=0.01)
    assert {one.parties[0].rank for one in model.graph.exchanges if len(one.parties[0].script) == 4} == {root}


def test_a_third_collective_waits_for_one_of_gloos_two_threads(tmp_path):
    """The step waits first for a small one. That begins once the two large ones before it are over."""

    def step(rank, _, at):
        rank.collective("all_reduce", MB, at, waits=at + 200)
        rank.collective("all_reduce", MB + 8, at + 1, waits=at + 200.1)
        rank.collective("all_reduce", 8, at + 2)

    assert step_at(job(tmp_path, 2, 201, step), RATE) == approx(199 + 2 * wire_ms(MB, RATE), rel=0.06)


def test_a_group_of_one_rank_sends_nothing(tmp_path):
    def step(rank, _, at):
        rank.collective("all_reduce", 5 * MB, at + 1, thread=4)
        rank.collective("all_reduce", MB, at + 2, thread=2)

    def groups(rank):
        own = [("0", [0, 1]), (f"{rank + 1}", [rank])]
        return [{"pg_name": name, "pg_size": len(ranks), "ranks": ranks} for name, ranks in own]

    threads = {"group_of_thread": lambda rank: {"2": "0", "4": f"{rank + 1}"}}
    model = job(tmp_path, 2, 10, step, pg_config=groups, **threads)
    assert step_at(model, RATE) == approx(10 + wire_ms(MB, RATE), rel=0.01)


@pytest.mark.parametrize(("is_whole", "segments"), [(False, 50), (True, 2 * 45)])
def test_a_message_arrives_with_the_merged_packet_that_holds_its_end(is_whole, segments):
    """A merged packet has 45 segments. The first message has 50, and a long one follows it."""
    sends = Instruction(Action.SEND, 1, 50 * 1448), Instruction(Action.SEND, 1, MB)
    receives = *[Instruction(Action.RECEIVE, 0)] * 2, Instruction(Action.WAIT_FOR_RECEIVE)
    parties = [Party(0, 0, n, f"host{n}", script, 0, 0, True) for n, script in enumerate([sends, receives])]
    wire, ends = Wire(), {}
    path = Path(1, 0, 0, 4 * MB, 0, keeps_packets_whole=is_whole)
    playing = Playing(
        Exchange("0", tuple(parties)), path, wire, lambda place: ends.setdefault(place, wire.now)
    )
    playing.go_on(0)
    playing.go_on(1)
    wire.run()
    assert ends[1] == approx(segments * 1514, rel=0.01)


@pytest.mark.parametrize("seed", range(30))
def test_each_algorithm_ends_in_any_order_of_arrival_and_sends_its_bytes(seed):
    chance = random.Random(seed)
    op, size = chance.choice(sorted(ALGORITHMS)), chance.randint(1, 20 * MB)
    ranks = 2 if op == "send" else chance.randint(2, 7)
    scripts = [script_of(op, place, ranks, size) for place in range(ranks)]
    copies = {"all_reduce": 2 * (ranks - 1), "barrier": 0}.get(op, ranks - 1)
    sent = Counter()
    for place, script in enumerate(scripts):
        sent[place] = sum(one.size for one in script if one.action is Action.SEND)
    assert sent.total() == approx(copies * size)

    parties = [Party(0, 0, place, f"host{place}", script, 0, 0, True) for place, script in enumerate(scripts)]
    wire, ended = Wire(), []
    path = Path(1, chance.choice([0, 1e6]), 0, chance.uniform(0, 4e6), chance.uniform(0, 1e5))
    playing = Playing(Exchange("0", tuple(parties)), path, wire, ended.append)
    for place in range(ranks):
        wire.at(chance.uniform(0, size), lambda place=place: playing.go_on(place))
    wire.run()
    assert sorted(ended) == list(range(ranks))
    assert wire.now >= max(sent.values())
