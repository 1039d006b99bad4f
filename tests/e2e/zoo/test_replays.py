"""Real traces whose waiting is easily taken for work."""

import pytest

from bpfkit.traces.analysis import measure
from tests.harness.zoo import JOBS

pytestmark = pytest.mark.full

PROFILED = ("--bandwidth=50mbit", "--warmup=2", "--steps=9", "--profile=torch", "--profile-steps=3")


def test_the_path_of_a_tensor_parallel_job_holds_its_transfers(zoo):
    zoo.run(JOBS["tensor_parallel"], *PROFILED)

    # Each of four blocks all-reduces 16 by 32 by 128 floats, going forward and going back.
    on_the_wire_ms = 8 * (16 * 32 * 128 * 4) * 8000 / 50e6
    assert measure(zoo.latest).critical_path.ms_by_kind["transfer"] > 0.9 * on_the_wire_ms


@pytest.mark.parametrize("name", ["powersgd", "horovod"])
def test_transfers_that_the_profiler_misses_are_noticed(zoo, name):
    zoo.run(JOBS[name], *PROFILED)

    refused = zoo("predict", check=False)
    assert refused.returncode == 1
    assert "each host sent at least" in refused.stderr
