"""The checkpoint hook of `steps()`: saving where a job's loops are, and taking them up again there."""

from __future__ import annotations

import atexit
import json
import shutil
from abc import ABC, abstractmethod
from collections import deque
from itertools import islice
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator, TypedDict, TypeVar

from bpfkit.job.rank import randomness
from bpfkit.job.rank.rank_settings import place
from bpfkit.job.rank.recorder import Recorder
from bpfkit.job.rank.stop_agreement import StopAgreement
from bpfkit.job.writing import say, write_json

Batch = TypeVar("Batch")
Hook = Callable[[Path], object]

FORMAT = 1
POSITION = "bpfkit.json"


class Position(TypedDict):
    """Where a job stopped. `drawn` counts the batches that each of its `steps()` loops had drawn."""

    format: int
    step: int
    drawn: list[int]


class SavedRandomness(TypedDict):
    """One rank's random generators, as they were when its loop began and when it stopped."""

    format: int
    loop_start: randomness.States
    now: randomness.States


class Resumable(ABC):
    """One rank's part in saving a job with its hook, and in resuming it."""

    def __init__(self, recorder: Recorder, folder: Path) -> None:
        self._recorder = recorder
        self._folder = folder
        self._random_file = f"bpfkit.random{place()[0]}.json"
        self._drawn: list[int] = []
        self._random_at_loop_start: randomness.States = {}
        for broken_off in folder.glob(".saving-*"):
            shutil.rmtree(broken_off, ignore_errors=True)
        self._agreement = self._meet()
        atexit.register(self._agreement.close)
        self._checkpoint = self._find_checkpoint()
        self._saved: Position | None = self._read(POSITION)
        recorder.resume_at(self._saved["step"] if self._saved else 0)

    @abstractmethod
    def after_step(self, loader: object, checkpoint: Hook) -> None: ...

    @abstractmethod
    def _meet(self) -> StopAgreement:
        """Connect the ranks that save together."""

    @abstractmethod
    def _find_checkpoint(self) -> Path | None:
        """Agree with them on the folder to resume from."""

    def batches(self, loader: Iterable[Batch], restore: Hook | None) -> Iterator[Batch]:
        """Give those batches of the next loop that an earlier process has not already trained on."""
        loop = len(self._drawn)
        earlier = self._saved["drawn"] if self._saved else []
        self._drawn.append(earlier[loop] if loop < len(earlier) else 0)
        if loop < len(earlier) - 1:
            if loop == 0 and restore and self._checkpoint:
                # Code between the loops, such as validation, must see real weights.
                self._restore(restore, self._checkpoint)
            if isinstance(loader, Iterator):  # later loops may go on with it
                _skip(loader, earlier[loop])
            return iter(())
        if loop == len(earlier) - 1:
            return self._counting(self._resume(loader, earlier[loop], restore), loop)
        self._random_at_loop_start = randomness.capture(loader)
        return self._counting(iter(loader), loop)

    @property
    def _position(self) -> Position:
        return {"format": FORMAT, "step": self._recorder.count, "drawn": self._drawn}

    def _write_draft(self, loader: object, checkpoint: Hook) -> Path:
        """Save this rank's part. The last checkpoint stays whole until every rank has done that."""
        draft = self._folder / f".saving-{self._recorder.count}"
        draft.mkdir(exist_ok=True)
        random: SavedRandomness = {
            "format": FORMAT,
            "loop_start": self._random_at_loop_start,
            "now": randomness.capture(loader),
        }
        write_json(draft / self._random_file, random)
        checkpoint(draft)
        return draft

    def _restore(self, restore: Hook, checkpoint: Path) -> None:
        restore(checkpoint)

    def _resume(self, loader: Iterable[Batch], drawn: int, restore: Hook | None) -> Iterator[Batch]:
        """Replay the loop's shuffle and its batches so far, then put everything as it was at the stop."""
        random: SavedRandomness | None = self._read(self._random_file)
        if random:
            randomness.restore(loader, random["loop_start"])
        self._random_at_loop_start = randomness.capture(loader)
        batches = iter(loader)
        _skip(batches, drawn)
        if restore and self._checkpoint:
            self._restore(restore, self._checkpoint)
        if random:
            randomness.restore(loader, random["now"])
        if place()[0] == 0:
            say(f"resuming after step {self._recorder.count}")
        return batches

    def _counting(self, batches: Iterator[Batch], loop: int) -> Iterator[Batch]:
        for batch in batches:
            self._drawn[loop] += 1
            yield batch

    def _read(self, name: str) -> Any:
        """Read one of our own files in the checkpoint. Returns None if it is not there."""
        path = self._checkpoint and self._checkpoint / name
        if not (path and path.exists()):
            return None
        stored = json.loads(path.read_text())
        if stored.get("format") != FORMAT:
            raise RuntimeError(f"{path} has format {stored.get('format')}, and this bpfkit reads {FORMAT}")
        return stored


def _skip(batches: Iterator[object], count: int) -> None:
    deque(islice(batches, count), maxlen=0)
