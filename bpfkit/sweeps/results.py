"""A sweep's tables, made from its journal and its runs' records."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from bpfkit.config.axes import Level, Point
from bpfkit.config.axes.cpus_per_gpu import CoresPerGpu
from bpfkit.config.axes.memory_per_gpu import MemoryPerGpu
from bpfkit.host.conditions.kinds import quantities
from bpfkit.protocol.jobs import Until
from bpfkit.protocol.record import SweepNote
from bpfkit.records import recovery
from bpfkit.records.metrics import COLUMN_PREFIX, TARGET_COLUMNS, columns_of
from bpfkit.records.run import UNIT_COLUMNS, Row, Run, step_key
from bpfkit.records.withheld import is_withheld
from bpfkit.storage import write_csv
from bpfkit.sweeps import grid
from bpfkit.sweeps.estimates import Estimate, compare, estimate
from bpfkit.sweeps.failures import is_given_up
from bpfkit.sweeps.grid import Trial
from bpfkit.sweeps.journal import Attempt, Journal
from bpfkit.sweeps.retarget import with_target

CSV_NAME = "results.csv"
SENSITIVITY_NAME = "sensitivity.csv"
SENSITIVITY_COLUMNS = ("model", "cores_per_gpu", "mem_gb_per_gpu", "speed")
_FROM_RESULT = (
    "clock_mhz",
    "step_ms",
    "step_ms_p10",
    "step_ms_p90",
    "measured_steps",
    "samples_per_s",
    "global_batch_size",
    "compute_ms",
    "exposed_comm_ms",
    "idle_ms",
    "gpu_active_ms",
    "gpu_idle_ms",
    "energy_j",
    "transport",
    "exit_code",
)
_COLUMNS = (
    "bandwidth_bps",
    "gpu_clock_mhz",
    "gpu_power_w",
    grid.HOSTS,
    "ranks",
    "repeat",
    "measured_bps",
    *_FROM_RESULT,
    "duration_s",
    "state",
    "tries",
    "valid",
    "reason",
    "run",
    # New columns come last, since programs may read the others by position.
    "mean_step_ms",
    "warnings",
    *(quantity.field for quantity in quantities()),
    "sites",
    "unequal",
    "slurm_job",
)
_LAST_COLUMNS = ("withheld", "emulated", "ranks_share", "limiter")  # after those of the metrics
LOST_COLUMNS = {part: f"lost_{part}_s" for part in recovery.LOST_PARTS}
# Only a sweep with events or a restart policy has these.
_RECOVERY_COLUMNS = ("fail_seed", "given_up", *recovery.RECOVERY_COLUMNS)


class Repeats(NamedTuple):
    """A point, and its rows."""

    point: Point
    rows: list[Row]

    def values(self, column: str, *, valid: bool = True) -> list[float]:
        return [row[column] for row in self.rows if row["valid"] == valid and row[column] is not None]

    def by_seed(self, column: str) -> dict[object, float]:
        """Give the valid runs' values, by the job's seed, or else the failures', or else the run's id."""
        valid = (row for row in self.rows if row["valid"] and row[column] is not None)
        return {row["seed"] or _failures_of(row) or row["run"]: row[column] for row in valid}

    @property
    def given_up(self) -> int:
        return sum(bool(row.get("given_up")) for row in self.rows)

    def has_only_survivors(self, column: str) -> bool:
        """Whether failures have cost a repeat its figure, so that a mean of the others would flatter."""
        restarted = (row for row in self.rows if row["valid"] and row.get("restarts"))
        return bool(self.given_up) or any(is_withheld(row, column) for row in restarted)

    def withholds(self, column: str) -> bool:
        return any(row["valid"] and is_withheld(row, column) for row in self.rows)

    def estimate(self, column: str, convert: Callable[[float], float] = float) -> Estimate | None:
        """Estimate a column's mean over the valid runs."""
        if self.has_only_survivors(column):
            return None
        return estimate([convert(value) for value in self.values(column)])


def _failures_of(row: Row) -> tuple[str, int] | None:
    return None if row.get("fail_seed") is None else ("failures", row["fail_seed"])


def _speeds_per_host(repeats: Repeats) -> dict[object, float]:
    totals = {} if repeats.has_only_survivors("samples_per_s") else repeats.by_seed("samples_per_s")
    return {seed: total / repeats.rows[0]["hosts"] for seed, total in totals.items()}


class Results:
    """A row for each repeat of each point that has been tried: that of its last attempt."""

    def __init__(self, journal: Journal, until: Until | None = None) -> None:
        """With `until`, the runs are read as if that had been their target."""
        self.journal = journal
        self.until = until
        self._runs: dict[str, Run] = {}
        self.refresh()

    def refresh(self) -> None:
        axes = self.axes = self.journal.state.axes
        self.columns = list(dict.fromkeys([*axes, *_COLUMNS]))
        by_place: dict[tuple[int, ...], Repeats] = {}
        for attempts in sorted(self.journal.history().values(), key=lambda attempts: attempts[0].repeat):
            point = {axis: attempts[0].point[axis] for axis in axes}
            place = tuple(_place(value, axes[axis]) for axis, value in point.items())
            by_place.setdefault(place, Repeats(point, [])).rows.append(self._row(attempts))
        self.points = [by_place[place] for place in sorted(by_place)]
        self._by_key = {grid.key_of(repeats.point): repeats for repeats in self.points}
        self.rows = [row for repeats in self.points for row in repeats.rows]
        self._add_last_columns()

    def _add_last_columns(self) -> None:
        """Give every row the columns of all metrics, if the job has any, and then the withheld figures."""
        found = {column for run in self.runs for column in columns_of(run.result)}
        self.metrics = sorted(
            one.removeprefix(COLUMN_PREFIX) for one in found if one.startswith(COLUMN_PREFIX)
        )
        has_target = bool(self.until or self.journal.state.identity.job.get("until"))
        added = [*(TARGET_COLUMNS if has_target else ()), *(COLUMN_PREFIX + name for name in self.metrics)]
        self.columns += [*added, *_LAST_COLUMNS, "seed", *UNIT_COLUMNS]
        if any(map(_has_a_timeline, self.runs)):
            self.columns += _RECOVERY_COLUMNS
            for row in self.rows:
                row |= _recovery_of(self._runs.get(row["run"]))
        if self.journal.state.reruns:
            self.columns.append("code_version")
            for repeats in self.points:
                for row in repeats.rows:
                    row["code_version"] = self.journal.version_of(repeats.point)
        for row in self.rows:
            cells = columns_of(self._runs[row["run"]].result) if row["run"] else {}
            row |= {column: cells.get(column) for column in added}
            own = self._runs[row["run"]].row() if row["run"] else {"withheld": ""}
            row |= {column: own.get(column) for column in (*_LAST_COLUMNS, *UNIT_COLUMNS)}
            row["seed"] = row["repeat"] if self.journal.state.identity.seed_arg else None

    @property
    def varied(self) -> list[str]:
        return [axis for axis, values in self.axes.items() if len(values) > 1]

    @property
    def step_column(self) -> str:
        return step_key(self.runs)

    @property
    def runs(self) -> list[Run]:
        return [self._runs[row["run"]] for row in self.rows if row["run"]]

    @property
    def csv(self) -> Path:
        return self.journal.folder / CSV_NAME

    @property
    def sensitivity(self) -> Path | None:
        has_one = CoresPerGpu.column in self.axes or MemoryPerGpu.column in self.axes
        return self.journal.folder / SENSITIVITY_NAME if has_one and self.has("step_ms") else None

    def run(self, attempt: Attempt) -> Run | None:
        """Open an attempt's run. None if it could not start."""
        if not attempt.problem and attempt.run not in self._runs:
            stored = Run.open(self.journal.folder / attempt.run)
            self._runs[attempt.run] = with_target(stored, self.until) if self.until else stored
        return self._runs.get(attempt.run)

    def has(self, column: str) -> bool:
        return column in self.columns and any(repeats.values(column) for repeats in self.points)

    def at(self, point: Point) -> Repeats | None:
        return self._by_key.get(grid.key_of(grid.as_run(point)))

    def failed(self, trials: Iterable[Trial]) -> int:
        count = 0
        for trial in trials:
            if repeats := self.at(trial.point):
                own = (row for row in repeats.rows if row["repeat"] == trial.repeat)
                count += sum(row["state"] != "finished" and not row.get("given_up") for row in own)
        return count

    def after_tasks_failed(self) -> int:
        return sum(bool(run.result.get("after_tasks_failed")) for run in self.runs)

    def efficiency(self, repeats: Repeats) -> Estimate | None:
        """Estimate the throughput per host, as a share of that on the fewest hosts."""
        fewest = self._on_fewest_hosts(repeats)
        if not fewest or not (here := _speeds_per_host(repeats)) or not (there := _speeds_per_host(fewest)):
            return None
        return Estimate(1.0) if repeats is fewest else compare([(here, there)])[0].ratio

    def invalid_efficiencies(self, repeats: Repeats) -> list[float]:
        fewest = self._on_fewest_hosts(repeats)
        there = estimate(list(_speeds_per_host(fewest).values())) if fewest else None
        totals = repeats.values("samples_per_s", valid=False)
        return [total / repeats.rows[0]["hosts"] / there.mean for total in totals] if there else []

    def _on_fewest_hosts(self, repeats: Repeats) -> Repeats | None:
        if grid.HOSTS not in self.varied:
            return None
        return self.at({**repeats.point, grid.HOSTS: self.axes[grid.HOSTS][0]})

    def write(self) -> None:
        write_csv(self.csv, self.columns, self.rows)
        if self.sensitivity:
            write_csv(self.sensitivity, SENSITIVITY_COLUMNS, self._sensitivities())

    def _row(self, attempts: list[Attempt]) -> Row:
        last = attempts[-1]
        row = {**dict.fromkeys(self.columns), "repeat": last.repeat, "tries": len(attempts)}
        run = self.run(last)
        if run is None:
            failure = {
                "hosts": len(last.hosts),
                "state": "not started",
                "valid": False,
                "reason": last.problem,
            }
            return row | failure | last.point
        conditions = run.conditions
        return row | {
            **{field: level.asked and level.alike for field, level in conditions.levels.items()},
            **{key: run.record["sweep"].get(key) for key in ("measured_bps", "duration_s")},
            **{key: run.result.get(key) for key in (*_FROM_RESULT, "state", "valid", "mean_step_ms")},
            "hosts": len(last.hosts),
            "ranks": run.rank_count,
            "reason": "; ".join(run.result["reasons"]),
            "warnings": "; ".join(run.warnings),
            "sites": conditions.sites,
            "unequal": "; ".join(conditions.inequalities),
            "slurm_job": run.slurm_job,
            "run": run.id,
            **last.point,
        }

    def _sensitivities(self) -> Iterable[Sequence[object]]:
        """List speeds as a share of the fastest. Each combination of the other axes is a model."""
        others = [axis for axis in self.varied if axis not in (CoresPerGpu.column, MemoryPerGpu.column)]
        models: dict[str, list[tuple[SweepNote, float | None]]] = {}
        for repeats in self.points:
            suffix = "".join(f"-{grid.slug(a)}_{grid.amount(a, repeats.point[a])}" for a in others)
            step = repeats.estimate(self.step_column)
            if run_id := next((row["run"] for row in repeats.rows if row["run"]), None):
                model = models.setdefault(self.journal.state.model + suffix.replace(" ", ""), [])
                model.append((self._runs[run_id].record["sweep"], step.mean if step else None))
        for name, measured in models.items():
            fastest = min((ms for _, ms in measured if ms), default=0)
            for share, ms in measured:
                cores, memory_gb = share["cores_per_gpu"], share["memory_per_gpu_bytes"] / 2**30
                yield name, f"{cores:.6g}", f"{memory_gb:.6g}", f"{fastest / ms:.4g}" if ms else None


def _has_a_timeline(run: Run) -> bool:
    job = run.record["job"]
    return bool(job["events"] or job["fail_every_s"] or job["bandwidth_trace"] or run.is_timed_by_kept_steps)


def _recovery_of(run: Run | None) -> Row:
    if run is None:
        return dict.fromkeys(_RECOVERY_COLUMNS)
    job = run.record["job"]
    return {
        "fail_seed": job["fail_seed"] if job["fail_every_s"] else None,
        "given_up": is_given_up(run),
        **recovery.columns_of(run.result),
    }


def _place(value: Level, values: Sequence[Level]) -> int:
    return values.index(value) if value in values else len(values)  # one host, on an axis of rates
