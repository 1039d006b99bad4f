"""Tells what ended a job from what only followed. When one host's ranks go, the others' soon fail. Pure."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from bpfkit.protocol.record import CutOff, RecordedHost
from bpfkit.protocol.results import HostResult
from bpfkit.records.metrics import host_at_target

TERMINATED = 143
_BY_A_SIGNAL = (130, 137, TERMINATED)
_AT_ONE_TIME_S = 5  # Slurm's signals reach all hosts within this, and its clock is as close to theirs


class Cause(NamedTuple):
    """Something other than a failure that ends a job."""

    time: float  # on the controller's clock
    reason: Literal["finished", "stopped"]
    exit_code: int


def without_aftermath(
    results: Mapping[str, HostResult], hosts: Sequence[RecordedHost], *, may_run_out_of_time: bool
) -> dict[str, HostResult]:
    """Give the hosts whose job broke off only after such a cause the ending of that cause."""
    offsets = {host["name"]: host["clock_offset_s"] or 0 for host in hosts}
    failed_at = {
        name: failure["time"] - offsets[name]
        for name, result in results.items()
        if (failure := result["failure"])
    }
    cause = min(_causes(results, offsets, may_run_out_of_time), default=None)
    if cause is None or any(time < cause.time for time in failed_at.values()):
        return dict(results)

    def corrected(result: HostResult) -> HostResult:
        was_left_behind = cause.reason == "finished" and result["reason"] == "stopped"
        if result["state"] != "exited" or not (result["failure"] or was_left_behind):
            return result
        return {
            **result,
            "failure": None,
            "reason": cause.reason,
            "exit_code": cause.exit_code,
            "was_told_to_stop": True,
            "timed_out": False,
        }

    return {name: corrected(result) for name, result in results.items()}


def after_cut_off(
    results: Mapping[str, HostResult], hosts: Sequence[RecordedHost], cut_off: CutOff
) -> dict[str, HostResult] | None:
    """Give the hosts the ending of a job that Slurm has ended. None if the job had ended before that."""
    signalled_at = [
        result["ended"] or math.inf
        for result in results.values()
        if _may_have_been_signalled(result)
        and (result["ended"] or math.inf) > (cut_off["time"] or 0) - _AT_ONE_TIME_S
    ]
    if not signalled_at and len(results) == len(hosts):
        return None

    def cancelled(result: HostResult) -> HostResult:
        failure = result["failure"]
        has_failed_before = failure and failure["time"] < min(signalled_at, default=0) - _AT_ONE_TIME_S
        if result["reason"] == "finished" or (has_failed_before and not _may_have_been_signalled(result)):
            return result
        return {**result, "state": "exited", "failure": None, "reason": "cancelled", "exit_code": TERMINATED}

    return {name: cancelled(result) for name, result in results.items()}


def _may_have_been_signalled(result: HostResult) -> bool:
    return result["state"] == "running" or (result["exit_code"] in _BY_A_SIGNAL and not result["timed_out"])


def _causes(
    results: Mapping[str, HostResult], offsets: Mapping[str, float], may_run_out_of_time: bool
) -> Iterator[Cause]:
    # A rank that trains alone owes nothing to one that has had its steps.
    infos = [info for result in results.values() for info in result["infos"].values()]
    learners = [rank for result in results.values() for rank in result["ranks"]]
    sizes = {info.get("group_size") for info in infos}
    all_have_trained_together = sizes == {len(infos)} and all(rank["measured_steps"] for rank in learners)
    at_target = host_at_target(results)
    # Nobody has left a rank behind that had its own steps, so its failure is the script's.
    has_failed_by_itself = any(
        result["failure"] and all(info.get("ended_by") == "steps" for info in result["infos"].values())
        for result in results.values()
    )
    for name, result in results.items():
        ending, sighting = result["ending"], result["sighting"]
        if name == at_target and sighting and sighting["time"]:
            yield Cause(sighting["time"] - offsets[name], "finished", 0)
        if ending and result["timed_out"] and may_run_out_of_time:
            yield Cause(ending["since"] - offsets[name], "finished", 0)
        elif (
            ending and ending["reason"] == "stopped" and "since" in ending and not result["was_told_to_stop"]
        ):
            yield Cause(ending["since"] - offsets[name], "stopped", ending["exit_code"])
        for info in result["infos"].values():
            if info.get("ended_by") == "steps" and all_have_trained_together and not has_failed_by_itself:
                yield Cause(info["ended_at"] - offsets[name], "finished", 0)
