"""What differs between the sweeps of one report, besides the method, at the points that they share."""

import hashlib
from collections.abc import Iterator

from bpfkit.common.format import counted, first_few, listed, printable
from bpfkit.config.axes.fail_every import FailEvery
from bpfkit.host.conditions.kinds import quantities
from bpfkit.host.timeline.parsing import as_typed
from bpfkit.protocol.timeline import BandwidthTrace
from bpfkit.records.run import Run
from bpfkit.report.sweep.levels import SWEEP
from bpfkit.report.sweep.study import Study
from bpfkit.report.sweep.targets import target_of


def mismatches(study: Study) -> list[str]:
    if not study.is_combined:
        return []
    found: dict[str, str] = {}
    compared = set()
    for setting in study.settings(SWEEP):
        facts: dict[str, dict[str, list[str]]] = {}
        present = []
        for method in study.axes[SWEEP]:
            if repeats := study.at({**setting, SWEEP: method}):
                results, _ = study.source_of(repeats)
                name = next(name for name, one in study.sweeps.items() if one is results)
                present.append(name)
                for run in (study.run_named(row["run"]) for row in repeats.rows if row["run"]):
                    for fact, value in _facts(run):
                        facts.setdefault(fact, {}).setdefault(name, []).append(value)
        if len(set(present)) > 1:
            compared.update(present)
        for fact, by_sweep in facts.items():
            if len(set(map(frozenset, by_sweep.values()))) > 1:
                values = "; ".join(f"{listed(seen)} in {name}" for name, seen in by_sweep.items())
                found.setdefault(fact, f"The sweeps differ in {fact}: {values}.")
    lines = list(found.values())
    if len(study.targets) > 1:
        lines.append("Times to different targets are not compared, so they are only in the table.")
    lines += [f"{name} shares no point with another sweep." for name in study.sweeps if name not in compared]
    return [printable(line) for line in lines]


def _trace(trace: BandwidthTrace | None) -> str:
    """Name a trace by its rates, since its file may have moved."""
    if trace is None:
        return "none"
    digest = hashlib.sha256(repr((trace["parts"], trace["period_s"])).encode()).hexdigest()
    return f"{counted(len(trace['parts']), 'rate')} with the digest {digest[:8]}"


def _facts(run: Run) -> Iterator[tuple[str, str]]:
    """List what a fair comparison holds equal. What a run does not know is left out."""
    conditions = run.conditions
    yield "their hosts", first_few(sorted(host["name"] for host in run.hosts), 64)
    yield "their kind of hosts", str(run.emulated or "real")
    yield "their target", str(target_of(run) or "none")
    yield "their sites", "; ".join(sorted(conditions.sites.split("; "))) or "none"
    for quantity in quantities():
        level = conditions.levels[quantity.field]
        asked = level.asked or level.tightest
        yield f"their {quantity.title}", quantity.unit.format(asked) if asked else quantity.unset
    job = run.record["job"]
    yield "their events", first_few(list(map(as_typed, job["events"])), 64) or "none"
    yield "their bandwidth trace", _trace(job["bandwidth_trace"])
    yield "their failures", FailEvery().phrase(FailEvery.column, job["fail_every_s"])
    if job["fail_every_s"]:
        yield "the first seed of their failures", str(job["fail_seed"] - run.record["sweep"]["repeat"] + 1)
    if conditions.limiter:
        yield "their limiter", conditions.limiter
    if run.has_started:
        yield "their size", counted(run.rank_count, "rank")
        yield (
            "their GPUs",
            listed(sorted(gpu["name"] for host in run.hosts for gpu in host["gpus"])) or "none",
        )
    if batch := run.result.get("global_batch_size"):
        yield "their global batch", str(batch)
    if len(run.hosts) > 1 and (transport := run.result.get("transport")):
        yield "their data path", transport
