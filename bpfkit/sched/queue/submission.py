"""What a client may ask of the queue. The server checks all of it again, since anybody can write a client."""

import re
from collections.abc import Collection, Iterator
from typing import Annotated, Literal, Self

from msgspec import Meta, Struct, convert, structs, to_builtins

from bpfkit.common.format import listed
from bpfkit.common.job_settings import SETTINGS
from bpfkit.common.metrics import parse_until
from bpfkit.config import commands, settings
from bpfkit.config.job import Job
from bpfkit.config.value import Value
from bpfkit.errors import InputError
from bpfkit.host.conditions.kinds import quantities
from bpfkit.host.runtimes import RUNTIMES
from bpfkit.records.metrics import describe_target
from bpfkit.records.redaction import HIDDEN, without_secrets

Positive = Annotated[float, Meta(gt=0, lt=1e12)]

CARRIED = tuple(setting for setting in SETTINGS if setting.is_queued)
_WHY_REFUSED = {
    **dict.fromkeys(
        ("before", "after"), "Ansible tasks would run in the server, with its logins and its sudo"
    ),
    **dict.fromkeys(
        ("wishes", "sites", "between", *(quantity.key for quantity in quantities())),
        "a condition is for an experiment, which needs the hosts to itself; use `bpfkit run` or `sweep`",
    ),
    **dict.fromkeys(("gpus", "nproc"), "the queue gives it --gpus N, with one rank on each"),
    "roles": "roles name hosts, and the queue chooses those",
    "cpus": "the queue shares out the cores, or gives it --cpus-per-gpu",
    "memory": "the queue shares out the memory, or gives it --memory-per-gpu",
}
_SHORTEST_SECRET = 8  # a shorter value, such as 1, is also found where it is not meant


def why_refused(key: str) -> str:
    return _WHY_REFUSED.get(key, "the queue decides that")


class StoredProfiler(Struct, frozen=True):
    """A job's profiler, as the client read it from its file."""

    description: str
    env: dict[str, str]
    wrap: tuple[str, ...]
    hook: Literal["torch", "cuda", "jax"] | None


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
    interface: str | None = None
    priority: Annotated[int, Meta(ge=-1000, le=1000)] = 0
    profiler: StoredProfiler | None = None
    packages: Packages | None = None
    origin: CodeOrigin = CodeOrigin()

    def check(self) -> None:
        """Refuse what nobody may submit."""
        job = self.job
        carried = {setting.field for setting in CARRIED}
        for field in structs.fields(Job):
            if field.name not in carried and getattr(job, field.name) != getattr(Job(), field.name):
                raise InputError(f"a submission cannot carry `{field.name}`: {why_refused(field.name)}")
        if not job.command or not job.command[0].strip():
            raise InputError("the command is empty")
        if any("\0" in text for text in (*job.command, *job.background, *job.env.values())):
            raise InputError("a command or a variable cannot hold a zero byte")
        if job.steps is not None and not 0 < job.steps < 1 << 62:
            raise InputError(f"{job.steps} is not a number of steps")
        if job.timeout_s is not None and not 0 < job.timeout_s < 1e12:
            raise InputError(f"{job.timeout_s} is not a time limit")
        if job.until:
            parse_until(describe_target(job.until))
        if self.interface is not None:
            settings.read_interface(Value.of(self.interface, "interface"))
        for name in job.env:
            commands.variable_name(name, Value.of(name, "env"))
        if job.name is not None:
            settings.read_name(Value.of(job.name, "name"))
        if job.image is not None:
            settings.read_image(Value.of(job.image, "image"))

    def check_runtime(self, runtimes: Collection[str]) -> None:
        """Refuse a job that would not run in what it names, on hosts with these runtimes."""
        job = self.job
        if job.runtime and set(runtimes) != {job.runtime}:
            raise InputError(
                f"runtime: the job names {job.runtime}, and the queue uses {listed(sorted(runtimes))}; "
                "leave the runtime out, or use `bpfkit run`"
            )
        if job.image and not job.runtime and not all(RUNTIMES[name].is_container for name in runtimes):
            raise InputError(
                f"image: hosts of the queue run plain processes, so the job would not get {job.image}; "
                "leave the image out, or use `bpfkit run`"
            )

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

    def without_secrets(self) -> Self:
        """Make the copy that is kept and shown. Variables, profiler and packages serve only a start."""
        job = convert(without_secrets(to_builtins(self.job)), Job)
        job = structs.replace(job, env=dict.fromkeys(job.env, HIDDEN))
        return structs.replace(self, job=job, profiler=None, packages=None)

    def secret_values(self) -> list[str]:
        """List what the rule for secrets hides of it, the longest first, to take that out of messages too."""
        whole = to_builtins(self)
        found = set(_hidden_in(whole, without_secrets(whole)))
        return sorted((text for text in found if len(text) >= _SHORTEST_SECRET), key=len, reverse=True)


def _hidden_in(whole: object, shown: object) -> Iterator[str]:
    if isinstance(whole, dict) and isinstance(shown, dict):
        whole, shown = list(whole.values()), list(shown.values())
    if isinstance(whole, list | tuple) and isinstance(shown, list):
        for pair in zip(whole, shown, strict=True):
            yield from _hidden_in(*pair)
    elif isinstance(whole, str) and isinstance(shown, str) and whole != shown:
        found = re.fullmatch("(.*?)".join(map(re.escape, shown.split(HIDDEN))), whole, re.DOTALL)
        yield from (text.strip("'\"") for text in (found.groups() if found else [whole]))
