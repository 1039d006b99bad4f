"""From a point to the job that runs it, and the hosts that it runs on. Pure."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from bpfkit.common.format import format_size
from bpfkit.config.job import Job
from bpfkit.errors import HostsInputError, InputError
from bpfkit.host.base import Json
from bpfkit.sweeps import grid
from bpfkit.sweeps.grid import Point

# Each host's reply to `check_job`, in the inventory's order.
Survey = Mapping[str, Json]

_JOB_FIELDS = (grid.BANDWIDTH, grid.CLOCK, grid.POWER)
_LEAST_MEMORY_BYTES = 6 << 20  # Docker's
_LEAST_CORES = 0.01


class Variation(NamedTuple):
    job: Job
    hosts: list[str]
    cores_per_gpu: float  # the job's limit, or else its share of the whole host
    memory_per_gpu_bytes: float


def vary(job: Job, point: Point, survey: Survey) -> Variation:
    """On hosts with no GPU, a rank stands for a GPU."""
    values: dict[str, Any] = dict(point)
    count = values.get(grid.HOSTS, len(survey))
    if count > len(survey):
        raise InputError(
            f"the sweep asks for {count} hosts, and {len(survey)} are listed; add some with -i or -H"
        )
    hosts = dict(list(survey.items())[:count])
    job = replace(
        job,
        command=with_arguments(job.command, _named(values, grid.ARGUMENT)),
        env=job.env | _named(values, grid.VARIABLE),
        **{field: values[field] for field in _JOB_FIELDS if field in values},
    )
    if values.get(grid.HOSTS) == 1:
        job = replace(job, bandwidth_bps=None, bandwidth_by_host={})
    if grid.GPUS in values:
        job = _with_gpus(job, values[grid.GPUS], hosts)
    units = {
        name: values.get(grid.GPUS) or len(found["gpus"]) or found["nproc"] for name, found in hosts.items()
    }
    if grid.CORES in values or grid.MEMORY in values:
        job = _with_shares(job, values.get(grid.CORES), values.get(grid.MEMORY), units)
        _refuse_if_too_much(job, hosts)
    return Variation(
        job,
        list(hosts),
        min((job.cpus or hosts[name]["cores"]) / units[name] for name in hosts),
        min((job.memory_bytes or hosts[name]["memory_bytes"]) / units[name] for name in hosts),
    )


def with_arguments(command: Sequence[str], arguments: Mapping[str, str]) -> tuple[str, ...]:
    """A value takes the place of {NAME}, or of the value that the command has, or is added as an option."""
    marked = {f"{{{name}}}": value for name, value in arguments.items()}
    placeholder = re.compile("|".join(map(re.escape, marked)) or "(?!)")
    words = [placeholder.sub(lambda found: marked[found[0]], word) for word in command]
    for name, value in arguments.items():
        if any(f"{{{name}}}" in word for word in command):
            continue
        option = name if name.startswith("-") else f"--{name}"
        places = [
            at
            for at, word in enumerate(command)
            if word == option or word.startswith((f"{option}=", f"{name}="))
        ]
        for at in places:
            if command[at] != option:
                words[at] = f"{command[at].partition('=')[0]}={value}"
            elif at + 1 < len(command) and not command[at + 1].startswith("--"):
                words[at + 1] = value
            else:
                raise InputError(f"the command has {option} with no value; give it one, or leave it out")
        if not places:
            words += [*_way_into_a_script(words, name), option, value]
    return tuple(words)


def _way_into_a_script(command: Sequence[str], name: str) -> list[str]:
    """`sh -c SCRIPT` takes the next word for $0, and ignores the rest unless the script asks for them."""
    at = _place_of_script(command)
    if at is None:
        return []
    if not re.search(r"\$\{?[@*]", command[at]):
        raise InputError(f"a shell's script would never see {name}; write {{{name}}} where its value belongs")
    return ["sh"] if at == len(command) - 1 else []


def _place_of_script(command: Sequence[str]) -> int | None:
    for shell in (at for at, word in enumerate(command) if re.fullmatch(r"(\S*/)?(a|ba|da|k|z)?sh", word)):
        at, has_script = shell + 1, False
        while at < len(command) and command[at].startswith(("-", "+")):
            has_script |= bool(re.fullmatch(r"-\w*c\w*", command[at]))
            at += 2 if re.fullmatch(r"[-+]\w*[oO]\w*|--rcfile|--init-file", command[at]) else 1
        if has_script and at < len(command):
            return at
    return None


def _named(values: Mapping[str, str], prefix: str) -> dict[str, str]:
    return {axis.removeprefix(prefix): value for axis, value in values.items() if axis.startswith(prefix)}


def _with_gpus(job: Job, count: int, hosts: Survey) -> Job:
    offered = {name: tuple(gpu["index"] for gpu in found["gpus"]) for name, found in hosts.items()}
    if not any(offered.values()):
        return replace(job, nproc=count)
    short = {name: len(gpus) for name, gpus in offered.items() if len(gpus) < count}
    if short:
        raise HostsInputError(
            {
                name: f"the sweep asks for {count} GPUs, and the job may use {has} here"
                for name, has in short.items()
            }
        )
    return replace(job, nproc=count, gpus_by_host={name: gpus[:count] for name, gpus in offered.items()})


def _with_shares(job: Job, cores: float | None, memory: int | None, units: Mapping[str, int]) -> Job:
    count, *others = sorted(set(units.values()))
    if others:
        raise InputError(
            f"cores and memory per GPU need as many GPUs on every host, not {count} to {others[-1]}; "
            "choose it with --gpus-per-host"
        )
    return replace(
        job,
        cpus=round(cores * count, 6) if cores else job.cpus,
        memory_bytes=memory * count if memory else job.memory_bytes,
    )


def _refuse_if_too_much(job: Job, hosts: Survey) -> None:
    cores, memory = job.cpus or _LEAST_CORES, job.memory_bytes or _LEAST_MEMORY_BYTES
    if cores < _LEAST_CORES or memory < _LEAST_MEMORY_BYTES:
        raise InputError(
            f"a container needs {_LEAST_CORES} cores and {format_size(_LEAST_MEMORY_BYTES)} at least"
        )
    problems = {}
    for name, found in hosts.items():
        if cores > found["cores"]:
            problems[name] = f"the sweep asks for {cores:g} cores in all, and this host has {found['cores']}"
        elif memory > found["memory_bytes"]:
            asked, has = format_size(memory), format_size(found["memory_bytes"])
            problems[name] = f"the sweep asks for {asked} of memory in all, and this host has {has}"
    if problems:
        raise HostsInputError(problems)
