"""Brings a run's files back from all hosts at once, and removes them there when asked."""

import errno
import gzip
import io
import tarfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, cast

import msgspec

from bpfkit.common.format import format_size
from bpfkit.config.host import Host
from bpfkit.config.job import Collect
from bpfkit.host.base import Json, Problem
from bpfkit.remote.cluster import Cluster, request_for
from bpfkit.remote.replies import Replies
from bpfkit.remote.session import HostProblem
from bpfkit.remote.wire import unpack
from bpfkit.runs.listener import SILENT, Listener
from bpfkit.runs.run import Run


def patterns_of(run: Run) -> Collect:
    return msgspec.convert(run.record["job"].get("collect", {}), Collect)


def collect(
    cluster: Cluster, run: Run, patterns: Collect, listener: Listener = SILENT, *, dry_run: bool = False
) -> Replies[Json]:
    """Fetches only what is missing here. Each host's reply has the `files` and `bytes` that came from it."""
    return fetch(
        cluster, {"run": run.id}, lambda name: run.path / "hosts" / name, patterns, listener, dry_run=dry_run
    )


def fetch(
    cluster: Cluster,
    source: Json,
    folder_of: Callable[[str], Path],
    patterns: Collect,
    listener: Listener,
    *,
    dry_run: bool = False,
) -> Replies[Json]:
    """`source` names the `run`, and with `checkpoint` its checkpoint folder in place of its output."""
    listed = cluster.ask("list_files", source)
    listener.relay({name: {"notes": _remarks(listing)} for name, listing in listed.ok.items()})
    missing = {name: _missing(folder_of(name), listing, patterns) for name, listing in listed.ok.items()}
    sizes = {
        name: {"files": len(files), "bytes": sum(f[1] for f in files)} for name, files in missing.items()
    }
    count, total = (sum(size[key] for size in sizes.values()) for key in ("files", "bytes"))
    if dry_run or not count:
        return Replies({**sizes, **listed.failed})

    def fetch_from(host: Host, advance: Callable[[int], None]) -> Json:
        request = {**source, "compression": listed.ok[host.name]["compression"]}
        unpack.drop_abandoned_drafts(folder_of(host.name))
        for batch in unpack.batches(missing[host.name]):
            pieces = cluster.session(host).download(
                "send_files", request_for(host, {**request, "files": batch})
            )
            with closing(pieces):
                _receive(pieces, request["compression"], folder_of(host.name), advance)
        return sizes[host.name]

    with listener.progress(f"collecting {count} files, {format_size(total)}", total, "bytes") as advance:
        fetched = cluster.subset(listed.ok).each(lambda host: fetch_from(host, advance))
    return Replies({**fetched.ok, **fetched.failed, **listed.failed})


def _missing(folder: Path, listing: Json, patterns: Collect) -> list[Sequence[Any]]:
    wanted = (
        file for file in listing["files"] if unpack.is_selected(file[0], patterns.include, patterns.exclude)
    )
    return [file for file in wanted if unpack.is_missing(folder, file)]


def _remarks(listing: Json) -> list[str]:
    if not listing["present"]:
        return ["the run has no files here (any more)"]
    remarks = {
        "left out {}: not a plain file": listing["skipped"],
        "left out {}: you may not read it": listing["unreadable"],
        "the job wrote {} outside $BPFKIT_OUT, so that stays on the host": listing["written_beside_the_code"],
    }
    return [remark.format(_some(names)) for remark, names in remarks.items() if names]


def _some(names: list[str]) -> str:
    return names[0] + (f" and {len(names) - 1} more" if len(names) > 1 else "")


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


def _receive(pieces: Iterator[bytes], compression: str, folder: Path, advance: Callable[[int], None]) -> None:
    import zstandard

    packed = io.BufferedReader(_Joined(pieces))
    try:
        with zstandard.open(packed, closefd=False) if compression == "zstd" else gzip.open(packed) as stream:
            unpack.unpack(cast(io.BufferedIOBase, stream), folder, advance)
            packed.read()  # up to the host's word that it packed everything
    except (zstandard.ZstdError, zlib.error, gzip.BadGzipFile, EOFError, tarfile.TarError) as error:
        raise HostProblem(f"the files arrived damaged ({error}); collect again") from None
    except Problem as problem:
        raise HostProblem(str(problem)) from None
    except OSError as error:
        advice = (
            "make room, and collect again" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "collect again"
        )
        raise HostProblem(f"could not write to {folder}: {error.strerror}; {advice}") from None


def write_archive(run: Run) -> Path:
    """One .tar.zst beside the run's folder. It replaces an earlier one, whose files the folder still has."""
    import zstandard

    path = run.path.with_name(f"{run.path.name}.tar.zst")
    draft = path.with_name(f".{path.name}.part")
    packer = zstandard.ZstdCompressor(level=3, threads=-1, write_checksum=True)
    try:
        with (
            zstandard.open(draft, "wb", cctx=packer) as packed,
            tarfile.open(fileobj=packed, mode="w|") as tar,
        ):
            tar.add(run.path, run.path.name)
        return draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def clean(cluster: Cluster, run: Run, *, force: bool = False, dry_run: bool = False) -> Replies[Json]:
    """Removes the run from each host whose files are all here; when forced, from the others too."""

    def clean_host(host: Host) -> Json:
        session, request = cluster.session(host), request_for(host, {"run": run.id, "dry_run": dry_run})
        listing = session.call("list_files", request)
        left = [file[0] for file in _missing(run.path / "hosts" / host.name, listing, Collect())]
        if left and not force:
            raise HostProblem(f"{_some(left)} have not been collected; run `bpfkit collect`, or pass --force")
        left = listing["written_beside_the_code"] + listing["unreadable"]
        if left and not force:
            raise HostProblem(f"{_some(left)} would be lost; move that elsewhere, or pass --force")
        return session.call("clean_job", request)

    return cluster.each(clean_host)
