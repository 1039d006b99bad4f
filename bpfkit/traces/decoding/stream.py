"""Decodes the event list of a Chrome-format trace piece by piece, in bounded memory and past damage."""

import codecs
import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from bpfkit.traces.decoding.chunks import CHUNK, Damage, read_chunks
from bpfkit.traces.decoding.repair import mend, parse_leniently

E = TypeVar("E")

LONGEST_HEADER = 16 << 20
LONGEST_EVENT = 8 << 20
LOOKAHEAD = 1 << 15
CUTS_TO_TRY = 3
UNDECODABLE = (msgspec.DecodeError, UnicodeError, RecursionError)

_BARE_LIST = re.compile(rb"\s*\[(?=\s*\{)")
_NAMED_LIST = re.compile(rb'"traceEvents"\s*:\s*\[')
_SEAM = re.compile(rb"\}\s*,\s*\{")
_TEXT_SEAM = re.compile(r"\}(?=\s*,\s*\{)")
_GAP = re.compile(r"[\s,]*")


class NotATrace(Exception):
    """The file holds nothing to analyse. The message says why."""


class EventStream(Generic[E]):
    """Iterates over lists of events. `field` and `damage` are complete once it is exhausted."""

    def __init__(self, path: Path, event_type: type[E]) -> None:
        self.damage = Damage()
        self._chunks = read_chunks(path, self.damage)
        self._one = msgspec.json.Decoder(event_type, strict=False)
        self._many = msgspec.json.Decoder(list[event_type], strict=False)  # type: ignore[valid-type]
        self._closed = False
        self._around, self._buffer = self._find_list()

    def field(self, key: str) -> Any:
        """Read a value from before or after the events, even if its neighbours are malformed."""
        found = re.search(rf'"{key}"\s*:\s*', self._around)
        try:
            return json.JSONDecoder(strict=False).raw_decode(self._around, found.end())[0] if found else None
        except (ValueError, RecursionError):
            return None

    def __iter__(self) -> Iterator[list[E]]:
        while not self._closed:
            exhausted = not self._fill()
            events = self._decode_whole_events() or self._salvage(exhausted=False)
            if exhausted and not self._closed:
                events += self._salvage(exhausted=True)
            yield events
            if exhausted and not self._closed:
                self.damage.unclosed = True
                return
        while len(self._buffer) < LONGEST_HEADER and self._fill():
            pass
        self._around += self._buffer.decode(errors="replace")
        self.damage.trailing_events = b'"ph"' in self._buffer

    def _find_list(self) -> tuple[str, bytes]:
        self._buffer = b""
        while len(self._buffer) < LONGEST_HEADER and self._fill():
            head = self._buffer.removeprefix(codecs.BOM_UTF8)
            if opening := _BARE_LIST.match(head):
                return "", head[opening.end() :]
            if not head.lstrip().startswith(b"{"):
                break
            if opening := _NAMED_LIST.search(head):
                return head[: opening.start()].decode(), head[opening.end() :]
        if self.damage.garbled:
            raise NotATrace("its compressed data is damaged before the first event")
        raise NotATrace("it holds no trace events" if self._buffer.strip() else "it is empty")

    def _fill(self) -> bool:
        """Add about a chunk to the buffer. False at the end of the file."""
        parts = [self._buffer]
        size = 0
        for chunk in self._chunks:
            parts.append(chunk)
            size += len(chunk)
            if size >= CHUNK // 2:
                break
        self._buffer = b"".join(parts)
        return size > 0

    def _decode_whole_events(self) -> list[E]:
        """Decode at once all that precedes the last `},{`. That fails if the cut lies inside an event."""
        for seam in islice(_seams_from_the_end(self._buffer), CUTS_TO_TRY):
            try:
                events: list[E] = self._many.decode(
                    b"".join((b"[", memoryview(self._buffer)[: seam.start() + 1], b"]"))
                )
            except UNDECODABLE:
                continue
            self._buffer = self._buffer[seam.end() - 1 :]
            return events
        return []

    def _salvage(self, *, exhausted: bool) -> list[E]:
        """Decode event by event: the slow path, for damaged pieces and for the end of the list."""
        text = self._buffer.decode()
        events = []
        position = _skip_gap(text, 0)
        while position < len(text) and not self._closed:
            if text[position] == "]":
                self._closed = True
                break
            seam = _TEXT_SEAM.search(text, position)
            end = seam.end() if seam else len(text)
            if not exhausted and end + LOOKAHEAD > len(text) and len(text) - position < LONGEST_EVENT:
                break
            try:
                events.append(self._one.decode(text[position:end]))
            except UNDECODABLE:
                event, end = self._recover(text, position, end)
                if event is not None:
                    events.append(event)
            position = _skip_gap(text, end)
        self._buffer = text[position:].encode()
        return events

    def _recover(self, text: str, start: int, seam: int) -> tuple[E | None, int]:
        """Recover the event at `start`, if it can be had, and say where to go on."""
        if parsed := parse_leniently(text[start : seam + LOOKAHEAD]):
            fields, end = parsed[0], start + parsed[1]
            try:
                return self._one.decode(text[start:end]), end
            except UNDECODABLE:
                return self._rebuild(fields), end
        if mended := mend(text[start:seam]):
            return self._rebuild(mended[0]), max(start + 1, seam - len(mended[1]))
        self.damage.lost += max(1, text.count('"ph"', start, seam))
        return None, seam

    def _rebuild(self, fields: dict[str, Any]) -> E | None:
        present = {key: value for key, value in fields.items() if value is not None}
        try:
            event = self._one.decode(msgspec.json.encode(present))
        except (*UNDECODABLE, OverflowError):
            self.damage.lost += 1
            return None
        self.damage.repaired += 1
        return event


def _skip_gap(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def _seams_from_the_end(buffer: bytes) -> Iterator[re.Match[bytes]]:
    position = len(buffer)
    while (position := buffer.rfind(b"}", 0, position)) >= 0:
        if seam := _SEAM.match(buffer, position):
            yield seam
