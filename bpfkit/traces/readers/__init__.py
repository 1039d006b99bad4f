"""The trace readers. Each module here reads one profiler's files, and its name is that format's name.

A reader is chosen by what a file holds, never by the file's name. tests/toys/reader.py is a small example.
"""

import re
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath

from bpfkit.common.registry import Registered, Registry
from bpfkit.traces.decoding.events import ChromeEvent, Event, events_of_spans
from bpfkit.traces.decoding.stream import EventStream, NotATrace
from bpfkit.traces.spans import Trace

HEAD_BYTES = 4096
MERGED_KEY = "bpfkitMerge"  # Marks the output of `bpfkit merge`.

# Kernels and operators whose names match one of these count as communication.
CommPatterns = Sequence[re.Pattern[str]]

_TIME_AND_SUFFIX = re.compile(r"(\.\d{10,})?(\.pt)?(\.trace)?(\.json)?(\.gz|\.zst)?(\.tmp)?$")


class Head:
    """The beginning of a file, read once for all the readers that look at it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("rb") as file:
            self.start = file.read(HEAD_BYTES)  # As it is on disk, so perhaps compressed.

    @cached_property
    def events(self) -> list[Event]:
        """The first events, if the file is Chrome's JSON. Otherwise there are none."""
        if isinstance(self._stream, NotATrace):
            return []
        return next((piece for piece in self._stream if piece), [])

    def has_field(self, key: str) -> bool:
        """Tell whether the file is Chrome's JSON, with this key before its events."""
        return isinstance(self._stream, EventStream) and self._stream.field(key) is not None

    def why_no_events(self) -> str:
        if isinstance(self._stream, NotATrace):
            return str(self._stream)
        return "; ".join(["it holds no events", *self._stream.damage.notes()])

    @cached_property
    def _stream(self) -> EventStream[Event] | NotATrace:
        try:
            return EventStream(self._path, Event)
        except NotATrace as reason:
            return reason


class Reader(Registered):
    """Reads one profiler's files into the table of spans, from which every figure is worked out.

    `order` ranks the formats by how much they say. Of a job that two profilers recorded, the report uses the
    one with the lower order. A file that two readers recognise goes to the other, narrower one.
    """

    records_compute = True  # If not, only the figures about communication are given.
    one_file_for_all_ranks = False  # If so, no rank is missed for having no file.
    process_per_tensor = False  # If so, `merge` makes threads of the file's processes.

    @property
    @abstractmethod
    def title(self) -> str:
        """The profiler's name, as help and messages give it."""

    @abstractmethod
    def recognises(self, path: Path, head: Head) -> bool:
        """Tell whether a file is in this format.

        Of an archive's member, `path` may hold only the head: the rest is unpacked if the answer is yes.
        """

    @abstractmethod
    def read(self, path: Path, comm: CommPatterns) -> Trace:
        """Read a file that was recognised. Raise NotATrace, with the reason, if it holds nothing of use."""

    def processes(self, path: Path) -> Sequence[int]:
        """List the processes of a file that may hold several ranks, in the order of their ranks."""
        return [0]

    def read_process(self, path: Path, process: int, comm: CommPatterns) -> Trace:
        """Read one of `processes`."""
        return self.read(path, comm)

    def why_unreadable(self, path: Path, head: Head) -> str | None:
        """Say what to do with a file that no reader recognises, if it is this profiler's in another form."""
        return None

    def chrome_events(self, path: Path, trace: Trace) -> Iterable[list[ChromeEvent]]:
        """Give the events for `merge`, piece by piece, in microseconds after `trace.origin.base_ns`.

        By default these are the spans of `trace`, which `read` made of the same file.
        """
        return events_of_spans(trace)

    def is_python_call(self, event: ChromeEvent) -> bool:
        """Tell whether `merge --no-python` leaves an event out."""
        return False

    def local_rank(self, name: PurePosixPath) -> int | None:
        """Find which of its host's ranks wrote a file, if the file's name says so."""
        return None

    def writer(self, name: PurePosixPath) -> str:
        """Reduce a file's name to what all files of one process share, as each cycle may have its own."""
        return _TIME_AND_SUFFIX.sub("", str(name), count=1)

    def repeats_a_trace(self, name: PurePosixPath, names: Sequence[PurePosixPath]) -> bool:
        """Tell whether a file is only another form of a trace among `names`, so is skipped with no note."""
        return False


READERS = Registry[Reader](__name__)


def reader_for(path: Path) -> Reader:
    """Find the reader of a file, or raise NotATrace with the reason that there is none."""
    head = Head(path)
    if head.has_field(MERGED_KEY):
        raise NotATrace("it is the output of `bpfkit merge`")
    for reader in reversed(list(READERS)):
        if reader.recognises(path, head):
            return reader
    for reader in READERS:
        if advice := reader.why_unreadable(path, head):
            raise NotATrace(advice)
    raise NotATrace(f"it is not from {known_profilers()}" if head.events else head.why_no_events())


def known_profilers() -> str:
    """Name the profilers that have a reader, as in `a, b or c`."""
    *others, last = (reader.title for reader in READERS)
    return f"{', '.join(others)} or {last}"
