"""Conditions across hosts: on all of them or on none."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from bpfkit.config.host import Host
from bpfkit.errors import InputError
from bpfkit.host import topology
from bpfkit.host.base import Json, Problem
from bpfkit.remote.cluster import Cluster, Requests
from bpfkit.remote.replies import Replies
from bpfkit.remote.session import HostProblem
from bpfkit.runs.listener import SILENT, Listener

# The command that sets them -> the ledger's kinds.
FAMILIES = {
    "tc": ["tc"],
    "mlnx": ["mlnx"],
    "ip": ["ip", "ip_connections"],
    "gpu": ["gpu_clock", "gpu_power", "gpu_persistence"],
}


def require_two_hosts(cluster: Cluster) -> None:
    if len(cluster.hosts) < 2:
        raise InputError(
            "a network limit needs two hosts or more; list them with -i or -H, or try it on `bpfkit lab up`"
        )


def set_conditions(
    cluster: Cluster,
    family: str,
    request_of: Callable[[Host], Json],
    *,
    dry_run: bool,
    listener: Listener = SILENT,
) -> dict[str, Json]:
    """`request_of` gives a host's `conditions`, with `duration_s`, `force`, `gpus` or `replaces`."""
    if family != "gpu":
        require_two_hosts(cluster)
    peers: list[Json] = []

    def requests(host: Host) -> Json:
        return {**request_of(host), "peers": peers, "dry_run": dry_run}

    if dry_run:
        peers += cluster.ask("probe", {}).all().values()
        return _with_limits(cluster.ask("apply_conditions", requests).all(), family, peers)
    with cluster.about_to_change(family, ["apply_conditions"]):
        cluster.become_root().all()
        peers += cluster.ask("probe", {}).all().values()
        with undone_on_failure(cluster, requests, listener):
            applied = cluster.change(family, ["apply_conditions"], requests)["apply_conditions"].all()
            confirmed = cluster.ask("confirm_conditions", requests).all()
    for name, reply in confirmed.items():
        commands = applied[name]["commands"] + reply["commands"]
        reply.update(commands=commands, changed=bool(commands))
    return _with_limits(confirmed, family, peers)


def _with_limits(replies: dict[str, Json], family: str | None, peers: list[Json]) -> dict[str, Json]:
    """Adds each host's `interface` and the `rate_bps` that it now has, whoever set that."""
    probes = {peer["name"]: peer for peer in peers}
    for name, reply in replies.items():
        held = [found for found in reply.pop("in_force") if found["kind"] == family]
        if family not in ("tc", "mlnx", "ip"):
            continue
        reply["rate_bps"] = sum(found["read_back"] or found["value"] for found in held) or None
        reply["interface"] = held[0]["interface"] if held else None
        if not held:
            with suppress(Problem):
                reply["interface"] = topology.link_of(probes[name], peers).interface
    return replies


@contextmanager
def undone_on_failure(cluster: Cluster, requests: Requests, listener: Listener) -> Iterator[None]:
    """Straight over SSH, because a cancelled playbook runs none of its own clean-up."""
    try:
        yield
    except BaseException:
        missed = cluster.ask("undo_conditions", requests).failed
        if missed:
            listener.note(
                f"{', '.join(missed)} could not be told to undo the change; unconfirmed, it lapses by itself"
            )
        raise


def reset_conditions(
    cluster: Cluster, family: str | None, requests: Requests, *, dry_run: bool
) -> Replies[Json]:
    """On every host that can be reached. No family means all of them."""

    def complete(host: Host) -> Json:
        given = requests(host) if callable(requests) else requests
        return {
            **given,
            "kinds": FAMILIES.get(family or ""),
            "driver_defaults": family == "gpu",
            "dry_run": dry_run,
        }

    # A host with no GPU should need no root to say so.
    bare = _without_gpus(cluster) if family == "gpu" else []
    nothing = cluster.subset(bare).ask("reset_conditions", lambda host: {**complete(host), "dry_run": True})
    missed = {} if dry_run else cluster.without(bare).become_root().failed
    reached = cluster.without([*bare, *missed]).ask("probe", {})
    done = cluster.subset(reached.ok).change("reset", ["reset_conditions"], complete)["reset_conditions"]
    replies = _with_limits(done.ok | nothing.ok, family, list(reached.ok.values()))
    outcomes: dict[str, Json | HostProblem] = {
        **replies,
        **nothing.failed,
        **done.failed,
        **reached.failed,
        **missed,
    }
    return Replies({host.name: outcomes[host.name] for host in cluster.hosts if host.name in outcomes})


def _without_gpus(cluster: Cluster) -> list[str]:
    found = cluster.ask("describe_conditions", {"family": "gpu"}).ok
    return [name for name, host in found.items() if not host["gpus"] and not host["conditions"]]


def describe_conditions(cluster: Cluster, family: str, request: Json) -> Replies[Json]:
    reached = cluster.ask("probe", {})
    found = cluster.subset(reached.ok).ask(
        "describe_conditions", {**request, "family": family, "peers": list(reached.ok.values())}
    )
    return Replies({**found.ok, **found.failed, **reached.failed})
