"""Which runs were ended by the failures that the sweep itself asked for."""

from bpfkit.host.timeline.events import sort_of
from bpfkit.records.run import Run


def is_given_up(run: Run) -> bool:
    """Tell whether a job failed, or ran out of time, after an event had taken a host from it.

    That is a finding: another try could only replace it with a luckier one.
    """
    if run.result.get("state") not in ("failed", "killed", "stopped"):
        return False
    happened = (event for event in run.result.get("events", []) if event["happened_s"] is not None)
    return any((sort := sort_of(event["name"])) and sort.is_fault for event in happened)
