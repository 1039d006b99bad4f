"""Writes many traces as one, for Perfetto: on one clock, and without holding any of them in memory."""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from bpfkit.errors import InputError
from bpfkit.traces.all_ranks.recording import nothing_to_read, read_recording, worker_count
from bpfkit.traces.analysis import no_such_steps
from bpfkit.traces.files.sources import open_sources
from bpfkit.traces.one_rank.file_summary import FileSummary, SummaryOptions
from bpfkit.traces.readers import MERGED_KEY
from bpfkit.traces.rewrite import Part, Written, pack, write_part
from bpfkit.workers import map_in_workers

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
    """Write the traces under `path` to `output`, which is gzipped if it ends in .gz.

    Clocks are aligned on all the files, whichever are kept.
    """
    if not output.parent.is_dir() or output.is_dir():
        raise InputError(f"{output}: name a file in a folder that exists")
    with open_sources(path) as sources:
        recording = read_recording(sources, SummaryOptions(), workers, keep_all=True)
        if not recording.summaries:
            raise nothing_to_read(sources, recording)
        inputs = [sources.path, *(summary.source.path for summary in recording.summaries)]
        if output.exists() and any(map(output.samefile, inputs)):
            raise InputError(f"{output} is one of the traces to merge; name another output")
        summaries = _choose(recording.summaries, ranks, steps)
        zero = min(summary.start - summary.clock_offset for summary in summaries)
        gzipped = output.suffix == ".gz"
        with tempfile.TemporaryDirectory(prefix=f".{output.name}.", dir=output.parent) as scratch:
            parts = [
                Part(
                    source=summary.source.path,
                    process=summary.source.process,
                    format=summary.origin.format,
                    target=Path(scratch, str(number)),
                    title=f"rank {summary.rank}" + (f" ({summary.host})" if summary.host else ""),
                    number=number,
                    of=len(summaries),
                    shift=-summary.clock_offset - zero,
                    steps=None if steps is None else frozenset(steps),
                    python_calls=python_calls,
                    gzipped=gzipped,
                )
                for number, summary in enumerate(summaries)
            ]
            files = [summary.source for summary in summaries]
            written = map_in_workers(write_part, parts, worker_count(files, workers))
            rows = list(map(_merged_rank, summaries, written))
            header = {MERGED_KEY: {"format": FORMAT, "ranks": rows}, "baseTimeNanoseconds": zero}
            _join(header, (part.target for part in parts), Path(scratch, "whole"), gzipped).replace(output)
    return Merged(output, rows, sum(part.json_bytes for part in written), recording.notes)


def _choose(
    summaries: list[FileSummary], ranks: Collection[int] | None, steps: Collection[int] | None
) -> list[FileSummary]:
    if ranks is not None:
        present = sorted({summary.rank for summary in summaries})
        if missing := set(ranks).difference(present):
            found = f"{len(present)} ranks, {present[0]} to {present[-1]}"
            raise InputError(f"there is no trace of rank {min(missing)}: the traces are of {found}")
        summaries = [summary for summary in summaries if summary.rank in ranks]
    if steps is None:
        return summaries
    chosen = [summary for summary in summaries if any(step.number in steps for step in summary.steps)]
    if not chosen:
        raise no_such_steps(steps, summaries)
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


def _merged_rank(summary: FileSummary, written: Written) -> MergedRank:
    file = str(summary.source.name).encode(errors="replace").decode()  # A file's name need not be UTF-8.
    return MergedRank(summary.rank, summary.host, file, summary.clock_offset / 1e3, written.events)
