"""A run's logs: from its hosts, or from the collected copy where a host no longer has them."""

import re
from typing import TypedDict

from bpfkit.errors import HostsError, InputError
from bpfkit.records.run import Run
from bpfkit.remote.cluster import Cluster
from bpfkit.runs.follow import Follower
from bpfkit.runs.listener import Listener

_ALL_LOGS = r"(?!nccl\.).*\.log"


class Log(TypedDict):
    host: str
    file: str
    text: str


class Transcript(Listener):
    def __init__(self) -> None:
        self._pieces: dict[tuple[str, str], list[str]] = {}

    def log(self, host: str, name: str, text: str) -> None:
        self._pieces.setdefault((host, name), []).append(text)

    def logs(self) -> list[Log]:
        return [
            {"host": host, "file": name, "text": "".join(text)}
            for (host, name), text in sorted(self._pieces.items())
        ]


def read_logs(cluster: Cluster, run: Run, listener: Listener, rank: int | None, keep_on: bool) -> None:
    """Give the listener all logs, or one rank's. With `keep_on`, go on until the job ends."""
    pattern = _ALL_LOGS
    if rank is not None:
        host = run.host_of(rank)
        if host is None:
            raise InputError(f"run {run.id} has no rank {rank}; it has {run.rank_count}, counted from 0")
        cluster = cluster.subset(name for name in cluster.names if name == host)
        pattern = rf"rank{rank}\.log"
    follower = Follower(cluster, run, listener, pattern)
    if keep_on:
        follower.until_it_ends(give_up=lambda: bool(follower.lost))
    else:
        follower.poll(0)
    absent = [name for name, state in follower.states.items() if state["state"] == "absent"]
    for name in list(follower.problems):
        if not keep_on and (run.path / "hosts" / name).is_dir():
            listener.note(f"{name}: {follower.problems.pop(name)}. This is the collected copy:")
            absent.append(name)
    for name in absent:
        _read_collected(run, name, pattern, listener)
    if rank is not None and follower.states and not follower.has_read_a_log and not absent:
        listener.note(
            f"rank {rank} has no log of its own yet; under torchrun or mpirun it is in the first rank's"
        )
    if follower.problems:
        raise HostsError(follower.problems)


def _read_collected(run: Run, host: str, pattern: str, listener: Listener) -> None:
    for file in sorted((run.path / "hosts" / host).glob("*.log")):
        if re.fullmatch(pattern, file.name) and file.is_file():
            listener.log(host, file.name, file.read_text(errors="replace"))
