"""A run: its folder, and the contents of its run.json."""

import json
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self, cast

from bpfkit.host.conditions.links import BANDWIDTH
from bpfkit.protocol.record import RecordedHost, RunRecord, RunResult
from bpfkit.protocol.results import CheckResult
from bpfkit.records import metrics, recovery, results, results_table
from bpfkit.records.conditions import Conditions, conditions_of
from bpfkit.records.emulation import Emulated, emulation_of
from bpfkit.records.record import FILE_NAME, read_record
from bpfkit.records.withheld import as_cell
from bpfkit.storage import write_atomically

Row = dict[str, Any]  # of a table whose columns depend on the kinds and axes that there are

UNIT_COLUMNS = ("tokens_per_s", "sent_bytes_per_step", "energy_j_per_step", "energy_j_to_target")
_RESULT_COLUMNS = (
    "global_batch_size",
    "gpus_used",
    "step_ms",
    "samples_per_s",
    "gpu_active_ms",
    "gpu_idle_ms",
    "background_samples_per_step",
    "steps",
    "transport",
    "exit_code",
    "valid",
)
# Programs may read results.csv by position, so the columns of other quantities come after all of these.
_FIRST_COLUMNS = (
    "run",
    "created",
    "name",
    "state",
    "hosts",
    "bandwidth_bps",
    "gpu_clock_mhz",
    *_RESULT_COLUMNS,
    "reason",
    "command",
    "gpu_power_w",
    "mean_step_ms",
    "warnings",
)


class Run:
    def __init__(self, path: Path, record: RunRecord) -> None:
        self.path = path
        self.record = record

    def __repr__(self) -> str:
        return f"<Run {self.id} in {self.path}>"

    def __fspath__(self) -> str:
        """Stand for the run's folder, as in `bpfkit.analyze(run)`."""
        return str(self.path)

    @classmethod
    def open(cls, path: Path) -> Self:
        return cls.from_file(path / FILE_NAME)

    @classmethod
    def from_file(cls, file: Path) -> Self:
        return cls(file.parent, read_record(file))

    def save(self) -> None:
        write_atomically(self.path / FILE_NAME, json.dumps(self.record, indent=2) + "\n")

    @property
    def id(self) -> str:
        return self.record["run"]

    @property
    def hosts(self) -> list[RecordedHost]:
        return self.record["hosts"]

    @property
    def result(self) -> RunResult:
        """The result, which is empty until the hosts have been asked for it."""
        return self.record["result"] or cast(RunResult, {})

    @property
    def step_ms(self) -> float | None:
        """The slowest rank's median step time, without warm-up and the profiled window."""
        return self.result.get("step_ms")

    @property
    def mean_step_ms(self) -> float | None:
        """The job's mean over the same steps. Older records have only the median."""
        return self.result.get("mean_step_ms")

    @property
    def step_time_ms(self) -> float | None:
        """The step time to show and to compute with. None if there is none, or if it is withheld."""
        return cast(float | None, self.result.get(step_key([self])))

    @property
    def is_timed_by_kept_steps(self) -> bool:
        """Whether its mean step is all of its time over the steps that it kept, so that restarts count."""
        return self.record["job"]["restart"] != "never" or bool(self.result.get("restarts"))

    @property
    def step_time_by_rank_ms(self) -> dict[int, float | None]:
        """Each rank's own step time. These stand or fall with the run's."""
        if not self.step_time_ms:
            return {}
        return {rank["rank"]: rank.get("mean_step_ms", rank["step_ms"]) for rank in self.result["ranks"]}

    @property
    def withheld(self) -> dict[str, str]:
        """For each figure that is null because nothing confirms it: what was seen, and what settles it."""
        return self.result.get("withheld", {})

    @property
    def valid(self) -> bool | None:
        return self.result.get("valid")

    @property
    def time_to_target_s(self) -> float | None:
        """How long the job took from its first step to its `until`. None if it never got there."""
        return self.result.get("time_to_target_s")

    def curves(self) -> dict[str, list[metrics.MetricPoint]]:
        """Read each of the job's metrics that was collected, as points of `step`, `time_s` and `value`."""
        found = self.result.get("metrics", {})
        return {name: metrics.read_curve(self.path, name, metric) for name, metric in found.items()}

    @property
    def checks(self) -> list[CheckResult]:
        """What each check that applies to the run has found."""
        return self.result.get("checks", [])

    @property
    def warnings(self) -> list[str]:
        """What a reader of the run's figures must know, though they are right."""
        return [check["detail"] for check in self.checks if check["state"] == "warning"]

    @property
    def exit_code(self) -> int:
        """That of the first rank that failed. It is 1 if a host, the `after:` tasks or a metric failed."""
        went_wrong = self.result.get("state") == "unknown" or "after_tasks_failed" in self.result
        return self.result.get("exit_code") or int(went_wrong or bool(self.result.get("missing_metrics")))

    @property
    def slurm_job(self) -> int | None:
        """The number of the Slurm job that it ran in."""
        return self.record.get("slurm_job")

    @property
    def had_lent_hosts(self) -> bool:
        """Whether a scheduler chose its hosts, so that another run cannot ask for the same ones."""
        return self.slurm_job is not None

    @property
    def emulated(self) -> Emulated | None:
        """If its hosts were emulated on one machine, how much of that they had."""
        return emulation_of(self.hosts)

    @property
    def has_started(self) -> bool:
        """Whether every host has told of the job's start."""
        return "ranks" in self.hosts[0]

    @property
    def is_final(self) -> bool:
        """Whether every host has told of the job's end."""
        return results.is_final(self.record)

    @property
    def is_profiled(self) -> bool:
        return bool(self.record["job"]["profile"] or self.record["job"]["profiler"])

    @property
    def is_by_playbook(self) -> bool:
        return any(host["connection"] is None for host in self.hosts)

    @property
    def rank_count(self) -> int:
        return sum(len(host.get("ranks", [])) for host in self.hosts)

    def host_named(self, name: str | None) -> RecordedHost | None:
        return next((host for host in self.hosts if host["name"] == name), None)

    def host_of(self, rank: int) -> str | None:
        return next((host["name"] for host in self.hosts if rank in host.get("ranks", [])), None)

    @property
    def conditions(self) -> Conditions:
        return conditions_of(self.record)

    def mark_invalid(self, reason: str) -> None:
        self.result["valid"] = False
        self.result["reasons"].insert(0, reason)
        self.save()

    def row(self) -> Row:
        job, conditions = self.record["job"], self.conditions
        bandwidth = conditions.levels[BANDWIDTH.field]
        result: Mapping[str, object] = self.result
        return {
            "run": self.id,
            "created": self.record["created"],
            "state": self.result.get("state", "started"),
            "hosts": len(self.hosts),
            "name": job["name"],
            **{field: level.alike for field, level in conditions.levels.items()},
            BANDWIDTH.field: bandwidth.tightest or bandwidth.asked,
            **{key: result.get(key) for key in _RESULT_COLUMNS},
            "reason": "; ".join(self.result.get("reasons", [])),
            "command": shlex.join(job["command"]),
            "mean_step_ms": self.mean_step_ms,
            "warnings": "; ".join(self.warnings),
            "sites": conditions.sites,
            "unequal": "; ".join(conditions.inequalities),
            "slurm_job": self.slurm_job,
            **metrics.columns_of(self.result),
            "withheld": as_cell(self.withheld),
            "emulated": self.emulated is not None,
            "ranks_share": ", ".join(self.result.get("ranks_share", [])),
            "limiter": conditions.limiter,
            **{key: result.get(key) for key in UNIT_COLUMNS},
            **recovery.columns_of(self.result),
        }

    def add_to_results(self) -> None:
        """Append the run's row to results.csv, once. Rows of deleted runs and the user's own edits stay."""
        if "sweep" not in self.record:  # the table beside a sweep's run is the sweep's own
            results_table.add_row(self.path.parent / results_table.FILE_NAME, self.row(), _FIRST_COLUMNS)


def step_key(runs: Iterable[Run]) -> str:
    """Name the step time that runs are compared by: the mean, unless an older one stored only its median."""
    has_only_median = any(run.step_ms and "mean_step_ms" not in run.result for run in runs)
    return "step_ms" if has_only_median else "mean_step_ms"
