"""What the readers of Chrome's JSON format share."""

from abc import abstractmethod
from collections.abc import Iterable
from pathlib import Path

from bpfkit.traces.decoding.events import ChromeEvent, Event
from bpfkit.traces.decoding.stream import EventStream
from bpfkit.traces.readers import CommPatterns, Reader
from bpfkit.traces.spans import Trace


class ChromeReader(Reader):
    """Streams the file past any damage, which becomes notes. `merge` gets the file's own events."""

    @abstractmethod
    def read_events(self, stream: EventStream[Event], comm: CommPatterns) -> Trace:
        """Build the table from all of a file's events."""

    def read(self, path: Path, comm: CommPatterns) -> Trace:
        stream = EventStream(path, Event)
        trace = self.read_events(stream, comm)
        trace.notes = stream.damage.notes() + trace.notes
        return trace

    def chrome_events(self, path: Path, trace: Trace) -> Iterable[list[ChromeEvent]]:
        return EventStream(path, ChromeEvent)
