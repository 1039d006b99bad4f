"""The files that `bpfkit sim` can write: the workload, the results as CSV, and figures."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bpfkit.errors import InputError
from bpfkit.sched.job_trace import plain, write_trace
from bpfkit.sched.sim.history import FinishedJob
from bpfkit.sched.sim.request import SimRequest
from bpfkit.sched.sim.scenario import Scenario, SimResult
from bpfkit.storage import write_csv


@dataclass(frozen=True, kw_only=True)
class SimFiles:
    """Where to write each thing. None leaves it out."""

    record: Path | None
    jobs_csv: Path | None
    summary_csv: Path | None
    plots: Path | None

    def check(self, request: SimRequest, *, describe: bool) -> None:
        """Refuse, before anything is simulated, what could not be written or would overwrite an input."""
        if self.record and len(set(request.loads)) > 1:
            raise InputError("--record saves one workload; give one --load")
        if describe and (self.jobs_csv or self.summary_csv or self.plots):
            raise InputError(
                "--describe simulates nothing, so there is nothing for --jobs-csv, --csv or --plots"
            )
        taken = {path.resolve() for path in request.input_files}
        for path in filter(None, (self.record, self.jobs_csv, self.summary_csv)):
            if path.resolve() in taken:
                raise InputError(
                    f"{path} is already an input or an output of this command; name another file"
                )
            taken.add(path.resolve())

    def write(self, scenarios: Sequence[Scenario], results: Sequence[SimResult]) -> list[Path]:
        """Write the files, and return the paths of the figures among them."""
        if self.record:
            arrivals = max((result.arrivals for result in results), default=0)
            write_trace(self.record, scenarios[0].jobs(arrivals))
        if self.jobs_csv:
            _write_jobs(self.jobs_csv, scenarios, results)
        if self.summary_csv:
            _write_summary(self.summary_csv, results)
        if not self.plots:
            return []
        from bpfkit.report.sched.figures import write_figures  # matplotlib is slow to import.

        return write_figures(self.plots, results, scenarios[0].cluster)


def _write_summary(path: Path, results: Sequence[SimResult]) -> None:
    """Write a row for each run."""
    rows = [{**result.summary, "too_large": len(result.summary["too_large"])} for result in results]
    write_csv(path, list(rows[0]), [[plain(value) for value in row.values()] for row in rows])


def _write_jobs(path: Path, scenarios: Sequence[Scenario], results: Sequence[SimResult]) -> None:
    """Write a row for each measured job of each run."""
    columns = [
        "job_id",
        "jct_s",
        "responsiveness_s",
        *FinishedJob._fields[1:],
        "policy",
        "allocation",
        "load",
    ]
    rows = []
    for scenario, result in zip(scenarios, results, strict=True):
        lag_s = scenario.response_lag_s(scenario.rules())
        run = (scenario.policy, scenario.allocation, scenario.workload.load)
        for job in result.outcomes:
            rows.append(_rounded([job.job_id, job.jct_s, job.wait_s + lag_s, *job[1:], *run]))
    write_csv(path, columns, rows)


def _rounded(cells: Iterable[object]) -> list[object]:
    return [plain(round(cell, 6) if isinstance(cell, float) else cell) for cell in cells]
