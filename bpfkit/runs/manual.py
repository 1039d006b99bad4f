"""`start --manual`: each rank's command, to paste into a terminal."""

import shlex
from typing import TypedDict

from bpfkit.config.host import Host
from bpfkit.errors import BpfkitError
from bpfkit.host.runtimes import RUNTIMES, Entering
from bpfkit.host.runtimes.process import variables_script
from bpfkit.protocol.jobs import ManualRank
from bpfkit.protocol.record import RecordedHost
from bpfkit.records.run import Run
from bpfkit.remote.cluster import Cluster
from bpfkit.remote.transports import transport_of
from bpfkit.runs.follow import Follower

_READY_WITHIN_S = 120


class RankCommand(TypedDict):
    rank: int
    host: str
    command: str


def rank_commands(cluster: Cluster, run: Run) -> list[RankCommand]:
    follower = Follower(cluster, run)

    def is_ready() -> bool:
        with_ranks = (host["name"] for host in run.hosts if host["ranks"])
        return all(name in follower.states and follower.states[name]["manual"] for name in with_ranks)

    follower.until_it_ends(_READY_WITHIN_S, lambda: is_ready() or follower.has_gone_wrong)
    if not is_ready():
        raise BpfkitError(f"run {run.id} did not get ready; see `bpfkit logs`")
    return [
        {"rank": rank["rank"], "host": host.name, "command": _command(host, recorded, rank)}
        for host, recorded in zip(cluster.hosts, run.hosts, strict=True)
        if recorded["ranks"]
        for rank in follower.states[host.name]["manual"]
    ]


def _command(host: Host, recorded: RecordedHost, rank: ManualRank) -> str:
    how = Entering(interactive=True, terminal=True)
    place = RUNTIMES[recorded["runtime"]].enter(recorded["container"], recorded["workdir"], {}, how)
    variables = (f"{name}={value}" for name, value in rank["env"].items())
    line = shlex.join([*place.prefix, "env", *variables, *rank["command"]])
    if place.folder:
        line = (
            f". {shlex.quote(variables_script(recorded['out']))} && cd {shlex.quote(place.folder)} && {line}"
        )
    return transport_of(host).by_hand(host, line)
