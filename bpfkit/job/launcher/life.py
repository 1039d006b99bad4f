"""One life of a host's processes: their plan, the files that they need, and their start."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import Collection, NamedTuple

from bpfkit.job import cpus, environment
from bpfkit.job.launch_spec import PlannedProcess, Purpose, Spec
from bpfkit.job.launcher import log_space
from bpfkit.job.launcher.children import Children, explain_start_failure
from bpfkit.job.launcher.launch_plan import make_plan
from bpfkit.job.launcher.readiness import StagedStart
from bpfkit.job.writing import write_json


class FailedStart(NamedTuple):
    process: PlannedProcess
    code: int
    message: str


class Life:
    def __init__(self, spec: Spec, restarts: int) -> None:
        self._spec = spec
        self._environ = {name: text for name, text in os.environ.items() if name not in environment.FOREIGN}
        self._environ["BPFKIT_RESTARTS"] = str(restarts)
        self._plan = make_plan(spec, self._environ, cpus.usable_count())
        self.processes = self._plan.processes
        # An sshd or a server does start by itself: the user's ranks will need it.
        by_hand = (Purpose.RANK, Purpose.BACKGROUND) if spec.manual else ()
        self._starts = StagedStart(spec, self.processes, by_hand)

    @property
    def ranks(self) -> list[PlannedProcess]:
        return [process for process in self.processes if process.purpose is Purpose.RANK]

    @property
    def is_starting(self) -> bool:
        return not self._starts.is_done

    def prepare(self) -> None:
        spec = self._spec
        for path, text in self._plan.files.items():
            path.parent.mkdir(mode=0o700, exist_ok=True)
            path.touch(mode=0o700 if text.startswith("#!") else 0o600)
            path.write_bytes(os.fsencode(text))
        for path in self._plan.pipes:
            if not path.exists():
                os.mkfifo(path, 0o600)
        if spec.lease is not None:
            Path(spec.lease["checkpoint_dir"]).mkdir(parents=True, exist_ok=True)
        if spec.manual:
            ranks = [{"rank": one.rank, "env": one.env, "command": list(one.command)} for one in self.ranks]
            write_json(spec.out / "manual.json", {"ranks": ranks})

    def start_what_is_due(self, children: Children, ready: Collection[tuple[str, int]]) -> FailedStart | None:
        """Start processes up to the first that cannot be started. `ready` has hosts and their stages."""
        for process in self._starts.due(ready):
            log = self._spec.out / process.log
            log_space.reserve(log)
            try:
                children.start(process, self._environ, log)
            except (OSError, ValueError) as error:
                return FailedStart(process, *explain_start_failure(process.command[0], error))
        return None

    def clean_up(self) -> None:
        for process in self.processes:
            log_space.release(self._spec.out / process.log)
        for path in self._plan.files:
            shutil.rmtree(path.parent, ignore_errors=True)
