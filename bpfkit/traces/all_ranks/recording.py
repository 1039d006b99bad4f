"""All the files of one job: summarised, given their ranks and hosts, and put on one clock."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from bpfkit.common.format import counted, first_few, listed
from bpfkit.errors import InputError
from bpfkit.records.run import Run
from bpfkit.traces.all_ranks.channels import Channel, match_messages
from bpfkit.traces.all_ranks.clocks import align_clocks
from bpfkit.traces.all_ranks.groups import count_members
from bpfkit.traces.all_ranks.matching import MatchedCollective, match_collectives
from bpfkit.traces.all_ranks.whole_steps import WholeSteps, choose_whole_steps
from bpfkit.traces.files.sources import Sources
from bpfkit.traces.files.trace_file import TraceFile
from bpfkit.traces.one_rank.file_summary import FileSummary, SummaryOptions, summarise_again, summarise_file
from bpfkit.workers import map_in_workers, usable_cores

WORTH_WORKERS_BYTES = 20 << 20  # Starting a process takes as long as reading this much.
USUAL_COMPRESSION = 15  # The low end of what real traces pack by.
MOST_WORKERS = 16
NAMES_IN_A_NOTE = 5
NO_RANK = "it is not from one of the job's ranks; name it alone to report on it"

_RANK_IN_NAME = re.compile(r"rank[-_=]?(\d{1,7})(?!\d)", re.IGNORECASE)


@dataclass
class Recording:
    summaries: list[FileSummary]  # By rank, then by time.
    matches: list[MatchedCollective]
    channels: list[Channel]
    notes: list[str]
    whole_steps: WholeSteps = field(default_factory=WholeSteps)


def compile_patterns(patterns: str | Iterable[str]) -> tuple[re.Pattern[str], ...]:
    try:
        return tuple(map(re.compile, [patterns] if isinstance(patterns, str) else patterns))
    except re.error as error:
        raise InputError(f"--comm {error.pattern!r} is not a regular expression: {error}") from None


def worker_count(files: Iterable[TraceFile], asked: int | None) -> int:
    """Choose how many processes read the files."""
    if asked:
        return asked
    total_bytes = 0
    for file in files:
        if file.path.exists():
            expansion = USUAL_COMPRESSION if file.name.suffix in (".gz", ".zst") else 1
            total_bytes += file.path.stat().st_size * expansion
    return min(usable_cores(), MOST_WORKERS, total_bytes // WORTH_WORKERS_BYTES)


def read_recording(
    sources: Sources, options: SummaryOptions, workers: int | None, *, keep_all: bool = False
) -> Recording:
    """Read every file. Flawed steps, and processes that are no ranks, are left out unless `keep_all`."""
    files = sources.files
    results = map_in_workers(partial(summarise_file, options), files, worker_count(files, workers))
    remarks = [
        (file, f"skipped, {why}") for file, why in zip(files, results, strict=True) if isinstance(why, str)
    ]
    read = [summary for result in results if not isinstance(result, str) for summary in result]
    summaries = _without_copies(read, remarks)
    if not keep_all:
        helpers = _of_helpers(summaries, sources.run)
        remarks += [(helper.source, f"skipped, {NO_RANK}") for helper in helpers]
        summaries = [summary for summary in summaries if summary not in helpers]
    _assign_ranks(summaries, sources.run)
    summaries.sort(key=lambda summary: (summary.rank, summary.start))
    whole_steps = WholeSteps() if keep_all else choose_whole_steps(summaries)
    summaries = _with_only(whole_steps.kept, summaries, options, workers)
    count_members(summaries, sources.run)
    channels, without_partner = match_messages(summaries)
    matches = [*match_collectives(summaries), *without_partner]
    clock_notes = align_clocks(summaries, matches, channels, sources.run)
    remarks += [(summary.source, note) for summary in summaries for note in summary.notes]
    notes = [*sources.notes, *_by_remark(remarks), *whole_steps.notes, *clock_notes]
    return Recording(summaries, matches, channels, notes, whole_steps)


def _with_only(
    kept: dict[FileSummary, frozenset[int]],
    summaries: list[FileSummary],
    options: SummaryOptions,
    workers: int | None,
) -> list[FileSummary]:
    """Read the files again that lose some steps. Which those are is known only once all were read."""
    if not kept:
        return summaries
    wanted = [(summary.source, steps) for summary, steps in kept.items()]
    workers = worker_count((summary.source for summary in kept), workers)
    again = dict(zip(kept, map_in_workers(partial(summarise_again, options), wanted, workers), strict=True))
    for old, new in again.items():
        new.rank, new.host, new.notes = old.rank, old.host, old.notes
    return [again.get(summary, summary) for summary in summaries]


def nothing_to_read(sources: Sources, recording: Recording) -> InputError:
    advice = "; record some with `bpfkit run --profile torch`" if sources.run else ""
    return InputError("\n  ".join([f"{sources.path}: found no trace{advice}", *recording.notes]))


def _without_copies(summaries: list[FileSummary], remarks: list[tuple[TraceFile, str]]) -> list[FileSummary]:
    """A trace beside its own .gz or .tmp would count twice, so keep the one with the most spans."""
    fullest: dict[tuple[str, int, int], FileSummary] = {}
    for summary in sorted(summaries, key=lambda summary: -summary.spans):
        name = re.sub(r"(\.gz|\.zst|\.tmp)+$", "", str(summary.source.name))
        key = (name, summary.source.place, summary.start)
        if fullest.setdefault(key, summary) is not summary:
            remarks.append((summary.source, f"skipped, it is a copy of {fullest[key].source.name.name}"))
    kept = set(fullest.values())
    return [summary for summary in summaries if summary in kept]


def _of_helpers(summaries: list[FileSummary], run: Run | None) -> list[FileSummary]:
    """Find the files of processes beside the ranks, such as an API server, which would dilute every mean."""
    by_format = defaultdict(list)
    for summary in summaries:
        by_format[summary.origin.format].append(summary)
    return [helper for alike in by_format.values() for helper in _helpers_among(alike, run)]


def _helpers_among(summaries: list[FileSummary], run: Run | None) -> Iterator[FileSummary]:
    ranks = {summary: _stated_rank(summary, run) for summary in summaries}
    world_size = max(summary.origin.world_size or 0 for summary in summaries)
    all_present = 0 < world_size <= len(set(ranks.values()) - {None})
    working = [summary for summary in summaries if summary.on_gpu or summary.communicates]
    working_ranks = {ranks[summary] for summary in working}
    working_writers = {summary.reader.writer(summary.source.name) for summary in working}
    for summary, rank in ranks.items():
        if summary.origin.rank is not None:
            continue
        stands_by = bool(working) and summary.reader.writer(summary.source.name) not in working_writers
        if rank is None:
            if stands_by or all_present:
                yield summary
        elif stands_by and rank in working_ranks:  # It only shares a rank's folder, or part of its name.
            yield summary


def _assign_ranks(summaries: list[FileSummary], run: Run | None) -> None:
    """Give each file its rank and host. Writers that state no rank get the lowest free ones."""
    stated = _with_a_rank_for_each_process(summaries, [_stated_rank(summary, run) for summary in summaries])
    taken = {(summary.origin.format, rank) for summary, rank in zip(summaries, stated, strict=True)}
    by_writer: dict[tuple[str, str, int], int] = {}
    for summary, rank in zip(summaries, stated, strict=True):
        kind = summary.origin.format
        if rank is None:
            writer = kind, summary.reader.writer(summary.source.name), summary.source.place
            if writer not in by_writer:
                by_writer[writer] = next(free for free in count() if (kind, free) not in taken)
                taken.add((kind, by_writer[writer]))
            rank = by_writer[writer]
            if len(summaries) > 1:
                summary.notes.append(_shown_as(summary, rank))
        summary.rank = rank
        summary.host = summary.source.host or (run and run.host_of(rank)) or summary.origin.host


def _with_a_rank_for_each_process(summaries: list[FileSummary], stated: list[int | None]) -> list[int | None]:
    """Count a file's processes up from the rank in its name, or from the last rank of the file before."""
    widths = Counter[tuple[str, int]]()
    for summary, rank in zip(summaries, stated, strict=True):
        if rank is not None:
            key = summary.origin.format, rank
            widths[key] = max(widths[key], summary.source.place + 1)
    firsts = {}
    free = Counter[str]()
    for (kind, named), width in sorted(widths.items()):
        firsts[kind, named] = max(named, free[kind])
        free[kind] = firsts[kind, named] + width
    ranks: list[int | None] = []
    for summary, rank in zip(summaries, stated, strict=True):
        own = None if rank is None else firsts[summary.origin.format, rank] + summary.source.place
        if own is not None and own != rank:
            summary.notes.append(_shown_as(summary, own))
        ranks.append(own)
    return ranks


def _shown_as(summary: FileSummary, rank: int) -> str:
    writer = f"its process {summary.source.process}" if summary.source.process else "it"
    return f"{writer} states no rank, and is shown as rank {rank}"


def _stated_rank(summary: FileSummary, run: Run | None) -> int | None:
    name = summary.source.name
    if summary.origin.rank is not None:
        return summary.origin.rank
    if found := _RANK_IN_NAME.findall(str(name)):
        return int(found[-1])
    host = run.host_named(summary.source.host) if run else None
    local_rank = summary.reader.local_rank(name)
    if host and local_rank is not None and local_rank < len(host.get("ranks", [])):
        return host["ranks"][local_rank]
    return None


def _by_remark(remarks: list[tuple[TraceFile, str]]) -> list[str]:
    """Word the remarks about files. Those with the same thing wrong share a line."""
    files = defaultdict[str, list[str]](list)
    for source, remark in remarks:
        if not source.place or str(source.name) not in files[remark]:
            files[remark].append(str(source.name))
    return [f"{first_few(names, NAMES_IN_A_NOTE)}: {remark}" for remark, names in files.items()]


def coverage_notes(summaries: list[FileSummary]) -> list[str]:
    """Say what the user should know about which ranks the files stand for."""
    files = Counter(summary.rank for summary in summaries)
    sizes = sorted({summary.origin.world_size for summary in summaries if summary.origin.world_size})
    notes = []
    if len(sizes) > 1:
        notes.append(f"the files are from different jobs, of {listed(sizes)} ranks")
    elif sizes and len(files) < sizes[0] and not summaries[0].reader.one_file_for_all_ranks:
        notes.append(f"there are traces of {len(files)} of the job's {sizes[0]} ranks")
    if several := sum(number > 1 for number in files.values()):
        notes.append(f"ranks with several files, whose figures cover them all: {several}")
    if unlaunched := sum(summary.unlaunched for summary in summaries):
        notes.append(
            f"{counted(unlaunched, 'GPU event')} from launches before the recording began: "
            "such work counts in the steps, but not in the totals or the kernel table"
        )
    return notes
