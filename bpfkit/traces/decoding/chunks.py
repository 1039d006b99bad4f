"""A plain, gzip or zstd file as valid UTF-8, a chunk at a time and as far as it can be read."""

import codecs
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from isal import isal_zlib

from bpfkit.traces.decoding.inflation import Allowance

CHUNK = 1 << 18  # Small enough that a piece and its decoded events stay in the CPU's cache.
GZIP_MAGIC = b"\x1f\x8b"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
GZIP_WINDOW = 31


@dataclass
class Damage:
    """What was wrong with a file, filled in while it is read."""

    garbled: bool = False
    bad_text: bool = False
    unclosed: bool = False
    trailing_events: bool = False
    repaired: int = 0
    lost: int = 0

    def notes(self) -> list[str]:
        notes = []
        if self.garbled:
            notes.append("its compressed data is damaged; what follows the damage is lost")
        elif self.unclosed:
            notes.append("it is cut short; what follows the cut is lost")
        if self.bad_text:
            notes.append("bytes that are not UTF-8 were replaced")
        if self.trailing_events:
            notes.append("events after the end of its event list were left out")
        if self.repaired:
            notes.append(f"malformed events that were repaired: {self.repaired:,}")
        if self.lost:
            notes.append(f"unreadable events that were left out: {self.lost:,}")
        return notes


def read_chunks(path: Path, damage: Damage) -> Iterator[bytes]:
    text = codecs.getincrementaldecoder("utf-8")(errors="replace")
    allowance = Allowance(path)
    for chunk in _decompressed(path, damage):
        allowance.spend(len(chunk))
        if chunk.isascii() and not text.getstate()[0]:
            yield chunk
        else:
            decoded = text.decode(chunk)
            damage.bad_text |= "\ufffd" in decoded
            yield decoded.encode()


def _decompressed(path: Path, damage: Damage) -> Iterator[bytes]:
    with path.open("rb") as file:
        magic = file.read(len(ZSTD_MAGIC))
        file.seek(0)
        if magic.startswith(GZIP_MAGIC):
            yield from _gunzip(file, damage)
        elif magic == ZSTD_MAGIC:
            yield from _unzstd(file, damage)
        else:
            yield from iter(partial(file.read, CHUNK), b"")


def _gunzip(file: BinaryIO, damage: Damage) -> Iterator[bytes]:
    given = 0
    try:
        for chunk in _inflate(file, isal_zlib.decompressobj, CHUNK // 16):
            given += len(chunk)
            yield chunk
        return
    except isal_zlib.error:  # type: ignore[misc]  # isal types the class as an instance.
        damage.garbled = True
    # The call that failed took its output with it. Small sips get close to the damage.
    file.seek(0)
    try:
        for chunk in _inflate(file, zlib.decompressobj, 64):
            if len(chunk) > given:
                yield chunk[given:]
            given = max(0, given - len(chunk))
    except zlib.error:
        return


def _inflate(file: BinaryIO, new_inflater: Callable[[int], Any], sip: int) -> Iterator[bytes]:
    inflater = new_inflater(GZIP_WINDOW)
    pending = b""
    while True:
        data = pending or file.read(sip)
        chunk = inflater.decompress(data, CHUNK)
        if chunk:
            yield chunk
        elif not data:
            return
        pending = inflater.unconsumed_tail
        if inflater.eof:
            pending = inflater.unused_data
            inflater = new_inflater(GZIP_WINDOW)


def _unzstd(file: BinaryIO, damage: Damage) -> Iterator[bytes]:
    import zstandard

    reader = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
    try:
        yield from iter(partial(reader.read, CHUNK), b"")
    except zstandard.ZstdError:
        damage.garbled = True
