"""`predict` beside the measured step, and beside the naive formula, for five kinds of job.

Each job is profiled once, and predicted from that run alone. The other runs only judge the prediction.
"""

import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.timing import busy_cores, verdict
from bpfkit.lab import Lab
from bpfkit.records.run import Run
from bpfkit.traces.analysis import measure, read_model
from bpfkit.traces.one_rank.program import NotReplayable
from bpfkit.traces.replay.prediction import Condition, predict_point, refuse_if_unfit
from tests.harness.zoo import JOBS, Zoo

MBIT = 1e6
PROFILED_AT = 200 * MBIT
PREDICTED_AT = (50 * MBIT, 100 * MBIT, 400 * MBIT)
# Warm-up, measured and profiled steps. DiLoCo's are whole periods.
STEPS = {
    "ddp_accumulation": (3, 8, 5),
    "fsdp2": (2, 6, 4),
    "tensor_parallel": (2, 5, 4),
    "pipeline": (3, 10, 6),
    "diloco": (8, 24, 16),
}


class Point(NamedTuple):
    error_pct: float
    is_in_range: bool
    naive_error_pct: float


def run_at(zoo: Zoo, job: str, condition: Condition, *, profile: bool = False) -> Run:
    warmup, measured, profiled = STEPS[job]
    flags = [f"--warmup={warmup}", f"--steps={warmup + measured + (profiled + 1 if profile else 0)}"]
    flags += [f"--limit=node[1:{condition.hosts}]", f"--bandwidth={condition.bandwidth_bps:.0f}bit"]
    if condition.latency_ms:
        flags.append(f"--latency={condition.latency_ms}ms")
    if profile:
        flags += ["--profile=torch", f"--profile-steps={profiled}"]
    command = JOBS[job].command.split()
    return Run.open(Path(zoo("run", "--json", *flags, "--", *command, "--steps=100").json["path"]))


def naive_ms(profiled: Run, bandwidth_bps: float) -> float:
    """The step without its exposed communication, plus the busiest host's bytes over the rate."""
    analysis = measure(profiled.path)
    own_ms = analysis.mean.step_ms - analysis.mean.exposed_comm_ms
    sent = max(seen["bytes"] for seen in profiled.record["conditions"]) / profiled.result["steps"]
    return own_ms + 8000 * sent / bandwidth_bps


def judge(job: str, profiled: Run, condition: Condition, measured: Run) -> Point:
    model = read_model(profiled.path)
    try:
        refuse_if_unfit(model)
    except NotReplayable as reason:
        print(f"  {job}: `predict` refuses, so the next line counts but would not be shown: {reason}")
    point, true_ms = predict_point(model, condition), measured.mean_step_ms
    errors = [100 * (ms / true_ms - 1) for ms in (point.step_ms, naive_ms(profiled, condition.bandwidth_bps))]
    print(
        f"  {job:<17} {condition.hosts} hosts {condition.bandwidth_bps / MBIT:4.0f} Mbit/s "
        f"{condition.latency_ms or 0:3} ms: measured {true_ms:7.1f}, predicted {point.step_ms:7.1f} "
        f"({point.low_ms:.0f} to {point.high_ms:.0f}) {errors[0]:+5.1f}%, naive {errors[1]:+6.1f}%, "
        f"replay {model.error_pct:+.1f}%",
        flush=True,
    )
    return Point(abs(errors[0]), point.low_ms <= true_ms <= point.high_ms, abs(errors[1]))


def points_of(zoo: Zoo, job: str, recorded: Condition, others: list[Condition]) -> list[Point]:
    profiled = run_at(zoo, job, recorded, profile=True)
    return [judge(job, profiled, condition, run_at(zoo, job, condition)) for condition in others]


def main() -> bool:
    on_three = Condition(PROFILED_AT, None, None, 3)
    on_two = Condition(50 * MBIT, None, None, 2)  # slow, since four hosts on few cores also compute slower
    rates = [on_three._replace(bandwidth_bps=rate) for rate in PREDICTED_AT]
    with tempfile.TemporaryDirectory() as scratch, busy_cores():
        lab = Lab.up(Path(scratch, "lab"), 4)
        try:
            zoo = Zoo(Path(tempfile.mkdtemp(dir=scratch)), lab)
            by_rate = [point for job in STEPS for point in points_of(zoo, job, on_three, rates)]
            further = [on_two._replace(hosts=4), on_two._replace(latency_ms=20)]
            more_hosts, delayed = points_of(zoo, "ddp_accumulation", on_two, further)
        finally:
            lab.down()
    naive = [point.naive_error_pct for point in by_rate]
    print(f"  the naive formula's error: mean {statistics.fmean(naive):.1f}%, worst {max(naive):.1f}%")
    errors = [point.error_pct for point in by_rate]
    in_range = 100 * statistics.fmean(point.is_in_range for point in (*by_rate, more_hosts, delayed))
    return all(
        [
            verdict("other bandwidths, mean error (%)", statistics.fmean(errors), at_most=5),
            verdict("other bandwidths, worst error (%)", max(errors), at_most=10),
            verdict("from 2 hosts to 4, error (%)", more_hosts.error_pct, at_most=15),
            verdict("from no delay to 20 ms, error (%)", delayed.error_pct, at_most=15),
            verdict("points inside their range (%)", in_range, at_least=90),
        ]
    )
