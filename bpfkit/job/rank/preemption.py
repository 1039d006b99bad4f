"""Stopping a queued job at one step on all ranks, and taking it up again at that step."""

from __future__ import annotations

import atexit
import functools
import json
import os
import shutil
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


class Preemption:
    """One rank's part in saving a queued job when it is asked to stop, and in resuming it."""

    def __init__(self, recorder: Recorder) -> None:
        environ = os.environ
        self._recorder = recorder
        self._folder = Path(environ["BPFKIT_CHECKPOINT"])
        self._control = Path(environ["BPFKIT_CONTROL"])
        rank, world_size = place()
        self._random_file = f"bpfkit.random{rank}.json"
        self._drawn: list[int] = []
        self._random_at_loop_start: randomness.States = {}
        self._saved: Position | None = self._read(POSITION)
        for broken_off in self._folder.glob(".saving-*"):
            shutil.rmtree(broken_off, ignore_errors=True)
        port = int(environ["BPFKIT_VOTE_PORT"])
        self._agreement = StopAgreement(environ["MASTER_ADDR"], port, environ["BPFKIT_RUN"], rank, world_size)
        atexit.register(self._agreement.close)
        self._check_all_ranks_have_the_checkpoint()
        if self._saved:
            recorder.resume_at(self._saved["step"])
        Path(environ["BPFKIT_OUT"], "preemptible").touch()

    def batches(self, loader: Iterable[Batch], restore: Hook | None) -> Iterator[Batch]:
        """Give those batches of the next loop that an earlier process has not already trained on."""
        loop = len(self._drawn)
        earlier = self._saved["drawn"] if self._saved else []
        self._drawn.append(earlier[loop] if loop < len(earlier) else 0)
        if loop < len(earlier) - 1:
            if loop == 0 and restore:
                restore(self._folder)  # code between the loops, such as validation, must see real weights
            if isinstance(loader, Iterator):  # later loops may go on with it
                _skip(loader, earlier[loop])
            return iter(())
        if loop == len(earlier) - 1:
            return self._counting(self._resume(loader, earlier[loop], restore), loop)
        self._random_at_loop_start = randomness.capture(loader)
        return self._counting(iter(loader), loop)

    def stop_if_asked(self, loader: object, checkpoint: Hook) -> None:
        """Save and end this rank, if any rank has been asked to stop."""
        if not self._agreement.anyone((self._control / "preempt").exists()):
            return
        step = self._recorder.count
        # The last checkpoint stays whole until every rank has written its part of the new one.
        draft = self._folder / f".saving-{step}"
        draft.mkdir(exist_ok=True)
        random: SavedRandomness = {
            "format": FORMAT,
            "loop_start": self._random_at_loop_start,
            "now": randomness.capture(loader),
        }
        write_json(draft / self._random_file, random)
        checkpoint(draft)
        if not self._agreement.anyone(True):
            raise RuntimeError("another rank ended while saving, so the checkpoint was not kept")
        self._publish(draft, {"format": FORMAT, "step": step, "drawn": self._drawn})
        self._agreement.anyone(True)
        (self._control / "preempted").touch()
        self._recorder.leave(f"preempted after step {step}, and saved")

    def _resume(self, loader: Iterable[Batch], drawn: int, restore: Hook | None) -> Iterator[Batch]:
        """Replay the loop's shuffle and its batches so far, then put everything as it was at the stop."""
        random: SavedRandomness | None = self._read(self._random_file)
        if random:
            randomness.restore(loader, random["loop_start"])
        self._random_at_loop_start = randomness.capture(loader)
        batches = iter(loader)
        _skip(batches, drawn)
        if restore:
            restore(self._folder)
        if random:
            randomness.restore(loader, random["now"])
        if place()[0] == 0:
            say(f"resuming after step {self._recorder.count}")
        return batches

    def _counting(self, batches: Iterator[Batch], loop: int) -> Iterator[Batch]:
        for batch in batches:
            self._drawn[loop] += 1
            yield batch

    def _publish(self, draft: Path, position: Position) -> None:
        """Move a whole draft into the checkpoint's folder. One rank on each disk does it."""
        claimed = draft.with_name(f"{draft.name}-whole")
        try:
            draft.rename(claimed)
        except FileNotFoundError:
            return  # another rank on this disk was first
        for entry in list(claimed.iterdir()):
            target = self._folder / entry.name
            if target.is_dir() and not target.is_symlink():
                shutil.rmtree(target)
            elif os.path.lexists(target):
                target.unlink()
            entry.replace(target)
        write_json(self._folder / POSITION, position)
        claimed.rmdir()

    def _check_all_ranks_have_the_checkpoint(self) -> None:
        some_have = self._agreement.anyone(bool(self._saved))
        some_lack = self._agreement.anyone(not self._saved)
        if some_have and some_lack:
            raise RuntimeError(f"only some of the job's hosts have a checkpoint in {self._folder}")

    def _read(self, name: str) -> Any:
        """Read one of our own files in the checkpoint. Returns None if it is not there."""
        path = self._folder / name
        if not path.exists():
            return None
        stored = json.loads(path.read_text())
        if stored.get("format") != FORMAT:
            raise RuntimeError(f"{path} has format {stored.get('format')}, and this bpfkit reads {FORMAT}")
        return stored


@functools.lru_cache(maxsize=None)
def for_queued_job(recorder: Recorder) -> Preemption | None:
    return Preemption(recorder) if "BPFKIT_VOTE_PORT" in os.environ else None


def _skip(batches: Iterator[object], count: int) -> None:
    deque(islice(batches, count), maxlen=0)
