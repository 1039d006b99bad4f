"""The runtimes: the ways to start a job's launcher on a host. Each other module here is one."""

from __future__ import annotations

import os
import signal
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from bpfkit.common.registry import Registered, Registry
from bpfkit.errors import BadInput, Problem
from bpfkit.host.jobs.folders import RunFolder
from bpfkit.host.jobs.spec import HostJob
from bpfkit.host.tools import Command, Output

if TYPE_CHECKING:
    from bpfkit.protocol.admin import RuntimeHealth
    from bpfkit.protocol.hosts import GpuIdentity, HostSettings, Image, Outcome
    from bpfkit.protocol.jobs import Ending, HostCheck, InstallRecord, Launched, Started

# $1 is the launcher, $2 its instructions and $3 its log.
_RUN_LAUNCHER = 'exec "$(command -v python3 || echo python)" "$1" "$2" >>"$3" 2>&1'


class Launch(NamedTuple):
    """All that a runtime needs in order to start a job on this host."""

    job: HostJob
    folder: RunFolder
    library: str  # the folder that holds bpfkit.job
    env: dict[str, str]
    gpus: list[int]
    image: Image | None
    installed: InstallRecord | None
    peers: Sequence[HostCheck]

    @property
    def argv(self) -> list[str]:
        launcher, log = f"{self.library}/bpfkit/job/launch.py", f"{self.folder.out}/launcher.log"
        return ["sh", "-c", _RUN_LAUNCHER, "bpfkit", launcher, self.folder.launch_file, log]

    @property
    def workdir(self) -> str | None:
        return self.folder.work if self.job.tree is not None else self.job.cwd


class Surroundings(NamedTuple):
    """What a job starts from, before bpfkit adds to it."""

    image: Image | None
    variables: Mapping[str, str]


class Place(NamedTuple):
    """Where a command runs: the words in front of it, its folder and its added variables."""

    prefix: Sequence[str] = ()
    folder: str | None = None
    env: Mapping[str, str] = {}
    removal: Sequence[str] = ()  # a command that clears up afterwards
    has_hosts_home: bool = False  # it is in an image, but has the host's home and terminal


class Entering(NamedTuple):
    """How a command joins a job that is running."""

    interactive: bool = False
    terminal: bool = False
    as_root: bool = False
    passed_on: Sequence[str] = ()  # names of our own variables that it must get


class Remains(NamedTuple):
    """What a runtime can still tell of a job that ended badly."""

    exit_code: int | None = None
    out_of_memory: bool = False
    log: str = ""
    has_container: bool = False  # it could not be removed


class Installation(NamedTuple):
    """One run of a job's `install:`."""

    job: HostJob
    image: Image | None
    name: str  # new for each
    scratch: str  # a folder that holds install.sh
    workdir: str
    layer: str


class Runtime(Registered):
    is_container: bool  # it has an image and mounts
    sets_limits = False  # it can hold a job to cores and memory
    installs_as_root = False
    has_engine = True  # a program that makes the job's namespaces, so that it is not simply our child
    installs_in_store = False  # so hosts that share their store can share an install

    @property
    def check_name(self) -> str:
        """What `doctor` calls its findings."""
        return self.name

    @abstractmethod
    def describe(self, image: str | None) -> str:
        """Finish the sentence "The job ran ...", as in "as plain processes"."""

    # The fixes that `doctor` gives for a container's image. Each finishes a sentence.

    def how_to_pull(self, image: str) -> str:
        return "`bpfkit run -- true`"

    def how_to_ship(self, image: str, source: str | None) -> str:
        return f"run `bpfkit image push {image}{f' --from {source}' if source else ''}`"

    def how_to_make_room(self) -> str:
        return "remove unused images"

    # Before a job

    def refuse_if_unusable(self, *, thorough: bool) -> None:
        """Raise a `Problem` if no job could start. Only a `thorough` look may take long."""

    def refuse_if_unfit(self, job: HostJob, gpus: Sequence[GpuIdentity]) -> None:
        """Raise a `Problem` if this job could not get its limits or these GPUs."""
        if (job.cpus or job.memory_bytes) and not self.sets_limits:
            raise BadInput(
                "only a container of Docker or Podman can be held to `cpus` and `memory`",
                "drop the limit, or use --runtime docker or podman on real hosts",
            )

    @abstractmethod
    def examine(self, job: HostJob, *, uses_gpus: bool) -> RuntimeHealth:
        """Find what `doctor` says of it, or raise a `Problem`."""

    @abstractmethod
    def surroundings(self, job: HostJob) -> Surroundings:
        """Look at what a job would start from. A container runtime gives no image if the host lacks it."""

    def try_out(self, job: HostJob, installed: InstallRecord | None, argv: Sequence[str]) -> Output:
        """Run a short command with the job's programs and variables, but with no GPU and no run."""
        raise Problem(f"the runtime {self.name} cannot try a command before a job")

    def pull(self, image: str, *, dry_run: bool) -> Outcome:
        return {"changed": False}

    @abstractmethod
    def layer_folder(self, host: HostSettings, name: str) -> str:
        """Choose where an install goes, as the job sees it."""

    @abstractmethod
    def install(self, installation: Installation) -> str | None:
        """Run install.sh. Return the name of the image that holds the result, if it is kept in one."""

    @abstractmethod
    def still_has(self, installed: InstallRecord) -> bool: ...

    def discard(self, installed: InstallRecord) -> None:
        """Remove an install that a newer one has replaced."""

    # During it

    @abstractmethod
    def command(self, launch: Launch) -> Command:
        """Write the command that starts the launcher. It changes nothing, since a dry run shows it."""

    @abstractmethod
    def start(self, launch: Launch, command: Command) -> Launched: ...

    @abstractmethod
    def shell_place(self, launch: Launch, *, terminal: bool, dry_run: bool) -> Place:
        """Prepare a place like the job's own, for `bpfkit shell`."""

    @abstractmethod
    def enter(self, container: str | None, workdir: str, env: Mapping[str, str], how: Entering) -> Place:
        """Find the way into a running job, from what `start` told of it. Pure."""

    def send_signal(self, started: Started, number: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            os.kill(started["process"]["pid"], number)

    # After it

    @abstractmethod
    def clear_up(self, folder: RunFolder, started: Started, ending: Ending | None) -> Remains:
        """Remove what a job has left running or lying. With no `ending`, its launcher was killed."""


RUNTIMES: Registry[Runtime] = Registry(__name__)
