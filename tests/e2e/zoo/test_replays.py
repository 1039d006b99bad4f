"""On every job of the zoo, the record, `report` and `predict` tell one story."""

import json
from statistics import fmean

import pytest

from tests.harness.zoo import JOBS

pytestmark = pytest.mark.full

SHORT = ("--steps=14", "--profile-steps=4")
WHOLE_PERIODS = ("--steps=44", "--profile-steps=8")
UNTRACED = ("powersgd", "horovod")  # they send from threads that the profiler does not follow


def sent_in_a_profiled_step(run):
    """The kernel's count of the first host's bytes."""
    (log,) = run.glob("hosts/*/rank0.steps.jsonl")
    lines = map(json.loads, log.read_text().splitlines())
    return fmean(line["sent_bytes"] for line in lines if line.get("traced"))


@pytest.mark.parametrize("name", JOBS)
def test_they_agree_on_the_step_the_bytes_and_the_trust(zoo, name):
    length = WHOLE_PERIODS if name == "diloco" else SHORT
    record = zoo.run(JOBS[name], "--bandwidth=50mbit", "--warmup=2", "--profile=torch", *length)
    report = zoo.in_process("report", "--json").json
    prediction = zoo.in_process("predict", "--json").json

    assert report["measured_step_ms"] == record["mean_step_ms"]
    assert report["withheld"] == record["withheld"]
    if name == "jax":  # its steps are not seen without `bpfkit.steps`
        assert (record["mean_step_ms"], report["profiler"]) == (None, None)
        assert "no trace" in prediction["error"]
        return

    assert record["mean_step_ms"]
    if doubt := record["withheld"].get("exposed_comm_ms"):
        # Other tests' load can make a few steps unlike the rest in their time, but not in their bytes.
        assert ("each host sent at least" if name in UNTRACED else "they took") in doubt
        assert (record["exposed_comm_ms"], report["mean"]["exposed_comm_ms"]) == (None, None)
        assert doubt in prediction["error"]
        return

    assert name not in UNTRACED
    assert report["mean"]["exposed_comm_ms"] == pytest.approx(record["exposed_comm_ms"], abs=0.01)
    low, high = report["bytes_per_step_range"]
    assert low <= sent_in_a_profiled_step(zoo.latest) <= 1.1 * high  # headers and acknowledgements add 7%
    if missed := report["critical_path_withheld"]:  # as it can be under other tests' load
        assert missed.startswith("the replay misses") and missed in prediction["error"]
        return

    assert prediction["measured_step_ms"] == record["mean_step_ms"]
    assert prediction["bytes_per_step_range"] == [low, high]
    if name == "tensor_parallel":
        # Its waiting is easily taken for work. Four blocks all-reduce 16 by 32 by 128 floats, in both passes.
        on_the_wire_ms = 8 * (16 * 32 * 128 * 4) * 8000 / 50e6
        assert report["critical_path"]["ms_by_kind"]["transfer"] > 0.9 * on_the_wire_ms
