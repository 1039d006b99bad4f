"""The contents of run.json, from the hosts' replies."""

from __future__ import annotations

import re
import time
from pathlib import Path
from typing import Any, Dict, Mapping

Json = Dict[str, Any]

FORMAT = 1
FILE_NAME = "run.json"
HIDDEN = "<hidden>"
_UNHEARD = "it was out of reach, and may still be running the job; `bpfkit stop` ends that"
_SECRET_NAME = re.compile(
    r"(?i)secret|passw|passphrase|credential|apikey|(^|[_.-])(token|key|auth|pass|pwd|pat)(_?\d*)$"
)
_SECRET_VALUE = re.compile(
    r"://[^/\s@]+@|\b(hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[bp]-|AKIA)[\w-]{16}|PRIVATE KEY"
)
_SETTING = re.compile(
    r"""((?<![\w.-])[\w.-]+=|--[\w-]+ (?!-))("[^"]*"|'[^']*'|[^\s;]+)"""
)  # also in a shell's line
_FROM_START = (
    "address",
    "interface",
    "ranks",
    "hostname",
    "user",
    "runtime",
    "image",
    "container",
    "out",
    "workdir",
)
_FROM_RESULT = ("state", "exit_code", "reason", "transport", "versions", "rdma_bytes", "energy_j")


def new_run_id() -> str:
    """The time in UTC, down to 15 microseconds, so that ids sort in the order of their runs."""
    now = time.time()
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(now))}-{int(now % 1 * 0x10000):04x}"


def run_folders(runs_dir: Path) -> list[Path]:
    """Oldest first, also those that were given a name."""
    return sorted((file.parent for file in runs_dir.glob(f"*/{FILE_NAME}")), key=_start_of)


def _start_of(folder: Path) -> str:
    if re.fullmatch(r"\d{8}-\d{6}-[0-9a-f]{4}", folder.name):
        return folder.name
    created = re.search(
        r'"created": "(\d+)-(\d+)-(\d+)T(\d+):(\d+):(\d+)', (folder / FILE_NAME).read_text(errors="replace")
    )
    return "{}{}{}-{}{}{}".format(*created.groups()) if created else ""


def without_secrets(value: Any, name: str = "") -> Any:
    """A copy without the values that look like secrets, by their form or by the name or flag before them."""
    if isinstance(value, Mapping):
        return {key: without_secrets(item, key) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        flags = [word if re.fullmatch(r"--[\w-]+", str(word)) else "" for word in ("", *value)]
        return [without_secrets(item, flag) for flag, item in zip(flags, value)]
    if not isinstance(value, str):
        return value
    if _SECRET_NAME.search(name) or _SECRET_VALUE.search(value):
        return HIDDEN
    return _SETTING.sub(
        lambda found: found[1] + HIDDEN if _SECRET_NAME.search(found[1][:-1]) else found[0], value
    )


def new_record(run: str, job: Json, hosts: list[Json]) -> Json:
    return {
        "format": FORMAT,
        "run": run,
        "created": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "job": without_secrets(job),
        "hosts": hosts,
        "conditions": [],
        "result": None,
    }


def with_start(record: Json, started: Mapping[str, Json]) -> Json:
    def describe(reply: Json) -> Json:
        return {**{key: reply[key] for key in _FROM_START}, "gpus": reply["gpu_details"]}

    return {**record, "hosts": [{**host, **describe(started[host["name"]])} for host in record["hosts"]]}


def first_failure(hosts: list[Json], states: Mapping[str, Json]) -> Json | None:
    """One rank's death soon fails the others, so the earliest on a common clock is the cause."""
    failures = [
        {**failure, "host": host["name"], "time": failure["time"] - (host.get("clock_offset_s") or 0)}
        for host in hosts
        for failure in [states.get(host["name"], {}).get("failure")]
        if failure
    ]
    return min(failures, key=lambda failure: failure["time"], default=None)


def describe_failure(failure: Json) -> str:
    who = "the job" if failure["rank"] is None else f"rank {failure['rank']}"
    cause = "ran out of memory" if failure.get("out_of_memory") else "failed"
    return f"{who} {cause} on {failure['host']} with exit code {failure['exit_code']}"


def is_final(record: Json) -> bool:
    return bool(record["result"]) and all(host.get("state") == "exited" for host in record["hosts"])


def with_results(record: Json, replies: Mapping[str, Json]) -> Json:
    """`replies` lacks the hosts that could not be reached. A final result is never replaced."""
    results = {name: reply for name, reply in replies.items() if reply["state"] != "absent"}
    if is_final(record) or (record["result"] and not results):
        return record
    hosts = [
        {**host, **{k: results.get(host["name"], {}).get(k) for k in _FROM_RESULT}}
        for host in record["hosts"]
    ]
    ranks = [{**rank, "host": name} for name, result in results.items() for rank in result["ranks"]]
    failure = first_failure(hosts, results)
    reasons = _reasons(record, results, failure)
    timed = [rank for rank in ranks if rank["step_ms"] is not None]
    slowest: Json = max(timed, key=lambda rank: rank["step_ms"], default={})
    sizes = [rank["batch_size"] for rank in ranks]
    complete = len(results) == len(hosts)
    batch = sum(sizes) if complete and sizes and all(sizes) else None
    transports = {result["transport"] for result in results.values()} - {None}
    clocks = [result["clock_mhz"] for result in results.values() if result["clock_mhz"]]
    endings = [result.get("reason") for result in results.values()]
    result = {
        "state": _state(endings, failure, complete),
        "exit_code": failure["exit_code"] if failure else _exit_code(results),
        "failure": failure,
        "valid": not reasons,
        "reasons": reasons,
        **{key: slowest.get(key) for key in ("step_ms", "step_ms_p10", "step_ms_p90", "measured_steps")},
        "slowest_rank": slowest.get("rank"),
        "steps": min((rank["steps"] for rank in ranks), default=0),
        "global_batch_size": batch,
        "samples_per_s": round(1000 * batch / slowest["step_ms"], 2)
        if batch and slowest.get("step_ms")
        else None,
        "gpus_used": sum(len(host.get("gpus") or []) for host in hosts),
        "clock_mhz": min(clocks, default=None),
        "energy_j": _total(results, "energy_j"),
        "background_samples_per_step": _total(results, "background_samples_per_step"),
        "backend": next((result["backend"] for result in results.values() if result["backend"]), None),
        "transport": "+".join(sorted(transports)) or None,
        "ranks": ranks,
    }
    conditions = [{"host": name, **seen} for name, found in results.items() for seen in found["conditions"]]
    return {**record, "hosts": hosts, "conditions": conditions, "result": result}


def _state(endings: list[str | None], failure: Json | None, complete: bool) -> str:
    if failure:
        return "failed"
    if not complete:
        return "unknown"
    return next((ending or "running" for ending in endings if ending != "finished"), "finished")


def _exit_code(results: Mapping[str, Json]) -> int | None:
    codes = [result["exit_code"] for result in results.values()]
    return next((code for code in codes if code != 0), 0) if codes else None


def _total(results: Mapping[str, Json], key: str) -> float | None:
    values = [result[key] for result in results.values()]
    return round(sum(values), 2) if values and None not in values else None


def _reasons(record: Json, results: Mapping[str, Json], failure: Json | None) -> list[str]:
    hosts_by_reason: dict[str, list[str]] = {}
    for host in record["hosts"]:
        result = results.get(host["name"])
        found = list(result["reasons"]) if result else [_UNHEARD]
        if result and result.get("reason") == "unconfirmed":
            found.append("the job ended itself, as its start was never confirmed")
        for reason in found:
            hosts_by_reason.setdefault(reason, []).append(host["name"])
    reasons = [f"{', '.join(names)}: {reason}" for reason, names in hosts_by_reason.items()]
    return [describe_failure(failure), *reasons] if failure else reasons
