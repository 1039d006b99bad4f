"""A script with a profiler of its own runs as it does without bpfkit."""

import json

import pytest

# Each case trains anew, beside a window of bpfkit's over its steps 4 to 6.
CASES = """
    import contextlib, json, os, pathlib, torch
    from torch.autograd import profiler as older
    from torch.profiler import profile, schedule
    from bpfkit.job.rank.profilers import TorchProfiler
    from bpfkit.job.rank.window import Window

    def train(name, around=contextlib.nullcontext(), in_step=lambda step: contextlib.nullcontext()):
        stem = pathlib.Path(os.environ["BPFKIT_OUT"], name)
        window = Window(TorchProfiler(), 4, 6, lambda: stem)
        with around as profiler:
            for step in range(1, 11):
                window.enter_step(step)
                with in_step(step) as inner:
                    torch.ones(2, 2) @ torch.ones(2, 2)
                if inner:
                    seen.setdefault(name, []).append(products(inner.function_events))
                window.leave_step()
                if profiler:
                    profiler.step()
        window.close()

    def products(events):
        return sum(event.name == "aten::mm" for event in events)

    seen = {}
    for wait in range(8):
        name = f"wait{wait}"
        ready = lambda profiler: seen.setdefault(name, []).append(products(profiler.events()))
        train(name, profile(schedule=schedule(wait=wait, warmup=1, active=2, repeat=1), on_trace_ready=ready))
    for at in range(1, 9):
        train(f"at{at}", in_step=lambda step: older.profile(enabled=step == at))
    json.dump(seen, open(os.environ["BPFKIT_OUT"] + "/seen.json", "w"))
"""


def whole_steps(path):
    names = [event["name"] for event in json.loads(path.read_text())["traceEvents"]] if path.exists() else []
    return sorted(int(name.partition("#")[2]) for name in names if name.startswith("ProfilerStep#"))


def test_the_scripts_profiler_records_its_own_steps_wherever_they_fall(start):
    host = start(CASES, profiler="torch").ends()
    assert host.json("seen.json") == {
        **{f"wait{wait}": [2] for wait in range(8)},
        **{f"at{at}": [1] for at in range(1, 9)},
    }
    kept = {at: whole_steps(host.out / f"at{at}.pt.trace.json") for at in range(1, 9)}
    assert kept == {1: [4, 5, 6], 2: [4, 5, 6], 3: [], 4: [], 5: [4], 6: [4, 5], 7: [4, 5, 6], 8: [4, 5, 6]}
    assert not list(host.out.glob("wait*"))


@pytest.mark.parametrize(
    ("profiler", "imports", "enter"),
    [
        ("torch", "from torch.profiler import profile", "profile()"),
        ("jax", "from jax.profiler import trace", "trace('own')"),
    ],
)
def test_steps_after_the_window_gave_way_are_not_called_traced(start, profiler, imports, enter):
    script = f"""
        import bpfkit
        {imports}
        for step in bpfkit.steps(range(1, 12)):
            if step == 6:
                with {enter}:
                    print("profiled")
    """
    host = start(script, profiler=profiler, profile_steps=4).ends()
    assert "a profiler of its own" in host.text("rank0.log") and "profiled" in host.text("rank0.log")
    assert [line["step"] for line in host.steps("rank0") if line.get("traced")] == [3, 4, 5]
