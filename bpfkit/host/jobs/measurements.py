"""What a job measured on this host."""

from __future__ import annotations

import math
import os
import time
from typing import TYPE_CHECKING

from bpfkit.common.files import read_json, read_json_lines
from bpfkit.host import cores
from bpfkit.host.conditions.info import summaries
from bpfkit.host.conditions.ledger import Ledger
from bpfkit.host.evidence import Evidence
from bpfkit.host.jobs import data_path
from bpfkit.host.jobs.folders import RunFolder
from bpfkit.host.jobs.judgement import judge
from bpfkit.host.jobs.metrics import summarise_metrics, target_reached
from bpfkit.host.jobs.state import state_of
from bpfkit.host.jobs.step_summary import summarise_steps

if TYPE_CHECKING:
    from bpfkit.protocol.hosts import HostSettings
    from bpfkit.protocol.jobs import JobState, RunRequest
    from bpfkit.protocol.results import HostResult, RankInfo, StepLine

_SETTLES_WITHIN_S = 30


def job_result(host: HostSettings, request: RunRequest) -> HostResult:
    folder = RunFolder(host, request["run"])
    state = _state_once_sampled(folder)
    steps = _step_logs(folder, "rank")
    background = [line for lines in _step_logs(folder, "background").values() for line in lines]
    infos = _rank_infos(folder)
    info: RankInfo = infos[min(infos)] if infos else {}
    summaries_of_steps = []
    for rank, lines in steps.items():
        told = infos.get(rank, {})
        if lines and lines[0].get("step") == 1:
            lines[0]["ms"] += told.get("lead_in_ms", 0)
        summaries_of_steps.append(summarise_steps(rank, lines, told))
    first_ranks_steps = next(iter(steps.values()), [])
    document = folder.launch_document()
    until = document.get("until") if document else None
    evidence = Evidence(
        # A job may write a samples.jsonl of its own.
        samples=[line for line in read_json_lines(folder.samples_file) if "rdma_bytes" in line],
        data_path=data_path.by_logs(folder),
        steps=max(map(len, steps.values()), default=0),
        host_count=len(document["hosts"]) if document else 0,
        has_ended=state["state"] == "exited",
        at_start=(read_json(folder.at_start_file) or {}).get("at_start", []),
        step_lines=first_ranks_steps,
        spans_hosts=(info.get("group_size") or 0) > len(infos),
        untimed_ms=info.get("untimed_ms", 0),
        has_target=bool(until),
        backend=info.get("backend"),
        profiler=document.get("profiler") if document else None,
    )
    metrics = summarise_metrics(folder, steps, state["started"] or 0)
    return {
        **state,
        "metrics": metrics,
        "reached": target_reached(state, metrics.get(until["metric"]), steps) if until else None,
        **judge(evidence),
        "ranks": [summary.figures for summary in summaries_of_steps],
        "accounts": [summary.account for summary in summaries_of_steps],
        "infos": {str(rank): infos.get(rank, {}) for rank in {*infos, *steps}},
        "core_use": cores.use_during(evidence.timed_steps, evidence.samples),
        "was_told_to_stop": _was_told_to_stop(folder),
        "ending": folder.ending(),
        "background_samples_per_step": background_per_step(first_ranks_steps, background),
        "transport": evidence.data_path or data_path.by_counters(evidence),
        "backend": info.get("backend"),
        "versions": info.get("versions"),
        "still_set": [held["kind"] for held in summaries(Ledger().entries) if held["run"] == folder.run],
    }


def background_per_step(foreground: list[StepLine], background: list[StepLine]) -> float | None:
    """Count the background job's samples for each measured step of the job itself."""
    measured = [line for line in foreground if line["phase"] == "measured"]
    if not measured or not background:
        return None
    first, last = measured[0]["end"] - measured[0]["ms"] / 1000, measured[-1]["end"]
    counts = [line.get("samples") for line in background if first <= line["end"] <= last]
    if None in counts or not any(line.get("samples") for line in background):
        return None
    samples = sum(filter(None, counts))
    return round(samples / (measured[-1]["step"] - measured[0]["step"] + 1), 2)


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


def _step_logs(folder: RunFolder, role: str) -> dict[int, list[StepLine]]:
    return {rank: read_json_lines(path) for rank, path in folder.numbered(role, ".steps.jsonl").items()}
