"""Conditions across hosts: on all of them or on none."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple, NotRequired

from bpfkit.common.spelling import suggestion
from bpfkit.config.host import Host
from bpfkit.config.job import Job, Wish
from bpfkit.errors import InputError, Problem
from bpfkit.host import topology
from bpfkit.host.conditions import changes, info
from bpfkit.host.conditions.kinds import KINDS, AnyKind, refuse_conflicts
from bpfkit.host.conditions.links import BANDWIDTH
from bpfkit.protocol.conditions import (
    Ask,
    AskDetails,
    ConditionsChanged,
    DescribeRequest,
    Description,
    Held,
    ResetRequest,
    Scope,
    SetRequest,
)
from bpfkit.protocol.hosts import Outcome, Probe
from bpfkit.remote.cluster import Cluster
from bpfkit.remote.drivers import changing
from bpfkit.remote.replies import Replies
from bpfkit.runs.job_spec import ask_of, gpus_of
from bpfkit.runs.listener import SILENT, Listener
from bpfkit.runs.permission import Permission


class Manner(NamedTuple):
    """How a change is made."""

    force: bool = False
    dry_run: bool = False
    duration_s: float = changes.DEFAULT_DURATION_S


class Changed(Outcome):
    """What a host set or removed. After a network limit, also the rate that it has now, whoever set that."""

    conditions: list[Held]
    rate_bps: NotRequired[float | None]
    interface: NotRequired[str | None]


def require_two_hosts(cluster: Cluster) -> None:
    if len(cluster.hosts) < 2:
        raise InputError(
            "a network limit needs two hosts or more; list them with -i or -H, or run with --emulate 2"
        )


def set_conditions(
    cluster: Cluster,
    wishes: Mapping[str, Wish],
    job: Job,
    manner: Manner,
    details: AskDetails | None = None,
    listener: Listener = SILENT,
) -> dict[str, Changed]:
    """Set kinds of one family by hand. `job` is the project's, whose GPUs, sites and variables say where."""
    kind = KINDS[next(iter(wishes))]
    for name in (name for wish in wishes.values() for name in wish.by_host):
        if name not in cluster.names:
            raise InputError(f"{name!r} is not one of the hosts. {suggestion(name, cluster.names)}")
    if kind.scope == "link":
        require_two_hosts(cluster)

    def asks_of(host: Host) -> list[Ask]:
        asks = (ask_of(KINDS[name], wish, job, host) for name, wish in wishes.items())
        return [{**ask, **(details or {})} for ask in asks if ask]

    for host in cluster.hosts:
        refuse_conflicts(asks_of(host))

    def request_of(host: Host, peers: Sequence[Probe]) -> SetRequest:
        return {
            "conditions": asks_of(host),
            "replaces": [name for name, wish in wishes.items() if _is_replaced(KINDS[name], wish, host)],
            "duration_s": manner.duration_s,
            "peers": peers,
            "gpus": gpus_of(job, host),
            "env": job.env,
            "force": manner.force,
            "dry_run": manner.dry_run,
        }

    levels = {q: [wish.common] for name, wish in wishes.items() if wish and (q := KINDS[name].quantity)}
    with changing(cluster, changes.apply_conditions, dry_run=manner.dry_run) as change:
        if not manner.dry_run:
            if cluster.loan or not cluster.gives_root_freely():  # asking takes a second session
                Permission(cluster).require(levels, kind.name, force=manner.force)
            cluster.become_root().all()
        peers = list(cluster.probe().all().values())
        if manner.dry_run:
            planned = change.ask_each(changes.apply_conditions, lambda host: request_of(host, peers))
            return _summarised(planned.all(), _family(kind.family), peers)
        with undone_on_failure(cluster, peers, listener):
            applied = change.ask_each(changes.apply_conditions, lambda host: request_of(host, peers)).all()
            confirmed = cluster.ask_each(
                changes.confirm_conditions, lambda host: request_of(host, peers)
            ).all()
    if loan := cluster.loan:
        listener.note(f"It ends with {loan.name} at the latest.")
    for name, reply in confirmed.items():
        reply["commands"] = applied[name]["commands"] + reply["commands"]
        reply["notes"] = applied[name].get("notes", [])
        reply["changed"] = bool(reply["commands"])
    return _summarised(confirmed, _family(kind.family), peers)


def _is_replaced(kind: AnyKind, wish: Wish, host: Host) -> bool:
    """A host that is told to have no limit loses the one that it has. One that is not named keeps it."""
    if kind.quantity and kind.quantity.is_of_links:
        return bool(wish.on(host) or host.name in wish.by_host or not wish.by_host)
    return host.name in wish.by_host and not wish.on(host)  # a new value must leave its other GPUs alone


@contextmanager
def undone_on_failure(cluster: Cluster, peers: Sequence[Probe], listener: Listener) -> Iterator[None]:
    """Take the change back if the block fails. That goes past Ansible, which may have been cancelled."""
    try:
        yield
    except BaseException:
        if missed := cluster.ask(changes.undo_conditions, Scope(peers=peers)).failed:
            listener.note(
                f"{', '.join(missed)} could not be told to undo the change; unconfirmed, it lapses by itself"
            )
        raise


def reset_conditions(
    cluster: Cluster, family: str | None, job: Job, manner: Manner, *, only_the_jobs_gpus: bool = False
) -> Replies[Changed]:
    """Undo the caller's conditions on every host that can be reached. No family means all of them."""
    kinds = _family(family)
    is_of_gpus = any(kind.scope == "gpu" for kind in kinds)

    def request_of(dry_run: bool) -> Callable[[Host], ResetRequest]:
        return lambda host: {
            "kinds": [kind.name for kind in kinds],
            "gpus": gpus_of(job, host),
            "only_these_gpus": only_the_jobs_gpus,
            "driver_defaults": is_of_gpus,
            "force": manner.force,
            "dry_run": dry_run,
        }

    # A host with no GPU should need no root to say so.
    bare = cluster.subset(_without_gpus(cluster, family) if family and is_of_gpus else [])
    nothing = bare.ask_each(changes.reset_conditions, request_of(dry_run=True))
    others = cluster.without(bare.names)
    refused = {} if manner.dry_run else others.become_root().failed
    reached = others.without(refused).probe()
    with changing(cluster.subset(reached.ok), changes.reset_conditions, dry_run=manner.dry_run) as change:
        done = change.ask_each(changes.reset_conditions, request_of(manner.dry_run))
    outcomes: dict[str, Changed | Problem] = {
        **_summarised(done.ok | nothing.ok, kinds, list(reached.ok.values())),
        **nothing.failed,
        **done.failed,
        **reached.failed,
        **refused,
    }
    return Replies({name: outcomes[name] for name in cluster.names})


def describe_conditions(cluster: Cluster, family: str, job: Job) -> Replies[Description]:
    reached = cluster.probe()
    request = DescribeRequest(family=family, peers=list(reached.ok.values()), env=job.env)
    return cluster.subset(reached.ok).ask(info.describe_conditions, request).with_failures(reached.failed)


def _family(name: str | None) -> list[AnyKind]:
    return [kind for kind in KINDS if kind.family == name]


def _without_gpus(cluster: Cluster, family: str) -> list[str]:
    found = cluster.ask(info.describe_conditions, DescribeRequest(family=family)).ok
    return [name for name, host in found.items() if not host["gpus"] and not host["conditions"]]


def _summarised(
    replies: Mapping[str, ConditionsChanged], family: Sequence[AnyKind], peers: Sequence[Probe]
) -> dict[str, Changed]:
    limiters = [kind.name for kind in family if kind.quantity == BANDWIDTH]
    summaries: dict[str, Changed] = {}
    for name, reply in replies.items():
        summary = summaries[name] = {
            "changed": reply["changed"],
            "commands": reply["commands"],
            "conditions": reply["conditions"],
            "notes": reply.get("notes", []),
        }
        if limiters:
            limits = [held for held in reply["in_force"] if held["kind"] in limiters]
            summary["rate_bps"] = sum(held["read_back"] or held["value"] for held in limits) or None
            summary["interface"] = limits[0]["interface"] if limits else _data_interface(name, peers)
    return summaries


def _data_interface(name: str, peers: Sequence[Probe]) -> str | None:
    with suppress(Problem):
        return topology.own_link({"name": name}, peers).interface
    return None
