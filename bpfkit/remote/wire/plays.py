"""What the command line does between a host's operations, for a playbook that runs without it.

Ansible runs each host in a process of its own, so the replies meet in a folder.
"""

from __future__ import annotations

import gzip
import math
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from bpfkit.common import record
from bpfkit.host.base import BadInput, Json, Problem, read_json, write_json
from bpfkit.remote.wire import frames, unpack


class Play:
    def __init__(
        self,
        folder: Path,
        hosts: list[str],
        call: Callable[[str, Json], Json],
        fetch: Callable[[str, str], object],
    ) -> None:
        self.folder, self.hosts, self.call, self.fetch = folder, hosts, call, fetch

    def perform(self, op: str, request: Json) -> Json:
        """`op` is one of the host program's, or a method here."""
        if op in ("choose_run", "record_start", "record_results", "collect", "await_outcome"):
            done: Json = getattr(self, op)(request)
            return done
        name = request["host"]["name"]
        if op in ("probe", "check_job"):
            shutil.rmtree(self.folder / name, ignore_errors=True)  # a new change begins
            self._keep("peer", name, frames.as_peer(self.call(op, request)))
            return {key: self._kept("peer")[name].get(key) for key in ("notes", "missing_image")}
        if op == "apply_conditions" and not request["conditions"]:
            raise BadInput("there is nothing to set; give the role a rate, a clock or a power limit")
        if op == "confirm_conditions" and request.get("run"):
            request = {**request, "process": self._kept("start_job")[name]["process"]}
        reply = self.call(op, {**request, "peers": list(self._kept("peer").values())})
        self._keep(op, name, reply)
        return reply

    def choose_run(self, request: Json) -> Json:
        if request["run"] or request.get("new"):
            return {"run": request["run"] or record.new_run_id()}
        folders = record.run_folders(Path(request["runs_dir"]))
        if not folders:
            raise BadInput(f"there is no run in {request['runs_dir']}; start one first")
        return {"run": folders[-1].name}

    def record_start(self, request: Json) -> Json:
        file = self._record_file(request)
        if file.exists():
            return {}
        fresh = record.new_record(request["run"], request["job"], [{"name": name} for name in self.hosts])
        file.parent.mkdir(parents=True, exist_ok=True)
        started = record.with_start({**fresh, "inventory": request["inventory"]}, self._kept("start_job"))
        write_json(str(file), started, 0o644)
        return {"changed": True, "path": str(file.parent)}

    def record_results(self, request: Json) -> Json:
        file = self._record_file(request)
        before = read_json(str(file))
        if not before:
            raise BadInput(f"{file} does not exist, so the results have no record to go in")
        after = record.with_results(before, self._kept("job_result"))
        write_json(str(file), after, 0o644)
        return {"changed": after != before, "path": str(file.parent), "result": after["result"]}

    def await_outcome(self, request: Json) -> Json:
        """With fewer forks than hosts, each host gives way after a while, which grows as the job goes on."""
        turns = -(-len(self.hosts) // int(request["forks"]))
        age_s = time.time() - self._kept("follow_job").get(request["host"]["name"], {}).get(
            "started", time.time()
        )
        give_way_at = time.monotonic() + max(age_s / 4, 5) / turns if turns > 1 else math.inf
        while True:
            state = self.perform("follow_job", {**request, "wait_s": 2})
            states = self._kept("follow_job")
            failure = record.first_failure([{"name": name} for name in self.hosts], states)
            if failure or state["settled"] or time.monotonic() > give_way_at:
                return {
                    "over": bool(failure or state["settled"]),
                    "failure": failure and f"{record.describe_failure(failure)}:\n{failure['tail']}",
                }

    def collect(self, request: Json) -> Json:
        folder = self._record_file(request).parent / "hosts" / request["host"]["name"]
        listing = self.call("list_files", request)
        wanted = [
            file
            for file in listing["files"]
            if unpack.is_selected(file[0], request["include"], request["exclude"])
        ]
        missing = [file for file in wanted if unpack.is_missing(folder, file)]
        if missing and not request["dry_run"]:
            spool = {**request, "compression": "gzip"}
            try:
                for batch in unpack.batches(missing):
                    self._fetch_and_unpack(
                        self.call("spool_files", {**spool, "files": batch})["path"], folder
                    )
            finally:
                self.call("spool_files", {**spool, "files": []})
        return {"changed": bool(missing), "files": len(missing), "bytes": sum(file[1] for file in missing)}

    def _fetch_and_unpack(self, spool: str, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".") as scratch:
            self.fetch(spool, os.path.join(scratch, "spool"))
            try:
                with gzip.open(os.path.join(scratch, "spool")) as stream:
                    unpack.unpack(stream, folder)
            except (EOFError, gzip.BadGzipFile) as error:
                raise Problem(f"the files arrived damaged ({error}); collect again") from None

    def _record_file(self, request: Json) -> Path:
        return Path(request["runs_dir"], request["run"], record.FILE_NAME)

    def _keep(self, what: str, host: str, reply: Json) -> None:
        (self.folder / host).mkdir(parents=True, exist_ok=True)
        write_json(str(self.folder / host / f"{what}.json"), reply)

    def _kept(self, what: str) -> dict[str, Json]:
        found = {host: read_json(str(self.folder / host / f"{what}.json")) for host in self.hosts}
        return {host: reply for host, reply in found.items() if reply}

    def logs_in_as_root(self, host: str) -> bool:
        return self._kept("peer").get(host, {}).get("uid") == 0
