"""All the files of one job: summarised, given their ranks and hosts, and put on one clock."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import count

from bpfkit.errors import InputError
from bpfkit.traces.clocks import align_clocks
from bpfkit.traces.file_summary import FileSummary, SummaryOptions, summarise_file
from bpfkit.traces.matching import MatchedCollective, match_collectives
from bpfkit.traces.run_facts import RunFacts
from bpfkit.traces.sources import Sources, TraceFile
from bpfkit.workers import map_in_workers, usable_cores

WORTH_WORKERS_BYTES = 20 << 20
USUAL_COMPRESSION = 15
NAMES_IN_A_NOTE = 5

_RANK_IN_NAME = re.compile(r"rank[-_=]?(\d{1,7})(?!\d)", re.IGNORECASE)
_TIME_AND_SUFFIX = re.compile(r"(\.\d{10,})?(\.pt)?(\.trace)?(\.json)?(\.gz|\.zst)?(\.tmp)?$")


@dataclass
class Recording:
    summaries: list[FileSummary]  # By rank, then by time.
    matches: list[MatchedCollective]
    notes: list[str]


def compile_patterns(patterns: str | Iterable[str]) -> tuple[re.Pattern[str], ...]:
    try:
        return tuple(map(re.compile, [patterns] if isinstance(patterns, str) else patterns))
    except re.error as error:
        raise InputError(f"--comm {error.pattern!r} is not a regular expression: {error}") from None


def worker_count(files: Iterable[TraceFile], asked: int | None) -> int:
    """Starting a worker takes as long as reading 20 MB."""
    sizes = (
        file.path.stat().st_size * (USUAL_COMPRESSION if file.name.suffix in (".gz", ".zst") else 1)
        for file in files
        if file.path.exists()
    )
    return asked or min(usable_cores(), sum(sizes) // WORTH_WORKERS_BYTES)


def read_recording(sources: Sources, options: SummaryOptions, workers: int | None) -> Recording:
    files = sources.files
    results = map_in_workers(partial(summarise_file, options), files, worker_count(files, workers))
    remarks = [
        (file, f"skipped, {why}") for file, why in zip(files, results, strict=True) if isinstance(why, str)
    ]
    summaries = _without_copies([result for result in results if isinstance(result, FileSummary)], remarks)
    _assign_ranks(summaries, sources.run)
    summaries.sort(key=lambda summary: (summary.rank, summary.start))
    matches = match_collectives(summaries)
    clock_notes = align_clocks(summaries, matches, sources.run)
    remarks += [(summary.source, note) for summary in summaries for note in summary.notes]
    return Recording(summaries, matches, [*sources.notes, *_by_remark(remarks), *clock_notes])


def nothing_to_read(sources: Sources, recording: Recording) -> InputError:
    advice = "; record some with `bpfkit run --profile torch`" if sources.run else ""
    return InputError("\n  ".join([f"{sources.path}: found no trace{advice}", *recording.notes]))


def _without_copies(summaries: list[FileSummary], remarks: list[tuple[TraceFile, str]]) -> list[FileSummary]:
    """A trace beside its own .gz or .tmp would count twice."""
    fullest: dict[tuple[str, int], FileSummary] = {}
    for summary in sorted(summaries, key=lambda summary: -summary.spans):
        key = (re.sub(r"(\.gz|\.zst|\.tmp)+$", "", str(summary.source.name)), summary.start)
        if fullest.setdefault(key, summary) is not summary:
            remarks.append((summary.source, f"skipped, it is a copy of {fullest[key].source.name.name}"))
    kept = set(fullest.values())
    return [summary for summary in summaries if summary in kept]


def _assign_ranks(summaries: list[FileSummary], run: RunFacts | None) -> None:
    stated = [_stated_rank(summary, run) for summary in summaries]
    taken = {(summary.origin.format, rank) for summary, rank in zip(summaries, stated, strict=True)}
    by_worker: dict[tuple[str, str], int] = {}
    for summary, rank in zip(summaries, stated, strict=True):
        kind = summary.origin.format
        if rank is None:
            worker = kind, _worker_name(summary)
            if worker not in by_worker:
                by_worker[worker] = next(free for free in count() if (kind, free) not in taken)
                taken.add((kind, by_worker[worker]))
            rank = by_worker[worker]
            if len(summaries) > 1:
                summary.notes.append(f"it states no rank, and is shown as rank {rank}")
        summary.rank = rank
        summary.host = summary.source.host or (run and run.host_of(rank)) or summary.origin.host


def _stated_rank(summary: FileSummary, run: RunFacts | None) -> int | None:
    name = summary.source.name
    if summary.origin.rank is not None:
        return summary.origin.rank
    if found := _RANK_IN_NAME.findall(str(name)):
        return int(found[-1])
    host = run and run.host_named(summary.source.host)
    ranks = host.ranks if host else ()
    if (
        summary.origin.format == "byteps"
        and name.parent.name.isdecimal()
        and len(ranks) > int(name.parent.name)
    ):
        return ranks[int(name.parent.name)]
    return None


def _worker_name(summary: FileSummary) -> str:
    """What the files of one process have in common: `<worker>.<time>.pt.trace.json`, one for each cycle."""
    name = summary.source.name
    if summary.origin.format == "jax":
        return re.sub(r"plugins/profile/[^/]+/", "", str(name))
    return _TIME_AND_SUFFIX.sub("", str(name), count=1)


def _by_remark(remarks: list[tuple[TraceFile, str]]) -> list[str]:
    """Files with the same thing wrong share a line."""
    files = defaultdict(list)
    for source, remark in remarks:
        files[remark].append(str(source.name))
    lines = []
    for remark, names in files.items():
        more = f" and {len(names) - NAMES_IN_A_NOTE} more" if len(names) > NAMES_IN_A_NOTE else ""
        lines.append(f"{', '.join(names[:NAMES_IN_A_NOTE])}{more}: {remark}")
    return lines


def coverage_notes(summaries: list[FileSummary]) -> list[str]:
    """What the user should know about which ranks the files stand for."""
    files = Counter(summary.rank for summary in summaries)
    sizes = sorted({summary.origin.world_size for summary in summaries if summary.origin.world_size})
    notes = []
    if len(sizes) > 1:
        notes.append(f"the files are from different jobs, of {' and '.join(map(str, sizes))} ranks")
    elif sizes and len(files) < sizes[0] and summaries[0].origin.format != "horovod":
        notes.append(f"there are traces of {len(files)} of the job's {sizes[0]} ranks")
    if several := sum(number > 1 for number in files.values()):
        notes.append(f"ranks with several files, whose figures cover them all: {several}")
    if unlaunched := sum(summary.unlaunched for summary in summaries):
        notes.append(
            f"{unlaunched:,} GPU events were launched before the recording began; "
            "they count in the steps, but not in the totals or the kernel table"
        )
    return notes
