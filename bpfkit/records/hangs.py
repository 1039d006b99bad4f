"""Tells from all ranks' progress whether a job seems to hang, and which ranks the others wait for. Pure."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import NamedTuple

from bpfkit.common.format import listed, numbered
from bpfkit.protocol.jobs import JobState, RankProgress, StackFrame

QUIET_S = 15.0
_TIMES_THE_USUAL = 10
_LIBRARY = re.compile(r"/(site|dist)-packages/|/lib/python3[^/]*/|^<frozen ")
_WAITS_FOR_OTHERS = re.compile(r"/torch/(distributed|autograd|nn/parallel|cuda)/|/horovod/|/deepspeed/comm/")

Placed = tuple[str, RankProgress]  # a rank, with its host


class Hang(NamedTuple):
    ranks: list[Placed]  # all that still train
    suspects: list[Placed]  # they are at the same step, in the same place

    def __str__(self) -> str:
        rank = self.suspects[0][1]
        hosts = listed(list(dict.fromkeys(host for host, _ in self.suspects)))
        who = f"{numbered('rank', [rank['rank'] for _, rank in self.suspects])} on {hosts}"
        if len(self.suspects) == len(self.ranks) > 1:
            who = "all ranks"
        if rank["quiet_s"] is None and not rank["step"]:
            return f"{who}: no step at all, {place_of(rank)}"
        return f"{who}: no step since step {rank['step']}, for {rank['quiet_s'] or 0:.0f} s, {place_of(rank)}"

    def stacks(self) -> list[str]:
        """Give each rank's step and stack, those that agree as one."""
        alike: dict[tuple[int, tuple[str, ...]], list[int]] = {}
        for _, rank in (*self.suspects, *(other for other in self.ranks if other not in self.suspects)):
            alike.setdefault((rank["step"], tuple(map(_frame_text, rank["stack"]))), []).append(rank["rank"])
        lines = []
        for (step, frames), ranks in alike.items():
            lines.append(f"{numbered('rank', ranks)}, after step {step}:")
            lines += [f"  {frame}" for frame in frames or ["(no stack)"]]
        return lines


def find_hang(states: Mapping[str, JobState], quiet_s: float = QUIET_S) -> Hang | None:
    """A job hangs when no rank has taken a step for long.

    Until its first step it is only slow to start, unless that has taken all of its time.
    """
    ranks = [
        (host, rank) for host, state in states.items() for rank in state["progress"] if not rank["ended_by"]
    ]
    timed = [(rank["quiet_s"], rank["usual_s"] or 0) for _, rank in ranks if rank["quiet_s"] is not None]
    has_run_out = any(state["timed_out"] for state in states.values())
    if not (timed or (ranks and has_run_out)):
        return None
    if any(quiet < max(quiet_s, _TIMES_THE_USUAL * usual) for quiet, usual in timed):
        return None
    company = Counter((rank["step"], place_of(rank)) for _, rank in ranks)

    def innocence(rank: RankProgress) -> tuple[bool, int, int, str]:
        is_waiting = any(_WAITS_FOR_OTHERS.search(frame["file"]) for frame in rank["stack"][:1])
        return is_waiting, rank["step"], company[rank["step"], place_of(rank)], place_of(rank)

    least = min(innocence(rank) for _, rank in ranks)
    return Hang(ranks, [(host, rank) for host, rank in ranks if innocence(rank) == least])


def place_of(rank: RankProgress) -> str:
    """Name the innermost of the script's own functions, and the library's function that it has called."""
    if not rank["stack"]:
        return "with no stack (it is stopped, or native code holds Python's lock)"
    innermost = rank["stack"][0]
    own = next((frame for frame in rank["stack"] if not _LIBRARY.search(frame["file"])), innermost)
    place = f"in {own['function']} ({PurePosixPath(own['file']).name}:{own['line']})"
    return place if own is innermost else f"{place}, which waits in {innermost['function']}"


def _frame_text(frame: StackFrame) -> str:
    # Each host has the code in a folder of its own name.
    file = re.sub(r".*/(site-packages|dist-packages|runs/[^/]+/[^/]+/work)/", "", frame["file"])
    return f"{frame['function']} ({file}:{frame['line']})"
