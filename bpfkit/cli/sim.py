"""`bpfkit sim`: replay or generate a workload on a simulated cluster."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bpfkit.cli.output import json_option, note, print_json, print_table
from bpfkit.config.units import parse_duration
from bpfkit.errors import InputError

if TYPE_CHECKING:
    from bpfkit.sched.job_trace import JobTrace
    from bpfkit.sched.sim.scenario import Scenario, SimResult

FILE = click.Path(dir_okay=False, path_type=Path)
Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def _names(_context: click.Context, _option: click.Parameter, values: Sequence[str]) -> tuple[str, ...]:
    return tuple(name.strip() for value in values for name in value.split(","))


def _numbers(context: click.Context, option: click.Parameter, values: Sequence[str]) -> tuple[float, ...]:
    words = [word for name in _names(context, option, values) for word in name.split("/")]
    if not all(re.fullmatch(r"[0-9]{1,9}(\.[0-9]*)?|\.[0-9]+", word) for word in words):
        raise click.BadParameter(f"{','.join(values)!r} is not a list of numbers, such as 4,6.5,9")
    return tuple(map(float, words))


def _seconds(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        return 0.0 if re.fullmatch(r"0+(\.0*)?s?", text) else parse_duration(text)
    except InputError as error:
        raise click.BadParameter(str(error)) from None


def _ids(_context: click.Context, _option: click.Parameter, text: str | None) -> range | None:
    if text is None:
        return None
    match = re.fullmatch(r"\s*([0-9]{1,18})\s*-\s*([0-9]{1,18})\s*", text)
    if not match or int(match[1]) > int(match[2]):
        raise click.BadParameter(f"{text!r} is not a range of job ids, such as 4000-4999")
    return range(int(match[1]), int(match[2]) + 1)


def _list_option(flag: str, name: str, callback: Any, help: str, default: Sequence[str] = ()) -> Decorator:
    return click.option(
        flag, name, multiple=True, default=default, callback=callback, metavar="A,B", help=help
    )


def _time_option(flag: str, name: str, help: str, default: str | None = None) -> Decorator:
    return click.option(flag, name, default=default, callback=_seconds, metavar="TIME", help=help)


@click.command("sim")
@click.option("--trace", type=FILE, help="Jobs to replay: a CSV, or a Synergy, Philly or sacct log.")
@click.option("--format", "trace_format", metavar="NAME", help="The trace's format, if it is not recognised.")
@click.option(
    "--time-unit", type=click.Choice(["ms", "s", "min", "h"]), help="Of a CSV's arrivals and durations."
)
@click.option(
    "--models", type=click.Choice(["trace", "none", "mix"]), help="Keep, drop or deal a trace's models."
)
@click.option("--sensitivity", type=FILE, multiple=True, help="A table of speeds, as `sweep` measures it.")
@_list_option("--load", "loads", _numbers, "Jobs an hour (default 9). With a trace, redraws its arrivals.")
@click.option("--jobs", type=click.IntRange(min=1), metavar="N", help="Only this many jobs.")
@click.option("--static", is_flag=True, help="All jobs arrive at the start.")
@_list_option("--mix", "mix", _numbers, "Shares of image, language and speech models (default 20,70,10).")
@click.option("--multi-gpu", is_flag=True, help="Generate jobs of 1, 2, 4 and 8 GPUs.")
@click.option(
    "--durations", type=click.Choice(["long", "short"]), help="Generate jobs of up to 167 h, or 8 h."
)
@click.option("--seed", type=int, default=42, show_default=True, help="For all that is drawn.")
@click.option("--cluster", metavar="FILE|SHAPE", help="An .ini, or SERVERSxGPUS[:CORES:GB] (default 16x8).")
@click.option(
    "--rules", type=click.Choice(["synergy", "blox", "live"]), default="synergy", help="Default synergy."
)
@_list_option(
    "--policy",
    "policies",
    _names,
    "fifo (default), las, srtf, srsf, ftf, ftf-synergy, drf, tetris, tiresias, or FILE.py:Class.",
    ["fifo"],
)
@_list_option("--allocation", "allocations", _names, "fair (default), greedy, tune or opt.", ["fair"])
@click.option("--admission", default="all", metavar="NAME", help="all (default), or load[:LIMIT].")
@click.option("--placement", metavar="NAME", help="first-fit, consolidated or scattered.")
@click.option("--backfill/--no-backfill", default=None, help="Whether jobs may pass one that does not fit.")
@_time_option("--round", "round_s", "The length of a round (default 300 s; live 60 s).")
@_time_option("--first-round", "first_round_s", "When the first round starts.")
@_time_option("--start-cost", "start_cost_s", "Lost each time that a job starts.", "0")
@_time_option("--preemption-cost", "preemption_cost_s", "Lost besides when a preempted job resumes.", "0")
@click.option("--measure", callback=_ids, metavar="FIRST-LAST", help="The ids of the jobs to report on.")
@click.option("--prioritise-measured", "--prioritize-measured", is_flag=True, help="Serve those jobs first.")
@click.option("--describe", is_flag=True, help="Summarise the workload, and simulate nothing.")
@click.option("--record", type=FILE, help="Save the workload as a CSV trace.")
@click.option("--jobs-csv", type=FILE, help="Save a row for each measured job.")
@click.option("--csv", "summary_csv", type=FILE, help="Save a row for each run.")
@click.option("--plots", type=click.Path(file_okay=False, path_type=Path), help="Save the figures here.")
@click.option(
    "--workers", type=click.IntRange(min=1), metavar="N", help="Runs at once (default: one a core)."
)
@click.option("--no-cache", is_flag=True, help="Neither read nor keep the results of a list of runs.")
@json_option
def sim(
    describe: bool,
    record: Path | None,
    jobs_csv: Path | None,
    summary_csv: Path | None,
    plots: Path | None,
    workers: int | None,
    no_cache: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Simulate scheduling policies on a trace or a generated workload.

    \b
      bpfkit sim --trace jobs.csv --cluster 4x8 --policy las --allocation tune
      bpfkit sim --policy fifo,srtf --allocation fair,tune --load 6,7,8,9 --plots figures
    """
    from bpfkit.report.sched import csv_files
    from bpfkit.sched.job_trace import write_trace
    from bpfkit.sched.sim.request import SimRequest, jobs_of

    request = SimRequest(**options)
    if record and len(set(request.loads)) > 1:
        raise InputError("--record saves one workload; give one --load")
    if describe and (jobs_csv or summary_csv or plots):
        raise InputError("--describe simulates nothing, so there is nothing for --jobs-csv, --csv or --plots")
    inputs = [request.trace, *request.sensitivity, Path(request.cluster) if request.cluster else None]
    _refuse_to_overwrite(inputs, [record, jobs_csv, summary_csv])
    scenarios, trace = request.prepare()
    _note_trace(trace)
    results = [] if describe else _run(scenarios, workers, no_cache)
    if describe:
        _print_description(scenarios[0], trace, as_json)
    else:
        _print_results(results, trace, as_json)
    if record:
        write_trace(record, jobs_of(scenarios[0], max((result.arrivals for result in results), default=0)))
    if jobs_csv:
        csv_files.write_jobs(jobs_csv, scenarios, results)
    if summary_csv:
        csv_files.write_summary(summary_csv, results)
    if plots:
        from bpfkit.report.sched.figures import write_plots

        figures = write_plots(plots, results, scenarios[0].cluster)
        note(f"figures: {', '.join(str(path) for path in figures if path.suffix == '.png')}, and as PDF")


def _refuse_to_overwrite(inputs: Sequence[Path | None], outputs: Sequence[Path | None]) -> None:
    taken = {path.resolve() for path in inputs if path}
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise InputError(f"{path} is already an input or an output of this command; name another file")
        taken.add(path.resolve())


def _note_trace(trace: JobTrace) -> None:
    for reason, count in (+trace.skipped).items():
        note(f"skipped {_jobs(count)} {reason}")
    for text in trace.notes:
        note(text)


def _run(scenarios: Sequence[Scenario], workers: int | None, no_cache: bool) -> list[SimResult]:
    if len(scenarios) == 1:
        return [scenarios[0].run()]
    from bpfkit.sched.sim.batch import default_cache, run_all

    numbers = iter(range(1, len(scenarios) + 1))

    def progress(scenario: Scenario, cached: bool) -> None:
        load = f", load {scenario.workload.load:g}" if scenario.workload.load else ""
        name = f"{scenario.policy}, {scenario.allocation}{load}"
        note(f"[{next(numbers)}/{len(scenarios)}] {name}{' (cached)' * cached}")

    return run_all(
        scenarios, cache_folder=None if no_cache else default_cache(), workers=workers, on_result=progress
    )


def _print_results(results: Sequence[SimResult], trace: JobTrace, as_json: bool) -> None:
    runs = [result.summary for result in results]
    if too_large := runs[0]["too_large"]:
        ids = ", ".join(map(str, too_large[:10])) + (", ..." if too_large[10:] else "")
        note(f"left out {_jobs(len(too_large))} too large for the cluster: {ids}")
    if as_json:
        print_json({**(runs[0] if len(runs) == 1 else {}), "skipped": +trace.skipped, "runs": runs})
        return
    time = _time_format(min(run["mean_jct_s"] for run in runs), digits=4 if len(runs) == 1 else 2)
    percent = "{:.0%}".format
    columns: dict[str, tuple[str, Any]] = {
        "policy": ("policy", str),
        "allocation": ("allocation", str),
        **({"jobs/h": ("load", "{:g}".format)} if runs[0]["load"] else {}),
        "jobs": ("jobs", str),
        "mean JCT": ("mean_jct_s", time),
        "median": ("p50_jct_s", time),
        "p99": ("p99_jct_s", time),
        "makespan": ("makespan_s", time),
        "response": ("mean_responsiveness_s", time),
        "preemptions": ("preemptions", str),
        "fairness": ("fairness", "{:.2f}".format),
        "GPU use": ("gpu_use", percent),
        "core use": ("core_use", percent),
        "memory use": ("memory_use", percent),
    }
    rows = [[show(run[key]) for key, show in columns.values()] for run in runs]
    if len(rows) == 1:
        _print_pairs(dict(zip(columns, rows[0], strict=True)))
    else:
        print_table(list(columns), rows)


def _print_description(scenario: Scenario, trace: JobTrace, as_json: bool) -> None:
    from bpfkit.sched.sim.metrics import describe
    from bpfkit.sched.sim.request import jobs_of

    facts = describe(jobs_of(scenario), scenario.cluster)
    if as_json:
        print_json({**facts, "skipped": +trace.skipped})
        return
    time = _time_format(facts["duration_s"]["mean"], digits=2)
    rate, load = facts["jobs_per_hour"], facts["offered_load"]
    _print_pairs(
        {
            "jobs": f"{facts['jobs']}" + (f", from {facts['users']} user(s)" if facts["users"] else ""),
            "arrivals": f"{rate:.2f} an hour over {time(facts['span_s'])}" if rate else "all at the start",
            "work": f"{facts['gpu_hours']:,.1f} GPU-hours"
            + (f", {load:.0%} of what {facts['cluster_gpus']} GPUs can do meanwhile" if load else ""),
            "durations": ", ".join(f"{name} {time(value)}" for name, value in facts["duration_s"].items()),
            "jobs by GPUs": ", ".join(f"{gpus}: {count}" for gpus, count in facts["gpus"].items()),
            "jobs by model": ", ".join(f"{name}: {count}" for name, count in facts["models"].items())
            or "none",
        }
    )


def _print_pairs(pairs: dict[str, str]) -> None:
    width = max(map(len, pairs))
    for name, value in pairs.items():
        click.echo(f"{click.style(name.ljust(width), bold=True)}  {value}")


def _time_format(typical_s: float, digits: int) -> Callable[[float], str]:
    """One unit for a whole table, so that its figures can be compared."""
    if typical_s < 3600:
        return "{:.1f} s".format
    return lambda seconds: f"{seconds / 3600:.{digits}f} h"


def _jobs(count: int) -> str:
    return f"{count} job{'s' * (count != 1)}"
