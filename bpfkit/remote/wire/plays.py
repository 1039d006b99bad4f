"""What the command line does between a host's operations, for a playbook that runs without it.

Ansible runs each host in a process of its own, so the replies meet in a folder.
"""

import gzip
import math
import shutil
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from bpfkit.common.files import read_json, write_json
from bpfkit.errors import BadInput, Problem
from bpfkit.host.conditions.kinds import any_needs_root, kind_named, quantities
from bpfkit.protocol.files import FileListing, SendRequest
from bpfkit.protocol.frames import Call
from bpfkit.protocol.hosts import HostSettings
from bpfkit.protocol.jobs import Followed, JobRequest
from bpfkit.protocol.record import RecordedHost
from bpfkit.records import record, results
from bpfkit.records.provenance import code_in
from bpfkit.records.run import Run
from bpfkit.records.store import NoSuchRun, RunStore
from bpfkit.remote.wire import bundle, frames, unpack
from bpfkit.remote.wire.variables import Variables

T = TypeVar("T")


class Play:
    """One host's turn in a task."""

    def __init__(
        self,
        host: HostSettings,
        all_hosts: list[str],
        folder: Path,
        send: Callable[[Call], Any],
        fetch: Callable[[str, str], object],
    ) -> None:
        self.host = host
        self.all_hosts = all_hosts
        self.folder = folder
        self._send = send
        self._fetch = fetch

    def perform(self, op: str, request: Variables) -> Variables:
        """Carry out one of the steps that are named here, or else an operation of the host program."""
        steps = {
            "choose_run": self._choose_run,
            "record_start": self._record_start,
            "record_results": self._record_results,
            "await_outcome": self._await_outcome,
            "collect": self._collect,
        }
        if op in steps:
            return steps[op](request)
        if op in frames.PROBING:
            return self._probe(op, request)
        if op == "apply_conditions" and request.get("is_empty"):
            raise BadInput(
                "there is nothing to set", "give the role a rate, a latency, a loss, a clock or a power limit"
            )
        request = {**request, "peers": list(self._kept("peer").values())}
        if op == "start_job":
            request["library"] = bundle.job_library()
        if op == "confirm_conditions" and request.get("run"):
            request["process"] = self._kept("start_job")[self.host["name"]]["started"]["process"]
        reply: Variables = self._call(op, request)
        self._keep(op, reply)
        return reply

    @property
    def logs_in_as_root(self) -> bool:
        return bool(self._kept("peer").get(self.host["name"], {}).get("uid") == 0)

    def _probe(self, op: str, request: Variables) -> Variables:
        shutil.rmtree(self.folder / self.host["name"], ignore_errors=True)  # a new change begins
        peer = self._call(op, request)
        self._keep("peer", peer)
        self._keep("request", request)
        return {
            "notes": peer.get("notes"),
            "missing_image": peer.get("missing_image"),
            "has_conditions": any_needs_root(request.get("conditions", [])) or bool(request.get("later")),
        }

    def _choose_run(self, request: Variables) -> Variables:
        if request.get("new"):
            return {"run": request.get("run") or record.new_run_id()}
        try:
            return {"run": RunStore(Path(request["runs_dir"])).locate(request.get("run")).name}
        except NoSuchRun:
            if not request.get("run"):
                raise
        return {"run": request["run"]}  # the hosts may have it, though its record is elsewhere

    def _record_start(self, request: Variables) -> Variables:
        runs_dir = Path(request["runs_dir"])
        path = runs_dir / request["run"]
        if (path / record.FILE_NAME).exists():
            return {}
        hosts: list[RecordedHost] = [
            {"name": name, "connection": None, "clock_offset_s": None, "clock_error_s": None}
            for name in self.all_hosts
        ]
        requests = self._kept("request")
        job = {**request["job"], **_fields_by_host(requests), **_fields_of_sites(requests)}
        job.pop("timeline", None)  # its settings stand beside it
        code = code_in(Path.cwd(), None, runs_dir)
        run = Run(path, record.new_record(request["run"], job, hosts, request["inventory"], code))
        record.add_start(
            run.record, {name: reply["started"] for name, reply in self._kept("start_job").items()}
        )
        run.save()
        return {"changed": True, "path": str(path)}

    def _record_results(self, request: Variables) -> Variables:
        run = RunStore(Path(request["runs_dir"])).find(request["run"])
        before = run.record["result"]
        results.add_results(run.record, self._kept("job_result"))
        run.save()
        return {"changed": run.record["result"] != before, "path": str(run.path), "result": run.result}

    def _await_outcome(self, request: Variables) -> Variables:
        """Wait for the job to end or fail.

        With fewer forks than hosts, each host gives way after a while, which grows as the job goes on.
        """
        turns = math.ceil(len(self.all_hosts) / int(request["forks"]))
        started = self._kept("follow_job").get(self.host["name"], {}).get("started") or time.time()
        give_way_at = (
            time.monotonic() + max((time.time() - started) / 4, 5) / turns if turns > 1 else math.inf
        )
        while True:
            state = self.perform("follow_job", {"run": request["run"], "wait_s": 2})
            states: dict[str, Followed] = self._kept("follow_job")
            if failure := results.first_failure(states):
                return {"over": True, "failure": f"{results.describe_failure(failure)}:\n{failure['tail']}"}
            if state["settled"] or time.monotonic() > give_way_at:
                return {"over": state["settled"], "failure": None}

    def _collect(self, request: Variables) -> Variables:
        store = RunStore(Path(request["runs_dir"]))
        try:
            path = store.locate(request["run"])
        except NoSuchRun:
            path = store.folder / request["run"]
        folder = path / "hosts" / self.host["name"]
        listing: FileListing = self._call("list_files", request)
        missing = unpack.missing_files(folder, listing["files"], request["include"], request["exclude"])
        if missing and not request["dry_run"]:
            try:
                for batch in unpack.batches(missing):
                    self._fetch_and_unpack(self._spool(request["run"], batch), folder)
            finally:
                self._spool(request["run"], [])
        return {"changed": bool(missing), **unpack.amount_of(missing)}

    def _spool(self, run: str, files: list[str]) -> str:
        return str(self._call("spool_files", SendRequest(run=run, files=files, compression="gzip"))["path"])

    def _fetch_and_unpack(self, spool: str, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".") as scratch:
            self._fetch(spool, f"{scratch}/spool")
            try:
                with gzip.open(f"{scratch}/spool") as stream:
                    unpack.unpack(stream, folder)
            except (EOFError, gzip.BadGzipFile) as error:
                raise Problem(f"the files arrived damaged ({error})", "collect again") from None

    def _call(self, op: str, request: Mapping[str, object]) -> Any:
        return self._send({"op": op, "host": self.host, "request": request})

    def _keep(self, what: str, value: Mapping[str, object]) -> None:
        folder = self.folder / self.host["name"]
        folder.mkdir(parents=True, exist_ok=True)
        write_json(str(folder / f"{what}.json"), value)

    def _kept(self, what: str) -> dict[str, Any]:
        found = {host: read_json(str(self.folder / host / f"{what}.json")) for host in self.all_hosts}
        return {host: value for host, value in found.items() if value}


def _fields_by_host(requests: Mapping[str, JobRequest]) -> dict[str, object]:
    """Put the values that may differ between hosts into a record's fields."""
    fields: dict[str, object] = {}
    gpus = {name: request["job"].get("gpus") for name, request in requests.items()}
    fields["gpus"], fields["gpus_by_host"] = _common_or_by_host(gpus)
    cpus = {name: request["job"].get("cpus") for name, request in requests.items()}
    fields["cpus"], fields["cpus_by_host"] = _common_or_by_host(cpus)
    for quantity in quantities():
        values = {
            name: next(
                (a["value"] for a in request["conditions"] if kind_named(a["kind"]).quantity == quantity),
                None,
            )
            for name, request in requests.items()
        }
        fields[quantity.field], by_host = _common_or_by_host(values)
        if by_host or quantity.per_host:
            fields[quantity.by_host_field] = by_host
    return fields


def _fields_of_sites(requests: Mapping[str, Variables]) -> dict[str, object]:
    """Give the sites, the pairs' values and the hosts' own. What a host was asked mixes the last two."""
    noted = {
        name: request["for_the_record"] for name, request in requests.items() if "for_the_record" in request
    }
    if not noted:
        return {}
    fields = dict(next(iter(noted.values()))["fields"])
    for quantity in quantities():
        if quantity.is_of_links:
            values = {name: note["values"].get(quantity.key) for name, note in noted.items()}
            fields[quantity.field], fields[quantity.by_host_field] = _common_or_by_host(values)
    return fields


def _common_or_by_host(values: Mapping[str, T]) -> tuple[T | None, dict[str, T]]:
    first = next(iter(values.values()))
    return (first, {}) if all(value == first for value in values.values()) else (None, dict(values))
