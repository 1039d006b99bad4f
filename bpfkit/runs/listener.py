"""How work in progress tells whoever is waiting. This one tells nobody; the command line's prints."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from bpfkit.errors import fold
from bpfkit.host.base import Json


class Listener:
    def note(self, text: str) -> None:
        pass

    def log(self, host: str, name: str, text: str) -> None:
        """More of one of the job's log files."""

    @contextmanager
    def progress(
        self, label: str, total: int | None = None, unit: str = ""
    ) -> Iterator[Callable[[int], None]]:
        """Yields a function that adds to what is done; any thread may call it."""
        yield lambda count: None

    def relay(self, replies: Mapping[str, Json]) -> None:
        """Pass on the hosts' notes, those that agree as one."""
        pairs = [(host, text) for host, reply in replies.items() for text in reply.get("notes", [])]
        for line in fold(pairs):
            self.note(line)


SILENT = Listener()
