"""`start --manual`: each rank's command, to paste into a terminal."""

import shlex

from bpfkit.config.host import Host
from bpfkit.errors import BpfkitError
from bpfkit.host.base import Json
from bpfkit.remote import ssh
from bpfkit.remote.cluster import Cluster
from bpfkit.runs.follow import Follower
from bpfkit.runs.run import Run

_READY_WITHIN_S = 120


def rank_commands(cluster: Cluster, run: Run) -> list[Json]:
    follower = Follower(cluster, run)

    def is_ready() -> bool:
        return all(follower.states.get(host.name, {}).get("manual") for host in cluster.hosts)

    follower.until_it_ends(_READY_WITHIN_S, lambda: is_ready() or follower.has_gone_wrong)
    if not is_ready():
        raise BpfkitError(f"run {run.id} did not get ready; see `bpfkit logs`")
    return [
        {"rank": rank["rank"], "host": host.name, "command": _command(host, place, rank)}
        for host, place in zip(cluster.hosts, run.record["hosts"], strict=True)
        for rank in follower.states[host.name]["manual"]
    ]


def _command(host: Host, place: Json, rank: Json) -> str:
    words = ["env", *(f"{name}={value}" for name, value in rank["env"].items()), *rank["command"]]
    if place["container"]:
        on_host = shlex.join(["docker", "exec", "-it", place["container"], *words])
    else:
        on_host = f"cd {shlex.quote(place['workdir'])} && {shlex.join(words)}"
    return (
        on_host
        if host.local
        else shlex.join(["ssh", "-t", *ssh.login_options(host), ssh.destination(host), on_host])
    )
