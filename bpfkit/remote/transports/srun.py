"""A step of the Slurm job that has the host. When a step ends, Slurm kills all that it has started."""

import os
import re
import shlex
import shutil
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress

from bpfkit.common import defaults
from bpfkit.common.format import first_few
from bpfkit.config.host import Allotment, Host
from bpfkit.errors import BpfkitError, InputError, Problem
from bpfkit.outages import Away, patience_s
from bpfkit.protocol.record import CutOff
from bpfkit.remote.transports import Gone, Interference, Loan, Transport, Unreachable
from bpfkit.remote.wire import frames
from bpfkit.slurm import commands, jobs

_STEP_NAME = "bpfkit"
# srun takes these for options, and they are those of the whole job or of the step that we are in.
_NOT_PASSED_ON = re.compile(
    r"SRUN_|SSH_CONNECTION$|CUDA_VISIBLE_DEVICES$|SLINGSHOT_(VNIS|SVC_IDS|DEVICES|TCS)$"
    r"|SLURM_(?!CONF|CLUSTERS$|JWT$|TMPDIR$|SUBMIT_|ARRAY_|RESTART_COUNT$)"
)
_SHELL = "/bin/sh"  # under --export=NONE there is no PATH to find it on
_USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_SRUNS_OWN_LINE = re.compile(r"^(srun|slurmstepd[\w-]*): .*\n?", re.M)
_COMMANDS_END = re.compile(r"^srun: .*task 0: Exited with exit code.*\n?", re.M)
_STEP_REFUSED = r"srun: error: Unable to create step for job \d+: (.*)"
_FOUND_NO_CONTROLLER = rf"srun: error: Unable to (?:confirm allocation|create step) .*?({commands.NO_ANSWER})"


class _Allocation(Loan):
    def __init__(self, allotment: Allotment) -> None:
        self._allotment = allotment
        self.name = f"Slurm job {allotment.job}"
        self.for_the_record = {"slurm_job": allotment.job}

    def interference(self, since: float) -> Interference:
        with suppress(Problem):
            job = jobs.look_up(self._allotment.job)
            was_halted = (job.suspend_time or 0) > since
            halt = f"Slurm suspended job {job.id} after the run had begun" if was_halted else None
            return Interference(job.cut_off(self._allotment.restarts), halt)
        return Interference()

    def refuse_neighbours(self, hosts: Sequence[Host], harm: str) -> None:
        if others := jobs.neighbours(self._allotment.job, [host.address or host.name for host in hosts]):
            raise BpfkitError(
                f"{harm} {first_few(others, 3)}; ask Slurm for the hosts with --exclusive, or pass --force"
            )


class Srun(Transport):
    logged_in = "not needed: srun reaches it"
    ends_what_it_started = True
    passes_on_our_variables = True
    runtime_with_image = defaults.SLURM_RUNTIME
    runtime_without_image = defaults.LOCAL_RUNTIME

    def __init__(self) -> None:
        self._cut_offs: dict[tuple[int, int], CutOff] = {}
        self._asking = threading.Lock()  # all hosts are lost at once, and Slurm should be asked only once

    def command(self, host: Host, shell_text: str, *, terminal: bool = False) -> list[str]:
        # Slurm would hold output back until its line is whole.
        return [*_step(host), "--pty" if terminal else "--unbuffered", _SHELL, "-c", shell_text]

    def host_program(self, host: Host, prefix: Sequence[str]) -> list[str]:
        python = host.python
        # A cluster's own Python is often too old. Ours may lie in a home, which root cannot enter.
        if python == Host(name=host.name).python and not prefix:
            python = f'"$(command -v {shlex.quote(sys.executable)} || echo {python})"'
        program = frames.shell_command(python, login='"$SLURM_LAUNCH_NODE_IPADDR"')
        return self.command(host, f"exec {shlex.join(prefix)} {program}")

    def by_hand(self, host: Host, shell_text: str) -> str:
        return shlex.join(["srun", *_options(host), "--pty", "sh", "-c", shell_text])

    def why_lost(self, host: Host, exit_code: int, said: str) -> Unreachable | Away | None:
        if not shutil.which("srun"):
            return Unreachable("srun is not installed on this machine", "use a login host of the cluster")
        if found := re.search(_FOUND_NO_CONTROLLER, said):
            return commands.away(f"srun: {found[1]}")
        if cut_off := self._cut_off(_allotment_of(host)):
            return Gone(cut_off["why"])
        with suppress(Problem):
            if (found := re.search(_STEP_REFUSED, said)) and commands.has_just_started():
                return Away(f"Slurm's controller has just started, and takes no step yet (srun: {found[1]})")
        errors = [line[0].strip() for line in _SRUNS_OWN_LINE.finditer(said) if "error" in line[0]]
        if errors and not _COMMANDS_END.search(said):
            return Unreachable("; ".join(errors))
        return Unreachable(f"srun was ended by signal {-exit_code}") if exit_code < 0 else None

    def commands_words(self, said: str) -> str:
        """A command that Slurm could not start has said nothing, and then Slurm's words are the cause."""
        return _SRUNS_OWN_LINE.sub("", said).strip() or _COMMANDS_END.sub("", said).strip()

    def loan(self, host: Host) -> Loan:
        return _Allocation(_allotment_of(host))

    def check_job_command(self, command: Sequence[str]) -> None:
        if os.path.basename(command[0]) == "srun":
            raise InputError(
                "leave srun out of the command: bpfkit starts each rank, with the variables of a Slurm task"
            )

    def ansible_variables(self, host: Host) -> Mapping[str, str | int]:
        return {
            "ansible_connection": "bpfkit_prefix",
            "ansible_prefix_command": shlex.join([*_step(host), "--unbuffered"]),
            # The second is how a controller that has just started refuses a step that was fine before.
            "ansible_prefix_repeat_on": f"{_FOUND_NO_CONTROLLER}|create step .*Memory required by task",
            "ansible_prefix_patience_s": round(patience_s()),
            "ansible_python_interpreter": host.python,
        }

    def _cut_off(self, allotment: Allotment) -> CutOff | None:
        key = (allotment.job, allotment.restarts)
        with self._asking, suppress(Problem):
            if key not in self._cut_offs and (
                found := jobs.look_up(allotment.job).cut_off(allotment.restarts)
            ):
                jobs.wait_for_steps(allotment.job, _STEP_NAME)
                self._cut_offs[key] = found
        return self._cut_offs.get(key)


def _allotment_of(host: Host) -> Allotment:
    assert host.slurm, "the inventory gives one to every host that is reached by srun"
    return host.slurm


def _step(host: Host) -> list[str]:
    unset = (f"--unset={name}" for name in os.environ if _NOT_PASSED_ON.match(name))
    path = [] if os.environ.get("PATH") else [f"PATH={_USUAL_PATH}"]
    return ["env", *unset, *path, "srun", *_options(host)]


def _options(host: Host) -> list[str]:
    """Ask for one task that has all of the job's cores, memory and GPUs on the host, beside other steps."""
    allotment = _allotment_of(host)
    return [
        f"--jobid={allotment.job}",
        f"--nodelist={host.address or host.name}",
        "--nodes=1",
        "--ntasks=1",
        "--overlap",
        "--whole",
        "--cpu-bind=none",
        # Of Slurm's ways to ask for GPUs, only this one fits a job that has used any of them.
        f"--gpus={allotment.gpu_count}" if allotment.gpu_count else "--gres=none",
        # Slurm 22.05 refuses more GPUs than the first host has, unless that is excluded.
        *([f"--exclude={','.join(allotment.hosts_with_fewer)}"] if allotment.hosts_with_fewer else []),
        *([f"--network={allotment.network}"] if allotment.network else []),
        "--mpi=none",
        "--export=ALL",
        f"--chdir={os.path.expanduser('~')}",
        f"--job-name={_STEP_NAME}",
        "--quiet",
    ]
