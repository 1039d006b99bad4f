"""Saving every so many steps, so that a restart goes on from the last checkpoint that all ranks have whole.

Each checkpoint is a folder that is named after its step. It goes only once all hosts have the next one.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from bpfkit.job.rank.rank_settings import place
from bpfkit.job.rank.recorder import Recorder
from bpfkit.job.rank.resuming import POSITION, Hook, Resumable
from bpfkit.job.rank.stop_agreement import StopAgreement
from bpfkit.job.writing import say, write_json

if TYPE_CHECKING:
    from bpfkit.job.environment import Saving

_COPY = "bpfkit.of-rank0"


class Checkpoints(Resumable):
    def __init__(self, recorder: Recorder) -> None:
        self._saving: Saving = json.loads(os.environ["BPFKIT_SAVING"])
        self._place = place()
        folder = Path(self._saving["folder"])
        if self._saving["is_by_host"] and "LOCAL_WORLD_SIZE" in os.environ:
            self._place = int(os.environ["LOCAL_RANK"]), int(os.environ["LOCAL_WORLD_SIZE"])
        elif self._saving["is_by_host"]:  # the script has started its ranks itself
            folder, self._place = folder / f"rank{place()[0]}", (0, 1)
        folder.mkdir(parents=True, exist_ok=True)
        super().__init__(recorder, folder)
        if not self._saving["every"] and place()[0] == 0:
            say("nothing is saved, so a restart begins anew. Give --checkpoint-every to have the hook called")

    def after_step(self, loader: object, checkpoint: Hook) -> None:
        step, every = self._recorder.count, self._saving["every"]
        if not every or step % every or not self._agreement.complete:
            return
        draft = self._write_draft(loader, checkpoint)
        self._recorder.write_steps()  # or the next life might resume at a step that no log has
        write_json(draft / POSITION, self._position)
        if self._agreement.anyone(True):
            with contextlib.suppress(FileNotFoundError):  # another rank on this host was first
                draft.rename(self._folder / str(step))
        if self._agreement.anyone(True):
            self._keep_only(step)

    def _meet(self) -> StopAgreement:
        return StopAgreement(self._saving["address"], self._saving["port"], self._saving["key"], *self._place)

    def _find_checkpoint(self) -> Path | None:
        step = self._agreement.least(max(self._steps_here(), default=0))
        if step is None:
            raise RuntimeError("another rank ended before all had agreed on a checkpoint")
        self._keep_only(step)
        if not step:
            return None
        checkpoint = self._folder / str(step)
        self._fetch_if_empty(checkpoint)
        return checkpoint

    def _restore(self, restore: Hook, checkpoint: Path) -> None:
        try:
            restore(checkpoint / _COPY if (checkpoint / _COPY).exists() else checkpoint)
        except FileNotFoundError as error:
            has = "what its own ranks saved"
            if not self._saving["is_by_host"]:
                has += ", or what the first host's did if they saved nothing"
            raise RuntimeError(f"`restore` lacks a file. After a restart, each host has {has}") from error

    def _fetch_if_empty(self, checkpoint: Path) -> None:
        """In many scripts only rank 0 saves. One rank of each other host then fetches that."""
        draft, is_fetcher = self._folder / ".saving-copy", False
        if self._place[0] and not _saved_files(checkpoint) and not (checkpoint / _COPY).exists():
            with contextlib.suppress(FileExistsError):
                draft.mkdir()
                is_fetcher = True
        if self._place[0] == 0:
            self._agreement.offer_files(checkpoint, _saved_files(checkpoint))
        else:
            self._agreement.fetch_files(draft if is_fetcher else None)
        self._agreement.anyone(True)  # no rank here may find the draft gone, and claim it again
        if is_fetcher:
            draft.rename(checkpoint / _COPY)
        self._agreement.anyone(True)

    def _steps_here(self) -> list[int]:
        return [int(name) for name in os.listdir(self._folder) if name.isdigit()]

    def _keep_only(self, step: int) -> None:
        for other in self._steps_here():
            if other != step:
                shutil.rmtree(self._folder / str(other), ignore_errors=True)


def _saved_files(checkpoint: Path) -> list[str]:
    """List the files that the script has saved, which are all but ours."""
    names = (str(path.relative_to(checkpoint)) for path in checkpoint.rglob("*") if path.is_file())
    return [name for name in names if not name.startswith("bpfkit.")]
