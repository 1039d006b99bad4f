"""Where a job's roles run, and how their processes learn that. Pure."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING, Mapping

from bpfkit.job.environment import endpoint
from bpfkit.job.launch_spec import Spec

if TYPE_CHECKING:
    from bpfkit.protocol.roles import Role

ALL = "all"


def as_a_job(spec: Spec, role: Role) -> Spec:
    """Describe a role as if it were the whole job. Its `host_index` is -1 where it does not run."""
    hosts = [host for host in spec.hosts if host.name in role["hosts"]]
    names = [host.name for host in hosts]
    own = replace(
        spec, hosts=hosts, host_index=names.index(spec.host.name) if spec.host.name in names else -1
    )
    if role["main"]:
        return own
    return replace(
        own,
        hosts=[replace(host, nproc=role["nproc"]) for host in hosts],
        command=role["command"],
        port=spec.role_ports[role["name"]],
        launch="per-gpu",
        numa_cpus=[],
    )


def facts_for(spec: Spec, role: Role, rank: int) -> dict[str, str]:
    """Give what one process of a role may know of all roles, under names such as `lighthouse.address`."""
    jobs = {one["name"]: as_a_job(spec, one) for one in spec.roles}
    sizes = [job.world_size for job in jobs.values()]
    hosts = [host for job in jobs.values() for host in job.hosts]
    facts = {
        f"{role['name']}.rank": str(rank),
        f"{ALL}.rank": str(sum(sizes[: list(jobs).index(role["name"])]) + rank),
    }
    for name, job in {**jobs, ALL: replace(spec, hosts=hosts, port=spec.role_ports[ALL])}.items():
        facts[f"{name}.address"] = job.master_address
        facts[f"{name}.addresses"] = ",".join(dict.fromkeys(host.address for host in job.hosts))
        facts[f"{name}.port"] = str(job.port)
        facts[f"{name}.endpoint"] = endpoint(job.master_address, job.port)
        facts[f"{name}.size"] = str(job.world_size)
    return facts


def filled(text: str, facts: Mapping[str, str]) -> str:
    return re.sub(r"\{(\w+\.\w+)\}", lambda found: facts.get(found[1], found[0]), text)


def variables(role: Role, facts: Mapping[str, str], environ: Mapping[str, str]) -> dict[str, str]:
    """Give the facts as variables, the role's own variables, and those of the job's that name a fact."""
    added = {f"BPFKIT_ROLE_{name.replace('.', '_').upper()}": fact for name, fact in facts.items()}
    added.update({name: filled(text, facts) for name, text in environ.items() if filled(text, facts) != text})
    added.update({name: filled(text, facts) for name, text in role["env"].items()})
    return {**added, "BPFKIT_ROLE": role["name"]}
