from pathlib import Path

import pytest

from bpfkit.records.record import whole_job
from bpfkit.records.run import Run
from bpfkit.sweeps.failures import is_given_up
from tests.harness.shapes import run_record

KILL = {"name": "kill", "value": None, "happened_s": 3.0}
OUT_OF_TIME = ["it was stopped at its time limit of 60 s"]


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ({"state": "failed"}, True),
        ({"state": "stopped", "reasons": OUT_OF_TIME}, True),
        ({"state": "stopped"}, False),  # by hand
        ({"state": "finished"}, False),
        ({"state": "failed", "unasked_failures": 1}, False),  # a bug of its own
        ({"state": "failed", "events": [KILL | {"happened_s": None}]}, False),
        ({"state": "failed", "events": [KILL | {"name": "slow", "value": 2}]}, False),
        ({"state": "failed", "events": [KILL | {"name": "bandwidth", "value": 1000}]}, True),
    ],
)
def test_only_a_job_that_its_faults_have_ended_is_given_up(result, expected):
    job = whole_job({"timeout_s": 60})
    record = run_record("r", [], job=job, result={"events": [KILL], "reasons": [], **result})
    assert is_given_up(Run(Path("r"), record)) == expected
