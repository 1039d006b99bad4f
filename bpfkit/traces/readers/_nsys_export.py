"""Opens an sqlite export of Nsight Systems, and gives the rows of one process.

An export also holds the job's environment and output, and the host's process list. Nothing here selects them.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from bpfkit.traces.decoding.stream import NotATrace
from bpfkit.traces.spans import Track

KERNELS = "CUPTI_ACTIVITY_KIND_KERNEL"
GRAPHS = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE"
COPIES = "CUPTI_ACTIVITY_KIND_MEMCPY"
FILLS = "CUPTI_ACTIVITY_KIND_MEMSET"
CALLS = "CUPTI_ACTIVITY_KIND_RUNTIME"
SYNCS = "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION"
EVENTS = "CUPTI_ACTIVITY_KIND_CUDA_EVENT"
RANGES = "NVTX_EVENTS"
# A global id has the process in bits 24 to 47, and the thread below them.
THREAD = "globalTid & 0xFFFFFF"
_PROCESS = "({} >> 24) & 0xFFFFFF"

Rows = Iterator[tuple[Any, ...]]


def stream_track(device: int, stream: int) -> Track:
    return f"GPU {device}", f"stream {stream}"


class Export:
    """Tables exist only if they have rows, and columns come and go between versions."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._tables = {
            name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        }
        if "StringIds" not in self._tables:
            raise NotATrace("it is an sqlite database, but not an export of Nsight Systems")
        self.string = cache(self._string)

    def select(self, table: str, columns: str, rest: str = "", *values: object) -> Rows:
        if table not in self._tables:
            return iter(())
        return self._database.execute(f"SELECT {columns} FROM {table} {rest}", values)

    def optional(self, table: str, column: str) -> str:
        """Name a column for `select`, or NULL if this version lacks it."""
        columns = {row[1] for row in self._database.execute(f"PRAGMA table_info({table})")}
        return column if column in columns else "NULL"

    def in_order_of_calls(self, table: str, process: int, columns: str) -> Rows:
        """Give the correlation id and more columns of a process's rows."""
        rest = f"WHERE {_PROCESS.format('globalPid')} = ? AND correlationId > 0 ORDER BY correlationId"
        return self.select(table, f"correlationId, {columns}", rest, process)

    def spans(self, table: str, process: int, columns: str, condition: str = "1") -> Rows:
        """Give the start, the end and more columns of a process's rows. A row with no end is no span."""
        owner = _PROCESS.format("globalTid" if table in (CALLS, RANGES) else "globalPid")
        rest = f"WHERE {owner} = ? AND end IS NOT NULL AND {condition} ORDER BY start, end DESC"
        return self.select(table, f"start, end, {columns}", rest, process)

    def count_without_end(self, table: str, process: int) -> int:
        """Count a process's work on the GPU that `spans` leaves out."""
        rest = f"WHERE {_PROCESS.format('globalPid')} = ? AND end IS NULL"
        return int(next(self.select(table, "count(*)", rest, process), (0,))[0])

    def processes(self) -> list[int]:
        """List the processes that ran kernels, in the order of the GPUs on which they ran most."""
        columns = f"count(*), {_PROCESS.format('globalPid')}, deviceId"
        counts = [row for table in (KERNELS, GRAPHS) for row in self.select(table, columns, "GROUP BY 2, 3")]
        devices = {process: device for _, process, device in sorted(counts)}
        return sorted(devices, key=lambda process: (devices[process], process))

    def began_ns(self) -> int:
        """Give the session's start in Unix time, or 0 if the export does not say."""
        (began,) = next(self.select("TARGET_INFO_SESSION_START_TIME", "utcEpochNs"), (0,))
        return began if isinstance(began, int) and 0 <= began < 4 * 10**18 else 0

    def host(self) -> str | None:
        (name,) = next(self.select("TARGET_INFO_SYSTEM_ENV", "value", "WHERE name = 'Hostname'"), (None,))
        return name if isinstance(name, str) and name.isprintable() else None

    def _string(self, number: int | None) -> str:
        (value,) = next(self.select("StringIds", "value", "WHERE id = ?", number), ("unnamed",))
        return str(value)


@contextmanager
def open_export(path: Path) -> Iterator[Export]:
    """Open an export without writing beside it. Damage refuses it whole, as a lost table would mislead."""
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro&immutable=1", uri=True)) as database:
            database.text_factory = lambda text: text.decode(errors="replace")
            yield Export(database)
    # sqlite lets a column hold any type, so a wrong one shows only when the value is used.
    except (sqlite3.DatabaseError, TypeError, ValueError, OverflowError) as error:
        raise NotATrace(
            f"it is a damaged or unfinished sqlite file ({error}); export it again from its .nsys-rep"
        ) from None
