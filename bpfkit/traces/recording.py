"""All the files of one job: digested, given their ranks and hosts, and put on one clock."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import count

from bpfkit.errors import InputError
from bpfkit.traces.clocks import align_clocks
from bpfkit.traces.digest import Digest, Options, digest_file
from bpfkit.traces.matching import Meeting, match_collectives
from bpfkit.traces.run_facts import RunFacts
from bpfkit.traces.sources import Source, Sources
from bpfkit.traces.workers import map_in_workers, usable_cores

WORTH_WORKERS_BYTES = 20 << 20
USUAL_COMPRESSION = 15
NAMES_IN_A_NOTE = 5

_RANK_IN_NAME = re.compile(r"rank[-_=]?(\d{1,7})(?!\d)", re.IGNORECASE)
_TIME_AND_SUFFIX = re.compile(r"(\.\d{10,})?(\.pt)?(\.trace)?(\.json)?(\.gz|\.zst)?(\.tmp)?$")


@dataclass
class Recording:
    digests: list[Digest]  # By rank, then by time.
    meetings: list[Meeting]
    notes: list[str]


def compile_patterns(patterns: str | Iterable[str]) -> tuple[re.Pattern[str], ...]:
    try:
        return tuple(map(re.compile, [patterns] if isinstance(patterns, str) else patterns))
    except re.error as error:
        raise InputError(f"--comm {error.pattern!r} is not a regular expression: {error}") from None


def worker_count(files: Iterable[Source], asked: int | None) -> int:
    """Starting a worker takes as long as reading 20 MB."""
    sizes = (
        file.path.stat().st_size * (USUAL_COMPRESSION if file.name.suffix in (".gz", ".zst") else 1)
        for file in files
        if file.path.exists()
    )
    return asked or min(usable_cores(), sum(sizes) // WORTH_WORKERS_BYTES)


def read_recording(sources: Sources, options: Options, workers: int | None) -> Recording:
    files = sources.files
    results = map_in_workers(partial(digest_file, options), files, worker_count(files, workers))
    remarks = [
        (file, f"skipped, {why}") for file, why in zip(files, results, strict=True) if isinstance(why, str)
    ]
    digests = _without_copies([result for result in results if isinstance(result, Digest)], remarks)
    _assign_ranks(digests, sources.run)
    digests.sort(key=lambda digest: (digest.rank, digest.start))
    meetings = match_collectives(digests)
    clock_notes = align_clocks(digests, meetings, sources.run)
    remarks += [(digest.source, note) for digest in digests for note in digest.notes]
    return Recording(digests, meetings, [*sources.notes, *_by_remark(remarks), *clock_notes])


def nothing_to_read(sources: Sources, recording: Recording) -> InputError:
    advice = "; record some with `bpfkit run --profile torch`" if sources.run else ""
    return InputError("\n  ".join([f"{sources.path}: found no trace{advice}", *recording.notes]))


def _without_copies(digests: list[Digest], remarks: list[tuple[Source, str]]) -> list[Digest]:
    """A trace beside its own .gz or .tmp would count twice."""
    fullest: dict[tuple[str, int], Digest] = {}
    for digest in sorted(digests, key=lambda digest: -digest.spans):
        key = (re.sub(r"(\.gz|\.zst|\.tmp)+$", "", str(digest.source.name)), digest.start)
        if fullest.setdefault(key, digest) is not digest:
            remarks.append((digest.source, f"skipped, it is a copy of {fullest[key].source.name.name}"))
    kept = set(fullest.values())
    return [digest for digest in digests if digest in kept]


def _assign_ranks(digests: list[Digest], run: RunFacts | None) -> None:
    stated = [_stated_rank(digest, run) for digest in digests]
    taken = {(digest.origin.format, rank) for digest, rank in zip(digests, stated, strict=True)}
    by_worker: dict[tuple[str, str], int] = {}
    for digest, rank in zip(digests, stated, strict=True):
        kind = digest.origin.format
        if rank is None:
            worker = kind, _worker_name(digest)
            if worker not in by_worker:
                by_worker[worker] = next(free for free in count() if (kind, free) not in taken)
                taken.add((kind, by_worker[worker]))
            rank = by_worker[worker]
            if len(digests) > 1:
                digest.notes.append(f"it states no rank, and is shown as rank {rank}")
        digest.rank = rank
        digest.host = digest.source.host or (run and run.host_of(rank)) or digest.origin.host


def _stated_rank(digest: Digest, run: RunFacts | None) -> int | None:
    name = digest.source.name
    if digest.origin.rank is not None:
        return digest.origin.rank
    if found := _RANK_IN_NAME.findall(str(name)):
        return int(found[-1])
    host = run and run.host_named(digest.source.host)
    ranks = host.ranks if host else ()
    if (
        digest.origin.format == "byteps"
        and name.parent.name.isdecimal()
        and len(ranks) > int(name.parent.name)
    ):
        return ranks[int(name.parent.name)]
    return None


def _worker_name(digest: Digest) -> str:
    """What the files of one process have in common: `<worker>.<time>.pt.trace.json`, one for each cycle."""
    name = digest.source.name
    if digest.origin.format == "jax":
        return re.sub(r"plugins/profile/[^/]+/", "", str(name))
    return _TIME_AND_SUFFIX.sub("", str(name), count=1)


def _by_remark(remarks: list[tuple[Source, str]]) -> list[str]:
    """Files with the same thing wrong share a line."""
    files = defaultdict(list)
    for source, remark in remarks:
        files[remark].append(str(source.name))
    lines = []
    for remark, names in files.items():
        more = f" and {len(names) - NAMES_IN_A_NOTE} more" if len(names) > NAMES_IN_A_NOTE else ""
        lines.append(f"{', '.join(names[:NAMES_IN_A_NOTE])}{more}: {remark}")
    return lines


def coverage_notes(digests: list[Digest]) -> list[str]:
    """What the user should know about which ranks the files stand for."""
    files = Counter(digest.rank for digest in digests)
    sizes = sorted({digest.origin.world_size for digest in digests if digest.origin.world_size})
    notes = []
    if len(sizes) > 1:
        notes.append(f"the files are from different jobs, of {' and '.join(map(str, sizes))} ranks")
    elif sizes and len(files) < sizes[0] and digests[0].origin.format != "horovod":
        notes.append(f"there are traces of {len(files)} of the job's {sizes[0]} ranks")
    if several := sum(number > 1 for number in files.values()):
        notes.append(f"ranks with several files, whose figures cover them all: {several}")
    if unlaunched := sum(digest.unlaunched for digest in digests):
        notes.append(
            f"{unlaunched:,} GPU events were launched before the recording began; "
            "they count in the steps, but not in the totals or the kernel table"
        )
    return notes
