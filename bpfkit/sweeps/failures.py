"""Which runs were ended by the failures that the sweep itself asked for."""

from bpfkit.host.timeline.events import is_fault
from bpfkit.records.results import describe_overrun
from bpfkit.records.run import Run


def is_given_up(run: Run) -> bool:
    """Tell whether a job failed, or ran out of time, with nothing to blame but the faults that it was dealt.

    That is a finding: another try could only replace it with a luckier one.
    """
    result, timeout_s = run.result, run.record["job"]["timeout_s"]
    ran_out = bool(timeout_s and describe_overrun(timeout_s) in result.get("reasons", []))
    if result.get("unasked_failures") or not (result.get("state") == "failed" or ran_out):
        return False
    return any(is_fault(event) for event in result.get("events", []) if event["happened_s"] is not None)
