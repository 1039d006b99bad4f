"""Files of JSON lines that one process adds to while another reads them."""

from __future__ import annotations

import contextlib
import json
import os
import threading
from collections import deque
from pathlib import Path

from bpfkit.job.writing import wait_for_room

_MOST_WAITING_BYTES = 32 << 20
_PIECE_BYTES = 1 << 20


class Journal:
    """Adds lines in order, and never leaves a gap. What a full disk refuses waits in memory.

    While the file lacks its last lines, an empty file that ends in `.unwritten` stands beside it.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._marker = Path(f"{path}.{os.getpid()}.unwritten")
        self._file: int | None = None
        self._waiting: deque[bytes] = deque()
        self._waiting_bytes = 0
        self._is_behind = False
        self._has_given_up = False
        self._writing = threading.Lock()

    def add(self, entry: object) -> None:
        self._has_given_up |= self._is_behind and self._waiting_bytes > _MOST_WAITING_BYTES
        if not self._has_given_up:
            line = json.dumps(entry).encode() + b"\n"
            self._waiting.append(line)
            self._waiting_bytes += len(line)
        self.flush()

    def flush(self) -> None:
        # Waiting for the lock would hang a signal handler that prints. Its holder writes our line too.
        while self._waiting and self._writing.acquire(blocking=False):
            try:
                self._write_first()
            except OSError:
                self._is_behind = True
                with contextlib.suppress(OSError):
                    self._marker.touch()
                return
            finally:
                self._writing.release()
        if self._is_behind and not self._waiting and not self._has_given_up:
            self._is_behind = False
            with contextlib.suppress(OSError):
                self._marker.unlink()

    def finish(self) -> None:
        """Flush for the last time, which waits for a full disk."""
        self.flush()
        if self._waiting and self._is_behind:
            wait_for_room(self._path)
            self.flush()

    def _write_first(self) -> None:
        if not self._waiting:
            return
        if self._file is None:
            self._file = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        written = os.write(self._file, self._waiting[0])
        if written < len(self._waiting[0]):
            os.ftruncate(self._file, os.fstat(self._file).st_size - written)
            raise OSError("the disk is full")
        self._waiting_bytes -= len(self._waiting.popleft())


class Tail:
    """Reads what has been added to a file, a piece at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.offset = 0

    def size(self) -> int:
        try:
            return self.path.stat().st_size
        except OSError:
            return 0

    def read(self, up_to: int) -> bytes:
        with contextlib.suppress(OSError), self.path.open("rb") as file:
            file.seek(self.offset)
            data = file.read(max(min(up_to - self.offset, _PIECE_BYTES), 0))
            self.offset += len(data)
            return data
        return b""

    def read_lines(self) -> list[bytes]:
        """Read whole lines only. The list is empty once there are no more."""
        with contextlib.suppress(OSError), self.path.open("rb") as file:
            file.seek(self.offset)
            lines = []
            while file.tell() < self.offset + _PIECE_BYTES and (line := file.readline()).endswith(b"\n"):
                lines.append(line)
            self.offset += sum(map(len, lines))
            return lines
        return []
