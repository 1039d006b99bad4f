"""From launch.json to the processes of one host. Pure."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING, Mapping, Sequence

from bpfkit.job import environment, roles
from bpfkit.job.launch_spec import LaunchError, LaunchPlan, PlannedProcess, Purpose, Spec
from bpfkit.job.launcher import launcher_options, mpi
from bpfkit.job.phases import Phases
from bpfkit.job.rank.profilers import HOOKS

if TYPE_CHECKING:
    from bpfkit.protocol.roles import Role

# bpfkit puts entries of its own into these. A role's other variables win over bpfkit's.
_EXTENDED = ("PATH", "PYTHONPATH")


def make_plan(spec: Spec, environ: Mapping[str, str], cpu_count: int) -> LaunchPlan:
    hook = spec.profiler.get("hook") if spec.profiler else None
    if hook and hook not in HOOKS:
        raise LaunchError(f"the profiler's hook is {hook!r}; choose one of {', '.join(HOOKS)}")
    if not spec.roles:
        return _main_role(spec, environ, cpu_count, environment.for_measuring(spec))
    plan, processes = LaunchPlan([]), []
    for stage, role in enumerate(spec.roles):
        if spec.host.name not in role["hosts"]:
            continue
        job = roles.as_a_job(spec, role)
        added = roles.variables(role, roles.facts_for(spec, role, job.first_rank), environ)
        if role["main"]:
            plan = _main_role(job, {**environ, **added}, cpu_count, environment.for_measuring(spec))
            own = plan.processes
        else:
            own = _other_role(role["name"], job, {**environ, **added}, cpu_count, spec)
        processes += [replace(_told_of_roles(spec, role, one, environ), stage=stage) for one in own]
    return replace(plan, processes=processes)


def _told_of_roles(
    spec: Spec, role: Role, process: PlannedProcess, environ: Mapping[str, str]
) -> PlannedProcess:
    facts = roles.facts_for(spec, role, process.rank or 0)
    added = roles.variables(role, facts, environ)
    extended = {name: process.env[name] for name in _EXTENDED if name in process.env}
    extended.update(environment.proxy_exceptions(spec, {**environ, **added}))
    return replace(
        process,
        command=[roles.filled(word, facts) for word in process.command],
        env={**process.env, **added, **extended},
        rank=process.rank if role["main"] else None,
    )


def _other_role(
    name: str, job: Spec, environ: Mapping[str, str], cpu_count: int, whole: Spec
) -> list[PlannedProcess]:
    env = {
        **environment.for_any_process(job, environ, cpu_count),
        **environment.for_host(job, environ),
        **environment.for_other_role(whole),
    }
    if launcher_options.recognise(job.command)[0] == "torchrun":
        processes = [_for_whole_host(job, job.command, env)]
    else:
        processes = [_rank(job, environ, env, local_rank) for local_rank in range(job.host.nproc)]
    return [
        replace(one, name=f"{name}.{one.rank}" if job.world_size > 1 else name, purpose=Purpose.SERVER)
        for one in processes
    ]


def _main_role(
    spec: Spec, environ: Mapping[str, str], cpu_count: int, measuring: Mapping[str, str]
) -> LaunchPlan:
    common = environment.for_any_process(spec, environ, cpu_count)
    env = {**common, **environment.for_host(spec, environ), **measuring}
    launcher, _ = launcher_options.recognise(spec.command)

    if spec.launch == "mpi" or launcher == "mpirun":
        main = _profiled(spec, environ, _for_whole_host(spec, spec.command, env))
        plan = mpi.plan(spec, environ, main)
    elif spec.launch == "per-host" or launcher:
        command, files = launcher_options.complete(spec, environ)
        added = _place_of_whole_host(spec, environ, launcher)
        plan = LaunchPlan([_profiled(spec, environ, _for_whole_host(spec, command, {**env, **added}))], files)
    else:
        ranks = [_rank(spec, environ, env, local_rank) for local_rank in range(spec.host.nproc)]
        plan = LaunchPlan([_profiled(spec, environ, rank) for rank in ranks])

    servers = _byteps_servers(spec, environ, env) if spec.launch == "byteps" else []
    return replace(plan, processes=[*servers, *plan.processes, *_background(spec, environ, common)])


def _rank(spec: Spec, environ: Mapping[str, str], env: Mapping[str, str], local_rank: int) -> PlannedProcess:
    rank = spec.first_rank + local_rank
    host = spec.host
    added = environment.for_rank(rank, spec.world_size, local_rank, host.nproc)
    added.update(environment.unless_set(environ, environment.as_slurm_task(spec, local_rank)))
    if host.gpus:
        device = str(local_rank % len(host.gpus))
        added.update(environment.unless_set(environ, {"JAX_LOCAL_DEVICE_IDS": device}))
    if spec.launch == "byteps":
        added.update(BYTEPS_LOCAL_RANK=str(local_rank), BYTEPS_LOCAL_SIZE=str(host.nproc))
    return PlannedProcess(
        f"rank{rank}", Purpose.RANK, spec.command, {**env, **added}, rank, spec.cpus_of(local_rank)
    )


def _for_whole_host(spec: Spec, command: Sequence[str], env: Mapping[str, str]) -> PlannedProcess:
    added = environment.for_other_launcher(spec)
    return PlannedProcess(f"rank{spec.first_rank}", Purpose.RANK, command, {**env, **added}, spec.first_rank)


def _place_of_whole_host(spec: Spec, environ: Mapping[str, str], launcher: str | None) -> dict[str, str]:
    """Give the variables that tell a host's one process its place, where no launcher does that."""
    if launcher == "bpslaunch":
        # It starts one process for each item of this list, so "all" would mean one.
        if len(environ.get("NVIDIA_VISIBLE_DEVICES", "").split(",")) != spec.host.nproc:
            return {"NVIDIA_VISIBLE_DEVICES": ",".join(map(str, range(spec.host.nproc)))}
        return {}
    if launcher:
        return {}
    added = environment.for_rank(spec.host_index, len(spec.hosts), 0, 1)
    if spec.world_size > len(spec.hosts):
        # A script that finds these takes itself for a rank, and starts none.
        del added["LOCAL_RANK"], added["LOCAL_WORLD_SIZE"]
    return added


def _profiled(spec: Spec, environ: Mapping[str, str], process: PlannedProcess) -> PlannedProcess:
    """Add the profiler's variables and its wrapping command to a process."""
    if spec.profiler is None:
        return process
    window = Phases.plan(spec.warmup, spec.profile_steps, spec.steps).window
    values = {"out": spec.out, "rank": process.rank, "first_step": window.start, "last_step": window.stop - 1}

    def fill(text: object) -> str:
        return re.sub(r"\{(\w+)\}", lambda match: str(values.get(match[1], match[0])), str(text))

    env = {name: fill(value) for name, value in (spec.profiler.get("env") or {}).items()}
    wrap = [fill(word) for word in spec.profiler.get("wrap") or ()]
    return replace(
        process,
        command=[*wrap, *process.command],
        env={**process.env, **environment.unless_set(environ, env)},
    )


def _byteps_servers(spec: Spec, environ: Mapping[str, str], env: Mapping[str, str]) -> list[PlannedProcess]:
    """Plan this host's BytePS servers. They are dealt out over all hosts, and the first has the scheduler."""
    if len(spec.hosts) == 1 and environ.get("BYTEPS_FORCE_DISTRIBUTED") != "1":
        return []
    python = spec.command[0] if launcher_options.is_python(spec.command[0]) else "python3"
    roles = {"scheduler": "scheduler"} if spec.host_index == 0 else {}
    roles.update({f"server{n}": "server" for n in range(spec.host_index, spec.servers, len(spec.hosts))})
    return [
        PlannedProcess(
            name, Purpose.SERVER, [python, "-c", "import byteps.server"], {**env, "DMLC_ROLE": role}
        )
        for name, role in roles.items()
    ]


def _background(spec: Spec, environ: Mapping[str, str], env: Mapping[str, str]) -> list[PlannedProcess]:
    if not spec.background:
        return []
    return [
        PlannedProcess(
            f"background{spec.first_rank + local_rank}",
            Purpose.BACKGROUND,
            spec.background,
            {**env, **environment.for_background(spec, environ, local_rank)},
            cpus=spec.cpus_of(local_rank),
        )
        for local_rank in range(spec.host.nproc)
    ]
