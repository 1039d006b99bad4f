"""Which runs were disturbed, and the wait for quiet before such a point runs again."""

import time

from bpfkit.common.format import format_duration
from bpfkit.errors import BpfkitError
from bpfkit.host.checks import CHECKS
from bpfkit.host.checks._disturbance import Disturbance
from bpfkit.host.cores import measure_load
from bpfkit.protocol.hosts import Nothing
from bpfkit.records.run import Run
from bpfkit.remote.cluster import Cluster
from bpfkit.runs.listener import Listener

_QUIET_SHARE = 0.15  # of a host's cores
_FIRST_WAIT_S = 15.0
_LOOK_EVERY_S = 1.0


def disturbances_of(run: Run) -> list[Disturbance]:
    failed = {check["name"] for check in run.checks if check["state"] == "failed"}
    checks: list[object] = [check for check in CHECKS if check.name in failed]
    return [check for check in checks if isinstance(check, Disturbance)]


class Patience:
    """The time that one point has, from its first disturbed run, to get an undisturbed one."""

    def __init__(self, seconds: float, listener: Listener) -> None:
        self.seconds = seconds
        self.listener = listener
        self._deadline: float | None = None
        self._wait_s = 0.0

    def wait_for_quiet(self, hosts: Cluster, run: Run, run_took_s: float) -> None:
        """Return when the point should run again, or stop the sweep.

        Only a run can tell whether a load does harm. So busy hosts are tried too, ever less often.
        """
        now = time.monotonic()
        if self._deadline is None:
            self._deadline = now + self.seconds
        elif now >= self._deadline:
            causes, patience = "\n".join(run.result["reasons"]), format_duration(self.seconds)
            raise BpfkitError(
                f"{causes}\ngave up after {patience} without an undisturbed run; "
                "once the hosts are quiet, the same command resumes the sweep"
            )
        self._wait_s = max(2 * self._wait_s, run_took_s, _FIRST_WAIT_S)
        until = min(now + self._wait_s, self._deadline)
        if busy := _busy(hosts):
            left = format_duration(max(round(self._deadline - now), 1))
            self.listener.note(
                f"waiting for quiet on {', '.join(busy)}; this point has {left} of patience left"
            )
        while busy and time.monotonic() < until:
            time.sleep(_LOOK_EVERY_S)
            busy = _busy(hosts)


def _busy(hosts: Cluster) -> list[str]:
    loads = hosts.ask(measure_load, Nothing()).ok
    return [name for name in hosts.names if name not in loads or loads[name]["busy_share"] > _QUIET_SHARE]
