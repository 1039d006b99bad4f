import threading
from concurrent.futures import ThreadPoolExecutor, wait

from bpfkit.remote.gate import Gate


def all_at_once(gate, pool, count):
    """Turns that can only end once all of them are through the gate."""
    everybody, inside = threading.Barrier(count, timeout=30), []

    def take_turn():
        with gate.turn():
            inside.append(True)
            everybody.wait()

    return [pool.submit(take_turn) for _ in range(count)], inside


def test_a_gate_holds_the_rest_back_until_it_is_lifted():
    gate = Gate(2, quick_s=600)
    with ThreadPoolExecutor(5) as pool:
        turns, inside = all_at_once(gate, pool, 5)
        assert not wait(turns, 0.3).done
        assert len(inside) <= 2
        gate.lift()
    assert [turn.exception() for turn in turns] == [None] * 5


def test_a_slow_turn_lifts_it():
    with ThreadPoolExecutor(5) as pool:
        turns, _ = all_at_once(Gate(1, quick_s=0.01), pool, 5)
    assert [turn.exception() for turn in turns] == [None] * 5
