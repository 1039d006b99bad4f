"""A job after its start: asking how it is, following it and stopping it."""

import math
import time
from collections.abc import Callable
from typing import NotRequired

from bpfkit.common.defaults import GRACE_S
from bpfkit.config.host import Host
from bpfkit.errors import Problem
from bpfkit.host.jobs.measurements import job_result
from bpfkit.host.jobs.state import ABSENT, follow_job, job_status
from bpfkit.host.jobs.stop import stop_job
from bpfkit.protocol.jobs import (
    Followed,
    FollowRequest,
    JobStatus,
    LogPiece,
    RunRequest,
    StatusRequest,
    Stopped,
    StopRequest,
)
from bpfkit.protocol.results import HostResult
from bpfkit.records.hangs import Hang, find_hang
from bpfkit.records.metrics import host_at_target
from bpfkit.records.run import Run
from bpfkit.remote.cluster import Cluster
from bpfkit.remote.drivers import changing
from bpfkit.remote.replies import Replies
from bpfkit.remote.transports import Gone
from bpfkit.runs import connections, ownership
from bpfkit.runs.listener import SILENT, Listener

AT_ONCE_S = 0.1  # the patience of a stop that must not wait
PATIENCE_AFTER_FAILURE_S = 5
_ROUND_S = 1.0
_ASKS_FOR_A_RESULT = 3


class HostStatus(JobStatus):
    host: str
    error: NotRequired[str | None]  # why its state is unknown


def status(cluster: Cluster, run_id: str | None) -> list[HostStatus]:
    replies = cluster.ask(job_status, StatusRequest(run=run_id))
    unknown: JobStatus = {**ABSENT, "state": "unknown", "run": run_id, "conditions": []}
    return [
        {
            "host": name,
            **replies.ok.get(name, unknown),
            "error": str(replies.failed[name]) if name in replies.failed else None,
        }
        for name in cluster.names
    ]


def as_recorded(status: HostStatus, run: Run) -> HostStatus:
    """Prefer the record's word on a run that has ended on lent hosts. Only the lender knew why it did."""
    host = run.host_named(status["host"])
    if not host or not run.is_final or not connections.loan_of_run(run):
        return status
    failure = None if host["reason"] == "cancelled" else status["failure"]
    return {
        **status,
        "state": "exited",
        "reason": host["reason"],
        "exit_code": host["exit_code"],
        "failure": failure,
        "error": None,
    }


def results(cluster: Cluster, run: Run, listener: Listener = SILENT) -> dict[str, HostResult]:
    """Ask the hosts what they measured. One that fails is asked again, over a new connection if need be.

    Under load, SSH may drop a connection to a host that is well, and the record would call that host lost.
    """
    names, found = cluster.names, dict[str, HostResult]()
    for asks_left in reversed(range(_ASKS_FOR_A_RESULT)):
        replies = cluster.ask(job_result, RunRequest(run=run.id))
        found |= replies.ok
        failed = {name: problem for name, problem in replies.failed.items() if not isinstance(problem, Gone)}
        if not failed or not asks_left:
            break
        cluster = cluster.subset(failed)
        time.sleep(_ROUND_S)
    for name, problem in failed.items():
        listener.note(f"{name} gave no result: {problem}")
    return {name: found[name] for name in names if name in found}


def stop(cluster: Cluster, run: Run, *, now: bool = False, dry_run: bool = False) -> Replies[Stopped]:
    """Stop a run on every host that can be reached. Its conditions end with it."""
    reached = cluster.probe()
    ownership.refuse_a_colleagues(run, reached.ok)
    request = StopRequest(run=run.id, patience_s=AT_ONCE_S if now else None, dry_run=dry_run)
    with changing(cluster.subset(reached.ok), stop_job, dry_run=dry_run) as change:
        return change.ask_each(stop_job, lambda host: request).with_failures(reached.failed)


class Follower:
    """Asks the hosts in short rounds, so that a link can drop and come back without a line being lost."""

    def __init__(
        self, cluster: Cluster, run: Run, listener: Listener = SILENT, logs: str | None = None
    ) -> None:
        self.cluster = cluster
        self.run = run
        self.listener = listener
        self.logs = logs  # a pattern for the names of those that the listener gets
        self.states: dict[str, Followed] = {}
        self.problems: dict[str, Problem] = {}
        self._offsets: dict[str, dict[str, int]] = {name: {} for name in cluster.names}
        self._told: set[tuple[str, str]] = set()
        self._hang: Hang | None = None
        self._heard = dict.fromkeys(cluster.names, time.monotonic())

    @property
    def unsettled(self) -> list[str]:
        return [
            name for name in self.cluster.names if name not in self.states or not self.states[name]["settled"]
        ]

    @property
    def has_read_a_log(self) -> bool:
        return any(self._offsets.values())

    def bytes_read(self, host: str, log: str) -> int:
        return self._offsets[host].get(log, 0)

    @property
    def lost(self) -> list[str]:
        """List the hosts that have been silent for so long that waiting makes no more sense."""
        silence = {host.name: 2 * (host.grace_s or GRACE_S) for host in self.cluster.hosts}
        return [
            name
            for name, problem in self.problems.items()
            if isinstance(problem, Gone) or time.monotonic() - self._heard[name] > silence[name]
        ]

    @property
    def has_gone_wrong(self) -> bool:
        states = self.states.values()
        is_only_on_some = {state["state"] == "absent" for state in states} == {True, False}
        has_failed = any(state["failure"] or state["exit_code"] for state in states)
        return bool(self.lost) or is_only_on_some or has_failed or self._waits_for_ranks_that_left

    def poll(self, wait_s: float = _ROUND_S) -> None:
        def request_of(host: Host) -> FollowRequest:
            return {
                "run": self.run.id,
                "wait_s": wait_s,
                "logs": self.logs,
                "offsets": self._offsets[host.name],
            }

        def on_text(host: Host, piece: LogPiece) -> None:
            self._offsets[host.name][piece["log"]] = piece["offset"]
            self.listener.log(host.name, piece["log"], piece["text"])

        replies = self.cluster.subset(self.unsettled).ask_each(follow_job, request_of, on_text)
        for name, problem in replies.failed.items():
            if wait_s and name not in self.problems and not isinstance(problem, Gone):
                self.listener.note(f"{name}: {problem}. Trying again")
        self.states |= replies.ok
        self.problems = replies.failed
        if steps := [state["step"] for state in self.states.values() if state["step"]]:
            self.listener.step(min(steps), self.run.record["job"]["steps"])
        self._heard |= dict.fromkeys(replies.ok, time.monotonic())
        if wait_s:
            self._tell_of_trouble()
        if replies.failed and not replies.ok:
            time.sleep(wait_s)

    def _tell_of_trouble(self) -> None:
        for name, state in self.states.items():
            for notice in state["notices"]:
                if (name, notice) not in self._told:
                    self._told.add((name, notice))
                    self.listener.note(f"{name}: {notice}")
        self._tell_the_news()
        was_hanging = self._hang is not None
        self._hang = find_hang({name: self.states[name] for name in self.unsettled if name in self.states})
        if self._hang and not was_hanging:
            lines = [f"the job may hang; {self._hang}", *(f"  {line}" for line in self._hang.stacks())]
            self.listener.note("\n".join(lines))

    def _tell_the_news(self) -> None:
        """Every host has the whole story, so that of one with ranks is told."""
        with_ranks = (host["name"] for host in self.run.record["hosts"] if host["ranks"])
        teller = next((name for name in with_ranks if name in self.states), None)
        for line in self.states[teller].get("news", ()) if teller else ():
            if ("", line) not in self._told:
                self._told.add(("", line))
                self.listener.news(line)

    @property
    def _waits_for_ranks_that_left(self) -> bool:
        """Whether some ranks have had their `--steps`, and the others wait for them in a collective."""
        return self._hang is not None and any(
            rank["ended_by"] == "steps" for state in self.states.values() for rank in state["progress"]
        )

    def until_it_ends(
        self, timeout_s: float | None = None, give_up: Callable[[], bool] = lambda: False
    ) -> bool:
        """Wait for the job to end on all hosts. Returns False if time ran out, or `give_up` said so."""
        deadline = math.inf if timeout_s is None else time.monotonic() + timeout_s
        while self.unsettled and not give_up():
            if time.monotonic() >= deadline:
                return False
            self.poll(min(_ROUND_S, max(deadline - time.monotonic(), 0.01)))
        return not self.unsettled

    def stop_the_rest(self, patience_s: float | None) -> None:
        """Stop the ranks that are still running.

        This goes past Ansible, since ranks that wait for a dead one hold their GPUs meanwhile.
        """
        reachable = self.cluster.subset(name for name in self.unsettled if name not in self.lost)
        reachable.ask(stop_job, StopRequest(run=self.run.id, patience_s=patience_s))
        if not self.lost:
            self.poll(0)

    def _is_over(self) -> bool:
        return self.has_gone_wrong or host_at_target(self.states) is not None

    def see_it_through(self, timeout_s: float | None = None) -> bool:
        """Wait for the job, and stop all of it once a part has failed. False if it was stopped for time."""
        ended = self.until_it_ends(timeout_s, self._is_over)
        in_time = ended or self._is_over()
        if not ended:
            is_futile = self.lost or self._hang or any(state["failure"] for state in self.states.values())
            self.stop_the_rest(PATIENCE_AFTER_FAILURE_S if is_futile else None)
        return in_time
