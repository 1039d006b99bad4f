"""A copy of a sweep's records that tells nothing of its author. All that an export shows is made from it."""

from pathlib import Path
from typing import Any, TypeVar, cast

import msgspec

from bpfkit.artifacts.markers import Mask
from bpfkit.config.axes import axis_of
from bpfkit.host.checks.conditions_own import ConditionsOwn
from bpfkit.host.checks.cores_unshared import CoresUnshared
from bpfkit.host.checks.gpus_unshared import GpusUnshared
from bpfkit.records.redaction import without_digests, without_secrets
from bpfkit.records.run import Run
from bpfkit.sweeps.journal import Journal, State
from bpfkit.sweeps.results import Results

T = TypeVar("T")

_FOR_THE_JOB = {"command", "background", "env", "mounts", "install", "profiler"}
_BY_COLUMN = {"point", "axes", "chosen", "spared"}
_NEVER_A_HOST = {"runtime", "kind", "transport", "backend", "launch", "limiter", "until", "versions"}
_OF_OTHER_PEOPLE = {
    CoresUnshared().name: "other work shared the job's cores",
    GpusUnshared().name: "another process used the job's GPUs",
    ConditionsOwn().name: "a condition was in force that the run had not set",
}


def hosts_in_order(results: Results) -> list[str]:
    """List the hosts as the ranks of the widest run had them, and then any others."""
    runs = sorted(results.runs, key=lambda run: -len(run.hosts))
    names = [host["name"] for run in runs for host in run.hosts]
    names += (name for attempt in results.journal.state.attempts for name in attempt.hosts)
    job = results.journal.state.identity.job  # it may name hosts that no run had
    names += (name for hosts in job.get("sites", {}).values() for name in hosts)
    names += (name for role in job.get("roles", []) for name in role["hosts"])
    names += (name for key, by_host in job.items() if key.endswith("_by_host") for name in by_host)
    names += (name for column in results.axes for name in axis_of(column).hosts_of(column))
    return list(dict.fromkeys(names))


def anonymous_copy(results: Results, mask: Mask, parent: Path) -> Journal:
    """Write the records into a folder. Links lead to the runs' own files, such as their metrics."""
    folder = parent / results.journal.folder.name
    for run in results.runs:
        copy = Run(folder / run.id, _masked(without_secrets(run.record), mask))
        copy.record["code"] = None  # a commit leads to its repository
        copy.record.pop("slurm_job", None)
        copy.record["sweep"]["point"] = _masked(run.record["sweep"]["point"], mask, "point")
        _without_details(copy)
        for host in copy.hosts:
            if (image := host.get("image")) and (name := mask.image(image["name"])) != image["name"]:
                image.update({"name": name, "digest": None})
        (copy.path / "hosts").mkdir(parents=True)
        copy.save()
        for host in run.hosts:
            (copy.path / "hosts" / mask.hosts[host["name"]]).symlink_to(run.path / "hosts" / host["name"])
    stored = without_digests(msgspec.to_builtins(results.journal.state))
    stored["identity"] |= without_secrets({key: stored["identity"][key] for key in ("job", "hosts")})
    state = msgspec.convert(_masked(stored, mask), State)
    counted = {attempt.run for attempts in results.journal.history().values() for attempt in attempts}
    state.attempts = [attempt for attempt in state.attempts if attempt.run in counted]
    for attempt in state.attempts:  # an earlier try has no record here, and still counts as one
        attempt.problem = None if (folder / attempt.run).exists() else "it could not start"
    return Journal(folder, state)


def renamed_column(column: str, hosts: dict[str, str]) -> str:
    """Rename the hosts of a column such as `gpu_clock_mhz:gpu2`."""
    axis = axis_of(column)
    named = [hosts[name] for name in axis.hosts_of(column) if name in hosts]
    return f"{axis.column}:{','.join(named)}" if named else column


def _masked(value: T, mask: Mask, key: str = "", *, is_for_the_job: bool = False) -> T:
    is_for_the_job |= key in _FOR_THE_JOB
    copy: Any = value
    if key in _NEVER_A_HOST:
        return value
    if key in _BY_COLUMN and isinstance(value, dict):
        copy = {
            renamed_column(c, mask.hosts): _masked(v, mask, is_for_the_job=True) for c, v in value.items()
        }
    elif key in _BY_COLUMN and isinstance(value, list):
        copy = [renamed_column(column, mask.hosts) for column in value]
    elif key == "traces" and isinstance(value, dict):  # under their levels, as an axis has those
        copy = {mask.setting(name): _masked(trace, mask) for name, trace in value.items()}
    elif key == "parts":  # thousands of numbers
        return value
    elif isinstance(value, dict):
        is_by_host = key.endswith(("hosts", "_by_host", "conditions", "towards", "origins"))
        copy = {
            mask.hosts.get(name, name) if is_by_host else name: _masked(
                inner, mask, "" if is_by_host else name, is_for_the_job=is_for_the_job
            )
            for name, inner in value.items()
        }
    elif isinstance(value, list | tuple):
        copy = [_masked(item, mask, is_for_the_job=is_for_the_job) for item in value]
    elif isinstance(value, str):
        copy = mask.setting(value) if is_for_the_job else mask.prose(value)
    return cast(T, copy)


def _without_details(run: Run) -> None:
    """Take out what may name a colleague or a colleague's program, or quote a log."""
    result = run.result
    for check in run.checks:
        if check["name"] in _OF_OTHER_PEOPLE and (
            check["state"] in ("failed", "warning") or check.get("withholds")
        ):
            plain = _OF_OTHER_PEOPLE[check["name"]]
            result["reasons"] = [plain if one in check["detail"] else one for one in result["reasons"]]
            result["withheld"] |= {key: plain for key in check.get("withholds", ()) if key in run.withheld}
            check["detail"] = plain
    if result["state"] != "finished" and result["reasons"]:
        result["reasons"] = [f"it ended as {result['state']}"]
    result["reasons"] = list(dict.fromkeys(result["reasons"]))
