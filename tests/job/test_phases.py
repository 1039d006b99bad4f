from hypothesis import given
from hypothesis import strategies as st

from bpfkit.job.phases import Phases


def letters(phases, steps):
    return "".join("P" if step in phases.window else phases.of(step)[0] for step in range(1, steps + 1))


def test_the_window_comes_last_if_the_end_is_known_and_else_after_the_warm_up():
    assert letters(Phases.plan(2, 3, 10), 10) == "wwmmmmpPPP"
    assert letters(Phases.plan(2, 3, None), 10) == "wwPPPpmmmm"
    assert letters(Phases.plan(2, 0, 5), 5) == "wwmmm"


@given(warmup=st.integers(0, 9), profiled=st.integers(1, 9), steps=st.integers(1, 40))
def test_no_measured_step_follows_the_profiler_and_no_warm_up_is_traced(warmup, profiled, steps):
    run = letters(Phases.plan(warmup, profiled, steps), steps)
    assert "m" not in run.lstrip("wm")
    assert run.count("w") == min(warmup, steps)
    assert run.count("P") == min(profiled, max(steps - warmup, 0))
