"""Writes many traces as one, for Perfetto: on one clock, and without holding any of them in memory."""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from bpfkit.errors import InputError
from bpfkit.traces.analysis import no_such_steps
from bpfkit.traces.digest import Digest, Options
from bpfkit.traces.recording import nothing_to_read, read_recording, worker_count
from bpfkit.traces.rewrite import Part, pack, write_part
from bpfkit.traces.sources import open_sources
from bpfkit.traces.workers import map_in_workers

FORMAT = 1


class MergedRank(msgspec.Struct, frozen=True):
    rank: int
    host: str | None
    file: str
    clock_offset_us: float
    events: int


@dataclass(frozen=True)
class Merged:
    path: Path
    ranks: list[MergedRank]
    json_bytes: int
    notes: list[str]


def merge(
    path: str | os.PathLike[str] | None,
    output: Path,
    *,
    ranks: Collection[int] | None = None,
    steps: Collection[int] | None = None,
    python_calls: bool = True,
    workers: int | None = None,
) -> Merged:
    """`output` is gzipped if it ends in .gz. Clocks are aligned on all the files, whichever are kept."""
    if not output.parent.is_dir() or output.is_dir():
        raise InputError(f"{output}: name a file in a folder that exists")
    with open_sources(path) as sources:
        recording = read_recording(sources, Options(), workers)
        if not recording.digests:
            raise nothing_to_read(sources, recording)
        inputs = [sources.path, *(digest.source.path for digest in recording.digests)]
        if output.exists() and any(map(output.samefile, inputs)):
            raise InputError(f"{output} is one of the traces to merge; name another output")
        digests = _choose(recording.digests, ranks, steps)
        zero = min(digest.start - digest.clock_offset for digest in digests)
        gzipped = output.suffix == ".gz"
        with tempfile.TemporaryDirectory(prefix=f".{output.name}.", dir=output.parent) as scratch:
            parts = [
                Part(
                    source=digest.source.path,
                    target=Path(scratch, str(number)),
                    title=f"rank {digest.rank}" + (f" ({digest.host})" if digest.host else ""),
                    number=number,
                    of=len(digests),
                    shift=-digest.clock_offset - zero,
                    steps=None if steps is None else frozenset(steps),
                    python_calls=python_calls,
                    gzipped=gzipped,
                )
                for number, digest in enumerate(digests)
            ]
            written = map_in_workers(write_part, parts, worker_count((d.source for d in digests), workers))
            rows = [
                MergedRank(d.rank, d.host, _printable(str(d.source.name)), d.clock_offset / 1e3, events)
                for d, (events, _) in zip(digests, written, strict=True)
            ]
            header = {"bpfkitMerge": {"format": FORMAT, "ranks": rows}, "baseTimeNanoseconds": zero}
            _join(header, (part.target for part in parts), Path(scratch, "whole"), gzipped).replace(output)
    return Merged(output, rows, sum(size for _, size in written), recording.notes)


def _choose(
    digests: list[Digest], ranks: Collection[int] | None, steps: Collection[int] | None
) -> list[Digest]:
    if ranks is not None:
        present = sorted({digest.rank for digest in digests})
        if missing := set(ranks).difference(present):
            found = f"{len(present)} ranks, {present[0]} to {present[-1]}"
            raise InputError(f"there is no trace of rank {min(missing)}: the traces are of {found}")
        digests = [digest for digest in digests if digest.rank in ranks]
    if steps is None:
        return digests
    chosen = [digest for digest in digests if any(step.number in steps for step in digest.steps)]
    if not chosen:
        raise no_such_steps(steps, digests)
    return chosen


def _join(header: dict[str, object], parts: Iterable[Path], whole: Path, gzipped: bool) -> Path:
    # Each part's events start with a comma, so the list opens with one of its own.
    opening = b',"traceEvents":[\n{"ph":"M","name":"process_sort_index","pid":0,"args":{"sort_index":0}}'
    with whole.open("wb") as file:
        file.write(pack(msgspec.json.encode(header).removesuffix(b"}") + opening, gzipped))
        for part in parts:
            with part.open("rb") as events:
                shutil.copyfileobj(events, file)
            part.unlink()
        file.write(pack(b"\n]}\n", gzipped))
    return whole


def _printable(name: str) -> str:
    """A file's name need not be UTF-8."""
    return name.encode(errors="replace").decode()
