"""The results of simulations, and the description of a workload, in words."""

from collections.abc import Callable, Sequence

from bpfkit.common.format import counted, first_few, format_duration
from bpfkit.sched.job_trace import JobTrace
from bpfkit.sched.sim.metrics import WorkloadFacts
from bpfkit.sched.sim.scenario import Scenario, SimProgress, SimSummary

_IDS_IN_A_NOTE = 10


def trace_notes(trace: JobTrace) -> list[str]:
    skipped = [f"skipped {counted(count, 'job')} {why}" for why, count in trace.skipped.items() if count]
    return skipped + trace.notes


def too_large_note(ids: Sequence[int]) -> str:
    named = first_few([str(job_id) for job_id in ids], _IDS_IN_A_NOTE)
    return f"left out {counted(len(ids), 'job')} too large for the cluster: {named}"


def scenario_name(scenario: Scenario) -> str:
    name = f"{scenario.policy}, {scenario.allocation}"
    if scenario.workload.load:
        name += f", load {scenario.workload.load:g}"
    return name


def progress_note(progress: SimProgress) -> str:
    scenario, arrived, finished, elapsed_s = progress
    return (
        f"{scenario_name(scenario)}: after {format_duration(round(elapsed_s))}, "
        f"{finished:,} of {counted(scenario.measured_jobs, 'measured job')} finished, and {arrived:,} arrived"
    )


def result_rows(runs: Sequence[SimSummary]) -> list[dict[str, str]]:
    """Word the main figures of each run, by their headings."""
    time = _time_format(min(run["mean_jct_s"] for run in runs), decimals=4 if len(runs) == 1 else 2)
    rows = []
    for run in runs:
        row = {"policy": run["policy"], "allocation": run["allocation"]}
        if run["load"]:
            row["jobs/h"] = f"{run['load']:g}"
        row |= {
            "jobs": str(run["jobs"]),
            "mean JCT": time(run["mean_jct_s"]),
            "median": time(run["p50_jct_s"]),
            "p99": time(run["p99_jct_s"]),
            "makespan": time(run["makespan_s"]),
            "response": time(run["mean_responsiveness_s"]),
            "preemptions": str(run["preemptions"]),
            "fairness": f"{run['fairness']:.2f}",
            "GPU use": f"{run['gpu_use']:.0%}",
            "core use": f"{run['core_use']:.0%}",
            "memory use": f"{run['memory_use']:.0%}",
        }
        rows.append(row)
    return rows


def description(facts: WorkloadFacts) -> dict[str, str]:
    """Word the facts about a workload, by their labels."""
    time = _time_format(facts["duration_s"]["mean"], decimals=2)
    jobs = str(facts["jobs"])
    if facts["users"]:
        jobs += f", from {counted(facts['users'], 'user')}"
    arrivals = "all at the start"
    if facts["jobs_per_hour"]:
        arrivals = f"{facts['jobs_per_hour']:.2f} an hour over {time(facts['span_s'])}"
    work = f"{facts['gpu_hours']:,.1f} GPU-hours"
    if facts["offered_load"]:
        work += (
            f", {facts['offered_load']:.0%} of what {counted(facts['cluster_gpus'], 'GPU')} can do meanwhile"
        )
    return {
        "jobs": jobs,
        "arrivals": arrivals,
        "work": work,
        "durations": ", ".join(f"{name} {time(value)}" for name, value in facts["duration_s"].items()),
        "jobs by GPUs": ", ".join(f"{gpus}: {count}" for gpus, count in facts["gpus"].items()),
        "jobs by model": ", ".join(f"{name}: {count}" for name, count in facts["models"].items()) or "none",
    }


def _time_format(typical_s: float, decimals: int) -> Callable[[float], str]:
    """Choose one unit for a whole table, so that its figures can be compared."""
    if typical_s < 3600:
        return "{:.1f} s".format
    return lambda seconds: f"{seconds / 3600:.{decimals}f} h"
