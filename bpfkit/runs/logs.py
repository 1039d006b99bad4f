"""A run's logs: from its hosts, or from the collected copy where a host no longer has them."""

import re

from bpfkit.errors import HostsError, InputError
from bpfkit.host.base import Json
from bpfkit.remote.cluster import Cluster
from bpfkit.runs.follow import Follower
from bpfkit.runs.listener import Listener
from bpfkit.runs.run import Run

_ALL_LOGS = r"(?!nccl\.).*\.log"


class Transcript(Listener):
    def __init__(self) -> None:
        self._pieces: dict[tuple[str, str], list[str]] = {}

    def log(self, host: str, name: str, text: str) -> None:
        self._pieces.setdefault((host, name), []).append(text)

    def logs(self) -> list[Json]:
        return [
            {"host": host, "file": name, "text": "".join(text)}
            for (host, name), text in sorted(self._pieces.items())
        ]


def read_logs(cluster: Cluster, run: Run, listener: Listener, rank: int | None, keep_on: bool) -> None:
    pattern = _ALL_LOGS
    if rank is not None:
        host = next((host for host in run.record["hosts"] if rank in host.get("ranks", [])), None)
        if host is None:
            count = sum(len(host.get("ranks", [])) for host in run.record["hosts"])
            raise InputError(f"run {run.id} has no rank {rank}; it has {count}, counted from 0")
        others = [other.name for other in cluster.hosts if other.name != host["name"]]
        cluster, pattern = cluster.without(others), rf"rank{rank}\.log"
    follower = Follower(cluster, run, listener, pattern)
    if keep_on:
        follower.until_it_ends(give_up=lambda: bool(follower.lost))
    else:
        follower.poll(0)
    absent = [name for name, state in follower.states.items() if state["state"] == "absent"]
    for name in [name for name in follower.problems if not keep_on and (run.path / "hosts" / name).is_dir()]:
        listener.note(f"{name}: {follower.problems.pop(name)}. This is the collected copy:")
        absent.append(name)
    for name in absent:
        for file in sorted((run.path / "hosts" / name).glob("*.log")):
            if re.fullmatch(pattern, file.name) and file.is_file():
                listener.log(name, file.name, file.read_text(errors="replace"))
    if rank is not None and follower.states and not follower.has_read_a_log and not absent:
        listener.note(
            f"rank {rank} has no log of its own yet; under torchrun or mpirun it is in the first rank's"
        )
    if follower.problems:
        raise HostsError({name: str(problem) for name, problem in follower.problems.items()})
