import pytest

from bpfkit.records.results import describe_failure


@pytest.mark.parametrize(
    ("tail", "ending"),
    [
        ("RuntimeError: Failed to find C compiler. Please specify via CC environment variable.", "adds one)"),
        ("CUDA error: no kernel image is available for execution on the device", "compares the two)"),
        ("Unexpected bus error. This might be caused by insufficient shared memory (shm).", "--shm-size)"),
        ("OutOfResources: out of resource: shared memory, Required: 131072", "exit code 1"),  # the GPU's own
    ],
)
def test_a_failure_names_a_cause_that_its_log_shows(tail, ending):
    failure = {
        "host": "gpu1",
        "rank": 0,
        "log": "rank0.log",
        "exit_code": 1,
        "out_of_memory": False,
        "tail": tail,
    }
    assert describe_failure(failure).endswith(ending)
