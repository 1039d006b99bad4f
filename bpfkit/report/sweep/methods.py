"""A paper's methods paragraph. Every fact in it comes from the runs' records."""

import shlex
from collections.abc import Iterator, Sequence

from bpfkit.common.format import counted, format_rate, listed
from bpfkit.runs.run import Run
from bpfkit.sweeps import grid
from bpfkit.sweeps.results import Results

_LIMITERS = {
    "tc": "Linux traffic control (tc)",
    "mlnx": "the NIC's rate limiter (mlnx_qos)",
    "ip": "iptables",
}
_DIRECTIONS = {"tc": "outgoing", "mlnx": "outgoing", "ip": "incoming"}
_LIBRARIES = {"torch": "PyTorch", "jax": "JAX", "cuda": "CUDA", "nccl": "NCCL", "python": "Python"}
_TRANSPORTS = {"socket": "TCP sockets", "rdma": "RDMA"}


def methods(results: Results) -> str:
    runs = [run for run in results.runs if run.valid] or results.runs
    if not runs:
        return "No run has started yet."
    return " ".join([*_setting(results, runs), *_design(results, runs), *_measurement(results, runs)])


def _setting(results: Results, runs: Sequence[Run]) -> Iterator[str]:
    hosts = [host for run in runs for host in run.record["hosts"]]
    gpus = [gpu for host in hosts for gpu in host["gpus"]]
    each = f"{_span([len(host['ranks']) for host in hosts], 'rank')} per host"
    if gpus:
        each += f" on {listed(g['name'] for g in gpus)} GPUs (driver {listed(g['driver'] for g in gpus)})"
    command = shlex.join(results.journal.state.identity.job["command"])
    count = _span([len(run.record["hosts"]) for run in runs], "host")
    yield f"We ran \u201c{command}\u201d on {count}, with {each}{'' if gpus else ' on CPUs'}."

    software = [
        f"{label} {found}"
        for key, label in _LIBRARIES.items()
        if (found := listed((host["versions"] or {}).get(key) for host in hosts))
    ]
    images = listed(host["image"]["digest"] or host["image"]["name"] for host in hosts if host["image"])
    where = f"in the Docker image {images}" if images else "as plain processes"
    yield f"The job ran {where}" + (f", with {listed(software)}." if software else ".")
    codes = [run.record["code"] for run in runs]
    if commits := listed(code["commit"] and code["commit"][:12] for code in codes):
        changes = ", with uncommitted changes" if any(code["dirty"] for code in codes) else ""
        yield f"The code was at commit {commits}{changes}."
    linked = [run.result for run in runs if len(run.record["hosts"]) > 1]
    if transports := listed(_TRANSPORTS.get(result["transport"], result["transport"]) for result in linked):
        backends = listed(result["backend"] for result in linked)
        yield f"Hosts communicated {f'with {backends} ' if backends else ''}over {transports}."


def _design(results: Results, runs: Sequence[Run]) -> Iterator[str]:
    axes = [
        f"{grid.title(axis)} ({', '.join(grid.amount(axis, value) for value in values)})"
        for axis, values in results.axes.items()
    ]
    if axes:
        combined = ", in every combination" if len(axes) > 1 else ""
        yield f"We varied {listed(axes)}{combined}."
    seen = [condition for run in runs for condition in run.record["conditions"]]
    job = runs[0].record["job"]
    if limiters := listed(_LIMITERS.get(condition["kind"]) for condition in seen):
        is_fixed = grid.BANDWIDTH not in results.axes and job["bandwidth_bps"]
        to = f" to {format_rate(job['bandwidth_bps'])}" if is_fixed else ""
        ways = listed(_DIRECTIONS.get(condition["kind"]) for condition in seen)
        yield f"Each host's {ways} traffic was limited{to} with {limiters}."
    for axis, kind in ((grid.CLOCK, "gpu_clock"), (grid.POWER, "gpu_power")):
        if any(condition["kind"] == kind for condition in seen):
            to = "" if axis in results.axes or not job[axis] else f" to {grid.amount(axis, job[axis])}"
            yield f"The {grid.title(axis)} was set{to} with nvidia-smi."
    if seen:
        yield "These settings were monitored throughout each run."
    if any(c["kind"] == "gpu_clock" and c["measured"] is None for c in seen):
        yield "In some runs the GPUs were never sampled under load, so their clock is unverified."


def _measurement(results: Results, runs: Sequence[Run]) -> Iterator[str]:
    counts = [len(repeats.rows) for repeats in results.points]
    times = "once" if max(counts) == 1 else _span(counts, "time")
    yield f"Each point ran {times}, in a shuffled order (seed {results.journal.state.seed})."
    if steps := [run.result["measured_steps"] for run in runs if run.step_ms]:
        job = runs[0].record["job"]
        left_out = []
        if job["warmup"]:
            left_out.append(counted(job["warmup"], "warm-up step"))
        if job["profile"]:
            left_out.append("the profiled steps")
        without = f", leaving out {listed(left_out)}" if left_out else ""
        yield f"A run's step time is the median of {_span(steps, 'step')} on its slowest rank{without}."
    if max(counts) > 1:
        yield "We report means over the repeats, with 95% confidence intervals from Student's t distribution."
    if bad := sum(not row["valid"] for row in results.rows):
        verb = "was" if bad == 1 else "were"
        yield f"{bad} of {counted(len(results.rows), 'run')} failed or {verb} invalid, and {verb} left out."
    if again := sum(row["tries"] > 1 for row in results.rows):
        yield f"{counted(again, 'run')} took more than one try."
    days = sorted({run.record["created"][:10] for run in runs})
    when = f"on {days[0]}" if len(days) == 1 else f"from {days[0]} to {days[-1]}"
    versions = listed(run.record["versions"]["bpfkit"] for run in runs)
    yield f"The runs were made {when} with bpfkit {versions}."


def _span(counts: Sequence[int], noun: str) -> str:
    """Word counts that may differ, as in `2 hosts` or `1 to 4 hosts`."""
    most = counted(max(counts), noun)
    return most if min(counts) == max(counts) else f"{min(counts)} to {most}"
