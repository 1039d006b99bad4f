"""Which points run which version of the code. `--rerun` gives some points the newest. Pure."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec

from bpfkit.common.format import first_few, listed
from bpfkit.config.axes import Point
from bpfkit.protocol.record import Code
from bpfkit.sweeps import grid
from bpfkit.sweeps.identity import NO_CODE
from bpfkit.sweeps.snapshot import Snapshot

Levels = dict[str, list[int | float | str | None]]  # by axis


class Version(msgspec.Struct, kw_only=True):
    snapshot: Snapshot | None = None  # None if an earlier release ran it
    source: Code | None = None
    compared: dict[str, str] = {}  # `Identity.code` as it was when a newer version came


class Rerun(msgspec.Struct, kw_only=True):
    chosen: Levels
    spared: Levels  # the other levels that those axes had. One that is added later is not spared
    version: int  # counted from 1

    def covers(self, point: Point) -> bool:
        return all(point[axis] not in levels for axis, levels in self.spared.items())


def version_of(point: Point, reruns: Sequence[Rerun]) -> int:
    return next((rerun.version for rerun in reversed(reruns) if rerun.covers(point)), 1)


def describe(levels: Levels) -> str:
    """Word a choice, as in `method=topk or method=qsgd and 10 Gbit/s`."""
    return " and ".join(
        " or ".join(grid.describe({axis: level}) for level in chosen) for axis, chosen in levels.items()
    )


def changed_files(before: dict[str, str], after: dict[str, str]) -> list[str]:
    digests = {name: {before.get(name), after.get(name)} for name in sorted(before | after)}
    return [name for name, both in digests.items() if len(both) > 1 and NO_CODE not in both]


def sentences(
    points: Iterable[Point], reruns: Sequence[Rerun], compared: Sequence[dict[str, str]]
) -> Iterator[str]:
    """Say for a paper's methods what was run again. `compared` has each version's digests."""
    points = list(points)
    in_use = {version_of(point, reruns) for point in points}
    clauses = []
    for at, rerun in enumerate(reruns):
        later = reruns[at + 1 :]
        own = [p for p in points if rerun.covers(p) and not any(one.covers(p) for one in later)]
        if not own:
            continue
        changed = changed_files(compared[min(in_use) - 1], compared[rerun.version - 1])
        names = first_few([name.rpartition("/")[2].partition(" on ")[0] for name in changed], 4)
        which = f"the points with {describe(rerun.chosen)} were run again"
        added = {
            axis: grid.in_order(p[axis] for p in own if p[axis] not in chosen)
            for axis, chosen in rerun.chosen.items()
        }
        if added := {axis: levels for axis, levels in added.items() if levels}:
            which += f", and those with {describe(added)} were added,"
        clauses.append(
            f"{which} with new code (version {rerun.version}, which changes {names})" if names else which
        )
    if clauses:
        text = listed(clauses)
        others = f"; the others ran version {min(in_use)}" if len(in_use) > 1 else ""
        yield f"{text[0].upper()}{text[1:]}{others}."
