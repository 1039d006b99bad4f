import shlex

import pytest

from bpfkit.report.prediction.next_run import command_for
from bpfkit.traces.analysis import read_model
from bpfkit.traces.replay.prediction import Condition, Predictor

# Most of its step is sleep, so that the profiled steps are typical however busy the cores are.
JOB = """
import time, torch, torch.distributed as dist
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1024, 1024))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
while True:
    time.sleep(0.3)
    model(torch.ones(4, 1024)).sum().backward()
    optimizer.step()
"""


def test_a_real_job_on_a_slow_link_is_predicted_to_take_its_gradients_time(on_lab):
    on_lab.write("job.py", JOB)
    flags = "--gpus=none", "--steps=10", "--warmup=2", "--profile=torch", "--profile-steps=3"
    on_lab("run", *flags, "--", "python", "job.py")
    gradient_bytes = 4 * 1025 * 1024
    model = read_model(on_lab.latest)
    slow, slower = (Predictor([model]).point(Condition(bps, None, None, None)).step_ms for bps in (2e6, 1e6))
    # Each of two hosts sends all of the gradients once, with 66 bytes of headers for each 1448.
    assert slower - slow == pytest.approx(8000 * gradient_bytes * 1514 / 1448 * (1 / 1e6 - 1 / 2e6), rel=0.01)

    # The command that `predict` names runs as it is typed, and is taken for a run of the same job.
    profiled, rate = on_lab.latest, 300 * 10**6
    on_lab(*shlex.split(command_for(model.run, Condition(rate, None, None, None)))[1:])
    both = on_lab("predict", profiled, on_lab.latest, f"--bandwidth={rate}bit", "--json").json
    (second,), (point,) = both["other_runs"], both["points"]
    assert second["bandwidth_bps"] == rate
    assert point["step_ms"] == pytest.approx(second["measured_step_ms"], rel=0.001)
