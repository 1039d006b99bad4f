"""settings.json: all that it takes to run a sweep again, with hosts called node1, node2 and so on."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from bpfkit.common import defaults
from bpfkit.config.host import Mount
from bpfkit.config.job import Job, Wish
from bpfkit.config.roles import among
from bpfkit.host.conditions import sites
from bpfkit.host.conditions.kinds import quantities
from bpfkit.protocol.jobs import Until
from bpfkit.protocol.roles import Role
from bpfkit.protocol.timeline import BandwidthTrace
from bpfkit.records.run import Run
from bpfkit.sweeps import grid
from bpfkit.sweeps.identity import NOT_COMPARED
from bpfkit.sweeps.original import Setup, setup_of
from bpfkit.sweeps.results import Results
from bpfkit.sweeps.versions import Levels, Rerun

FILE_NAME = "settings.json"
# These choose among one machine's folders, cards and networks, and would mislead on another.
_OF_A_MACHINE = re.compile(
    r"(LD_LIBRARY_)?PATH|HOME|TMPDIR|MASTER_(ADDR|PORT)|\w+_(IFNAME|VISIBLE_DEVICES|NET_DEVICES|HOSTID)|NCCL_IB_HCA"
    r"|DMLC_(INTERFACE|NODE_HOST|PS_ROOT_URI)"
)


class HostSettings(msgspec.Struct, kw_only=True, omit_defaults=True):
    name: str
    nproc: int | None = None
    env: dict[str, str] = {}
    mounts: tuple[Mount, ...] = ()


class CodeVersion(msgspec.Struct, kw_only=True):
    folder: str  # in the artifact
    executable: list[str] = []
    with_markers: list[str] = []
    without_credentials: list[str] = []
    left_out: list[str] = []  # data and other files that the job may need


class Settings(msgspec.Struct, kw_only=True):
    name: str
    job: Job
    hosts: list[HostSettings]
    axes: Levels
    repeats: int
    seed: int
    seed_arg: str | None
    installs: bool  # whether it ran with --install
    timed_to: Until | None  # the target of results.csv, which may have been set afterwards
    setup: Setup
    code: dict[int, CodeVersion]  # by version
    reruns: list[Rerun]
    traces: dict[str, BandwidthTrace] = {}  # of an axis, by their level


def settings_of(results: Results, code: dict[int, CodeVersion], files: Mapping[str, str]) -> Settings:
    """Read the settings of an anonymous copy. `files` are those that settings name, by the setting."""
    state = results.journal.state
    widest = max(results.runs, key=lambda run: (len(run.hosts), bool(run.valid)))
    job = with_files(job_of(results), files)
    hosts = _hosts(results, widest, job)
    if len(counts := {host.nproc for host in hosts}) == 1:
        job, hosts = replace(job, nproc=job.nproc or counts.pop()), [replace(h, nproc=None) for h in hosts]
    image = next((found["name"] for host in widest.hosts if (found := host.get("image"))), None)
    names = [host.name for host in hosts]
    roles: list[Role] = [
        {**role, "command": _with_any_python(role["command"]), "env": _portable(role["env"])}
        for role in among(names, job.roles)
    ]
    job = replace(job, roles=tuple(roles))
    job = replace(job, image=image, env=_portable(job.env), sites=sites.among(names, job.sites))
    return Settings(
        name=results.journal.folder.name,
        job=_with_any_gpus(job),
        hosts=hosts,
        axes=state.axes,
        repeats=state.repeats,
        seed=state.seed,
        seed_arg=state.identity.seed_arg,
        installs=bool(state.identity.job.get("install")) or any(h.get("uses_install") for h in widest.hosts),
        timed_to=results.until or job.until,
        setup=setup_of(results.runs),
        code=code,
        reruns=state.reruns,
        traces=state.identity.traces,
    )


def job_of(results: Results) -> Job:
    """Put a sweep's job together: from its identity, and from a run's record for what that leaves out."""
    identity = results.journal.state.identity
    recorded: Mapping[str, Any] = max(results.runs, key=lambda run: run.id).record["job"]
    stored = identity.job | {key: recorded[key] for key in (*NOT_COMPARED, "install", "profile")}
    stored |= {"port": None, "workdir": None} | ({"limiter": None} if identity.was_limiter_open else {})
    wishes = {
        q.key: Wish(stored.get(q.field), stored.get(q.by_host_field, {}), stored.get(q.by_pair_field, {}))
        for q in quantities()
    }
    fields = {field: stored[field] for field in Job.__struct_fields__ if stored.get(field) is not None}
    return replace(msgspec.convert(fields, Job), wishes={key: wish for key, wish in wishes.items() if wish})


def with_files(job: Job, files: Mapping[str, str]) -> Job:
    """Set the files that `snapshot.files_of_settings` finds."""
    if job.install and "requirements" in files:
        job = replace(job, install=replace(job.install, requirements=files["requirements"]))
    return replace(job, **{key: name for key, name in files.items() if key != "requirements"})


def _hosts(results: Results, widest: Run, job: Job) -> list[HostSettings]:
    """Keep each host's ranks, which would otherwise follow the number of GPUs that a reviewer has."""
    state = results.journal.state
    count = max((int(level or 0) for level in state.axes.get(grid.HOSTS, [])), default=len(widest.hosts))
    keeps_ranks = job.launch == defaults.LAUNCH and "gpus_per_host" not in state.axes
    ranks = {host["name"]: len(host.get("ranks", [])) for host in widest.hosts if keeps_ranks}
    hosts = []
    for name in (f"node{number + 1}" for number in range(count)):
        listed = state.identity.hosts.get(name, {})
        if listed.get("emulated"):  # no inventory gave it these
            listed = {}
        mounts = msgspec.convert(listed.get("mounts", []), tuple[Mount, ...])
        nproc = ranks.get(name) or listed.get("nproc")
        hosts.append(
            HostSettings(name=name, nproc=nproc, env=_portable(listed.get("env", {})), mounts=mounts)
        )
    return hosts


def _with_any_gpus(job: Job) -> Job:
    """Which GPUs were free is the author's affair. Their number counts where the ranks do not settle it."""

    def renumbered(gpus: Any) -> Any:
        if not isinstance(gpus, tuple) or not gpus:
            return gpus
        return None if job.launch == defaults.LAUNCH else tuple(range(len(gpus)))

    by_host = {host: renumbered(gpus) for host, gpus in job.gpus_by_host.items()}
    kept = {host: gpus for host, gpus in by_host.items() if gpus is not None}
    return replace(job, gpus=renumbered(job.gpus), gpus_by_host=kept, command=_with_any_python(job.command))


def _with_any_python(command: Sequence[str]) -> tuple[str, ...]:
    """An interpreter in the author's own environment is on no other machine."""
    program = next(iter(command), "")
    is_own = re.search(r"^<home>|<user>|(^|/)\.?venv/", program) and "/bin/" in program
    return (os.path.basename(program), *command[1:]) if is_own else tuple(command)


def _portable(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if not _OF_A_MACHINE.fullmatch(name) or "{" in value}
