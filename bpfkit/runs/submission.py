"""A run or a sweep that was handed to Slurm. It may wait for days, so its code and settings are copied."""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from bpfkit.common.defaults import SLURM_FOLDER
from bpfkit.common.files import write_file
from bpfkit.config.project import Project, SavedFile
from bpfkit.errors import InputError
from bpfkit.protocol.record import Code
from bpfkit.records.provenance import code_in
from bpfkit.records.record import new_run_id
from bpfkit.records.run import Run
from bpfkit.records.store import NoSuchRun, RunStore
from bpfkit.runs.inputs import JobInputs
from bpfkit.runs.start import StartOptions
from bpfkit.slurm.jobs import SlurmJob, look_up
from bpfkit.storage import write_atomically

FORMAT = 1
LOG_NAME = "slurm-%j.out"
VARIABLE = "BPFKIT_SUBMISSION"  # tells the command inside the batch job where its submission is
_FILE_NAME = "submission.json"

Kind = Literal["run", "sweep"]


class Facts(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    kind: Kind
    name: str | None
    config: str | None  # the path of its bpfkit.yml
    code: Code
    slurm_job: int | None = None  # None until Slurm has accepted it
    end_state: str | None = None  # noted, because Slurm soon forgets it


class Submission:
    def __init__(self, folder: Path, facts: Facts) -> None:
        self.folder = folder
        self.facts = facts
        self.runs_dir = folder.parents[2]
        self._copies = folder / "copies"
        self.arguments_file = self._copies / "arguments.json"
        self._target_file = folder / "target"  # the batch job writes only this, so no update is lost

    @classmethod
    def open(cls, folder: Path) -> "Submission":
        file = folder / _FILE_NAME
        try:
            if msgspec.json.decode(file.read_bytes(), type=dict).get("format", 0) > FORMAT:
                raise InputError(f"{file} was written by a newer bpfkit; upgrade to open it")
            return cls(folder, msgspec.json.decode(file.read_bytes(), type=Facts))
        except (msgspec.MsgspecError, TypeError) as error:
            raise InputError(f"{file} is damaged ({error}); remove its folder") from None

    @classmethod
    def planned(cls, kind: Kind, project: Project, inputs: JobInputs) -> "Submission":
        """Describe a submission, without writing anything."""
        facts = Facts(
            kind=kind,
            name=project.sweep.name if kind == "sweep" else project.job.name,
            config=str(project.path) if project.path else None,
            code=code_in(inputs.folder, inputs.tree.digest if inputs.tree else None, project.runs_dir),
        )
        return cls(_all_in(project.runs_dir) / new_run_id(), facts)

    @classmethod
    def enclosing(cls) -> "Submission | None":
        """Find the submission whose batch job this process is. What it starts must not think the same."""
        folder = os.environ.pop(VARIABLE, None)
        return cls.open(Path(folder)) if folder else None

    @property
    def id(self) -> str:
        return self.folder.name

    @property
    def is_sweep(self) -> bool:
        return self.facts.kind == "sweep"

    @property
    def log(self) -> Path:
        return self.runs_dir / LOG_NAME.replace("%j", str(self.facts.slurm_job))

    @property
    def code_copy(self) -> Path | None:
        return self._copies / "code" if self.facts.code["digest"] else None

    @property
    def saved_config(self) -> SavedFile:
        return SavedFile(Path(self.facts.config) if self.facts.config else None, self._copies / "bpfkit.yml")

    @property
    def target(self) -> Path | None:
        """The folder of its run or sweep, once the batch job has chosen that."""
        return self.runs_dir / self._target_file.read_text() if self._target_file.exists() else None

    def set_target(self, name: str) -> None:
        write_atomically(self._target_file, name)

    def as_submitted(self, options: StartOptions) -> StartOptions:
        return replace(options, code=self.facts.code, code_copy=self.code_copy)

    def begin_run(self, options: StartOptions) -> StartOptions:
        """Choose the id of the batch job's run. A job that was requeued makes a new one."""
        run_id = new_run_id() if self.target else self.id
        self.set_target(run_id)
        return replace(self.as_submitted(options), run_id=run_id)

    def save(self) -> None:
        write_atomically(
            self.folder / _FILE_NAME, msgspec.json.format(msgspec.json.encode(self.facts)) + b"\n"
        )

    def keep_copies(self, inputs: JobInputs, arguments: Sequence[str]) -> None:
        self._copies.mkdir(mode=0o700, parents=True)  # the settings may hold secrets
        write_file(str(self.arguments_file), json.dumps(arguments))
        if self.facts.config:
            shutil.copyfile(self.facts.config, self.saved_config.copy)
        if inputs.tree and self.code_copy:
            inputs.tree.copy_to(self.code_copy)

    def drop_copies(self) -> None:
        shutil.rmtree(self._copies, ignore_errors=True)

    def job(self) -> SlurmJob:
        assert self.facts.slurm_job, "only accepted submissions are listed"
        if self.facts.end_state:
            return SlurmJob(self.facts.slurm_job, self.facts.end_state)
        job = look_up(self.facts.slurm_job)
        if job.is_over:
            self.facts.end_state = job.state
            self.save()
            self.drop_copies()
        return job

    def latest_run(self) -> Run | None:
        if self.target is None:
            return None
        if self.is_sweep:
            return RunStore(self.target).latest()
        with suppress(FileNotFoundError):
            return Run.open(self.target)
        return None

    def is_called(self, name: str) -> bool:
        names = (self.facts.name, str(self.facts.slurm_job), self.target and self.target.name)
        return name in names or (bool(name) and (self.id.startswith(name) or self.id.endswith(name)))


def submissions(runs_dir: Path) -> Iterator[Submission]:
    """List those that Slurm has accepted, the latest first."""
    files = sorted(_all_in(runs_dir).glob(f"*/{_FILE_NAME}"), reverse=True)
    return (found for file in files if (found := Submission.open(file.parent)).facts.slurm_job)


def meant_by(name: str | None, runs_dir: Path) -> Submission | None:
    """Find the submission of this name, or the latest, unless a later run has a better claim."""
    found = next((one for one in submissions(runs_dir) if name is None or one.is_called(name)), None)
    if found and name != str(found.facts.slurm_job):
        with suppress(NoSuchRun):
            run = RunStore(runs_dir).find(name)
            if run.slurm_job != found.facts.slurm_job and run.id > found.id:
                return None
    return found


def _all_in(runs_dir: Path) -> Path:
    return runs_dir / SLURM_FOLDER / "submitted"
