"""`bpfkit sim`: replay or generate a workload on a simulated cluster."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bpfkit.cli.output import json_option, note, print_json, print_labelled, print_table
from bpfkit.cli.target import parse_seconds

if TYPE_CHECKING:
    from bpfkit.sched.job_trace import JobTrace
    from bpfkit.sched.sim.batch import BatchProgress
    from bpfkit.sched.sim.scenario import Scenario, SimProgress, SimResult

FILE = click.Path(dir_okay=False, path_type=Path)
_SLOW_TO_READ_BYTES = 4 << 20
Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def _names(_context: click.Context, _option: click.Parameter, values: Sequence[str]) -> tuple[str, ...]:
    return tuple(name.strip() for value in values for name in value.split(","))


def _numbers(context: click.Context, option: click.Parameter, values: Sequence[str]) -> tuple[float, ...]:
    words = [word for name in _names(context, option, values) for word in name.split("/")]
    if not all(re.fullmatch(r"[0-9]{1,9}(\.[0-9]*)?|\.[0-9]+", word) for word in words):
        raise click.BadParameter(f"{','.join(values)!r} is not a list of numbers, such as 4,6.5,9")
    return tuple(map(float, words))


def _seconds_or_zero(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    """Parse a duration, which here may also be zero: a cost can be nothing."""
    if text is not None and re.fullmatch(r"0+(\.0*)?s?", text):
        return 0.0
    return parse_seconds(context, option, text)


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
    return click.option(flag, name, default=default, callback=_seconds_or_zero, metavar="TIME", help=help)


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
    from bpfkit.report.sched.files import SimFiles
    from bpfkit.report.sched.text import trace_notes
    from bpfkit.sched.sim.batch import default_cache, run_all
    from bpfkit.sched.sim.request import SimRequest

    request = SimRequest(**options)
    files = SimFiles(record=record, jobs_csv=jobs_csv, summary_csv=summary_csv, plots=plots)
    files.check(request, describe=describe)
    if request.trace and request.trace.is_file() and request.trace.stat().st_size > _SLOW_TO_READ_BYTES:
        note(f"reading {request.trace}")
    scenarios, trace = request.prepare()
    for line in trace_notes(trace):
        note(line)
    if describe:
        results = []
        _print_description(scenarios[0], trace, as_json)
    else:
        cache = None if no_cache else default_cache()
        results = run_all(
            scenarios,
            cache_folder=cache,
            workers=workers,
            on_progress=_note_progress,
            on_long_run=_note_long_run,
        )
        _print_results(results, trace, as_json)
    if figures := files.write(scenarios, results):
        note(f"figures: {', '.join(str(path) for path in figures if path.suffix == '.png')}, and as PDF")


def _note_progress(progress: BatchProgress) -> None:
    from bpfkit.report.sched.text import scenario_name

    cached = " (cached)" if progress.cached else ""
    note(f"[{progress.done}/{progress.total}] {scenario_name(progress.scenario)}{cached}")


def _note_long_run(progress: SimProgress) -> None:
    from bpfkit.report.sched.text import progress_note

    note(progress_note(progress))


def _print_results(results: Sequence[SimResult], trace: JobTrace, as_json: bool) -> None:
    from bpfkit.report.sched.text import result_rows, too_large_note

    runs = [result.summary for result in results]
    if runs[0]["too_large"]:
        note(too_large_note(runs[0]["too_large"]))
    if as_json:
        only_run: Mapping[str, object] = runs[0] if len(runs) == 1 else {}
        print_json({**only_run, "skipped": +trace.skipped, "runs": runs})
        return
    rows = result_rows(runs)
    if len(rows) == 1:
        print_labelled(rows[0].items())
    else:
        print_table(list(rows[0]), [list(row.values()) for row in rows])


def _print_description(scenario: Scenario, trace: JobTrace, as_json: bool) -> None:
    from bpfkit.report.sched.text import description
    from bpfkit.sched.sim.metrics import describe

    facts = describe(scenario.jobs(), scenario.cluster)
    if as_json:
        print_json({**facts, "skipped": +trace.skipped})
    else:
        print_labelled(description(facts).items())
