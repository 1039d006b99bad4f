"""The queue's folder and its database.

No secret enters the database, as SQLite leaves copies of rows in its pages. The whole submission of each
unfinished job is a file of its own in `secrets/`.
"""

import json
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Literal

import msgspec

from bpfkit.config.job import Job
from bpfkit.errors import BpfkitError, InputError
from bpfkit.sched.queue.entries import QueueEntry
from bpfkit.sched.queue.submission import Submission
from bpfkit.storage import LockHeld, locked, write_atomically

FORMAT = 2
FILE_NAME = "queue.db"
_APPLICATION_ID = int.from_bytes(b"bpfq")
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE jobs (id INTEGER PRIMARY KEY AUTOINCREMENT, outcome TEXT, ended REAL, record TEXT NOT NULL);
    CREATE INDEX jobs_by_end ON jobs (ended);
    CREATE TABLE hosts (name TEXT PRIMARY KEY, standing TEXT NOT NULL);
    CREATE TABLE leftovers (host TEXT, run TEXT, PRIMARY KEY (host, run));
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""

# A drained host keeps its jobs. One that is evacuated also gives up those that can be preempted.
Standing = Literal["joined", "drained", "evacuated"]


class Folder:
    """The folder in which a queue keeps its database, its runs and its jobs' code."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.database = path / FILE_NAME
        self.runs = path / "runs"
        self.code = path / "code"
        self._held = ExitStack()

    def claim(self, group: int | None) -> None:
        """Set the folder up, and make this process its one server for as long as the process lives."""
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        if self.path.stat().st_uid != os.geteuid():
            raise InputError(f"{self.path} belongs to another account; serve from a folder of your own")
        if not self.database.exists() and set(os.listdir(self.path)) - {"lock"}:
            raise InputError(f"{self.path} holds other files; give the queue an empty folder with --dir")
        try:
            self._held.enter_context(
                locked(self.path / "lock", wait=False, holder=str(os.getpid()), mode=0o600)
            )
        except LockHeld as lock:
            raise BpfkitError(f"process {lock.holder} already serves the queue in {self.path}") from None
        self.database.touch(0o600)
        self.code.mkdir(0o700, exist_ok=True)
        self.runs.mkdir(exist_ok=True)
        for shared in (self.runs, self.path):
            share(shared, group, 0o750)


def share(path: Path, group: int | None, mode: int) -> None:
    """Give a group access to a path. With no group, only the owner's part of `mode` applies."""
    if group is not None:
        try:
            os.chown(path, -1, group)
        except PermissionError:
            raise InputError(f"cannot give {path} to the group; are you one of its members?") from None
    path.chmod(mode & 0o700 if group is None else mode)


class Store:
    """The queue's database. Any thread may use it, and a change is on the disk when its method returns."""

    def __init__(self, path: Path, *, read_only: bool = False) -> None:
        self.path = path
        self._secrets = path.with_name("secrets")
        self._lock = threading.Lock()
        address = f"{path.absolute().as_uri()}?mode={'ro' if read_only else 'rwc'}"
        with self._explained():
            self._db = sqlite3.connect(address, 30, uri=True, isolation_level=None, check_same_thread=False)
            if not read_only and not self._run("SELECT 1 FROM sqlite_master"):
                self._db.executescript(_SCHEMA)
        if self._run("PRAGMA application_id") != [(_APPLICATION_ID,)]:
            raise InputError(f"{path} is a database, but not a queue's")
        [(stored_format,)] = self._run("PRAGMA user_version")
        if stored_format > FORMAT:
            raise InputError(f"{path} was written by a newer bpfkit; upgrade to open it")
        self._is_old = stored_format < FORMAT
        if not read_only:
            self._secrets.mkdir(0o700, exist_ok=True)
            if self._is_old:
                self._upgrade()
            for spare in set(self._secrets.iterdir()) - {
                self._secrets_of(one.id) for one in self.unfinished()
            }:
                spare.unlink()  # a crash has left it

    def close(self) -> None:
        self._db.close()

    def add(self, entry: QueueEntry, whole: Submission) -> None:
        """Store a new entry, and give it an id that no other job has ever had."""
        with self._lock, self._explained(), self._db:
            self._db.execute("BEGIN")
            entry.id = self._db.execute("INSERT INTO jobs (record) VALUES (?)", [_text(entry)]).lastrowid or 0
            write_atomically(self._secrets_of(entry.id), _text(whole))

    def save(self, entry: QueueEntry) -> None:
        """Store a change. The secrets of a job that has ended are deleted."""
        values = entry.outcome, entry.ended, _text(entry), entry.id
        self._run("UPDATE jobs SET outcome = ?, ended = ?, record = ? WHERE id = ?", *values)
        if entry.outcome:
            self._secrets_of(entry.id).unlink(missing_ok=True)

    def whole_submission(self, job_id: int) -> Submission:
        file = self._secrets_of(job_id)
        try:
            return msgspec.convert(json.loads(file.read_bytes()), Submission)
        except (FileNotFoundError, ValueError, msgspec.ValidationError):
            raise InputError(f"{file} is missing or damaged; submit the job again") from None

    def unfinished(self) -> list[QueueEntry]:
        return self._entries("WHERE ended IS NULL ORDER BY id")

    def ended(self, last: int | None = None) -> list[QueueEntry]:
        return self._entries("WHERE ended IS NOT NULL ORDER BY ended DESC LIMIT ?", last or -1)

    def everything(self) -> list[QueueEntry]:
        return self._entries("ORDER BY id")

    def first(self) -> QueueEntry | None:
        return next(iter(self._entries("ORDER BY id LIMIT 1")), None)

    def find(self, job_id: int) -> QueueEntry | None:
        return next(iter(self._entries("WHERE id = ?", job_id)), None)

    def standings(self) -> dict[str, Standing]:
        return dict(self._run("SELECT name, standing FROM hosts"))

    def set_standing(self, host: str, standing: Standing) -> None:
        self._run("REPLACE INTO hosts VALUES (?, ?)", host, standing)

    def leftovers(self, host: str) -> list[str]:
        """List the runs whose files could not be brought back from this host yet."""
        return [run for (run,) in self._run("SELECT run FROM leftovers WHERE host = ?", host)]

    def add_leftover(self, host: str, run: str) -> None:
        self._run("REPLACE INTO leftovers VALUES (?, ?)", host, run)

    def drop_leftover(self, host: str, run: str) -> None:
        self._run("DELETE FROM leftovers WHERE host = ? AND run = ?", host, run)

    def _secrets_of(self, job_id: int) -> Path:
        return self._secrets / f"{job_id}.json"

    def _upgrade(self) -> None:
        """Move the secrets out of a database of format 1. After a crash, this can be done again."""
        for entry in self.everything():
            whole = entry.submission
            if not entry.outcome and not self._secrets_of(entry.id).exists():
                write_atomically(self._secrets_of(entry.id), _text(whole))
            entry.submission = whole.without_secrets()
            self.save(entry)
        self._run("VACUUM")
        self._run(f"PRAGMA user_version = {FORMAT}")
        self._is_old = False

    def _entries(self, clauses: str, *values: object) -> list[QueueEntry]:
        entries = []
        for job_id, text in self._run(f"SELECT id, record FROM jobs {clauses}", *values):
            try:
                stored = {**json.loads(text), "id": job_id}
                if self._is_old:  # a job had a key for each condition, which was always empty
                    job = stored["submission"]["job"]
                    stored["submission"]["job"] = {
                        key: job[key] for key in job if key in Job.__struct_fields__
                    }
                entries.append(msgspec.convert(stored, QueueEntry))
            except (ValueError, TypeError, KeyError, msgspec.ValidationError) as error:
                raise InputError(f"{self.path}: the record of job {job_id} is damaged ({error})") from None
        return entries

    def _run(self, statement: str, *values: object) -> list[Any]:
        with self._lock, self._explained():
            return self._db.execute(statement, values).fetchall()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise BpfkitError(f"{self.path}: {error}") from None


def _text(value: QueueEntry | Submission) -> str:
    return json.dumps(msgspec.to_builtins(value))  # msgspec's own JSON refuses a command that is not UTF-8
