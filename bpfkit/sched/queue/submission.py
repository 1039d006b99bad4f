"""What a client may ask of the queue. The server checks all of it again, since anybody can write a client."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, convert, structs

from bpfkit.common.job_settings import SETTINGS
from bpfkit.config import commands, settings
from bpfkit.config.job import Job
from bpfkit.config.value import Value
from bpfkit.errors import InputError
from bpfkit.host.conditions.kinds import quantities

Positive = Annotated[float, Meta(gt=0, lt=1e12)]

# The parts of a job that act only inside it. Whatever is not listed, the queue decides or refuses.
CARRIED = tuple(setting.field for setting in SETTINGS if setting.is_queued)
_TASKS = "Ansible tasks would run in the server, with its logins and its sudo"
_CONDITIONS = "a condition needs root on the hosts, and can slow other people's jobs"


def refused_keys(job: Job) -> dict[str, str]:
    """List the keys of a job that no submission may have, each with the reason."""
    tasks = {key: _TASKS for key, file in (("before", job.before), ("after", job.after)) if file}
    return tasks | {key: _CONDITIONS for key, wish in job.wishes.items() if wish}


class _AsSent(Struct):
    job: dict[str, object]


def refuse_conditions_in(sent_submission: object) -> None:
    """Refuse a condition that is spelt as in run.json. Reading it as a `Job` drops that without a word."""
    job = convert(sent_submission, _AsSent).job
    for quantity in quantities():
        if job.get(quantity.field) or job.get(quantity.by_host_field):
            raise InputError(f"a submission cannot carry `{quantity.key}`: {_CONDITIONS}")


class StoredProfiler(Struct, frozen=True):
    """A job's profiler, as the client read it from its file."""

    description: str
    env: dict[str, str]
    wrap: tuple[str, ...]
    hook: Literal["torch", "cuda", "jax"] | None
    files: tuple[str, ...] = ()  # unused, but a server of an earlier release demands it


class Packages(Struct, frozen=True):
    """A job's `install:`, with the text of its files in place of their paths."""

    pip: tuple[str, ...]
    shell: tuple[str, ...]
    requirements: str
    requirements_path: str | None
    files: tuple[str, ...]


class CodeOrigin(Struct, frozen=True):
    """Where the code came from, as the client tells it. It goes into run.json, and is never opened."""

    folder: str = ""
    commit: str | None = None
    dirty: bool | None = None


class CodeFile(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One entry of a job's code: a plain file with a digest, or a link."""

    digest: Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")] | None = None
    executable: bool | None = None
    link: str | None = None
    size: Annotated[int, Meta(ge=0)] = 0


class Submission(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A job, and what it asks of the queue."""

    job: Job
    gpus: Annotated[int, Meta(ge=1, le=1 << 20)] = 1
    cores_per_gpu: Annotated[float, Meta(ge=0.01, lt=1e6)] | None = None
    memory_gb_per_gpu: Annotated[float, Meta(ge=0.01, lt=1e9)] | None = None
    duration_s: Positive | None = None
    model: str | None = None
    restartable: bool = False
    priority: Annotated[int, Meta(ge=-1000, le=1000)] = 0
    profiler: StoredProfiler | None = None
    packages: Packages | None = None
    origin: CodeOrigin = CodeOrigin()

    def check(self) -> None:
        """Refuse what nobody may submit."""
        job = self.job
        refused = refused_keys(job)
        for field in structs.fields(Job):
            if field.name not in CARRIED and getattr(job, field.name) != getattr(Job(), field.name):
                key, why = next(iter(refused.items()), (field.name, "the queue decides that"))
                raise InputError(f"a submission cannot carry `{key}`: {why}")
        if not job.command or not job.command[0].strip():
            raise InputError("the command is empty")
        if any("\0" in text for text in (*job.command, *job.background, *job.env.values())):
            raise InputError("a command or a variable cannot hold a zero byte")
        if job.steps is not None and not 0 < job.steps < 1 << 62:
            raise InputError(f"{job.steps} is not a number of steps")
        for name in job.env:
            commands.variable_name(name, Value.of(name, "env"))
        if job.name is not None:
            settings.read_name(Value.of(job.name, "name"))
        if job.image is not None:
            settings.read_image(Value.of(job.image, "image"))

    def check_for_guest(self, *, installs_as_root: bool) -> None:
        """Refuse what only the account that serves may submit, which has those rights anyway."""
        if self.job.mounts:
            raise InputError(
                f"only the account that serves may mount {self.job.mounts[0].source}; "
                "ask for it to be added to bpfkit_mounts in the queue's inventory"
            )
        if self.packages and installs_as_root:
            raise InputError(
                "only the account that serves may install, as that runs as root with the hosts' mounts; "
                "name an image that has what you need"
            )
        if self.priority > 0:
            raise InputError("only the account that serves may give a priority above 0")
