"""Stopping a queued job at one step on all ranks, with a checkpoint that the queue takes to its next run."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from bpfkit.job.rank.rank_settings import place
from bpfkit.job.rank.recorder import Recorder
from bpfkit.job.rank.resuming import POSITION, Hook, Resumable
from bpfkit.job.rank.stop_agreement import StopAgreement
from bpfkit.job.writing import write_json


class Preemption(Resumable):
    def __init__(self, recorder: Recorder) -> None:
        environ = os.environ
        self._control = Path(environ["BPFKIT_CONTROL"])
        super().__init__(recorder, Path(environ["BPFKIT_CHECKPOINT"]))
        Path(environ["BPFKIT_OUT"], "preemptible").touch()

    def after_step(self, loader: object, checkpoint: Hook) -> None:
        """Save and end this rank, if any rank has been asked to stop."""
        if not self._agreement.anyone((self._control / "preempt").exists()):
            return
        draft = self._write_draft(loader, checkpoint)
        if not self._agreement.anyone(True):
            raise RuntimeError("another rank ended while saving, so the checkpoint was not kept")
        self._publish(draft)
        self._agreement.anyone(True)
        (self._control / "preempted").touch()
        self._recorder.leave(f"preempted after step {self._recorder.count}, and saved")

    def _meet(self) -> StopAgreement:
        environ = os.environ
        port = int(environ["BPFKIT_VOTE_PORT"])
        return StopAgreement(environ["MASTER_ADDR"], port, environ["BPFKIT_RUN"], *place())

    def _find_checkpoint(self) -> Path | None:
        has_one = (self._folder / POSITION).exists()
        some_have, some_lack = self._agreement.anyone(has_one), self._agreement.anyone(not has_one)
        if some_have and some_lack:
            raise RuntimeError(f"only some of the job's hosts have a checkpoint in {self._folder}")
        return self._folder if has_one else None

    def _publish(self, draft: Path) -> None:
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
        write_json(self._folder / POSITION, self._position)
        claimed.rmdir()
