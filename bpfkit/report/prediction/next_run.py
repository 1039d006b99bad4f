"""The run that would narrow a wide range most, as a command."""

import shlex
from collections.abc import Iterator, Mapping, Sequence

from bpfkit.common.job_settings import SETTINGS
from bpfkit.host.conditions.kinds import quantities
from bpfkit.host.timeline.parsing import as_typed
from bpfkit.records.redaction import HIDDEN
from bpfkit.records.run import Run
from bpfkit.traces.replay.prediction import Condition, PredictedPoint

WIDE = 0.25  # Of the step.

# These do not change a step, or come from the project's folder.
_NOT_REPEATED = (
    "name",
    "port",
    "profile",
    "profile_steps",
    "metrics",
    "until",
    "install",
    "sites",
    "workdir",
)


def widest(points: Sequence[PredictedPoint]) -> PredictedPoint | None:
    """Find the point with the widest range, if that is wide. A run there settles what makes it so."""

    def width(point: PredictedPoint) -> float:
        return (point.high_ms - point.low_ms) / point.step_ms

    return max((point for point in points if width(point) > WIDE), key=width, default=None)


def command_for(run: Run, condition: Condition) -> str:
    """Give the command that runs the same job again under a condition."""
    hosts = [host["name"] for host in run.hosts]
    count = condition.hosts or len(hosts)
    words = ["bpfkit", "run"] if count <= len(hosts) else ["bpfkit", "sweep", "--num-hosts", str(count)]
    if run.emulated:
        words = ["bpfkit", "run", "--emulate", str(count)]
    elif not run.had_lent_hosts:
        words += [word for file in run.record["inventory"] for word in ("-i", file)]
        words += ["--limit", ",".join(hosts[:count])] if count <= len(hosts) else []
    words += [*_condition_flags(run, condition), *_job_flags(run)]
    return shlex.join([*words, "--", *run.record["job"]["command"]])


def _condition_flags(run: Run, condition: Condition) -> Iterator[str]:
    for quantity in quantities():
        was = run.conditions.levels[quantity.field].alike
        level = condition._asdict().get(quantity.field, was)
        if not quantity.is_of_links:  # A clock that is not given stays as it was.
            level = level or was
        if level:
            yield from (quantity.flag, quantity.unit.as_typed(level))
        elif was:  # bpfkit.yml may have set it.
            yield from (quantity.flag, quantity.unset)


def _job_flags(run: Run) -> Iterator[str]:
    job: Mapping[str, object] = run.record["job"]
    for setting in SETTINGS:
        value = job.get(setting.field)
        if not setting.help or setting.key in _NOT_REPEATED or value in (None, setting.default):
            continue
        if value is True:
            yield setting.flag
        else:
            for text in _as_typed(run, setting.key, value):
                yield from (setting.flag, text)


def _as_typed(run: Run, key: str, value: object) -> list[str]:
    job = run.record["job"]
    if key == "env":
        # A bare name takes its value from the user's shell.
        return [name if text == HIDDEN else f"{name}={text}" for name, text in job["env"].items()]
    if key == "mounts":
        return [
            f"{one['source']}:{one['target']}{':ro' if one.get('read_only') else ''}" for one in job["mounts"]
        ]
    if key == "spare_ports":
        return list(map(str, job["spare_ports"]))
    if key == "events":
        return list(map(as_typed, job["events"]))
    if key == "bandwidth_trace" and job["bandwidth_trace"]:
        return [job["bandwidth_trace"]["file"]]
    if key == "background":
        return [shlex.join(job["background"])]
    if isinstance(value, list):
        return [",".join(map(str, value)) or "none"]
    return [str(value)]
