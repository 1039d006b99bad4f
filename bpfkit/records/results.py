"""From the hosts' results to the run's. Pure."""

from collections.abc import Iterable, Mapping, Sequence

from bpfkit.common.format import process_name
from bpfkit.errors import fold
from bpfkit.host.evidence import RunEvidence
from bpfkit.host.jobs import energy, sent_bytes, tokens
from bpfkit.host.jobs.global_batch import GlobalBatch, global_batch
from bpfkit.host.timeline.recovery import is_timed_by_kept_steps, progress_of, recovery_of
from bpfkit.protocol.jobs import JobState
from bpfkit.protocol.metrics import Learning
from bpfkit.protocol.record import CutOff, HostFailure, RecordedHost, RecordedRank, RunRecord, RunResult
from bpfkit.protocol.results import HostResult
from bpfkit.protocol.timeline import Recovery
from bpfkit.records.aftermath import TERMINATED, after_cut_off, without_aftermath
from bpfkit.records.causes import likely_cause
from bpfkit.records.checks import add_checks
from bpfkit.records.conditions import limiter_in
from bpfkit.records.emulation import Emulated, emulation_of
from bpfkit.records.hangs import find_hang
from bpfkit.records.metrics import learning_of
from bpfkit.records.redaction import without_secrets

_UNHEARD = "it was out of reach, and may still be running the job; `bpfkit stop` ends that"
_STACK_IS_KNOWN_AFTER_S = 4


def first_failure(states: Mapping[str, JobState], hosts: Sequence[RecordedHost] = ()) -> HostFailure | None:
    """Find the cause. One rank's death soon fails the others, so it is the earliest on a common clock."""
    offsets = {host["name"]: host["clock_offset_s"] for host in hosts}
    failures: list[HostFailure] = []
    for name, state in states.items():
        if failure := state["failure"]:
            at, tail = failure["time"] - (offsets.get(name) or 0), without_secrets(failure["tail"])
            failures.append({**failure, "host": name, "time": at, "tail": tail})
    return min(failures, key=lambda failure: failure["time"], default=None)


def describe_failure(failure: HostFailure) -> str:
    who = process_name(failure["rank"], failure["log"]) or "the job"
    cause = "ran out of memory" if failure["out_of_memory"] else "failed"
    said = f"{who} {cause} on {failure['host']} with exit code {failure['exit_code']}"
    why = likely_cause(failure["tail"])
    return f"{said} ({why})" if why else said


def is_final(record: RunRecord) -> bool:
    return bool(record["result"]) and all(host.get("state") == "exited" for host in record["hosts"])


def add_results(record: RunRecord, replies: Mapping[str, HostResult], cut_off: CutOff | None = None) -> None:
    """Put the hosts' results in a record. `replies` lacks the hosts that could not be reached.

    A final result is never replaced.
    """
    results = {name: reply for name, reply in replies.items() if reply["state"] != "absent"}
    if is_final(record) or (record["result"] and not results and not cut_off):
        return
    # With a target, the time limit is how long a method may try. Not getting there is then a finding.
    may_run_out = bool(record["job"]["until"]) and not find_hang(results, _STACK_IS_KNOWN_AFTER_S)
    results = without_aftermath(results, record["hosts"], may_run_out_of_time=may_run_out)
    cancelled = after_cut_off(results, record["hosts"], cut_off) if cut_off else None
    results = cancelled or results
    for host in record["hosts"]:
        found = results.get(host["name"])
        host["state"] = found["state"] if found else None
        host["exit_code"] = found["exit_code"] if found else None
        host["reason"] = found["reason"] if found else None
        host["transport"] = found["transport"] if found else None
        host["versions"] = found["versions"] if found else None
        host["rdma_bytes"] = found["rdma_bytes"] if found else None
        host["energy_j"] = found["energy_j"] if found else None
    record["conditions"] = [
        {"host": name, **proven} for name, result in results.items() for proven in result["conditions"]
    ]
    result = record["result"] = _combined(RunEvidence(record["job"], results, record["hosts"]))
    if cut_off and cancelled is not None:
        _note_cancellation(record["hosts"], result, cut_off["why"])


def _note_cancellation(hosts: Sequence[RecordedHost], result: RunResult, why: str) -> None:
    """Nothing outlives a Slurm job, so the run has also ended on the hosts that could not tell of it."""
    unheard = [host for host in hosts if host["state"] is None]
    for host in unheard:
        host.update({"state": "exited", "reason": "cancelled", "exit_code": TERMINATED})
    silence = fold((host["name"], _UNHEARD) for host in unheard)
    result["reasons"] = [why, *(reason for reason in result["reasons"] if reason not in silence)]
    result["valid"] = False
    if not result["failure"]:
        result.update({"state": "cancelled", "exit_code": TERMINATED})


def _combined(evidence: RunEvidence) -> RunResult:
    hosts, results = evidence.hosts, evidence.results
    ranks: list[RecordedRank] = [
        {**rank, "host": name} for name, result in results.items() for rank in result["ranks"]
    ]
    timed = (rank for rank in ranks if rank["measured_steps"])
    slowest = max(timed, key=lambda rank: rank["step_ms"] or 0, default=None)
    step_ms = slowest["step_ms"] if slowest else None
    mean_step_ms = _mean_step_ms(hosts, evidence)
    is_complete = len(results) == len(hosts)
    counted = global_batch(evidence) if is_complete and ranks else None
    batch = counted if isinstance(counted, GlobalBatch) else None
    failure = first_failure(results, hosts)
    reasons = [*_mishaps(hosts, results, failure), *_overrun(evidence)]
    parts = results.values()
    emulated = emulation_of(hosts)
    step_s = mean_step_ms / 1000 if mean_step_ms and is_complete else None
    step_tokens = _known(tokens.tokens_per_step(evidence)) if tokens.are_declared(evidence) else None
    step_bytes = (
        _known(sent_bytes.sent_bytes_per_step(evidence)) if sent_bytes.are_counted(evidence) else None
    )
    watts = _known(energy.watts_in_steps(evidence))
    result: RunResult = {
        "state": next(
            (part["reason"] or "running" for part in parts if part["reason"] != "finished"), "finished"
        ),
        "exit_code": failure["exit_code"] if failure else _exit_code(parts),
        "failure": failure,
        "valid": not reasons,
        "reasons": reasons,
        "checks": [],
        "withheld": {},
        "step_ms": step_ms,
        "mean_step_ms": mean_step_ms,
        "step_ms_p10": slowest["step_ms_p10"] if slowest else None,
        "step_ms_p90": slowest["step_ms_p90"] if slowest else None,
        "measured_steps": slowest["measured_steps"] if slowest else None,
        "slowest_rank": slowest["rank"] if slowest else None,
        "steps": min((rank["steps"] for rank in ranks), default=0),
        "global_batch_size": batch.usual if batch else None,
        # Work over time. A median would hide work that comes seldom.
        "samples_per_s": round(1000 * batch.mean / mean_step_ms, 2) if batch and mean_step_ms else None,
        "tokens_per_s": round(step_tokens / step_s, 2) if step_tokens and step_s else None,
        "sent_bytes_per_step": step_bytes if is_complete else None,
        "energy_j_per_step": round(watts * step_s, 4) if watts and step_s else None,
        "energy_j_to_target": _known(energy.joules_to_target(evidence)),
        "gpus_used": emulated.gpus if emulated else sum(len(host.get("gpus", [])) for host in hosts),
        "clock_mhz": min(filter(None, (part["clock_mhz"] for part in parts)), default=None),
        "energy_j": _energy_j(hosts, emulated) if is_complete else None,
        "background_samples_per_step": _total([part["background_samples_per_step"] for part in parts]),
        "backend": next(filter(None, (part["backend"] for part in parts)), None),
        "transport": "+".join(sorted({part["transport"] for part in parts if part["transport"]})) or None,
        "limiter": limiter_in(proven for part in parts for proven in part["conditions"]),
        "ranks": ranks,
        "emulated": emulated is not None,
        "ranks_share": emulated.shared if emulated else [],
    }
    learning: Learning = result
    learning.update(learning_of(evidence))
    recovery: Recovery = result
    recovery.update(recovery_of(evidence))
    add_checks(result, evidence)
    result["samples_withheld"] = result["withheld"].get("samples_per_s")
    if failure:
        result["state"] = "failed"
    elif not is_complete:
        result["state"] = "unknown"
    return result


def _known(figure: float | str | None) -> float | None:
    """A text is why it is withheld, which its check tells."""
    return None if isinstance(figure, str) else figure


def _mean_step_ms(hosts: Sequence[RecordedHost], evidence: RunEvidence) -> float | None:
    """A rank that may have waited for another's validation counts only as far as its usual step is slower."""
    if is_timed_by_kept_steps(evidence):
        progress = progress_of(evidence)
        return None if isinstance(progress, str) else progress.kept_step_ms
    mean_ms = _common_mean_ms(hosts, evidence)
    if mean_ms is None:
        return None
    timed = evidence.timed_ranks
    usual_ms = max(rank.figures["step_ms"] or 0 for rank in timed)
    others = (rank.figures for rank in evidence.ranks if rank not in timed)
    slower = (
        min(rank.get("mean_step_ms") or 0, mean_ms + (rank["step_ms"] or 0) - usual_ms) for rank in others
    )
    return round(max([mean_ms, *slower]), 4)


def _common_mean_ms(hosts: Sequence[RecordedHost], evidence: RunEvidence) -> float | None:
    """Time the measured steps from when the last rank began them until the last rank ended them.

    Between exchanges, as in DiLoCo, a rank can get ahead. Its own mean would then include a wait for the
    others' warm-up. However wrong the clocks are, the result lies between the ranks' own means.
    """
    ranks = evidence.timed_ranks
    means = [rank.figures.get("mean_step_ms") or 0 for rank in ranks]
    counts = {rank.figures["measured_steps"] for rank in ranks}
    is_one_group = all(info.get("group_size") == len(ranks) for info in evidence.infos)
    if not is_one_group or len(counts) != 1:
        return max(means, default=None)
    (count,) = counts
    offsets = {host["name"]: host["clock_offset_s"] or 0 for host in hosts}
    ends_ms = [1000 * ((rank.figures.get("measured_until") or 0) - offsets[rank.host]) for rank in ranks]
    starts_ms = [end - count * mean for end, mean in zip(ends_ms, means, strict=True)]
    return round((max(ends_ms) - max(starts_ms)) / count, 4)


def describe_overrun(timeout_s: float) -> str:
    return f"it was stopped at its time limit of {timeout_s:g} s"


def _overrun(evidence: RunEvidence) -> list[str]:
    if not any(result["timed_out"] for result in evidence.results.values()):
        return []
    hang = find_hang(evidence.results, _STACK_IS_KNOWN_AFTER_S)
    return [describe_overrun(evidence.job["timeout_s"] or 0), *([f"it hung; {hang}"] if hang else [])]


def _exit_code(results: Iterable[HostResult]) -> int | None:
    codes = [result["exit_code"] for result in results]
    return next((code for code in codes if code != 0), 0) if codes else None


def _energy_j(hosts: Sequence[RecordedHost], emulated: Emulated | None) -> float | None:
    """Count a GPU once, also where several emulated hosts have read its power."""
    if emulated:
        by_gpus = {tuple(gpu["uuid"] for gpu in host.get("gpus", [])): host for host in hosts}
        if sum(map(len, by_gpus)) > emulated.gpus:  # their GPUs overlap only in part
            return None
        hosts = list(by_gpus.values())
    return _total([host["energy_j"] for host in hosts])


def _total(values: Sequence[float | None]) -> float | None:
    """Add the hosts' figures up, unless one of them has none."""
    return round(sum(filter(None, values), 0.0), 2) if values and None not in values else None


def _mishaps(
    hosts: Sequence[RecordedHost], results: Mapping[str, HostResult], failure: HostFailure | None
) -> list[str]:
    objections = []
    for name in (host["name"] for host in hosts):
        if name not in results:
            objections.append((name, _UNHEARD))
        elif results[name]["reason"] == "unconfirmed":
            objections.append((name, "the job ended itself, as its start was never confirmed"))
    told = (result.get("timeline") for result in results.values())
    if why := next((timeline["gave_up"] for timeline in told if timeline and timeline["gave_up"]), None):
        return [f"the job was given up: {why}", *fold(objections)]
    return [describe_failure(failure), *fold(objections)] if failure else fold(objections)
