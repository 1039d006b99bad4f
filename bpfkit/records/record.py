"""Makes a run's record, and reads one that any release has stored."""

import copy
import json
import platform
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast, get_type_hints

from bpfkit import __version__
from bpfkit.common.job_settings import SETTINGS
from bpfkit.errors import InputError
from bpfkit.host.checks import CHECKS
from bpfkit.host.conditions.kinds import quantities
from bpfkit.protocol.jobs import Started
from bpfkit.protocol.record import Code, CollectPatterns, RecordedHost, RecordedJob, RunRecord
from bpfkit.records.redaction import without_secrets
from bpfkit.records.shape import misfits

FORMAT = 1
FILE_NAME = "run.json"


class NewerFormat(InputError):
    pass


def new_run_id() -> str:
    """Make an id from the time in UTC, down to 15 microseconds, so that ids sort as their runs do.

    It ends at random, because a host would take two commands of the same moment for one run.
    """
    now = time.time()
    second, fraction = time.strftime("%Y%m%d-%H%M%S", time.gmtime(now)), int(now % 1 * 0x10000)
    return f"{second}-{fraction:04x}{secrets.token_hex(2)}"


def whole_job(fields: Mapping[str, object]) -> RecordedJob:
    """Give a job every key of a record. What `fields` lacks, or has as None, gets its default."""
    whole = {setting.field: copy.deepcopy(setting.default) for setting in SETTINGS}
    whole |= {"cwd": None, "gpus_by_host": {}, "cpus_by_host": {}, "profiler": None, "sockets_only": False}
    for quantity in quantities():
        whole[quantity.field] = None
        if quantity.per_host:
            whole[quantity.by_host_field] = {}
        if quantity.is_of_links:
            whole[quantity.by_pair_field] = {}
    whole |= {key: value for key, value in fields.items() if value is not None or key not in whole}
    return cast(RecordedJob, whole)


def new_record(
    run: str, job: Mapping[str, object], hosts: list[RecordedHost], inventory: Sequence[str], code: Code
) -> RunRecord:
    return {
        "format": FORMAT,
        "run": run,
        "created": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "job": without_secrets(whole_job(job)),
        "hosts": hosts,
        "inventory": list(inventory),
        "versions": {"bpfkit": __version__, "python": platform.python_version()},
        "code": code,
        "conditions": [],
        "result": None,
    }


def add_start(record: RunRecord, starts: Mapping[str, Started]) -> None:
    for host in record["hosts"]:
        started = starts[host["name"]]
        host["address"] = started["address"]
        host["interface"] = started["interface"]
        host["ranks"] = started["ranks"]
        host["hostname"] = started["hostname"]
        host["user"] = started["user"]
        host["runtime"] = started["runtime"]
        host["image"] = started["image"]
        host["container"] = started["container"]
        host["out"] = started["out"]
        host["workdir"] = started["workdir"]
        host["gpus"] = started["gpu_details"]
        host["uses_install"] = started["uses_install"]
    record["job"]["sockets_only"] = any(started["sockets_only"] for started in starts.values())


def read_record(file: Path) -> RunRecord:
    """Read a run.json of this release or of an earlier one."""
    try:
        stored = json.loads(file.read_bytes())
        if stored["format"] > FORMAT:
            raise NewerFormat(f"{file} was written by a newer bpfkit; upgrade to open it")
        record = _upgraded(stored)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise _damaged(file, repr(error)) from None
    if misfit := next(_misfits(record), None):
        raise _damaged(file, misfit)
    return record


def _damaged(file: Path, how: str) -> InputError:
    return InputError(f"{file} is damaged, or is not a run's record ({how})")


def _misfits(record: Mapping[str, Any]) -> Iterator[str]:
    """Word what is wrong in a record. Of its job, only what bpfkit works with is looked at.

    Playbooks of earlier releases stored the rest as the user had typed it.
    """
    for key in sorted(RunRecord.__required_keys__ - record.keys()):
        yield f"{key} is missing"
    for key, declared in get_type_hints(RunRecord).items():
        if key in record and key != "job":
            yield from misfits(record[key], declared, key)
    if record["hosts"] == []:
        yield "hosts is empty"
    used: dict[str, object] = {"command": list[str], "collect": CollectPatterns}
    used |= {quantity.field: float | None for quantity in quantities()}
    amounts = dict[str, float | None]
    used |= {"sites": dict[str, list[str]], "cpus_by_host": amounts}
    used |= {quantity.by_host_field: amounts for quantity in quantities() if quantity.per_host}
    used |= {quantity.by_pair_field: amounts for quantity in quantities() if quantity.is_of_links}
    for key, declared in used.items():
        yield from misfits(record["job"][key], declared, f"job.{key}")


def _upgraded(stored: dict[str, Any]) -> RunRecord:
    """Fill in what earlier releases, and above all their playbooks, did not store. No figure is made up."""
    unknown = {"connection": None, "clock_offset_s": None, "clock_error_s": None}
    hosts = [{"name": host["name"], **unknown, **host} for host in stored["hosts"]]
    whole = {"inventory": [], "versions": {}, "code": None, **stored}
    job = whole_job(stored["job"])
    if isinstance(job["command"], list):  # a playbook stored the 3 of [train.py, --epochs, 3] as a number
        job["command"] = list(map(str, job["command"]))
    if stored.get("result"):
        why = stored["result"].get("samples_withheld")
        withheld = {"samples_per_s": why} if why else {}
        detail = "the run was stored by an earlier bpfkit"
        checks = [{"name": check.name, "state": "unchecked", "detail": detail} for check in CHECKS]
        whole["result"] = {"checks": checks, "withheld": withheld, **stored["result"]}
    return cast(RunRecord, {**whole, "job": job, "hosts": hosts})
