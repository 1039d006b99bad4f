"""What a job measured on this host."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from bpfkit.common import defaults
from bpfkit.common.files import read_json, read_json_lines
from bpfkit.host import cores
from bpfkit.host.conditions.info import summaries
from bpfkit.host.conditions.ledger import Ledger
from bpfkit.host.evidence import Evidence
from bpfkit.host.jobs import checkpoint, data_path
from bpfkit.host.jobs.folders import RunFolder
from bpfkit.host.jobs.judgement import judge
from bpfkit.host.jobs.metrics import Landmarks, summarise_metrics, target_reached
from bpfkit.host.jobs.sent_bytes import other_traffic
from bpfkit.host.jobs.state import state_of
from bpfkit.host.jobs.step_summary import StepSummary, summarise_steps
from bpfkit.host.jobs.step_table import NO_STEPS, Steps
from bpfkit.host.timeline.story import Story
from bpfkit.host.timeline.summary import summarise_timeline

if TYPE_CHECKING:
    from bpfkit.protocol.hosts import HostSettings
    from bpfkit.protocol.jobs import JobState, RunRequest
    from bpfkit.protocol.results import HostResult, RankInfo, StepLine
    from bpfkit.protocol.samples import CoreUse

_SETTLES_WITHIN_S = 30


def job_result(host: HostSettings, request: RunRequest) -> HostResult:
    folder = RunFolder(host, request["run"])
    state = _state_once_sampled(folder)
    infos = _rank_infos(folder)
    info: RankInfo = infos[min(infos)] if infos else {}
    summaries_of_steps: list[StepSummary] = []
    landmarks, first_ranks_steps = {}, NO_STEPS
    # Only one rank's steps are in memory at a time, and the first rank's stay.
    for rank, path in reversed(folder.numbered("rank", ".steps.jsonl").items()):
        del first_ranks_steps
        first_ranks_steps = Steps.of(_with_lead_in(read_json_lines(path), infos.get(rank, {})))
        summaries_of_steps.insert(0, summarise_steps(rank, first_ranks_steps, infos.get(rank, {})))
        landmarks[rank] = Landmarks.of(first_ranks_steps)
    background = (
        line
        for path in folder.numbered("background", ".steps.jsonl").values()
        for line in read_json_lines(path)
    )
    document = folder.launch_document()
    until = document.get("until") if document else None
    cues = document.get("cues", []) if document else []
    policy = document.get("restart", defaults.RESTART) if document else defaults.RESTART
    story = Story.of(host["name"], cues, read_json_lines(folder.timeline_file))
    evidence = Evidence(
        # A job may write a samples.jsonl of its own.
        samples=[line for line in read_json_lines(folder.samples_file) if "rdma_bytes" in line],
        data_path=data_path.by_logs(folder),
        steps=max((summary.figures["steps"] for summary in summaries_of_steps), default=0),
        host_count=len(document["hosts"]) if document else 0,
        has_ended=state["state"] == "exited",
        at_start=(read_json(folder.at_start_file) or {}).get("at_start", []),
        logged_steps=first_ranks_steps,
        spans_hosts=(info.get("group_size") or 0) > len(infos),
        untimed_ms=info.get("untimed_ms", 0),
        has_target=bool(until),
        backend=info.get("backend"),
        profiler=document.get("profiler") if document else None,
        timeline=story,
    )
    metrics = summarise_metrics(folder, landmarks, state["started"] or 0)
    reached = None
    if until:
        has_resumed = checkpoint.was_restored(folder)
        reached = target_reached(
            state["sighting"], metrics.get(until["metric"]), landmarks, has_resumed=has_resumed
        )
    accounts = [summary.account for summary in summaries_of_steps]
    return {
        **state,
        "metrics": metrics,
        "reached": reached,
        **judge(evidence),
        "ranks": [summary.figures for summary in summaries_of_steps],
        "accounts": accounts,
        "other_traffic": other_traffic(evidence.samples, accounts[0]) if accounts else None,
        "infos": {str(rank): infos.get(rank, {}) for rank in {*infos, *landmarks}},
        "core_use": core_use_of(evidence),
        "was_told_to_stop": _was_told_to_stop(folder),
        "ending": folder.ending(),
        "background_samples_per_step": background_per_step(first_ranks_steps, background),
        "transport": evidence.data_path or data_path.by_counters(evidence),
        "backend": info.get("backend"),
        "versions": info.get("versions"),
        "timeline": summarise_timeline(folder, story, policy, first_ranks_steps),
        "still_set": [held["kind"] for held in summaries(Ledger().entries) if held["run"] == folder.run],
    }


def background_per_step(foreground: Steps, background: Iterable[StepLine]) -> float | None:
    """Count the background job's samples for each measured step of the job itself."""
    measured = foreground.in_phase("measured")
    if not measured:
        return None
    began, ended = measured.began, measured.ended
    samples, is_counted = 0, False
    for line in background:
        is_counted |= bool(line.get("samples"))
        if began <= line["end"] <= ended:
            if line.get("samples") is None:
                return None
            samples += line["samples"] or 0
    step_count: int = measured["step"][-1] - measured["step"][0] + 1
    return round(samples / step_count, 2) if is_counted else None


def core_use_of(evidence: Evidence) -> CoreUse | None:
    """A host whose roles take no steps may share its cores, and its work is then no stranger's."""
    if evidence.timeline.origin and not evidence.logged_steps:
        return cores.use_since(evidence.timeline.origin, evidence.samples)
    return cores.use_during(evidence.timed_steps, evidence.samples)


def _with_lead_in(lines: Iterable[StepLine], info: RankInfo) -> Iterator[StepLine]:
    for index, line in enumerate(lines):
        if index == 0 and line.get("step") == 1:
            line["ms"] += info.get("lead_in_ms", 0)
        yield line


def _was_told_to_stop(folder: RunFolder) -> bool:
    if not os.path.exists(folder.cancelled_file):
        return False
    ending = folder.ending()
    return not ending or os.path.getmtime(folder.cancelled_file) <= ending.get("since", math.inf)


def _state_once_sampled(folder: RunFolder) -> JobState:
    """Read the job's state. That of a job that has exited is final, so it waits for the last sample."""
    deadline = time.monotonic() + _SETTLES_WITHIN_S
    while True:
        settled = folder.is_settled()
        state = state_of(folder)
        if settled or state["state"] != "exited" or time.monotonic() > deadline:
            return state
        time.sleep(0.03)


def _rank_infos(folder: RunFolder) -> dict[int, RankInfo]:
    paths = folder.numbered("rank", ".info.json")
    return {rank: info for rank, path in paths.items() if (info := read_json(path))}
