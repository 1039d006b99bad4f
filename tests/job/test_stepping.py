import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import bpfkit
from bpfkit.job.rank import randomness
from bpfkit.job.rank.clock import StepClock

STANDINS = Path(__file__).parents[1] / "standins"


def test_outside_a_job_it_is_a_plain_loop():
    assert list(bpfkit.steps("abc", checkpoint=pytest.fail, restore=pytest.fail)) == ["a", "b", "c"]


def test_restore_needs_checkpoint():
    with pytest.raises(TypeError, match="without `checkpoint`"):
        bpfkit.steps([], restore=print)


def test_the_count_spans_loops_and_leaves_out_what_runs_between_them(start):
    script = """
        import time, bpfkit
        for epoch in range(100):
            try:
                for batch in bpfkit.steps(["ab", "abc"], samples=len):
                    time.sleep(0.02)
            except:
                print("swallowed")
            time.sleep(0.2)
    """
    host = start(script, steps=5).ends()
    steps = host.steps("rank0")
    assert [(step["step"], step["samples"]) for step in steps] == [(1, 2), (2, 3), (3, 2), (4, 3), (5, 2)]
    assert [step["phase"] for step in steps] == ["warmup"] * 2 + ["measured"] * 3
    assert min(step["ms"] for step in steps) >= 20
    assert steps[2]["ms"] < (steps[2]["end"] - steps[1]["end"]) * 1000 - 190
    assert host.text("rank0.log").count("swallowed") == 1


def test_a_profiler_that_cannot_start_costs_only_the_trace(start):
    script = "import bpfkit\nfor _ in bpfkit.steps(range(6)): pass"
    host = start(script, command=["python", "-S", "train.py"], profiler="torch").ends()
    assert host.text("rank0.log").count("the profiler failed: No module named 'torch'") == 1
    assert len(host.steps("rank0")) == 6


def test_nsys_wraps_each_rank_and_captures_the_window(start):
    script = """
        import contextlib, sys, bpfkit
        from types import SimpleNamespace as Fake
        sys.modules["torch.cuda"] = Fake(
            is_initialized=lambda: True,
            memory_reserved=lambda: 0,
            current_device=lambda: 0,
            synchronize=lambda: None,
            profiler=Fake(start=lambda: print("start"), stop=lambda: print("stop")),
            nvtx=Fake(range=lambda name: contextlib.nullcontext(print(name))),
        )
        for step in bpfkit.steps(range(1, 6)):
            print(step)
    """
    path = os.pathsep.join([str(STANDINS), str(Path(sys.executable).parent), os.defpath])
    host = start(script, (2,), profiler="nsys", env={"PATH": path}).ends()
    for rank in range(2):
        assert (
            " ".join(host.text(f"rank{rank}.log").split())
            == "1 2 start ProfilerStep#3 3 ProfilerStep#4 4 stop 5"
        )
        options = json.loads(host.text(f"rank{rank}.nsys-rep"))
        assert (options["capture_range"], options["capture_range_end"]) == ("cudaProfilerApi", "stop")
        assert json.loads(host.text(f"rank{rank}.sqlite")) == {"include_blobs": "true"}


def test_nsys_does_not_see_the_jobs_variables_and_the_job_does(start):
    path = os.pathsep.join([str(STANDINS), str(Path(sys.executable).parent), os.defpath])
    value = "made-up 'one'\nPATH=$two"
    script = "import os; print(os.environ['ANY_NAME'])"
    host = start(script, profiler="nsys", env={"PATH": path, "ANY_NAME": value}).ends()
    assert value in host.text("rank0.log")
    assert "made-up" not in host.text("rank0.nsys-rep")


def test_a_job_that_fails_under_nsys_keeps_its_code_and_is_exported(start):
    path = os.pathsep.join([str(STANDINS), str(Path(sys.executable).parent), os.defpath])
    host = start("raise SystemExit(7)", profiler="nsys", env={"PATH": path}).ends(7, "failed")
    assert json.loads(host.text("rank0.sqlite")) == {"include_blobs": "true"}


def test_on_a_gpu_the_time_is_the_devices_and_is_read_without_waiting(monkeypatch):
    device = SimpleNamespace(queued_ms=0, done_ms=0)

    class Event:
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self):
            self.at = device.queued_ms

        def query(self):
            return self.at <= device.done_ms

        def synchronize(self):
            device.done_ms = max(device.done_ms, self.at)

        def elapsed_time(self, other):
            assert self.query() and other.query()
            return other.at - self.at

    cuda = SimpleNamespace(
        is_initialized=lambda: True, memory_reserved=lambda: 1, current_device=int, Event=Event
    )
    monkeypatch.setitem(sys.modules, "torch.cuda", cuda)
    clock = StepClock()
    for name, ms in ("a", 500), ("b", 700):
        device.queued_ms += ms
        clock.lap(name)

    assert list(clock.finished()) == []
    device.done_ms = 600
    assert [(name, lap.ms) for name, lap in clock.finished()] == [("a", 500)]
    assert device.done_ms == 600
    assert [(name, lap.ms) for name, lap in clock.finished(wait=True)] == [("b", 700)]


@pytest.mark.parametrize(("last_words", "code", "reason"), [("pass", 0, "finished"), ("1 / 0", 1, "failed")])
def test_a_process_group_that_never_closes_does_not_hold_up_the_exit(start, last_words, code, reason):
    script = f"""
        import threading, types, bpfkit
        from bpfkit.job.rank import recorder
        group = types.SimpleNamespace(barrier=int, destroy_process_group=threading.Event().wait)
        recorder.torch_group, recorder._EXIT_PATIENCE_S = lambda: group, 0.05
        try:
            for _ in bpfkit.steps(range(9)): pass
        finally:
            {last_words}
    """
    assert len(start(script, steps=2).ends(code, reason).steps("rank0")) == 2


@pytest.mark.parametrize(("current", "reserved", "saved"), [(0, [0, 9], 1), (1, [9, 9], 1), (1, [0, 0], 1)])
def test_the_generator_that_is_saved_is_of_the_gpu_that_holds_the_model(
    monkeypatch, current, reserved, saved
):
    class Generator(int):
        def get_state(self):
            return np.array([self])

    cuda = SimpleNamespace(
        is_initialized=lambda: True,
        current_device=lambda: current,
        device_count=reserved.__len__,
        memory_reserved=reserved.__getitem__,
        default_generators=[Generator(0), Generator(1)],
    )
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(Generator=Generator, default_generator=None))
    monkeypatch.setitem(sys.modules, "torch.cuda", cuda)
    assert randomness.capture([])["cuda"] == f"{saved:02x}"
