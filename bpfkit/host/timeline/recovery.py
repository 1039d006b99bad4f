"""From the hosts' accounts to the run's events, restarts and goodput. Pure."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from bpfkit.host.evidence import RunEvidence
from bpfkit.host.timeline.numbering import HOW_TO_TELL, UNTOLD

if TYPE_CHECKING:
    from bpfkit.protocol.timeline import HostTimeline, LostTime, Recovery, StepAccount, TimeAccount, Verdict

_NO_PACE = "too few measured steps ran undisturbed to tell the job's pace; leave some free of events"
_UNSTEADY = "the job's own steps differ too much to tell what the events added to them; take more steps"
_MOST_UNSURE = 0.02
_MOST_UNSURE_ON_SHARED_CORES = 0.1  # other work is then part of the experiment, and comes and goes
_ALL_TRACED = "a bandwidth trace leaves no undisturbed step to tell the job's pace; compare mean_step_ms"


class Progress(NamedTuple):
    """The accounts of the hosts that stand for the job, each brought up to the job's end."""

    accounts: dict[str, StepAccount]
    ranks: dict[str, int]
    moves_in_step: bool

    def mean(self, value_of: Callable[[str], float]) -> float:
        return sum(value_of(name) * count for name, count in self.ranks.items()) / sum(self.ranks.values())

    def span_s(self, host: str) -> float:
        return self.accounts[host]["ended_s"] - self.accounts[host]["began_s"]

    @property
    def repeated_steps(self) -> int:
        """A kill can cost one host a step more than another. As for metrics, the lowest rank counts."""
        counts = [account["repeated_steps"] for account in self.accounts.values()]
        return counts[0] if self.moves_in_step else max(counts)

    @property
    def kept_step_ms(self) -> float | None:
        kept = self.mean(lambda host: self.accounts[host]["kept_steps"])
        timed_s = self.mean(lambda host: self.span_s(host) - self.accounts[host]["warmup_s"])
        return round(1000 * timed_s / kept, 4) if kept else None


def timelines(evidence: RunEvidence) -> dict[str, HostTimeline]:
    return {name: told for name, result in evidence.results.items() if (told := result.get("timeline"))}


def verdicts_of(evidence: RunEvidence) -> list[Verdict]:
    """Take one host's verdicts, as all have the same story, with the longest stall that any has seen."""
    merged: dict[tuple[int, ...], Verdict] = {}
    for verdict in (verdict for told in timelines(evidence).values() for verdict in told["verdicts"]):
        key, stall_s = tuple(verdict["occurrence"]), verdict["event"]["stall_s"]
        first = merged.get(key, verdict)
        stalls = [seconds for seconds in (first["event"]["stall_s"], stall_s) if seconds is not None]
        # A host that has ended early has not heard of what came later.
        best = verdict if first["event"]["happened_s"] is None else first
        merged[key] = {**best, "event": {**best["event"], "stall_s": max(stalls, default=None)}}
    happened = [verdict for verdict in merged.values() if verdict["event"]["happened_s"] is not None]
    others = [verdict for verdict in merged.values() if verdict["event"]["happened_s"] is None]
    return [*sorted(happened, key=lambda verdict: verdict["event"]["happened_s"] or 0), *others]


def restarts_s(evidence: RunEvidence) -> list[float]:
    """List when restarts began. One of the whole job counts once, and so does one that the job made."""
    by_launchers: list[list[float]] = []
    by_itself: list[list[float]] = []
    for told in timelines(evidence).values():
        origin = told["origin"]
        for lists, times in ((by_launchers, told["restarted"]), (by_itself, told["restarted_itself"])):
            lists.append([max(time - origin, 0) if origin else 0 for time in times])
    if evidence.job["restart"] == "job":
        by_launchers = [max(by_launchers, key=len, default=[])]
    every = (time for times in (*by_launchers, max(by_itself, key=len, default=[])) for time in times)
    return sorted(round(time, 3) for time in every)


def is_timed_by_kept_steps(evidence: RunEvidence) -> bool:
    """Whether its mean step is all of its time over the steps that it kept, so that restarts count."""
    return evidence.job["restart"] != "never" or bool(restarts_s(evidence))


def progress_of(evidence: RunEvidence) -> Progress | str:
    """Find what the job got done, or say why that is not known."""
    ranks = {host["name"]: len(host["ranks"]) for host in evidence.hosts if host.get("ranks")}
    told = timelines(evidence)
    accounts = {name: account for name in ranks if name in told and (account := told[name]["account"])}
    sizes = {info.get("group_size") for info in evidence.infos}
    moves_in_step = evidence.job["restart"] == "job" or sizes == {len(evidence.infos)}
    numbered = {name: account for name, account in accounts.items() if account["is_numbered"]}
    if moves_in_step and numbered:  # usually only rank 0 tells its numbers
        accounts = numbered
    elif silent := [name for name in ranks if name not in accounts]:
        return f"{', '.join(silent)} took no step"
    if not accounts:
        return "the job took no step"
    if doubts := {name: account["doubt"] for name, account in accounts.items() if account["doubt"]}:
        if numbered:
            return f"{', '.join(doubts)}: each host must tell its own step number; {HOW_TO_TELL}"
        return next((doubt for doubt in doubts.values() if doubt != UNTOLD), UNTOLD)
    end_s = max(account["ended_s"] for account in accounts.values())
    endings = (
        (result["ending"], told[name]["origin"]) for name, result in evidence.results.items() if name in told
    )
    # A job that was cut short may have been stuck for long.
    cut_short_s = [
        e.get("since", e["time"]) - origin for e, origin in endings if e and origin and e["exit_code"]
    ]
    whole = {
        name: _until(account, max([end_s, *cut_short_s]), is_cut_short=bool(cut_short_s))
        for name, account in accounts.items()
    }
    return Progress(whole, {name: ranks[name] for name in whole}, moves_in_step)


def _until(account: StepAccount, end_s: float, *, is_cut_short: bool) -> StepAccount:
    """Book the time from a host's last step to the job's end, unless the host had simply finished."""
    down_s, time = account["down_since_s"], account["time"]
    if down_s is None and not is_cut_short:
        return account
    if time:
        lost, tail_s = time["lost_s"].copy(), end_s - account["ended_s"]
        if down_s is None:
            lost["slowed"] += tail_s
        else:
            lost["detecting"] += min(down_s, end_s) - account["ended_s"]
            lost["restarting"] += max(end_s - down_s, 0)
        time = {**time, "lost_s": lost}
    return {**account, "ended_s": end_s, "time": time}


def times_of(evidence: RunEvidence, progress: Progress) -> Mapping[str, TimeAccount] | str:
    """Find where each host's time went, or say why that is not known."""
    times = {name: account["time"] for name, account in progress.accounts.items() if account["time"]}
    if len(times) < len(progress.accounts):
        return _ALL_TRACED if evidence.job["bandwidth_trace"] else _NO_PACE
    most = _MOST_UNSURE_ON_SHARED_CORES if evidence.job["shared_cores"] else _MOST_UNSURE
    is_sure = progress.mean(lambda host: times[host]["unsure_s"]) <= most * progress.mean(progress.span_s)
    return times if is_sure else _UNSTEADY


def recovery_of(evidence: RunEvidence) -> Recovery:
    told = timelines(evidence)
    if not told:
        return {}
    restarted_s = restarts_s(evidence)
    recovery: Recovery = {
        "events": [verdict["event"] for verdict in verdicts_of(evidence)],
        "restarts": len(restarted_s),
        "unasked_failures": sum(len(host["unasked"]) for host in told.values()),
        "restarted_s": restarted_s,
        "repeated_steps": None,
        "goodput": None,
        "goodput_by_host": None,
        "lost_s": None,
        "elapsed_s": None,
        "undisturbed_step_ms": None,
        "origins": {name: host["origin"] for name, host in told.items() if host["origin"]},
    }
    progress = progress_of(evidence)
    if isinstance(progress, str):
        return recovery
    recovery["repeated_steps"] = progress.repeated_steps
    recovery["elapsed_s"] = round(progress.mean(progress.span_s), 3)
    times = times_of(evidence, progress)
    return recovery if isinstance(times, str) else {**recovery, **_goodput(progress, times)}


def _goodput(progress: Progress, times: Mapping[str, TimeAccount]) -> Recovery:
    lost: LostTime = {
        "detecting": round(progress.mean(lambda host: times[host]["lost_s"]["detecting"]), 3),
        "restarting": round(progress.mean(lambda host: times[host]["lost_s"]["restarting"]), 3),
        "repeating": round(progress.mean(lambda host: times[host]["lost_s"]["repeating"]), 3),
        "slowed": round(progress.mean(lambda host: times[host]["lost_s"]["slowed"]), 3),
    }
    return {
        "goodput": round(
            progress.mean(lambda host: times[host]["useful_s"]) / progress.mean(progress.span_s), 4
        ),
        "goodput_by_host": {
            host: round(times[host]["useful_s"] / progress.span_s(host), 4) for host in times
        },
        "lost_s": lost,
        "undisturbed_step_ms": round(1000 * progress.mean(lambda host: times[host]["pace_s"]), 4),
    }
