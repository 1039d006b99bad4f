"""A run's logs: from its hosts, or from the collected copy where a host no longer has them."""

import io
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypedDict

from bpfkit.errors import HostsError, InputError
from bpfkit.records.run import Run
from bpfkit.remote.cluster import Cluster
from bpfkit.runs.follow import Follower
from bpfkit.runs.listener import Listener

_ALL_LOGS = r"(?!nccl\.).*\.log"
_PIECE_CHARACTERS = 1 << 18


class Log(TypedDict):
    host: str
    file: str
    text: str


class Transcript(Listener):
    """Keeps logs in memory, so it is for those that are known to be short."""

    def __init__(self) -> None:
        self._pieces: dict[tuple[str, str], list[str]] = {}

    def log(self, host: str, name: str, text: str) -> None:
        self._pieces.setdefault((host, name), []).append(text)

    def logs(self) -> list[Log]:
        return [
            {"host": host, "file": name, "text": "".join(text)}
            for (host, name), text in sorted(self._pieces.items())
        ]


def read_logs(
    cluster: Cluster,
    run: Run,
    listener: Listener,
    rank: int | None,
    keep_on: bool,
    give_up: Callable[[], bool] = lambda: False,
) -> None:
    """Give the listener all logs, or one rank's, in pieces of bounded size.

    With `keep_on`, go on until the job ends or `give_up` says so.
    """
    if rank is not None:
        host = run.host_of(rank)
        if host is None:
            raise InputError(f"run {run.id} has no rank {rank}; it has {run.rank_count}, counted from 0")
        cluster = cluster.subset(name for name in cluster.names if name == host)
    follower = Follower(cluster, run, listener, _pattern(rank))
    if keep_on:
        follower.until_it_ends(give_up=lambda: bool(follower.lost) or give_up())
    else:
        follower.poll(0)
    absent = [name for name, state in follower.states.items() if state["state"] == "absent"]
    for name in list(follower.problems):
        if not keep_on and (run.path / "hosts" / name).is_dir():
            listener.note(f"{name}: {follower.problems.pop(name)}. This is the collected copy:")
            absent.append(name)
    for name in absent:
        read_collected(run.path / "hosts" / name, listener, rank, partial(follower.bytes_read, name))
    if rank is not None and follower.states and not follower.has_read_a_log and not absent:
        listener.note(
            f"rank {rank} has no log of its own yet; under torchrun or mpirun it is in the first rank's"
        )
    if follower.problems:
        raise HostsError(follower.problems)


def read_collected(
    folder: Path, listener: Listener, rank: int | None, bytes_read: Callable[[str], int] = lambda log: 0
) -> None:
    """Give the listener the logs in one host's collected folder, without what it has had from the host."""
    for path in sorted(folder.glob("*.log")):
        if re.fullmatch(_pattern(rank), path.name) and path.is_file():
            with path.open("rb") as file:
                file.seek(bytes_read(path.name))
                text = io.TextIOWrapper(file, encoding="utf-8", errors="replace")
                while piece := text.read(_PIECE_CHARACTERS):
                    listener.log(folder.name, path.name, piece)


def _pattern(rank: int | None) -> str:
    return _ALL_LOGS if rank is None else rf"rank{rank}\.log"
