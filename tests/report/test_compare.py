import pytest

from tests.traces.synthetic import write_run


@pytest.mark.parametrize(
    ("slow_ms", "relative"), [(3, "+50.0%"), (50, "25 times"), (92_833, "over 1,000 times")]
)
def test_a_large_change_is_a_factor_and_no_percentage(here, slow_ms, relative):
    write_run(here.folder / "a", step_ms=2)
    write_run(here.folder / "b", step_ms=slow_ms)
    lines = here.in_process("report", "a", "b").stdout.splitlines()
    assert next(line for line in lines if "measured step" in line).endswith(f"  {relative}")
