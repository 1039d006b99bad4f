"""How work in progress tells whoever is waiting. This one tells nobody; the command line's prints."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple, cast

from bpfkit.errors import fold

Advance = Callable[[int], None]  # adds to what is done; any thread may call it


class Task(NamedTuple):
    label: str
    total: int | None = None
    in_bytes: bool = False
    may_take_minutes: bool = False


class Listener:
    def note(self, text: str) -> None:
        pass

    def news(self, line: str) -> None:
        """Hear of one of the run's events or restarts."""
        self.note(line)

    def log(self, host: str, name: str, text: str) -> None:
        """Take more of one of the job's log files."""

    def step(self, done: int, total: int | None) -> None:
        """Hear how many steps the job's slowest host has taken."""

    @contextmanager
    def progress(self, task: Task) -> Iterator[Advance]:
        yield lambda count: None

    def relay(self, replies: Mapping[str, Mapping[str, object]]) -> None:
        """Pass on the `notes` in the hosts' replies, those that agree as one."""
        notes = {host: cast(list[str], reply.get("notes", [])) for host, reply in replies.items()}
        for line in fold((host, text) for host, texts in notes.items() for text in texts):
            self.note(line)


SILENT = Listener()
