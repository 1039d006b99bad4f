"""Hands out a sweep's runs in their order, but for those that a repeated crash rules out."""

import shlex
from collections.abc import Sequence

from bpfkit.common.format import counted, shortened
from bpfkit.config.axes import Point
from bpfkit.runs.listener import Listener
from bpfkit.sweeps import grid
from bpfkit.sweeps.choices import is_named, name_of, spelled
from bpfkit.sweeps.crashes import Crashes, Try, Verdict, crash_of
from bpfkit.sweeps.grid import Trial
from bpfkit.sweeps.journal import is_settled
from bpfkit.sweeps.results import Results


class Queue:
    def __init__(
        self,
        left: Sequence[Trial],
        trials: Sequence[Trial],
        results: Results,
        retries: int,
        listener: Listener,
        *,
        may_skip: bool = True,
    ) -> None:
        self.left, self._may_skip = list(left), may_skip
        self.skipped: list[Trial] = []
        self._points = list({grid.key_of(trial.point): trial.point for trial in trials}.values())
        self._results, self._retries, self._listener = results, retries, listener
        self._ruled_out: set[str] = set()
        self._last: Trial | None = None

    def next(self) -> Trial | None:
        """Give the trial to try now. A run that could settle a suspicion goes before those under it."""
        journal = self._results.journal
        history = journal.history()
        if self._last and is_settled(history.get(self._last.key, []), self._retries):
            self.left.remove(self._last)
        by_version = self._crashes() if self._may_skip else {}
        waiting: list[Trial] = []
        self._last = None
        for trial in (one for one in self.left if one.key not in self._ruled_out):
            crashes = by_version.get(journal.version_of(trial.point))
            if crashes and crashes.can_wait(trial) and not crashes.verdict(trial):
                waiting.append(trial)
            elif crashes and (verdict := crashes.verdict(trial)):
                self._skip(trial, verdict)
            else:
                self._last = trial
                return trial
        self._last = next((trial for trial in waiting if trial.key not in self._ruled_out), None)
        return self._last

    def _crashes(self) -> dict[int, Crashes]:
        """Gather the tries, for each version of the code that has crashed."""
        journal, tries = self._results.journal, dict[int, list[Try]]()
        for attempts in journal.history().values():
            is_over = is_settled(attempts, self._retries)
            for attempt in attempts:
                run = self._results.run(attempt) if attempt.outcome == "failed" else None
                if attempt.outcome != "lost" and not (attempt.superseded and attempt.outcome == "failed"):
                    one = Try(attempt.trial, crash_of(run) if run else None, is_over)
                    tries.setdefault(attempt.version, []).append(one)
        return {
            version: Crashes(
                [point for point in self._points if journal.version_of(point) == version],
                found,
                is_seeded=bool(journal.state.identity.seed_arg),
            )
            for version, found in tries.items()
            if any(one.crash for one in found)
        }

    def _skip(self, trial: Trial, verdict: Verdict) -> None:
        """Skip all that is left in a verdict's scope, and say so."""
        version_of = self._results.journal.version_of
        doomed = [
            other
            for other in self.left
            if verdict.scope.items() <= other.point.items()
            and version_of(other.point) == version_of(trial.point)
        ]
        self._ruled_out |= {other.key for other in doomed}
        self.left = [other for other in self.left if other.key not in self._ruled_out]
        history = self._results.journal.history()
        untried = [other for other in doomed if other.key not in history]
        self.skipped += untried
        if untried:
            self._listener.note(self._worded(verdict, len(untried), doomed))

    def _worded(self, verdict: Verdict, count: int, doomed: Sequence[Trial]) -> str:
        scope, crash = verdict
        cause = shortened(crash.cause, 200) or f"exit code {crash.exit_code}"
        if not scope:  # name the levels that every point of this version has, as after a rerun
            version_of = self._results.journal.version_of
            alike = [one for one in self._points if version_of(one) == version_of(doomed[0].point)]
            scope = {
                axis: level
                for axis, level in alike[0].items()
                if all(one[axis] == level for one in alike)
                and any(one[axis] != level for one in self._points)
            }
        name = shlex.quote(self._results.journal.folder.name)
        mend = f"add --name {name} {_rerun_flags(scope)}" if scope else "choose another --name"
        return (
            f"{grid.describe(scope)} crashes every time ({cause}), so the sweep skips its other "
            f"{counted(count, 'run')}\nmend the code, and then repeat the command and {mend}; "
            "if the cause was elsewhere, add --redo"
        )


def _rerun_flags(scope: Point) -> str:
    words = (
        f"{name_of(axis)}={level if is_named(axis) and isinstance(level, str) else spelled(axis, level)}"
        for axis, level in scope.items()
    )
    return " ".join(
        f"--rerun {shlex.quote(word)}" if word[0] != "-" else shlex.quote(f"--rerun={word}") for word in words
    )
