"""Keeps a job's lease on its hosts.

A job runs only while its lease is renewed. So silence, if it lasts, proves that the job has ended.
"""

import time
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from bpfkit.common.defaults import GRACE_S
from bpfkit.config.host import Host
from bpfkit.host.jobs.start import confirm_job
from bpfkit.host.jobs.stop import stop_job
from bpfkit.host.queue_ops import settle_start, tend_job
from bpfkit.protocol.jobs import JobState, RunRequest, Started, StopRequest
from bpfkit.protocol.queue import TendRequest
from bpfkit.records.metrics import host_at_target
from bpfkit.remote.cluster import Cluster
from bpfkit.remote.replies import Replies
from bpfkit.runs.follow import PATIENCE_AFTER_FAILURE_S

StateT = TypeVar("StateT", bound=JobState)

_WAIT_S = 0.5


class Terms(NamedTuple):
    """The time limits that follow from the length of a lease."""

    lease_s: float

    @property
    def fresh_s(self) -> float:
        """How long after its last reply a host still takes a renewal."""
        return self.lease_s / 2

    @property
    def stop_grace_s(self) -> float:
        """The time from SIGTERM to SIGKILL."""
        return min(30.0, self.lease_s / 2)

    @property
    def surely_over_s(self) -> float:
        """How long after a host's last reply the job has surely ended there.

        It has a margin for a slow host and for clocks that run apart.
        """
        return self.fresh_s + self.lease_s + self.stop_grace_s + max(2.0, self.lease_s / 10)


class Lease:
    """One run's lease on all its hosts. Silence counts from when this was made, whatever came before."""

    def __init__(self, cluster: Cluster, run: str, terms: Terms, *, start_in_doubt: bool) -> None:
        self.cluster = cluster
        self.run = run
        self.terms = terms
        self.states: dict[str, JobState] = {}
        self.starts: dict[str, Started] = {}  # as `settle_start` found them
        self._settled: set[str] = set()
        self._clocks: dict[str, float] = {}
        self.silent: dict[str, str] = {}
        self._heard = {host.name: time.monotonic() for host in cluster.hosts}
        if start_in_doubt:
            # A start that is still on its way is accepted for as long as the host's grace lasts.
            for host in cluster.hosts:
                self._heard[host.name] += host.grace_s or GRACE_S

    @property
    def lost(self) -> list[str]:
        """The hosts that have been silent for so long that the job cannot be running there."""
        limit = time.monotonic() - self.terms.surely_over_s
        return [name for name in self.silent if self._heard[name] < limit]

    @property
    def unsettled(self) -> list[str]:
        """The hosts on which the job may still be running."""
        lost = self.lost
        return [name for name in self._heard if name not in lost and name not in self._settled]

    @property
    def is_broken(self) -> bool:
        """Whether a part of the job is gone, so that the rest would wait for it in vain."""
        gone = (state["state"] == "absent" or state["exit_code"] for state in self.states.values())
        return bool(self.lost) or any(gone) or any(state["failure"] for state in self.states.values())

    @property
    def is_at_target(self) -> bool:
        return host_at_target(self.states) is not None

    def settle_start(self) -> bool:
        """Find out whether the job has started on all hosts. Where it has not, it no longer can."""
        while unknown := [name for name in self.unsettled if name not in self.states]:
            replies = self._take(self.cluster.subset(unknown).ask(settle_start, RunRequest(run=self.run)))
            self.starts |= {name: reply["start"] for name, reply in replies.items() if reply["start"]}
            self.cluster.subset(self.starts).ask(confirm_job, RunRequest(run=self.run))
            if len(self.starts) < len(self.states):
                return False
        return not self.lost

    def renew(self, *, preempt: bool) -> None:
        """Renew the lease and read the job's state. This waits a moment, unless the job ends."""

        def request(host: Host) -> TendRequest:
            return {
                "run": self.run,
                "clock": self._clocks.get(host.name),
                "fresh_s": self.terms.fresh_s,
                "preempt": preempt,
                "wait_s": min(_WAIT_S, self.terms.fresh_s / 4),
            }

        for name, reply in self._take(
            self.cluster.subset(self.unsettled).ask_each(tend_job, request)
        ).items():
            self._clocks[name] = reply["clock"]
            if reply["settled"]:
                self._settled.add(name)

    def end_job(self) -> None:
        """Stop the job on the hosts that answer. The others end it when the lease lapses."""
        request = StopRequest(run=self.run, patience_s=PATIENCE_AFTER_FAILURE_S if self.is_broken else None)
        self._settled.update(self._take(self.cluster.subset(self.unsettled).ask(stop_job, request)))

    def _take(self, replies: Replies[StateT]) -> dict[str, StateT]:
        """Note the states of the hosts that answered, and the silence of the others. Returns the answers."""
        for name, state in replies.ok.items():
            self.states[name] = state
            self._heard[name] = time.monotonic()
            self.silent.pop(name, None)
        self.silent |= {name: str(problem) for name, problem in replies.failed.items()}
        if replies.failed:
            time.sleep(_WAIT_S)
        return replies.ok


def seconds_run(states: Iterable[JobState]) -> float:
    spans = (state["ended"] - state["started"] for state in states if state["ended"] and state["started"])
    return max(spans, default=0.0)
