import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bpfkit.config.project import load_project
from bpfkit.config.sweep import as_overrides
from bpfkit.host.conditions.kinds import quantities
from bpfkit.report.prediction.levels import COLUMNS, read_levels
from bpfkit.runs.permission import levels_in, without_sudo


def refusal(**flags):
    return without_sudo("you have none", levels_in(load_project(None, as_overrides(flags)), swept=True))


def test_the_quantities_that_claim_to_be_predictable_are_those_that_predict_takes():
    assert {q.field for q in quantities() if q.is_predictable} == set(COLUMNS) - {"hosts"}


def test_what_cannot_be_predicted_is_named():
    said = refusal(loss=["1%"], gpu_clock=["900"])
    assert "  bpfkit predict --gpu-clock 900MHz\n`bpfkit predict` cannot answer for --loss." in said


@settings(derandomize=True, max_examples=25, deadline=None)
@pytest.mark.parametrize(("unit", "bps", "most"), [("mbit", 10**6, 999), ("gbit", 10**9, 400)])
@given(data=st.data())
def test_predict_reads_the_rates_that_were_asked_for(unit, bps, most, data):
    amounts = data.draw(st.lists(st.integers(1, most), min_size=1, max_size=4, unique=True))
    *_, flag, typed = shlex.split(
        refusal(bandwidth=[f"{amount}{unit}" for amount in amounts]).splitlines()[-1]
    )
    expected = {amount * bps for amount in amounts}
    assert (flag, set(read_levels({"bandwidth_bps": typed})["bandwidth_bps"])) == ("--bandwidth", expected)
