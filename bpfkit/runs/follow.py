"""A job after its start: following it, stopping it, and writing down how it went."""

import time
from collections.abc import Callable, Mapping

from bpfkit.common import record
from bpfkit.config.host import Host
from bpfkit.host.base import Json
from bpfkit.host.timing import GRACE_S
from bpfkit.remote.cluster import Cluster
from bpfkit.remote.replies import Replies
from bpfkit.remote.session import HostProblem
from bpfkit.runs.listener import SILENT, Listener
from bpfkit.runs.run import Run

_ROUND_S = 1.0
_PATIENCE_AFTER_FAILURE_S = 5


def status(cluster: Cluster, run_id: str | None) -> list[Json]:
    replies = cluster.ask("job_status", {"run": run_id})
    unknown: Json = {"run": run_id, "state": "unknown", "exit_code": None, "conditions": []}
    return [
        {
            "host": host.name,
            **(replies.ok.get(host.name) or {**unknown, "error": str(replies.failed[host.name])}),
        }
        for host in cluster.hosts
    ]


class Follower:
    """Asks the hosts in short rounds, so that a link can drop and come back without a line being lost."""

    def __init__(
        self, cluster: Cluster, run: Run, listener: Listener = SILENT, logs: str | None = None
    ) -> None:
        self.cluster, self.run, self.listener, self.logs = cluster, run, listener, logs
        self.states: dict[str, Json] = {}
        self.problems: dict[str, HostProblem] = {}
        self._offsets: dict[str, dict[str, int]] = {host.name: {} for host in cluster.hosts}
        self._heard = dict.fromkeys(self._offsets, time.monotonic())

    @property
    def unsettled(self) -> list[str]:
        return [name for name in self._offsets if not self.states.get(name, {}).get("settled")]

    @property
    def has_read_a_log(self) -> bool:
        return any(self._offsets.values())

    @property
    def lost(self) -> list[str]:
        """Hosts that have been silent for so long that waiting makes no more sense."""
        silence = {host.name: 2 * (host.grace_s or GRACE_S) for host in self.cluster.hosts}
        return [name for name in self.problems if time.monotonic() - self._heard[name] > silence[name]]

    @property
    def has_gone_wrong(self) -> bool:
        states = self.states.values()
        in_part = {state["state"] == "absent" for state in states} == {True, False}
        return bool(
            self.lost or in_part or any(state.get("failure") or state["exit_code"] for state in states)
        )

    def poll(self, wait_s: float = _ROUND_S) -> None:
        def request(host: Host) -> Json:
            return {
                "run": self.run.id,
                "wait_s": wait_s,
                "logs": self.logs,
                "offsets": self._offsets[host.name],
            }

        def on_text(host: Host, event: Json) -> None:
            self._offsets[host.name][event["log"]] = event["offset"]
            self.listener.log(host.name, event["log"], event["text"])

        replies = self.cluster.subset(self.unsettled).ask("follow_job", request, on_text)
        for name in replies.failed.keys() - self.problems.keys() if wait_s else ():
            self.listener.note(f"{name}: {replies.failed[name]}. Trying again")
        self.states |= replies.ok
        self.problems = replies.failed
        self._heard |= dict.fromkeys(replies.ok, time.monotonic())
        if replies.failed and not replies.ok:
            time.sleep(wait_s)

    def until_it_ends(
        self, timeout_s: float | None = None, give_up: Callable[[], bool] = lambda: False
    ) -> bool:
        """False if it is time that ran out, or `give_up` that said so."""
        deadline = time.monotonic() + (float("inf") if timeout_s is None else timeout_s)
        while self.unsettled and not give_up():
            if time.monotonic() >= deadline:
                return False
            self.poll(min(_ROUND_S, max(deadline - time.monotonic(), 0.01)))
        return not self.unsettled

    def stop_the_rest(self, patience_s: float | None) -> None:
        """Straight over SSH: ranks that wait for a dead one hold their GPUs meanwhile."""
        reachable = [name for name in self.unsettled if name not in self.lost]
        self.cluster.subset(reachable).ask("stop_job", {"run": self.run.id, "patience_s": patience_s})
        if not self.lost:
            self.poll(0)

    def see_it_through(self, timeout_s: float | None = None) -> bool:
        """Wait for the job, and stop all of it once a part has failed. False if it was stopped for time."""
        ended = self.until_it_ends(timeout_s, lambda: self.has_gone_wrong)
        in_time = ended or self.has_gone_wrong
        if not ended:
            failed = any(state.get("failure") for state in self.states.values())
            self.stop_the_rest(_PATIENCE_AFTER_FAILURE_S if failed or self.lost else None)
        return in_time


def stop(cluster: Cluster, run: Run, *, now: bool = False, dry_run: bool = False) -> Replies[Json]:
    """On every host that can be reached. The run's conditions end with it."""
    reached = cluster.ask("probe", {})
    request = {"run": run.id, "patience_s": 0.1 if now else None, "dry_run": dry_run}
    done = cluster.subset(reached.ok).change("stop", ["stop_job"], request)["stop_job"]
    return Replies({**done.ok, **done.failed, **reached.failed})


def record_results(cluster: Cluster, run: Run, listener: Listener = SILENT) -> None:
    results = cluster.ask("job_result", {"run": run.id}).ok
    run.record = record.with_results(run.record, results)
    run.save()
    _warn_of_leftovers(results, listener)


def _warn_of_leftovers(results: Mapping[str, Json], listener: Listener) -> None:
    for name, found in results.items():
        if found["state"] == "exited" and found["still_set"]:
            listener.note(
                f"{name}: the run's {', '.join(found['still_set'])} is still set; run `bpfkit reset`"
            )
