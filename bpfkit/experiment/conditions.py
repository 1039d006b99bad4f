"""Conditions across hosts: on all of them or on none."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bpfkit.config.host import Host
from bpfkit.errors import InputError
from bpfkit.experiment.listener import SILENT, Listener
from bpfkit.host.base import Json
from bpfkit.remote.cluster import Cluster, Requests
from bpfkit.remote.replies import Replies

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
    if not dry_run:
        cluster.become_root().all()
    peers = list(cluster.ask("probe", {}).all().values())

    def requests(host: Host) -> Json:
        return {**request_of(host), "peers": peers, "dry_run": dry_run}

    if dry_run:
        return cluster.ask("apply_conditions", requests).all()
    with undone_on_failure(cluster, requests, listener):
        applied = cluster.change(family, ["apply_conditions"], requests)["apply_conditions"].all()
        confirmed = cluster.ask("confirm_conditions", requests).all()
    return {
        name: {
            **reply,
            "changed": reply["changed"] or applied[name]["changed"],
            "commands": applied[name]["commands"] + reply["commands"],
        }
        for name, reply in confirmed.items()
    }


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

    missed = {} if dry_run else cluster.become_root().failed
    reached = cluster.without(missed).ask("probe", {})
    done = cluster.subset(reached.ok).change("reset", ["reset_conditions"], complete)["reset_conditions"]
    return Replies({**done.ok, **done.failed, **reached.failed, **missed})


def describe_conditions(cluster: Cluster, family: str, request: Json) -> Replies[Json]:
    reached = cluster.ask("probe", {})
    found = cluster.subset(reached.ok).ask(
        "describe_conditions", {**request, "family": family, "peers": list(reached.ok.values())}
    )
    return Replies({**found.ok, **found.failed, **reached.failed})
