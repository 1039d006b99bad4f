"""Brings a run's files back from all hosts at once, and removes them there when asked."""

import gzip
import io
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, cast

import msgspec

from bpfkit.common.format import counted, first_few, format_size
from bpfkit.common.full_disk import is_full, when_there_is_room
from bpfkit.config.host import Host
from bpfkit.config.job import Collect
from bpfkit.errors import Problem
from bpfkit.host.archive import list_files, send_files
from bpfkit.host.jobs.stop import clean_job
from bpfkit.protocol.files import Fetched, FileListing, FolderRequest, SendRequest
from bpfkit.protocol.hosts import Outcome
from bpfkit.protocol.jobs import RunRequest
from bpfkit.records.run import Run
from bpfkit.remote.cluster import Cluster
from bpfkit.remote.replies import Replies
from bpfkit.remote.wire import unpack
from bpfkit.runs.listener import SILENT, Advance, Listener, Task
from bpfkit.storage import replacing


def patterns_of(run: Run) -> Collect:
    return msgspec.convert(run.record["job"]["collect"], Collect)


def collect(
    cluster: Cluster, run: Run, patterns: Collect, listener: Listener = SILENT, *, dry_run: bool = False
) -> Replies[Fetched]:
    """Fetch the files that are missing here, and tell how much came from each host."""
    return fetch(cluster, FolderRequest(run=run.id), run.path / "hosts", patterns, listener, dry_run=dry_run)


def fetch(
    cluster: Cluster,
    source: FolderRequest,
    destination: Path,
    patterns: Collect,
    listener: Listener,
    *,
    dry_run: bool = False,
) -> Replies[Fetched]:
    """Fetch one of a run's folders from each host, into a folder of the host's name under `destination`."""
    listed = cluster.ask(list_files, source)
    listener.relay({name: {"notes": _remarks(listing)} for name, listing in listed.ok.items()})
    missing = {
        name: unpack.missing_files(destination / name, listing["files"], patterns.include, patterns.exclude)
        for name, listing in listed.ok.items()
    }
    amounts = {name: unpack.amount_of(files) for name, files in missing.items()}
    total = unpack.amount_of([file for files in missing.values() for file in files])
    if dry_run or not total["files"]:
        return Replies(amounts).with_failures(listed.failed)

    def fetch_what_is_missing(host: Host, advance: Advance) -> None:
        folder, compression = destination / host.name, listed.ok[host.name]["compression"]
        unpack.drop_abandoned_drafts(folder)
        files = unpack.missing_files(folder, missing[host.name])
        if host.shares_dir:
            files = unpack.take_directly(listed.ok[host.name], files, folder, advance)
        for batch in unpack.batches(files):
            request: SendRequest = {**source, "files": batch, "compression": compression}
            with closing(cluster.download(host, send_files, request)) as pieces:
                _receive(pieces, compression, folder, advance)

    def fetch_from(host: Host, advance: Advance) -> Fetched:
        try:
            when_there_is_room(lambda: fetch_what_is_missing(host, advance))
        except OSError as error:
            fix = "make room, and collect again" if is_full(error) else "collect again"
            raise Problem(f"could not write to {destination / host.name}: {error.strerror}", fix) from None
        return amounts[host.name]

    label = f"collecting {counted(total['files'], 'file')}, {format_size(total['bytes'])}"
    with listener.progress(Task(label, total["bytes"], in_bytes=True)) as advance:
        fetched = cluster.subset(listed.ok).each(lambda host: fetch_from(host, advance))
    return fetched.with_failures(listed.failed)


def _remarks(listing: FileListing) -> list[str]:
    if not listing["present"]:
        return ["the run has no files here (any more)"]
    remarks = {
        "left out {}: not a plain file": listing["skipped"],
        "left out {}: you may not read it": listing["unreadable"],
        "the job wrote {} outside $BPFKIT_OUT, so that stays on the host": listing["written_beside_the_code"],
    }
    return [remark.format(first_few(names, 1)) for remark, names in remarks.items() if names]


class _Joined(io.RawIOBase):
    """Pieces of data, read as one file."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._rest = pieces, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._pieces, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


def _receive(pieces: Iterator[bytes], compression: str, folder: Path, advance: Advance) -> None:
    import zstandard

    packed = io.BufferedReader(_Joined(pieces))
    try:
        with zstandard.open(packed, closefd=False) if compression == "zstd" else gzip.open(packed) as stream:
            unpack.unpack(cast(io.BufferedIOBase, stream), folder, advance)
            packed.read()  # up to the host's word that it packed everything
    except (zstandard.ZstdError, zlib.error, gzip.BadGzipFile, EOFError, tarfile.TarError) as error:
        raise Problem(f"the files arrived damaged ({error})", "collect again") from None


def write_archive(run: Run) -> Path:
    """Pack the run into a .tar.zst beside its folder. That replaces an earlier one, and loses nothing."""
    import zstandard

    path = run.path.with_name(f"{run.path.name}.tar.zst")
    packer = zstandard.ZstdCompressor(level=3, threads=-1, write_checksum=True)
    with (
        replacing(path) as draft,
        zstandard.open(draft, "wb", cctx=packer) as packed,
        tarfile.open(fileobj=packed, mode="w|") as tar,
    ):
        tar.add(run.path, run.path.name)
    return path


def clean(cluster: Cluster, run: Run, *, force: bool = False, dry_run: bool = False) -> Replies[Outcome]:
    """Remove the run from each host whose files are all here; when forced, from the others too."""

    def clean_host(host: Host) -> Outcome:
        if not force:
            listing = cluster.call(host, list_files, FolderRequest(run=run.id))
            _refuse_if_files_would_be_lost(listing, run.path / "hosts" / host.name)
        return cluster.call(host, clean_job, RunRequest(run=run.id, dry_run=dry_run))

    return cluster.each(clean_host)


def _refuse_if_files_would_be_lost(listing: FileListing, collected: Path) -> None:
    if left := [name for name, _, _ in unpack.missing_files(collected, listing["files"])]:
        raise Problem(
            f"{first_few(left, 1)} have not been collected", "run `bpfkit collect`, or pass --force"
        )
    if left := listing["written_beside_the_code"] + listing["unreadable"]:
        raise Problem(f"{first_few(left, 1)} would be lost", "move that elsewhere, or pass --force")
