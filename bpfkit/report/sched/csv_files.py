"""Results as CSV files."""

from collections.abc import Sequence
from pathlib import Path

from bpfkit.sched.job_trace import plain
from bpfkit.sched.sim.scenario import Scenario, SimResult
from bpfkit.sched.sim.simulation import FinishedJob
from bpfkit.storage import write_csv


def write_summary(path: Path, results: Sequence[SimResult]) -> None:
    rows = [result.summary | {"too_large": len(result.summary["too_large"])} for result in results]
    write_csv(path, list(rows[0]), [[plain(value) for value in row.values()] for row in rows])


def write_jobs(path: Path, scenarios: Sequence[Scenario], results: Sequence[SimResult]) -> None:
    """A row for each measured job of each run."""
    rows = []
    for scenario, result in zip(scenarios, results, strict=True):
        lag_s = scenario.response_lag_s(scenario.rules())
        for job in result.outcomes:
            cells = (
                job.job_id,
                job.jct_s,
                job.start_s - job.arrival_s + lag_s,
                *job[1:],
                *scenario.labels.values(),
            )
            rows.append([plain(round(cell, 6) if isinstance(cell, float) else cell) for cell in cells])
    write_csv(
        path, ["job_id", "jct_s", "responsiveness_s", *FinishedJob._fields[1:], *scenarios[0].labels], rows
    )
