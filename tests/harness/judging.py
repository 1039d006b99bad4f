"""Evidence for the checks, and the results that it leads to."""

from bpfkit.host.evidence import Evidence
from bpfkit.host.jobs.judgement import judge
from bpfkit.host.jobs.sent_bytes import other_traffic
from bpfkit.host.jobs.step_summary import summarise_steps
from bpfkit.host.jobs.step_table import Steps
from bpfkit.records.record import whole_job
from bpfkit.records.results import add_results
from tests.harness.shapes import job_state, recorded_host, run_record


def step_lines(*steps, began=100.0):
    """Number steps that follow each other. Each is a dict with `ms`, and `pause_ms` is the time before it."""
    lines, now = [], began
    for number, step in enumerate(steps, 1):
        now += (step["ms"] + step.get("pause_ms", 0)) / 1000
        lines.append(
            {"step": number, "end": now, "phase": "measured", "samples": 8, "basis": "declared", **step}
        )
    return lines


def rank_info(group_size=None, **sharing):
    return {"group_size": group_size, "sharing": {"trained_bytes": 4000, **sharing}}


def host_result(*ranks, evidence=None, **fields):
    """Make one host's reply. A rank is its info, or a pair of that and its step lines."""
    pairs = [rank if isinstance(rank, tuple) else (rank, step_lines({"ms": 100})) for rank in ranks]
    summaries = [summarise_steps(number, Steps.of(lines), info) for number, (info, lines) in enumerate(pairs)]
    unmeasured = ("background_samples_per_step", "transport", "backend", "versions", "core_use")
    return {
        **job_state(),
        **dict.fromkeys(unmeasured),
        **judge(evidence or Evidence([], None, 0, 1)),
        "ranks": [summary.figures for summary in summaries],
        "accounts": [summary.account for summary in summaries],
        "other_traffic": other_traffic(evidence.samples, summaries[0].account)
        if evidence and ranks
        else None,
        "infos": {str(number): info for number, (info, _) in enumerate(pairs)},
        "was_told_to_stop": False,
        "ending": None,
        "metrics": {},
        "reached": None,
        **fields,
    }


def result_of(*hosts, each_host=(), **job):
    replies = {f"node{number}": host for number, host in enumerate(hosts)}
    record = run_record("r", [recorded_host(name, **dict(each_host)) for name in replies], job=whole_job(job))
    add_results(record, replies)
    return record["result"]


def check_named(name, result):
    return next((check for check in result["checks"] if check["name"] == name), None)


def objections(checks):
    return [found["detail"] for found in checks if found["state"] == "failed"]
