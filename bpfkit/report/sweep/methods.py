"""A paper's methods paragraph. Every fact in it comes from the runs' records."""

import math
import shlex
from collections.abc import Iterator, Sequence

from bpfkit.common.format import counted, listed, plural
from bpfkit.config.axes import Level, axis_of
from bpfkit.config.axes.arguments import Arguments, with_arguments
from bpfkit.host.conditions.kinds import KINDS, kind_named, quantities
from bpfkit.host.conditions.quantity import Quantity
from bpfkit.host.runtimes import RUNTIMES
from bpfkit.records import unequal
from bpfkit.records.redaction import without_secrets
from bpfkit.records.run import Run
from bpfkit.report.sweep import goodput
from bpfkit.report.sweep.significance import methods_sentences
from bpfkit.report.sweep.study import Study
from bpfkit.report.sweep.targets import describe_misses, target_of
from bpfkit.sweeps import grid
from bpfkit.sweeps.results import Results

_LIBRARIES = {"torch": "PyTorch", "jax": "JAX", "cuda": "CUDA", "nccl": "NCCL", "python": "Python"}
_FIGURES = {"step time": "step_ms", "throughput": "samples_per_s", "breakdown of a step": "compute_ms"}
_TRANSPORTS = {"socket": "TCP sockets", "rdma": "RDMA", "nvlink": "NVLink"}


def methods(study: Study) -> list[str]:
    """Give a paragraph for each sweep. What holds for several together comes last."""
    if not study.is_combined:
        return [_paragraph(study, one, methods_sentences(study)) for one in study.sweeps.values()]
    paragraphs = [f"{name}: {_paragraph(study, one, [])}" for name, one in study.sweeps.items()]
    return list(filter(None, [*paragraphs, " ".join(methods_sentences(study))]))


def command_of(results: Results) -> str:
    """Write the command with a word in capitals for each value that changed from run to run."""
    identity = results.journal.state.identity
    values = {
        grid.title(axis): str(levels[0]) if len(levels) == 1 else grid.slug(axis).upper()
        for axis, levels in results.axes.items()
        if isinstance(axis_of(axis), Arguments)
    }
    if identity.seed_arg:
        values[identity.seed_arg] = "K"
    return shlex.join(without_secrets(list(with_arguments(identity.job["command"], values))))


def _paragraph(study: Study, results: Results, statistics: Sequence[str]) -> str:
    runs = [run for run in results.runs if run.valid] or results.runs
    if not runs:
        return "No run has started yet."
    parts = (
        _setting(results, runs),
        _design(study, results, runs),
        goodput.methods_sentences(results),
        _measurement(results, runs),
        statistics,
        _reservations(results, runs),
    )
    return " ".join(sentence for part in parts for sentence in part)


def _setting(results: Results, runs: Sequence[Run]) -> Iterator[str]:
    hosts = [host for run in runs for host in run.hosts]
    gpus = [gpu for host in hosts for gpu in host["gpus"]]
    each = f"{_span([len(host['ranks']) for host in hosts if host['ranks']], 'rank')} per host"
    if gpus:
        each += f" on {listed(g['name'] for g in gpus)} GPUs (driver {listed(g['driver'] for g in gpus)})"
    command = command_of(results)
    count = _span([len(run.hosts) for run in runs], "host")
    yield f"We ran \u201c{command}\u201d on {count}, with {each}{'' if gpus else ' on CPUs'}."
    yield from _emulation(runs)

    software = [
        f"{label} {found}"
        for key, label in _LIBRARIES.items()
        if (found := listed((host["versions"] or {}).get(key) for host in hosts))
    ]
    images = listed(image["digest"] or image["name"] for host in hosts if (image := host["image"]))
    where = listed(RUNTIMES[host["runtime"]].describe(images) for host in hosts)
    yield f"The job ran {where}" + (f", with {listed(software)}." if software else ".")
    yield from _install(results, runs)
    codes = list(filter(None, (run.record["code"] for run in runs)))
    if commits := listed(code["commit"] and code["commit"][:12] for code in codes):
        changes = ", with uncommitted changes" if any(code["dirty"] for code in codes) else ""
        yield f"The code was at commit {commits}{changes}."
    yield from results.journal.sentences_on_reruns()
    linked = [run.result for run in runs if len(run.hosts) > 1]
    if transports := listed(
        _TRANSPORTS.get(path, path) for result in linked if (path := result["transport"])
    ):
        backends = listed(result["backend"] for result in linked)
        yield f"Hosts communicated {f'with {backends} ' if backends else ''}over {transports}."


def _emulation(runs: Sequence[Run]) -> Iterator[str]:
    emulated = list(filter(None, (run.emulated for run in runs)))
    if not emulated:
        return
    yield "The hosts were emulated on one machine, as network namespaces joined by a virtual switch."
    if sharing := listed(one.sharing for one in emulated):
        where = "" if len({one.sharing for one in emulated}) == 1 else ", depending on the point"
        yield f"{sharing}{where}, which can slow their compute."
    else:
        yield f"Each had its own cores{' and GPUs' if emulated[0].gpus else ''}."


def _install(results: Results, runs: Sequence[Run]) -> Iterator[str]:
    """Tell of the install. A host keeps a project's last one, and uses it even without --install."""
    hosts = [host for run in runs for host in run.hosts]
    reusing = [host["name"] for host in hosts if host.get("uses_install")]
    if results.journal.state.identity.job.get("install"):
        yield "The project's own install was added on top of that base environment."
    elif reusing:
        where = "" if len(reusing) == len(hosts) else f" on {listed(reusing)}"
        yield f"An install that an earlier run had made was added on top of that base environment{where}."


def _design(study: Study, results: Results, runs: Sequence[Run]) -> Iterator[str]:
    def amount(axis: str, level: Level) -> str:
        return study.labels.of_level(axis, level) or grid.amount(axis, level)

    axes = [
        f"{study.title(axis)} ({', '.join(amount(axis, level) for level in results.axes[axis])})"
        for axis in results.varied
    ]
    if axes:
        combined = ", in every combination" if len(axes) > 1 else ""
        ran, planned = len(_runs_by_point(results)), len(grid.points_of(results.axes))
        if ran < planned:
            yield f"We set out to vary {listed(axes)}; {ran} of the {planned} points ran."
        else:
            yield f"We varied {listed(axes)}{combined}."
    kinds = {condition["kind"] for run in runs for condition in run.record["conditions"]}
    told_below = {kind.quantity.field for kind in KINDS if kind.quantity and kind.name in kinds}
    fixed = (axis for axis in results.axes if axis not in {*results.varied, *told_below})
    if held := listed(f"{study.title(axis)} at {amount(axis, results.axes[axis][0])}" for axis in fixed):
        yield f"We held {held}."
    yield from _sites(runs)
    yield from _conditions(results, runs)
    yield from _inequalities(results, runs)


def _sites_of(runs: Sequence[Run]) -> dict[str, list[str]]:
    return max(runs, key=lambda run: len(run.hosts)).record["job"]["sites"]


def _sites(runs: Sequence[Run]) -> Iterator[str]:
    sites = _sites_of(runs)
    if len(sites) > 1:
        sizes = listed(f"{site} with {counted(len(hosts), 'host')}" for site, hosts in sites.items())
        yield f"The hosts formed {len(sites)} sites: {sizes}. Network conditions applied only between sites."
        if len({len(run.hosts) for run in runs}) > 1:
            yield "Runs on fewer hosts took them from each site in turn."


def _inequalities(results: Results, runs: Sequence[Run]) -> Iterator[str]:
    """Tell of the hosts and pairs of sites that had their own values in every run."""
    job = {"cpus_by_host": {}, "cpus": None, **results.journal.state.identity.job, "sites": _sites_of(runs)}
    hosts = list(dict.fromkeys(host["name"] for run in runs for host in run.hosts))
    for quantity in quantities():
        columns = [column for column in results.axes if axis_of(column).column == quantity.field]
        swept = [host for column in columns for host in axis_of(column).hosts_of(column)]
        is_swept = quantity.field in results.axes
        common = math.nan if is_swept else job.get(quantity.field)  # equal to no value
        fixed = [h for h in hosts if h not in swept and h in job.get(quantity.by_host_field, ())]
        own = unequal.exceptions({**job, quantity.field: common}, quantity, fixed)
        if own or swept:
            rest = "as varied" if is_swept else quantity.amount(common)
            varied = [f"varied on {listed(swept)}"] if swept else []
            yield f"The {quantity.title} was {', '.join([*own, *varied])}, and otherwise {rest}."
    if "cpus" in results.journal.state.identity.job:
        if cores := unequal.of_cores(job, hosts):
            yield f"The number of cores was {cores}."
    elif job["cpus_by_host"]:
        yield f"{listed(job['cpus_by_host'])} had a fixed number of cores."


def _conditions(results: Results, runs: Sequence[Run]) -> list[str]:
    seen = [condition for run in runs for condition in run.record["conditions"]]
    if not seen:
        return []
    sentences, caveats = [], []
    for kind in KINDS:
        if proven := [condition for condition in seen if condition["kind"] == kind.name]:
            fixed = _in_every_run(kind.quantity, results, runs) if kind.quantity else None
            sentences.append(kind.methods(f" to {kind.unit.format(fixed)}" if fixed else ""))
            caveats.append(kind.caveat(proven))
    has_links = any(kind_named(condition["kind"]).scope == "link" for condition in seen)
    if has_links and (ports := runs[0].record["job"]["spare_ports"]):
        spared = f"{plural(len(ports), 'port')} {listed(ports)}"
        sentences.append(f"TCP traffic on {spared} was exempt from the network's conditions.")
    return list(filter(None, [*sentences, "These settings were monitored throughout each run.", *caveats]))


def _in_every_run(quantity: Quantity, results: Results, runs: Sequence[Run]) -> float | None:
    """Give the value that was asked of all hosts, if it was neither swept nor unequal."""
    levels = [run.conditions.levels[quantity.field] for run in runs]
    if any(level.unequal for level in levels) or quantity.field in grid.fields_of(results.varied):
        return None
    return next(filter(None, (level.asked for level in levels)), None)


def _measurement(results: Results, runs: Sequence[Run]) -> Iterator[str]:
    counts = _runs_by_point(results)
    times = "once" if max(counts) == 1 else _span(counts, "time")
    which = (
        "Each point" if len(counts) == len(grid.points_of(results.axes)) else "Each point that was reached"
    )
    yield f"{which} ran {times}, in a shuffled order (seed {results.journal.state.seed})."
    if steps := [count for run in runs if run.step_time_ms and (count := run.result["measured_steps"])]:
        job = runs[0].record["job"]
        left_out = []
        if job["warmup"]:
            left_out.append(counted(job["warmup"], "warm-up step"))
        if job["profile"]:
            left_out.append("the profiled steps")
        without = f", leaving out {listed(left_out)}" if left_out else ""
        if results.step_column == "mean_step_ms":
            average = f"the mean of {_span(steps, 'step')}, until the last rank had ended them"
        else:
            average = f"the median of {_span(steps, 'step')} on its slowest rank"
        yield f"A run's step time is {average}{without}."
        if kept := [run for run in runs if run.is_timed_by_kept_steps]:
            where = "It" if len(kept) == len(runs) else "Where a job could be restarted, it"
            yield f"{where} covers the time of any recovery too, and counts only the steps that were kept."
    yield from _target(results, runs)


def _reservations(results: Results, runs: Sequence[Run]) -> Iterator[str]:
    if bad := sum(not (row["valid"] or row.get("given_up")) for row in results.rows):
        verb = "was" if bad == 1 else "were"
        yield f"{bad} of {counted(len(results.rows), 'run')} failed or {verb} invalid, and {verb} left out."
    for title, key in _FIGURES.items():
        if count := sum(bool(run.valid) and key in run.withheld for run in runs):
            yield f"In {count} of the valid runs, the {title} could not be confirmed, and was left out."
    yield from _warnings(runs)
    if again := sum(row["tries"] > 1 for row in results.rows):
        yield f"{counted(again, 'run')} took more than one try."
    days = sorted({run.record["created"][:10] for run in runs})
    when = f"on {days[0]}" if len(days) == 1 else f"from {days[0]} to {days[-1]}"
    versions = listed(run.record["versions"]["bpfkit"] for run in runs)
    yield f"The runs were made {when} with bpfkit {versions}."


def _warnings(runs: Sequence[Run]) -> Iterator[str]:
    """Quote what each check found, without the advice that may follow."""
    by_check: dict[str, dict[str, str]] = {}
    for run in (run for run in runs if run.valid):
        for check in (check for check in run.checks if check["state"] == "warning"):
            by_check.setdefault(check["name"], {})[run.id] = check["detail"].partition(". ")[0]
    for found in by_check.values():
        first, *others = dict.fromkeys(found.values())
        which = "a warning such as" if others else "the warning"
        yield f"{len(found)} of the valid runs had {which} \u201c{first}\u201d."


def _target(results: Results, runs: Sequence[Run]) -> Iterator[str]:
    if target := target_of(runs[0]):
        yield (
            f"The target was {target}, and a run's time to it counts from the start of its first step until "
            "the job first gave such a value."
        )
        if missed := describe_misses(results.rows):
            yield f"{missed}; a point with such a run has no mean time to the target."


def _runs_by_point(results: Results) -> list[int]:
    """Count the runs of each point that has any."""
    counts = (sum(bool(row["run"]) for row in repeats.rows) for repeats in results.points)
    return [count for count in counts if count]


def _span(counts: Sequence[int], noun: str) -> str:
    """Word counts that may differ, as in `2 hosts` or `1 to 4 hosts`."""
    most = counted(max(counts), noun)
    return most if min(counts) == max(counts) else f"{min(counts)} to {most}"
