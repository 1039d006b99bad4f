"""A whole sweep: find what is left to do, check it, and run it."""

import os
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bpfkit.common.excerpt import excerpt
from bpfkit.common.format import counted, format_duration
from bpfkit.config.project import Project
from bpfkit.errors import InputError
from bpfkit.records.gist import gist_of
from bpfkit.records.metrics import describe_outcome
from bpfkit.records.record import new_run_id
from bpfkit.remote.cluster import Cluster
from bpfkit.runs.code_files import left_behind
from bpfkit.runs.listener import SILENT, Listener, Task
from bpfkit.runs.permission import WITHOUT_ROOT
from bpfkit.runs.start import StartOptions
from bpfkit.sweeps import grid
from bpfkit.sweeps.attempts import Attempts
from bpfkit.sweeps.choices import Choice, is_named, name_of
from bpfkit.sweeps.code import CHANGED
from bpfkit.sweeps.disturbances import Patience
from bpfkit.sweeps.failures import is_given_up
from bpfkit.sweeps.grid import Trial
from bpfkit.sweeps.journal import (
    Attempt,
    Journal,
    State,
    choose_folder,
    folder_to_rerun,
    is_settled,
    is_sweep,
    only_copy,
)
from bpfkit.sweeps.network import on_one_network
from bpfkit.sweeps.order import Queue
from bpfkit.sweeps.original import Origin
from bpfkit.sweeps.reruns import begin_rerun
from bpfkit.sweeps.results import Results
from bpfkit.sweeps.starter import TrialStarter

_LINES_OF_A_FAILURE = 5
_BAD_ENDS = {
    "finished": "INVALID",
    "failed": "FAILED",
    "lost": "lost, through no fault of the job",
    "disturbed": "disturbed, so it does not count and the point runs again",
}


class SweepPlan(NamedTuple):
    folder: Path
    trials: list[Trial]  # in the order of their runs
    left: list[Trial]


class Runner:
    """`dry_run` changes nothing, `go` does it.

    With `redo`, points that failed or were invalid run again. Those of `rerun` take the code as it is now.
    """

    def __init__(
        self,
        cluster: Cluster,
        project: Project,
        options: StartOptions,
        listener: Listener = SILENT,
        *,
        redo: bool = False,
        rerun: Choice | None = None,
        origin: Origin | None = None,
    ) -> None:
        self.sweep = project.sweep
        self.listener = listener
        if rerun and origin:
            raise InputError(
                "--rerun takes new code, and --from the artifact's; for failed points, give --redo"
            )
        self.redo, self.rerun, self.origin = redo, rerun, origin
        self.skipped: list[Trial] = []  # after a crash that repeats
        self.runs_made = 0  # by this runner, to their end
        self._warned_of: set[str] = set()
        self.starter = starter = TrialStarter(cluster, project, options, listener)
        self.trials = grid.schedule(grid.points_of(starter.axes), self.sweep.repeats, self.sweep.seed)
        if origin:
            starter.come_from(origin.id)
        if self.sweep.name:
            self.folder = project.runs_dir / self.sweep.name
            return
        name = "-".join([project.job.name or "sweep", *map(grid.slug, starter.axes)])[:100]
        if origin:
            name = f"{origin.original.name}-again"
        if rerun:
            self.folder = folder_to_rerun(project.runs_dir, name, starter.changes_beside_the_code)
            return
        self.folder, changes = choose_folder(project.runs_dir, name, starter.changes_since)
        if changes:
            lines = [*changes, f"so that results do not mix, this is a new one: {self.folder.name}"]
            if len(changes) == 1 and CHANGED in changes[0] and starter.axes and not origin:
                lines.append(f"to keep that one's runs instead, give its --name, and {self._rerun_advice()}")
            listener.note("\n".join(lines))

    def dry_run(self) -> SweepPlan:
        journal = self._journal()
        left = self._left(Results(journal))
        self.starter.check([trial.point for trial in left])
        if not self.origin:  # which has all its code
            self.starter.restore_earlier_code(journal, [trial.point for trial in left], dry_run=True)
        return SweepPlan(self.folder, self.trials, left)

    def go(self) -> Results:
        with only_copy(self.folder):
            journal = self._journal()
            attempts, results = Attempts(self.starter, journal, self.listener), Results(journal)
            try:
                self._catch_up(attempts, results)
                self._run(self._left(results), attempts, results)
            except KeyboardInterrupt:
                self._wind_up(attempts, results)
                raise
        return results

    def _journal(self) -> Journal:
        starter, now = self.starter, self.starter.identity
        if is_sweep(self.folder):
            journal = Journal.open(self.folder)
            before = journal.state.identity
            others, edits = starter.changes_beside_the_code(before), starter.code.changes_since(before)
            if others or (edits and not self.rerun):
                advice = (
                    "" if others or not starter.axes else f". Or keep its runs, and {self._rerun_advice()}"
                )
                raise InputError(
                    f"since the sweep {self.folder.name} began, {'; '.join(edits + others)}. "
                    f"Results must not mix: undo that to resume it, or choose another --name{advice}"
                )
            journal.widen(starter.axes)
            if self.rerun and (said := begin_rerun(journal, self.rerun, now, has_new_code=bool(edits))):
                self.listener.note(said)
            before.extend(now)
            if now.goes_on_pacing(before) and starter.job.limiter != WITHOUT_ROOT:
                self.listener.note("the sweep began without root, so it goes on pacing the job's sockets")
                starter.use_limiter(WITHOUT_ROOT)
        elif self.rerun:
            raise InputError(
                f"--rerun: there is no sweep {self.folder} to run again; leave it out, or give --name"
            )
        elif self.folder.exists() and (self.folder.is_file() or any(self.folder.glob("[!.]*"))):
            raise InputError(f"{self.folder} exists and is not a sweep; choose another --name")
        else:
            model = self.sweep.name or starter.job.name or self.folder.name
            state = State(identity=now, model=model, transport=starter.data_path, has_socket_threads=True)
            journal = Journal(self.folder, state)
            if self.origin:
                self.origin.begin(journal)
        starter.cluster = on_one_network(starter.cluster, starter.survey, journal, starter.listener)
        journal.widen(starter.axes)
        journal.state.repeats = max(journal.state.repeats, self.sweep.repeats)
        journal.state.seed = self.sweep.seed
        if config := starter.project.path:
            journal.state.config = os.path.relpath(config.resolve(), self.folder.resolve())
        return journal

    def _rerun_advice(self) -> str:
        axes = self.starter.axes
        name = name_of(next(filter(is_named, axes), next(iter(axes))))
        return f"name the points that the change concerns with --rerun {name}=LEVEL"

    def _catch_up(self, attempts: Attempts, results: Results) -> None:
        for attempt in results.journal.state.attempts:
            if attempt.outcome == "open":
                self.listener.note(f"taking over run {attempt.run}")
                attempts.take_over(attempt)
                self._record(attempt, results, "[before]")
            elif attempt.on_hosts and attempt.outcome in ("dropped", "lost"):
                attempts.halt(attempt)  # it may be running still, on a host that was out of reach

    def _left(self, results: Results) -> list[Trial]:
        history = results.journal.history()
        valid = {row["run"] for row in results.rows if row["valid"]}
        if self.redo:
            for tried in filter(None, (history.get(trial.key) for trial in self.trials)):
                if tried[-1].run not in valid:
                    for attempt in tried:
                        attempt.superseded = True
        return [t for t in self.trials if not is_settled(history.get(t.key, []), self.sweep.retries)]

    def _run(self, left: Sequence[Trial], attempts: Attempts, results: Results) -> None:
        journal, total = results.journal, len(self.trials)
        points = [trial.point for trial in left]
        if left:
            self.starter.check(points)
            self.starter.prepare(points)
        if self.origin:
            self.origin.store(journal)
        self.starter.restore_earlier_code(journal, points)
        done = f", {total - len(left)} of them done before" if len(left) < total else ""
        self.listener.note(f"sweep {self.folder.name}: {counted(total, 'run')}{done}")
        self.starter.keep_code(journal)
        results.write()
        queue = Queue(left, self.trials, results, self.sweep.retries, self.listener, may_skip=not self.redo)
        self.skipped = queue.skipped
        while trial := queue.next():
            count = f"[{total - len(queue.left) + 1}/{total}]"
            self._try(trial, count, queue.left, attempts, results)
        for attempt in journal.state.attempts:
            if attempt.on_hosts:
                attempts.clear(attempt)

    def _try(
        self, trial: Trial, count: str, left: Sequence[Trial], attempts: Attempts, results: Results
    ) -> None:
        """Run a trial until it has had an undisturbed run."""
        patience = Patience(self.sweep.patience_s, self.listener)
        while True:
            run_id, seconds = new_run_id(), time_left(results.journal.state.attempts, left)
            outlook = f", about {format_duration(max(round(seconds), 1))} left" if seconds else ""
            with self.listener.progress(Task(f"{count} {self._name(trial)} (run {run_id}{outlook})")):
                attempt = attempts.make(trial, run_id)
            self._record(attempt, results, count)
            if attempt.outcome in ("finished", "failed"):
                return
            if attempt.outcome == "disturbed" and (run := results.run(attempt)):
                patience.wait_for_quiet(attempts.hosts_of(attempt), run, attempt.seconds or 0)
            elif is_settled(results.journal.history().get(trial.key, []), self.sweep.retries):
                return

    def _record(self, attempt: Attempt, results: Results, heading: str) -> None:
        results.journal.save()
        results.refresh()
        results.write()
        if attempt.outcome == "dropped" or attempt.replaced:
            return
        self.runs_made += 1
        run = results.run(attempt)
        if run and run.valid:
            step_ms = run.step_time_ms
            said = f"{step_ms:,.1f} ms a step" if step_ms else "finished, with no measured step"
            if (goodput := run.result.get("goodput")) is not None:
                said += f", goodput {goodput:.0%} after {counted(run.result.get('restarts', 0), 'restart')}"
            if outcome := describe_outcome(run.record["job"]["until"], run.result):
                said += f"; {outcome}"
            new = [warning for warning in run.warnings if gist_of(warning) not in self._warned_of]
            self._warned_of.update(map(gist_of, new))
            said += "".join(f"\n  warning: {warning}" for warning in new)
        else:
            reasons = "; ".join(run.result["reasons"]) if run else attempt.problem
            is_invalid = attempt.outcome == "failed" and run and run.result["state"] == "finished"
            end = _BAD_ENDS["finished" if is_invalid else attempt.outcome]
            said = f"{'GIVEN UP' if run and is_given_up(run) else end}: {reasons}"
        self.listener.note(f"{heading} {self._name(attempt.trial)}: {said}")
        if run and run.result["failure"]:
            for line in excerpt(run.result["failure"]["tail"], _LINES_OF_A_FAILURE):
                self.listener.note(f"  | {line}")
            if hint := left_behind(run):
                self.listener.note(f"  {hint}")

    def _wind_up(self, attempts: Attempts, results: Results) -> None:
        for attempt in results.journal.state.attempts:
            if attempt.outcome == "open":
                attempts.abandon(attempt)
            elif attempt.on_hosts and attempt.outcome in ("finished", "failed", "disturbed"):
                attempts.clear(attempt)
        if is_sweep(self.folder):
            results.refresh()
            results.write()
            self.listener.note(f"the same command resumes the sweep; its results so far are in {results.csv}")

    def _name(self, trial: Trial) -> str:
        return grid.describe(trial.point) + (f", repeat {trial.repeat}" if self.sweep.repeats > 1 else "")


def time_left(attempts: Sequence[Attempt], left: Sequence[Trial]) -> float | None:
    """Estimate the seconds. A point takes what it took before, and a new one the mean of the others."""
    took: dict[str, list[float]] = {}
    for attempt in attempts:
        if attempt.seconds and attempt.outcome in ("finished", "failed"):
            took.setdefault(grid.key_of(attempt.point), []).append(attempt.seconds)
    if not took:
        return None
    means = {key: statistics.fmean(seconds) for key, seconds in took.items()}
    usual = statistics.fmean(means.values())
    return sum(means.get(grid.key_of(trial.point), usual) for trial in left)
