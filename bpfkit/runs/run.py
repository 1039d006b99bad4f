"""The runs folder: each run's record, and the table of all results."""

import fcntl
import json
import shlex
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from bpfkit.common import record
from bpfkit.config.host import Host, Inventory
from bpfkit.config.text import suggestion
from bpfkit.errors import BpfkitError, InputError
from bpfkit.host.base import Json
from bpfkit.storage import csv_text, write_atomically

_CONNECTION = ("local", "address", "user", "port", "ssh_args", "python", "dir", "grace_s")
_RESULT_COLUMNS = (
    *("global_batch_size", "gpus_used", "step_ms", "samples_per_s", "gpu_active_ms", "gpu_idle_ms"),
    *("background_samples_per_step", "steps", "transport", "exit_code", "valid"),
)
COLUMNS = (
    "run",
    "created",
    "name",
    "state",
    "hosts",
    "bandwidth_bps",
    "gpu_clock_mhz",
    *_RESULT_COLUMNS,
    "reason",
    "command",
)


class Run:
    """A run's folder, and the contents of its run.json."""

    def __init__(self, path: Path, contents: Json) -> None:
        self.path, self.record = path, contents

    def __repr__(self) -> str:
        return f"<Run {self.id} in {self.path}>"

    @classmethod
    def open(cls, path: Path) -> "Run":
        file = path / record.FILE_NAME
        try:
            contents = json.loads(file.read_bytes())
            is_newer = contents["format"] > record.FORMAT
            if not is_newer:
                cls(path, contents).row()
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{file} is damaged, or is not a run's record ({error!r})") from None
        if is_newer:
            raise InputError(f"{file} was written by a newer bpfkit; upgrade to open it")
        return cls(path, contents)

    @property
    def id(self) -> str:
        return str(self.record["run"])

    @property
    def result(self) -> Json:
        """Empty until the hosts have been asked for it."""
        return self.record["result"] or {}

    @property
    def step_ms(self) -> float | None:
        """The slowest rank's median step time, without warm-up and the profiled window."""
        return self.result.get("step_ms")

    @property
    def valid(self) -> bool | None:
        return self.result.get("valid")

    @property
    def exit_code(self) -> int:
        """That of the first rank that failed, and 1 if a host could not tell or the `after:` tasks failed."""
        went_wrong = self.result.get("state") == "unknown" or "after_tasks_failed" in self.result
        return self.result.get("exit_code") or int(went_wrong)

    @property
    def is_final(self) -> bool:
        """Whether every host has told of the job's end."""
        return record.is_final(self.record)

    def save(self) -> None:
        write_atomically(self.path / record.FILE_NAME, json.dumps(self.record, indent=2) + "\n")

    def inventory(self, preferred: Inventory | None = None) -> Inventory:
        """The run's hosts, reached as at its start unless `preferred` lists them."""
        sources = tuple(source for source in self.record.get("inventory", []) if Path(source).exists())
        if preferred is None and any("connection" not in host for host in self.record["hosts"]):
            preferred = _playbook_inventory(self)
        listed = {host.name: host for host in preferred.hosts} if preferred else {}
        hosts = (
            listed.get(host["name"])
            or msgspec.convert({"name": host["name"], **host.get("connection", {})}, Host)
            for host in self.record["hosts"]
        )
        return Inventory(tuple(hosts), preferred.ansible_sources if preferred else sources)

    def row(self) -> Json:
        job = self.record["job"]
        return {
            "run": self.id,
            "created": self.record["created"],
            "state": self.result.get("state", "started"),
            "hosts": len(self.record["hosts"]),
            "name": job.get("name"),
            "bandwidth_bps": self._lowest("tc", "mlnx", "ip") or job.get("bandwidth_bps"),
            "gpu_clock_mhz": self._lowest("gpu_clock") or job.get("gpu_clock_mhz"),
            **{key: self.result.get(key) for key in _RESULT_COLUMNS},
            "reason": "; ".join(self.result.get("reasons", [])),
            "command": shlex.join(job.get("command") or []),
        }

    def _lowest(self, *kinds: str) -> int | None:
        """Of what held during the run, which may have been set by hand. A bond's ports add up."""
        by_place: Counter[tuple[object, ...]] = Counter()
        for seen in (seen for seen in self.record["conditions"] if seen["kind"] in kinds):
            by_place[seen["host"], seen["kind"], seen.get("gpu")] += seen["asked"]
        return min(by_place.values(), default=None)

    def add_to_results(self) -> None:
        """Appends, once, so that rows of deleted runs and the user's own edits stay."""
        if "sweep" in self.record:
            return  # the table beside it is the sweep's own
        with (self.path.parent / "results.csv").open("a+", newline="", errors="backslashreplace") as table:
            fcntl.flock(table, fcntl.LOCK_EX)
            table.seek(0)
            before = table.read()
            text = csv_text(COLUMNS, [self.row()])
            if not before:
                table.write(text)
            elif self.id not in before:
                table.write(("" if before.endswith("\n") else "\r\n") + text.partition("\n")[2])


def connection_of(host: Host) -> Json:
    """How to reach a host again. Passwords and the job's variables are no part of it."""
    return {key: value for key, value in msgspec.to_builtins(host).items() if key in _CONNECTION}


def _playbook_inventory(run: Run) -> Inventory:
    from bpfkit.config.inventory import load_inventory
    from bpfkit.config.project import load_project

    if not run.record.get("inventory"):
        raise BpfkitError(
            f"run {run.id} does not say how its hosts are reached; give their inventory with -i"
        )
    return load_inventory(load_project(), run.record["inventory"])


def latest_run(runs_dir: Path) -> Run | None:
    folders = record.run_folders(runs_dir)
    return Run.open(folders[-1]) if folders else None


def list_runs(runs_dir: Path, last: int | None, on_damage: Callable[[str], object]) -> Iterator[Run]:
    for folder in record.run_folders(runs_dir)[-last if last else 0 :]:
        try:
            yield Run.open(folder)
        except InputError as error:
            on_damage(str(error))


def find_run(runs_dir: Path, name: str | None = None) -> Run:
    """By id, by the unique start or end of one, or by path; by default the latest."""
    if name is None:
        latest = latest_run(runs_dir)
        if latest is None:
            raise InputError(f"there is no run in {runs_dir}; start one with `bpfkit run` or `bpfkit start`")
        return latest
    for path in (runs_dir / name, Path(name)):
        if (path / record.FILE_NAME).is_file():
            return Run.open(path.resolve())
    folders = [
        *record.run_folders(runs_dir),
        *(file.parent for file in runs_dir.glob(f"*/*/{record.FILE_NAME}")),
    ]
    matches = [path for path in folders if name and (path.name.startswith(name) or path.name.endswith(name))]
    if len(matches) > 1:
        raise InputError(
            f"{name!r} fits {len(matches)} runs, such as {matches[-1].name}; give more of the id"
        )
    if not matches:
        hint = suggestion(name, [path.name for path in folders[-5:]]) if folders else ""
        raise InputError(f"there is no run {name!r} in {runs_dir}. {hint}".strip())
    return Run.open(matches[0])
