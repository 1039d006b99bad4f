"""`predict` beside the measured step, for five kinds of job that really compute.

They run on two hosts, so that each rank has a core. Each is profiled with no limit, and predicted at three
rates: from that run alone, and with a second one under a limit. The other runs only judge the prediction.
"""

from benchmarks.predictions import Recordings, errors_are_within, judge, ranges_are_good, recordings
from benchmarks.timing import verdict
from bpfkit.records.run import Run
from tests.harness.zoo import JOBS

SECOND_RUN_MBIT = 200
PREDICTED_MBIT = (50, 100, 400)
# Warm-up, measured and profiled steps. DiLoCo's are whole periods.
STEPS = {
    "ddp_accumulation": (3, 16, 8),
    "fsdp2": (3, 12, 8),
    "tensor_parallel": (3, 16, 8),
    "pipeline": (3, 16, 8),
    "diloco": (8, 48, 16),
}


def run_at(
    kept: Recordings,
    job: str,
    mbit: int | None,
    *,
    hosts: int = 2,
    latency_ms: int = 0,
    profile: bool = False,
) -> Run:
    warmup, measured, profiled = STEPS[job]
    flags = [f"--warmup={warmup}", f"--steps={warmup + measured + (profiled + 1 if profile else 0)}"]
    if mbit:
        flags.append(f"--bandwidth={mbit}mbit")
    if latency_ms:
        flags.append(f"--latency={latency_ms}ms")
    if profile:
        flags += ["--profile=torch", f"--profile-steps={profiled}"]
    name = f"{job}-{hosts}hosts-{mbit or 'no'}mbit-{latency_ms}ms{'-profiled' if profile else ''}"
    return kept.run(name, hosts, *flags, "--", *JOBS[job].command.split(), "--steps=100")


def main() -> bool:
    from_one, from_two = [], []
    with recordings() as kept:
        for job in STEPS:
            sources = [run_at(kept, job, mbit, profile=True) for mbit in (None, SECOND_RUN_MBIT)]
            for mbit in PREDICTED_MBIT:
                label, measured, rate = f"{job}, {mbit} Mbit/s", run_at(kept, job, mbit), f"{mbit}mbit"
                from_one.append(judge(label, sources[:1], measured, bandwidth=rate))
                from_two.append(judge("  with a second run", sources, measured, bandwidth=rate))
        # On a slow link, since four hosts on few cores also compute slower.
        job, mbit = "ddp_accumulation", min(PREDICTED_MBIT)
        sources, rate = [run_at(kept, job, None, profile=True)], f"{mbit}mbit"
        on_four, with_latency = run_at(kept, job, mbit, hosts=4), run_at(kept, job, mbit, latency_ms=20)
        more_hosts = judge(f"{job}, 4 hosts", sources, on_four, bandwidth=rate, num_hosts=4)
        delayed = judge(f"{job}, 20 ms", sources, with_latency, bandwidth=rate, latency="20ms")
    return all(
        [
            errors_are_within("from one run", from_one, 5, 15),
            errors_are_within("with a second run", from_two, 3, 8),
            verdict("from 2 hosts to 4, error (%)", more_hosts.error_pct, at_most=15),
            verdict("from no delay to 20 ms, error (%)", delayed.error_pct, at_most=15),
            ranges_are_good([*from_one, more_hosts, delayed]),
        ]
    )
