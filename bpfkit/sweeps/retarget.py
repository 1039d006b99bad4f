"""A stored run as it would have been recorded with another target. Nothing is written."""

import copy
from collections.abc import Iterator
from typing import cast

from bpfkit.common.files import read_json, read_json_lines
from bpfkit.host.checks import TO_TARGET, Doubt, warning, withheld
from bpfkit.host.checks.cores_unshared import held_up
from bpfkit.host.checks.links_up import LinksUp
from bpfkit.host.checks.metrics_given import OF_THE_TARGET
from bpfkit.host.checks.never_frozen import NeverFrozen
from bpfkit.host.conditions.pace_proof import Stretch
from bpfkit.host.evidence import Evidence
from bpfkit.host.jobs.energy import Power, has_gpus, power_readings
from bpfkit.host.jobs.measurements import core_use_of
from bpfkit.host.jobs.metrics import COLUMN_PREFIX, Landmarks, target_reached
from bpfkit.host.jobs.step_table import Steps
from bpfkit.host.timeline.cues import cues_of
from bpfkit.host.timeline.story import Story
from bpfkit.job.launcher.metric_watch import meets
from bpfkit.protocol.jobs import Until
from bpfkit.protocol.metrics import RecordedMetric
from bpfkit.protocol.record import RecordedHost
from bpfkit.records.checks import add_check, withhold_what_follows
from bpfkit.records.metrics import describe_target, outcome_short_of_target, read_curve
from bpfkit.records.run import Run

_CHECK = "target_set_afterwards"
_TIME, _ENERGY = "time_to_target_s", "energy_j_to_target"
_OUTCOME = ("target", *TO_TARGET)


def with_target(stored: Run, until: Until) -> Run:
    own = stored.record["job"]["until"]
    if own == until or not stored.result:
        return stored
    run = Run(stored.path, copy.deepcopy(stored.record))
    run.record["job"]["until"], result = until, run.result
    for key in (*_OUTCOME, _ENERGY):
        cast(dict[str, object], result)[key] = None
        result["withheld"].pop(key, None)
    had = f"the target {describe_target(own)}" if own else "no target"
    doubts = [
        *_enter_outcome(run, stored, until),
        warning(f"this target was set afterwards; the job ran with {had}"),
    ]
    for doubt in doubts:
        add_check(result, [("", doubt.as_result(_CHECK))])
    withhold_what_follows(result)
    return run


def _enter_outcome(run: Run, stored: Run, until: Until) -> Iterator[Doubt]:
    """Put into the result what the curve shows, and yield what speaks against that."""
    result, name = run.result, until["metric"]
    metric = result.get("metrics", {}).get(name)
    if metric is None:
        yield withheld(
            _OUTCOME, run.withheld.get(COLUMN_PREFIX + name, f"the job never gave the metric {name}")
        )
        return
    if metric.get("is_undated"):
        yield withheld(_OUTCOME, OF_THE_TARGET["undated"].detail)
        return
    curve = read_curve(run.path, name, metric)
    if len(curve) < metric["count"]:
        yield withheld(_OUTCOME, f"values of {name} are missing from the run's folder; try `bpfkit collect`")
        return
    point = next((point for point in curve if meets(until, point.value)), None)
    if point is None:
        own = stored.record["job"]["until"]
        if own and stored.result.get("target") == "reached":
            yield withheld(
                _OUTCOME,
                f"the job was ended at its own target, {describe_target(own)}, before it could reach this "
                f"one; run it with --until '{describe_target(until)}'",
            )
        else:
            result["target"] = outcome_short_of_target(metric)
        return
    at, rank = metric["origin"] + point.time_s, metric["rank"]
    landmarks = {rank: Landmarks.of(_steps(run, metric["host"], rank))}
    reached = target_reached(
        {"rank": rank, "time": at, "step": point.step}, metric, landmarks, has_resumed=False
    )
    assert reached
    result.update({"target": "reached", "time_to_target_s": reached["time_s"], "steps_to_target": point.step})
    if "doubt" in reached:
        yield OF_THE_TARGET[reached["doubt"]]
    evidence = {host["name"]: _evidence(run, host, metric, at) for host in run.hosts}
    yield from _doubts_of_the_clock(run, evidence)
    if has_gpus(run.hosts):
        readings = {host: power_readings(seen.samples) for host, seen in evidence.items()}
        joules = Power(run.record["job"], run.hosts, readings).joules_to_target(metric, reached["time_s"])
        if isinstance(joules, str):
            yield withheld((_ENERGY,), joules)
        else:
            result["energy_j_to_target"] = joules


def _doubts_of_the_clock(run: Run, evidence: dict[str, Evidence]) -> Iterator[Doubt]:
    """Judge the steps up to the target. The run's own checks judged others, and perhaps not its warm-up."""
    if why := run.withheld.get("energy_j"):  # that goes only when all of a run's times do
        yield withheld((_TIME,), why)
    infos = [read_json(str(file)) or {} for file in run.path.glob("hosts/*/rank*.info.json")]
    if any(info.get("has_graphed_steps") for info in infos) and not any(i.get("marks_steps") for i in infos):
        yield withheld(TO_TARGET, run.withheld.get("mean_step_ms", OF_THE_TARGET["no origin"].detail))
    # An earlier release's samples lack what these checks read.
    judged = {check["name"] for check in run.checks if check["state"] in ("held", "warning")}
    timed = {host: seen for host, seen in evidence.items() if seen.timed_steps}
    found: list[str | None] = []
    for seen in timed.values():
        for check in (LinksUp(), NeverFrozen()):
            if check.name in judged:
                found += [doubt.detail for doubt in check.doubts(seen)]
        if paced := Stretch.around_the_steps(seen):
            found += [*paced.objections(), *paced.doubts()]
    if not run.record["job"]["shared_cores"]:
        found.append(held_up({host: core_use_of(seen) for host, seen in evidence.items()}))
    for why in filter(None, found):
        yield withheld((_TIME,), f"before the target, {why}")


def _evidence(run: Run, host: RecordedHost, metric: RecordedMetric, at: float) -> Evidence:
    """Read what a host saw, with the steps that had begun when the metric's host had the time `at`."""
    offsets = {one["name"]: one["clock_offset_s"] or 0 for one in run.hosts}
    at += offsets[host["name"]] - offsets[metric["host"]]
    steps = _steps(run, host["name"], min(host.get("ranks") or [0]))
    steps = steps.where(end - ms / 1000 < at for end, ms in zip(steps["end"], steps["ms"], strict=True))
    lines = read_json_lines(f"{run.path}/hosts/{host['name']}/samples.jsonl")
    samples = [line for line in lines if "rdma_bytes" in line]  # a job may write a samples.jsonl of its own
    cues = cues_of(run.record["job"], [one["name"] for one in run.hosts if one.get("ranks")])
    story = Story.of(host["name"], cues, read_json_lines(f"{run.path}/hosts/{host['name']}/timeline.jsonl"))
    return Evidence(
        samples, None, len(steps), len(run.hosts), logged_steps=steps, has_target=True, timeline=story
    )


def _steps(run: Run, host: str, rank: int) -> Steps:
    return Steps.of(read_json_lines(f"{run.path}/hosts/{host}/rank{rank}.steps.jsonl"))
