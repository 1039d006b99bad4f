"""What the failures and other events of a sweep have cost, in shares of the time and in words."""

import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

from bpfkit.common.format import counted, first_few, listed, printable
from bpfkit.config.axes.fail_every import FailEvery
from bpfkit.host.timeline.parsing import as_typed
from bpfkit.records.run import Row, Run
from bpfkit.report.sweep import measures
from bpfkit.report.sweep.study import Study
from bpfkit.sweeps.results import LOST_COLUMNS, Repeats, Results

_MOST_METHODS_TOLD = 4
_MOST_EVENTS_TOLD = 6
_POLICIES = {
    "job": "all ranks were started again",
    "host": "only the ranks of the host that had failed were started again",
    "never": "bpfkit started nothing again",
}


def has_failures(study: Study) -> bool:
    return any(
        row.get("fail_seed") is not None or row.get("restarts") or row.get("given_up") for row in study.rows
    )


def lost_shares(repeats: Repeats) -> dict[str, float] | None:
    """Split what a point's mean goodput lacks. Each run weighs the same, as it does in that mean."""
    if not measures.GOODPUT.read(repeats).estimate:
        return None
    rows = [row for row in repeats.rows if row["valid"] and row["goodput"] is not None]
    if any(row[column] is None for row in rows for column in LOST_COLUMNS.values()):
        return None
    return {part: statistics.fmean(_share(row, name) for row in rows) for part, name in LOST_COLUMNS.items()}


def _share(row: Row, column: str) -> float:
    lost_s = sum(row[name] for name in LOST_COLUMNS.values())
    return float((1 - row["goodput"]) * row[column] / lost_s) if lost_s else 0


def sentences(study: Study) -> Iterator[str]:
    """Tell each method's range of goodput, and what took most of the rest where it was lowest."""
    method = study.method_axis
    if method is None or len(study.axes[method]) > _MOST_METHODS_TOLD:
        yield from _range(study, study.points, "Goodput", None)
        return
    for level in study.axes[method]:
        own = [repeats for repeats in study.points if repeats.point[method] == level]
        yield from _range(study, own, f"The goodput of {study.phrase(method, level)}", method)


def _range(study: Study, points: Sequence[Repeats], subject: str, told: str | None) -> Iterator[str]:
    def at(repeats: Repeats) -> str:
        where = study.describe_varied({axis: level for axis, level in repeats.point.items() if axis != told})
        return f" with {where}" if where else ""

    means = [(found.mean, one) for one in points if (found := measures.GOODPUT.read(one).estimate)]
    if not means:
        return
    means.sort(key=lambda pair: pair[0])
    (least, worst), (most, best) = means[0], means[-1]
    amount = f"{least:.0%}{at(worst)}"
    if len(means) > 1:
        amount = f"from {most:.0%}{at(best)} to {amount}"
    shares = lost_shares(worst) or {}
    cause = ""
    if (part := max(shares, key=shares.__getitem__, default=None)) and shares[part] >= 0.01:
        cause = f", where the largest loss is {part} ({shares[part]:.0%} of the time)"
    yield f"{subject} is {amount}{cause}."


def given_up(study: Study) -> Iterator[str]:
    if points := [repeats for repeats in study.points if repeats.given_up]:
        counts = [
            f"{one.given_up} of {counted(len(one.rows), 'run')}"
            + (f" ({where})" if (where := study.describe_varied(one.point)) else "")
            for one in points
        ]
        yield f"The job did not get through its failures in {first_few(counts, 4)}: no mean is given."


def methods_sentences(results: Results) -> Iterator[str]:
    runs = results.runs
    jobs = [run.record["job"] for run in runs]
    if any(job["fail_every_s"] for job in jobs):
        yield from _failures(results, runs)
    if events := [f"\u201c{as_typed(event)}\u201d" for event in jobs[0]["events"]]:
        yield f"Every run was given the {'event' if len(events) == 1 else 'events'} {_some(events)}."
    if traces := listed(Path(trace["file"]).name for job in jobs if (trace := job["bandwidth_trace"])):
        where = "" if all(job["bandwidth_trace"] for job in jobs) else ", in the runs that had a trace"
        yield f"The bandwidth followed the rates recorded in {printable(traces)}{where}."
        if any(job["bandwidth_trace"] and job["bandwidth_trace"]["period_s"] for job in jobs):
            yield "A trace in Mahimahi's format was averaged over parts of 0.5 s, and repeated at its end."
    if any(job["fail_every_s"] or job["events"] or job["bandwidth_trace"] for job in jobs):
        yield "The times of events count from the end of the job's first step."
    policies = list(dict.fromkeys(job["restart"] for job in jobs))
    if len(policies) > 1:
        yield f"After a failure, {'; '.join(f'with the policy {one}, {_POLICIES[one]}' for one in policies)}."
    elif policies != ["never"]:
        yield f"After a failure, {_POLICIES[policies[0]]}."
    if results.has("goodput"):
        yield (
            "Goodput is the share of the time since the first step that went into steps whose work was kept, "
            "at that run's undisturbed pace, as a mean over the hosts by their ranks."
        )
    if count := sum(repeats.given_up for repeats in results.points):
        yield (
            f"In {counted(count, 'run')}, the job did not get through its failures; "
            "a point with such a run has no mean."
        )


def _failures(results: Results, runs: Sequence[Run]) -> Iterator[str]:
    means_s = {run.record["job"]["fail_every_s"] for run in runs}
    mean = "the given mean" if len(means_s) > 1 else f"a mean of {FailEvery().amount(means_s.pop())}"
    first = results.journal.state.identity.job["fail_seed"]
    seed = "K" if first == 1 else f"K {'+' if first else '-'} {abs(first - 1)}"
    yield (
        f"Failures were drawn from a Poisson process with {mean} between them, and each killed the job's "
        f"processes on one host, chosen at random. Repeat K drew them with the seed {seed} at every point."
    )


def _some(events: Sequence[str]) -> str:
    return listed(events) if len(events) <= _MOST_EVENTS_TOLD else first_few(events, _MOST_EVENTS_TOLD)
