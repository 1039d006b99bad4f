"""One attempt at a point, from its entry in the journal until the hosts are rid of it."""

import shutil
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import PurePosixPath

from bpfkit.common.format import format_duration
from bpfkit.errors import BpfkitError, HostsError
from bpfkit.host.conditions.changes import reset_conditions
from bpfkit.host.conditions.kinds import kind_named
from bpfkit.host.jobs.start import confirm_job
from bpfkit.host.jobs.stop import clean_job, stop_job
from bpfkit.outages import OutOfPatience
from bpfkit.protocol.conditions import ResetRequest
from bpfkit.protocol.jobs import RunRequest, StopRequest
from bpfkit.records.run import Run
from bpfkit.remote.cluster import Cluster
from bpfkit.remote.transports import Gone, Unreachable
from bpfkit.runs import collect
from bpfkit.runs.connections import inventory_of, loan_of_run
from bpfkit.runs.follow import AT_ONCE_S
from bpfkit.runs.lifecycle import follow_and_collect
from bpfkit.runs.listener import Listener
from bpfkit.sweeps import identity, objections
from bpfkit.sweeps.disturbances import disturbances_of
from bpfkit.sweeps.failures import is_given_up
from bpfkit.sweeps.grid import Trial
from bpfkit.sweeps.journal import Attempt, Journal, Outcome
from bpfkit.sweeps.starter import TrialStarter

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 1.0, 30.0
_TURNS_AT_COLLECTING = 3


class Attempts:
    def __init__(self, starter: TrialStarter, journal: Journal, listener: Listener) -> None:
        self.starter = starter
        self.journal = journal
        self.listener = listener
        self.sweep = starter.project.sweep
        self._told_of_leftovers = False

    def make(self, trial: Trial, run_id: str) -> Attempt:
        self._refuse(self.starter.code.before_run(self.journal.state.identity))
        start = self.starter.start_of(trial, self.journal, run_id)
        hosts = [host.name for host in start.cluster.hosts]
        attempt = Attempt(run=run_id, point=dict(trial.point), repeat=trial.repeat, hosts=hosts)
        attempt.version = self.journal.version_of(trial.point)
        self.journal.state.attempts.append(attempt)
        self.journal.save()
        began = time.monotonic()
        try:
            run = start.go()
        except OutOfPatience:
            raise  # the attempt stays open, and a resumed sweep drops it
        except BpfkitError as error:
            if _are_gone(error):
                self._call_off(attempt, "dropped")
            was_ready = self._wait_until(lambda: self.starter.dry_run(trial.point))
            attempt.problem = f"it could not start: {'; '.join(str(error).splitlines())}"
            self._call_off(attempt, "failed" if was_ready else "lost")
        else:
            self._see_through(attempt, run)
        attempt.seconds = round(time.monotonic() - began, 2)
        return attempt

    def take_over(self, attempt: Attempt) -> None:
        """Go on with an attempt that an earlier process left open."""
        run = self._run_of(attempt)
        if run is None or not run.has_started:
            self._call_off(attempt, "dropped")
            return
        attempt.interrupted |= run.emulated is not None  # its hosts ended with that process
        if attempt.interrupted:
            self.halt(attempt)
        self.hosts_of(attempt).ask(confirm_job, RunRequest(run=run.id))
        self._see_through(attempt, run)

    def abandon(self, attempt: Attempt) -> None:
        """Give an attempt up after Ctrl-C. A job that got to its end, or may yet, stays open."""
        run = self._run_of(attempt)
        if run and run.result.get("state") == "finished":
            return
        attempt.interrupted = True
        self.journal.save()
        reached = self.halt(attempt).names
        if missed := [name for name in attempt.hosts if name not in reached]:
            self.listener.note(f"run {attempt.run} could not be stopped on {', '.join(missed)}")
            return
        attempt.outcome = "dropped"
        self.journal.save()
        if run:
            self.clear(attempt)

    def clear(self, attempt: Attempt) -> None:
        """Remove an attempt from its hosts. Files of a result that were not collected stay there."""
        run = self._run_of(attempt)
        if run is None or attempt.outcome == "dropped" or attempt.problem:
            cleaned = self.halt(attempt).ask(clean_job, RunRequest(run=attempt.run)).ok
            attempt.on_hosts = len(cleaned) < len(attempt.hosts)
            if run and not run.result and not attempt.on_hosts:
                shutil.rmtree(run.path)  # only the record of a start that was cut short
        else:
            failed = collect.clean(self.hosts_of(attempt), run).failed
            attempt.on_hosts = any(isinstance(problem, Unreachable) for problem in failed.values())
            if failed and not attempt.on_hosts:
                self._tell_of_leftovers(run, failed)
        self.journal.save()

    def _tell_of_leftovers(self, run: Run, refusals: Mapping[str, Exception]) -> None:
        """Say why a run stays on its hosts, but only once: every run of a sweep leaves the same."""
        if self._told_of_leftovers:
            return
        self._told_of_leftovers = True
        host = next(host for host in run.hosts if host["name"] in refusals)
        self.listener.note(
            f"{host['name']}: {refusals[host['name']]}\n"
            f"so the run stays on {', '.join(refusals)} (in {PurePosixPath(host['out']).parent}), "
            f"as will others like it; `bpfkit clean {run.id} --force` removes it"
        )

    def _see_through(self, attempt: Attempt, run: Run) -> None:
        lost_touch = self._follow_until_collected(attempt, run)
        state, known = self.journal.state, self.journal.state.identity
        for reason in list(objections.objections(run, attempt.point, state.transport)):
            if reason not in run.result["reasons"]:
                run.mark_invalid(reason)
        objections.add_observations(run)
        run.save()
        images = identity.images_of(run.hosts)
        if changes := known.image_changes(images) + self.starter.code.after_run(known):
            run.mark_invalid(changes[0])
            attempt.outcome = "dropped"
            self.clear(attempt)
            self._refuse(changes)
        if doubt := self.starter.code.needs_a_repeat():
            self.listener.note(doubt)
            run.mark_invalid(doubt)
            attempt.outcome = "dropped"
            self.clear(attempt)
            return
        known.images |= images
        is_first = all(earlier.outcome != "finished" for earlier in state.attempts)
        if is_first and run.result.get("missing_metrics"):  # likely a slip, which would spoil every run
            attempt.outcome = "dropped"
            self.clear(attempt)
            raise BpfkitError(f"run {run.id}: {'; '.join(run.result['reasons'])}")
        if run.valid and len(attempt.hosts) > 1:
            state.transport = state.transport or run.result["transport"]
        attempt.outcome = _outcome_of(run, lost_touch, attempt.interrupted)
        self.journal.save()
        self.clear(attempt)

    def _follow_until_collected(self, attempt: Attempt, run: Run) -> bool:
        """Get the run's result and files here. Returns whether a host was out of reach meanwhile."""
        hosts, lost_touch = self.hosts_of(attempt), False
        for turns_left in reversed(range(_TURNS_AT_COLLECTING)):
            try:
                follow_and_collect(hosts, run, self.starter.listener)
            except BpfkitError as error:
                if not turns_left or isinstance(error, OutOfPatience):
                    raise
                self.starter.listener.note(str(error))
            else:
                has_all = all(host["state"] == "exited" for host in run.hosts)
                if has_all or lost_touch:
                    break
                lost_touch = True
            lost_touch |= not self._wait_until(lambda: hosts.probe().all())
        return lost_touch

    def _call_off(self, attempt: Attempt, outcome: Outcome) -> None:
        """End an attempt. Its folders on the hosts stay for now, to bar a start that is on its way."""
        attempt.outcome = outcome
        self.journal.save()
        self.halt(attempt)

    def halt(self, attempt: Attempt) -> Cluster:
        """Stop an attempt, and undo its unconfirmed conditions. Returns the hosts that were reached."""
        run, hosts = self._run_of(attempt), self.hosts_of(attempt)
        hosts = hosts.subset(hosts.ask(stop_job, StopRequest(run=attempt.run, patience_s=AT_ONCE_S)).ok)
        asked: dict[str, list[str]] = run.record["sweep"]["conditions"] if run and not run.result else {}
        if any(kind_named(kind).needs_root for kinds in asked.values() for kind in kinds):
            hosts.become_root()
            hosts.ask(reset_conditions, ResetRequest(only_this_run=attempt.run))
        return hosts

    def _wait_until(self, check: Callable[[], object]) -> bool:
        """Wait for a check to pass, and tell whether it did at once.

        Without this, a link that is down would fail one point after another.
        """
        deadline, pause = time.monotonic() + self.sweep.patience_s, 0.0
        while True:
            try:
                check()
            except BpfkitError as error:
                if _are_gone(error):
                    raise BpfkitError(
                        f"{error}\nin another allocation, the same command resumes the sweep"
                    ) from None
                patience = format_duration(self.sweep.patience_s)
                if time.monotonic() >= deadline or isinstance(error, OutOfPatience):
                    raise BpfkitError(
                        f"{error}\ngave up on the hosts after {patience}; the same command resumes the sweep"
                    ) from None
                if not pause:
                    self.listener.note(f"{error}\nwaiting up to {patience} for the hosts")
                pause = min(max(1.5 * pause, _FIRST_PAUSE_S), _LONGEST_PAUSE_S)
                time.sleep(min(pause, max(deadline - time.monotonic(), 0)))
            else:
                return not pause

    def _refuse(self, changes: list[str]) -> None:
        if changes:
            raise BpfkitError(f"{changes[0]} in mid-sweep; undo that and resume, or start a new sweep")

    def _run_of(self, attempt: Attempt) -> Run | None:
        with suppress(FileNotFoundError):
            return Run.open(self.journal.folder / attempt.run)
        return None

    def hosts_of(self, attempt: Attempt) -> Cluster:
        listed, run = self.starter.all_hosts, self._run_of(attempt)
        if run and loan_of_run(run):  # it may have been an earlier loan, on other hosts
            return listed.with_hosts(inventory_of(run, listed.inventory).hosts)
        return listed.subset(host.name for host in listed.hosts if host.name in attempt.hosts)


def _are_gone(error: BpfkitError) -> bool:
    return isinstance(error, HostsError) and any(isinstance(found, Gone) for found in error.problems.values())


def _outcome_of(run: Run, lost_touch: bool, interrupted: bool) -> Outcome:
    """Judge an attempt. A finished run that is invalid is a finding, unless it was disturbed.

    So is one that the failures which were asked for have ended.
    """
    if run.result["state"] == "finished":
        if disturbances := disturbances_of(run):
            return "disturbed" if all(found.passes for found in disturbances) else "failed"
        return "finished"
    if interrupted or run.result["state"] == "cancelled":
        return "dropped"
    if lost_touch or run.result["state"] == "unconfirmed":
        return "lost"
    return "finished" if is_given_up(run) else "failed"
