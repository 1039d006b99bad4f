"""sweep.json: what a sweep measures, and every attempt, written down before it starts."""

import itertools
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, TypeVar

import msgspec

from bpfkit.common.format import listed
from bpfkit.config.axes import Point
from bpfkit.errors import BpfkitError, InputError
from bpfkit.records import record
from bpfkit.records.redaction import without_secrets
from bpfkit.storage import LockHeld, locked, write_atomically
from bpfkit.sweeps import grid, versions
from bpfkit.sweeps.grid import Trial
from bpfkit.sweeps.identity import Identity
from bpfkit.sweeps.versions import Rerun, Version

T = TypeVar("T")

FORMAT = 2
_WITHOUT_RERUNS = 1  # earlier releases read this format, and would mix a rerun's runs with the old ones
FILE_NAME = "sweep.json"
_MOST_LOSSES = 3  # a job can itself bring a host down, every time

# The last three are no fault of the job: a host went away, something held the job up, or the sweep was
# interrupted.
Outcome = Literal["open", "finished", "failed", "lost", "disturbed", "dropped"]


class Attempt(msgspec.Struct, kw_only=True):
    run: str
    point: dict[str, int | float | str | None]
    repeat: int
    hosts: list[str]
    outcome: Outcome = "open"
    problem: str | None = None  # why it could not start
    seconds: float | None = None  # all that it cost, for the estimate of the time left
    on_hosts: bool = True  # its files are still to be removed there
    interrupted: bool = False  # Ctrl-C was meant to stop it
    superseded: bool = False  # the user asked for the point again
    replaced: bool = False  # by a rerun, so it is in no result
    version: int = 1  # of the code

    @property
    def trial(self) -> Trial:
        return Trial(self.point, self.repeat)


class State(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    identity: Identity
    model: str  # the job's name in the sensitivity table
    axes: dict[str, list[int | float | str | None]] = {}  # every value that was ever asked for
    repeats: int = 1
    seed: int = 0
    transport: str | None = None  # of all runs on several hosts
    has_socket_threads: bool = False  # a sweep that began without bpfkit's default goes on without
    versions: list[Version] = msgspec.field(default_factory=lambda: [Version()])  # of the code, oldest first
    reruns: list[Rerun] = []
    config: str | None = None  # the way from its folder to the bpfkit.yml that it last ran with
    attempts: list[Attempt] = []


class Journal:
    def __init__(self, folder: Path, state: State) -> None:
        self.folder, self.state = folder, state

    @classmethod
    def open(cls, folder: Path) -> "Journal":
        return cls(
            folder, read_stored(folder / FILE_NAME, State, FORMAT, "restore it, or choose another --name")
        )

    def save(self) -> None:
        self.state.format = FORMAT if self.state.reruns else _WITHOUT_RERUNS
        for attempt in self.state.attempts:
            attempt.problem = without_secrets(attempt.problem)
        write_atomically(
            self.folder / FILE_NAME, msgspec.json.format(msgspec.json.encode(self.state)) + b"\n"
        )

    def widen(self, axes: grid.Axes) -> None:
        known = self.state.axes
        self.state.axes = {
            column: grid.in_order([*known.get(column, []), *levels]) for column, levels in axes.items()
        }

    def version_of(self, point: Point) -> int:
        return versions.version_of(point, self.state.reruns)

    def sentences_on_reruns(self) -> list[str]:
        compared = [*(one.compared for one in self.state.versions[:-1]), self.state.identity.code]
        points = (attempts[0].point for attempts in self.history().values())
        return list(versions.sentences(points, self.state.reruns, compared))

    def history(self) -> dict[str, list[Attempt]]:
        """List the attempts that count, by their trial's key. Deleting a run takes its attempt back."""
        by_trial: dict[str, list[Attempt]] = {}
        for attempt in self.state.attempts:
            has_ended = attempt.outcome not in ("open", "dropped") and not attempt.replaced
            if has_ended and (attempt.problem or (self.folder / attempt.run / record.FILE_NAME).exists()):
                by_trial.setdefault(attempt.trial.key, []).append(attempt)
        return by_trial


def read_stored(file: Path, shape: type[T], newest_format: int, advice: str) -> T:
    """Read a JSON file that has a format version. `advice` is for a damaged one."""
    try:
        data = msgspec.json.decode(file.read_bytes(), type=dict)
        if isinstance(data.get("format"), int) and data["format"] > newest_format:
            raise InputError(f"{file} was written by a newer bpfkit; upgrade to open it")
        return msgspec.convert(data, shape)
    except (msgspec.MsgspecError, UnicodeDecodeError) as error:
        raise InputError(f"{file} is damaged ({error}); {advice}") from None


def is_settled(attempts: list[Attempt], retries: int) -> bool:
    outcomes = [attempt.outcome for attempt in attempts if not attempt.superseded]
    return (
        "finished" in outcomes or outcomes.count("failed") > retries or outcomes.count("lost") > _MOST_LOSSES
    )


def is_sweep(folder: Path) -> bool:
    return os.path.isfile(folder / FILE_NAME)


def choose_folder(
    runs_dir: Path, name: str, changes_since: Callable[[Identity], list[str]]
) -> tuple[Path, list[str]]:
    """Find the sweep among NAME, NAME-2 and so on that this one continues, or else the first free name.

    With a free name comes why the last of those sweeps does not fit.
    """
    changes: list[str] = []
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    for folder in (runs_dir / candidate for candidate in names):
        if not folder.exists():
            break
        if is_sweep(folder):
            found = changes_since(Journal.open(folder).state.identity)
            if not found:
                return folder, []
            changes = [f"since the sweep {folder.name}, {change}" for change in found]
    return folder, changes


def folder_to_rerun(runs_dir: Path, name: str, changes_since: Callable[[Identity], list[str]]) -> Path:
    """Find the one sweep among NAME, NAME-2 and so on that differs from this one in its code at most."""
    pattern = re.compile(rf"{re.escape(name)}(-\d+)?")
    sweeps = sorted(path for path in runs_dir.glob("*") if pattern.fullmatch(path.name) and is_sweep(path))
    fitting = [folder for folder in sweeps if not changes_since(Journal.open(folder).state.identity)]
    if len(fitting) > 1:
        raise InputError(f"--rerun fits the sweeps {listed(one.name for one in fitting)}; choose with --name")
    return (fitting or sweeps or [runs_dir / name])[0]


@contextmanager
def only_copy(folder: Path) -> Iterator[None]:
    """Refuse a second copy of a sweep. The lock is beside the folder, which need not exist yet."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    holder = f"process {os.getpid()} on {os.uname().nodename}"
    try:
        with locked(folder.with_name(f".{folder.name}.lock"), wait=False, holder=holder):
            yield
    except LockHeld as held:
        raise BpfkitError(
            f"the sweep {folder.name} is already running ({held.holder}); wait for it, or stop it"
        ) from None
