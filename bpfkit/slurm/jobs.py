"""What Slurm knows of a job: its state, its hosts, and why it has ended."""

import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from bpfkit.errors import Problem
from bpfkit.protocol.record import CutOff
from bpfkit.slurm.commands import Refusal, ask

FORGOTTEN = "UNKNOWN"

_HOLDS_ITS_HOSTS = ("RUNNING", "CONFIGURING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING")
_WAITS = ("PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD")
_ENDINGS = {
    "CANCELLED": "was cancelled",
    "COMPLETING": "was cancelled",  # it hides the state below, but the other causes leave marks of their own
    "TIMEOUT": "was cancelled at its time limit",
    "DEADLINE": "was cancelled at its deadline",
    "PREEMPTED": "was preempted",
    "NODE_FAIL": "lost a host",
    "OUT_OF_MEMORY": "ran out of memory",
}
_STEPS_END_WITHIN_S = 5
_LOOK_EVERY_S = 0.3


class Grant(NamedTuple):
    """What a job has on each of some hosts."""

    hosts: str  # a list with ranges
    cpus: int
    memory_bytes: int
    gpus: int


class SlurmJob(NamedTuple):
    id: int
    state: str
    reason: str | None = None
    restarts: int = 0  # how often it was requeued
    hosts: str = ""  # a list with ranges
    grants: Sequence[Grant] = ()
    start_time: float | None = None  # of a job that waits, Slurm's estimate
    end_time: float | None = None  # of a job that runs, its time limit
    suspend_time: float | None = None  # when it was last suspended or resumed
    is_preempted: bool = False
    is_heterogeneous: bool = False  # the hosts and grants are then those of one component
    has_step_manager: bool = False

    @property
    def holds_its_hosts(self) -> bool:
        return self.state in _HOLDS_ITS_HOSTS

    @property
    def waits(self) -> bool:
        return self.state in _WAITS

    @property
    def is_over(self) -> bool:
        """Whether nothing of it runs or will run."""
        return not (self.holds_its_hosts or self.waits or self.state == "COMPLETING")

    @property
    def has_failed(self) -> bool:
        return self.is_over and self.state not in ("COMPLETED", "CANCELLED", FORGOTTEN)

    def cut_off(self, restarts: int) -> CutOff | None:
        """Tell why the hosts that it had after so many restarts are no longer its own, if that is so."""
        if self.restarts > restarts or self.waits:
            return {"why": f"Slurm job {self.id} was requeued", "time": None}
        if self.is_preempted:
            return {"why": f"Slurm job {self.id} {_ENDINGS['PREEMPTED']}", "time": None}
        if self.holds_its_hosts:
            return None
        ending = _ENDINGS.get("TIMEOUT" if self.reason == "TimeLimit" else self.state, "has ended")
        return {"why": f"Slurm job {self.id} {ending}", "time": self.end_time}


def enclosing_job() -> int | None:
    """Find the job whose allocation this process is in."""
    number = os.environ.get("SLURM_JOB_ID", "")
    return int(number) if number.isdecimal() else None


def look_up(job: int) -> SlurmJob:
    try:
        return parse_job(job, ask("scontrol", "--details", "show", "job", str(job)))
    except Refusal as refusal:
        if "Invalid job id" not in refusal.found:
            raise
    return _from_accounting(job)


def parse_job(job: int, shown: str) -> SlurmJob:
    """Read `scontrol --details show job`. The id of an array's last task also brings up all its others."""
    text = next((block for block in shown.split("\n\n") if block.lstrip().startswith(f"JobId={job} ")), shown)
    # The job's name fills the first line, and all other text of the user's comes after the fields that count.
    below_the_name = text.strip().partition("\n")[2]
    fields = dict(reversed(re.findall(r"(?<!\S)(\w+)=(\S*)", below_the_name)))
    grants = re.findall(r"^ +Nodes=(\S+) CPU_IDs=(\S+) Mem=(\d+) GRES(?:_IDX)?=(\S*)", below_the_name, re.M)

    def moment(key: str) -> float | None:
        return float(fields[key]) if fields.get(key, "").isdecimal() else None

    return SlurmJob(
        id=job,
        state=fields["JobState"],
        reason=None if fields["Reason"] == "None" else fields["Reason"],
        restarts=int(fields["Restarts"]),
        hosts=fields.get("NodeList", "").replace("(null)", ""),
        grants=[
            Grant(hosts, _count(cpus), int(mib) << 20, _gpus_in(gres)) for hosts, cpus, mib, gres in grants
        ],
        start_time=moment("StartTime"),
        end_time=moment("EndTime"),
        suspend_time=moment("SuspendTime"),
        is_preempted=moment("PreemptTime") is not None,
        is_heterogeneous=bool(re.match(r"\s*JobId=\d+ HetJobId=", text)),
        has_step_manager=fields.get("StepMgrEnabled") == "Yes",
    )


def _count(ranges: str) -> int:
    ends = (item.split("-") for item in ranges.split(","))
    return sum(int(pair[-1]) - int(pair[0]) + 1 for pair in ends)


def _gpus_in(gres: str) -> int:
    """Count the GPUs in a text such as gpu:a100:2(IDX:0,2),nic:1(IDX:0)."""
    items = re.sub(r"\([^)]*\)", "", gres).split(",")
    return sum(int(found[1]) for item in items if (found := re.fullmatch(r"gpu(?::.+)?:(\d+)", item)))


def _from_accounting(job: int) -> SlurmJob:
    """The scheduler forgets a job minutes after its end. Most clusters keep accounts, but not all."""
    with suppress(Problem):
        listed = ask(
            "sacct", f"--jobs={job}", "--allocations", "--noheader", "--parsable2", "-o", "State,End"
        )
        if found := re.match(r"(\w+).*\|(\d+)$", listed, re.M):
            return SlurmJob(job, found[1], end_time=float(found[2]))
    return SlurmJob(job, FORGOTTEN)


def wait_for_steps(job: int, name: str) -> None:
    """Give the steps of this name a moment to end, in a job that Slurm is ending."""
    deadline = time.monotonic() + _STEPS_END_WITHIN_S
    with suppress(Refusal):
        while time.monotonic() < deadline:
            if name not in ask("squeue", "--steps", f"--jobs={job}", "--noheader", "--format=%j").split():
                return
            time.sleep(_LOOK_EVERY_S)


def neighbours(job: int, hosts: Sequence[str]) -> list[str]:
    """Word the other jobs that run on these hosts, as far as Slurm shows them to us."""
    listed = ask("squeue", "--all", f"--nodelist={','.join(hosts)}", "--states=RUNNING", "-h", "-o", "%A %u")
    rows = (line.split() for line in listed.splitlines())
    return [f"job {number} of {user}" for number, user in rows if number != str(job)]


def cancel(job: int) -> None:
    ask("scancel", str(job))


def requeue(job: int) -> None:
    ask("scontrol", "requeue", str(job))
