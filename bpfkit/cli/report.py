"""`bpfkit report` and `bpfkit merge`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bpfkit.cli.output import json_option, note, print_json, print_table, shown_path
from bpfkit.errors import InputError

if TYPE_CHECKING:
    from bpfkit.report.run.report import Report

TABLES = ("ranks", "steps", "step_times", "collectives", "arrivals", "stalls", "kernels", "operators")
TOO_BIG_FOR_THE_BROWSER = 900 * 10**6
STDOUT = Path("-")

output_file = click.Path(dir_okay=False, writable=True, path_type=Path)
workers_option = click.option(
    "--workers",
    type=click.IntRange(min=1),
    metavar="N",
    help="Processes that read files (default: one per core).",
)
comm_option = click.option(
    "--comm", multiple=True, metavar="REGEX", help="Count kernels that match as communication. Repeatable."
)
until_option = click.option(
    "--until", metavar="TARGET", help="Time a sweep to another target, such as 'loss<=2.5'."
)
baseline_option = click.option(
    "--baseline",
    multiple=True,
    metavar="AXIS=LEVEL",
    help="Also give a sweep's ratios to this level, such as method=ddp. Repeatable.",
)


class Numbers(click.ParamType):  # type: ignore[type-arg]
    """Ranks or steps, as single numbers and ranges."""

    name = "0,4-7"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> set[int]:
        numbers: set[int] = set()
        for part in value.split(","):
            found = re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", part)
            span = range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0)
            if not span or span[10**6 :]:
                self.fail(f"{part!r} is not a number, or a range such as 4-7", param, ctx)
            numbers.update(span)
        return numbers


class _ReadsTraces(click.Command):
    """Ends its help with the profilers that have a reader. They are slow to import, so only help does."""

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        from bpfkit.traces.readers import known_profilers

        formatter.write_paragraph()
        with formatter.indentation():
            formatter.write_text(f"Traces may be from {known_profilers()}.")


@click.command(cls=_ReadsTraces)
@click.argument("path", required=False)
@click.argument("others", nargs=-1, metavar="[OTHER]...")
@click.option("--html", type=output_file, metavar="FILE", help="Also write a self-contained page.")
@click.option(
    "--csv", type=output_file, metavar="FILE", help="Also write a table as CSV; - prints only that."
)
@click.option(
    "--latex",
    type=output_file,
    metavar="FILE",
    help="Also write a sweep's tables as LaTeX; - prints only those.",
)
@click.option(
    "--table", type=click.Choice(TABLES), default="ranks", help="The table for --csv (default: ranks)."
)
@click.option("--per-step", is_flag=True, help="List every step of every rank.")
@click.option(
    "--top", type=click.IntRange(min=1), default=10, metavar="N", help="Rows of a long table (default: 10)."
)
@click.option(
    "--timeline-step", type=int, metavar="N", help="The step that the page draws (default: the middle one)."
)
@click.option(
    "--what-if", is_flag=True, help="Rank changes, such as twice the bandwidth, by simulating each."
)
@comm_option
@baseline_option
@until_option
@workers_option
@json_option
def report(
    path: str | None,
    others: tuple[str, ...],
    baseline: tuple[str, ...],
    until: str | None,
    html: Path | None,
    csv: Path | None,
    latex: Path | None,
    table: str,
    per_step: bool,
    top: int,
    what_if: bool,
    as_json: bool,
    **reading: Any,
) -> None:
    """Show where a step's time goes, and which rank holds the others up.

    PATH is a run (by default the latest), or any folder, archive or file of traces. With OTHER, show what
    changed from PATH to OTHER. For a sweep, draw its figures and page. Several sweeps are compared as
    methods.
    """
    from bpfkit.report.outputs import check_not_a_sweeps_own, check_output
    from bpfkit.report.run.compare import Comparison
    from bpfkit.report.run.report import Report
    from bpfkit.report.sweep.finding import find_sweeps
    from bpfkit.storage import write_atomically
    from bpfkit.traces.analysis import measure

    csv_on_stdout = csv == STDOUT
    _refuse_two_on_stdout({"--json": as_json, "--csv -": csv_on_stdout, "--latex -": latex == STDOUT})
    names = [] if path is None else [path, *others]
    for output in filter(None, (html, csv, latex)):
        check_output(output, names)
        if until:
            check_not_a_sweeps_own(output)
    sweep = find_sweeps(names, baseline, until)
    if what_if and (sweep or others):
        raise InputError("--what-if is about one run; name a single run, or a folder of its traces")
    if sweep:
        from bpfkit.cli.sweep import report_on_sweep

        report_on_sweep(sweep, html=html, csv=csv, latex=latex, as_json=as_json)
        return
    if latex:
        raise InputError("--latex writes a sweep's tables; name a sweep, or use --csv for a run's")
    analysis = measure(path, **reading)
    result = (
        Comparison(analysis, measure(others[0], **reading)) if others else Report(analysis, what_if=what_if)
    )
    if as_json:
        print_json(result.to_dict())
    elif csv_on_stdout:
        click.echo(result.to_csv(table), nl=False)
    elif isinstance(result, Report):
        click.echo(result.text(top, per_step=per_step))
    else:
        click.echo(result.text(top))
    if csv and not csv_on_stdout:
        write_atomically(csv, result.to_csv(table))
        note(f"wrote {csv}")
    if html:
        result.write_html(html, top=top)
        note(f"wrote {html}")
    if isinstance(result, Report) and not (html or csv):
        _write_figure(result)


def _write_figure(report: "Report") -> None:
    try:
        if paths := report.write_figure():
            note(f"wrote {shown_path(paths[0])} and .pdf")
    except OSError as error:  # as in a colleague's run, which must not cost the report
        note(f"note: the figure was not written ({error.strerror}); --html FILE makes a page with it")


def _refuse_two_on_stdout(is_given: dict[str, bool]) -> None:
    flags = [flag for flag in is_given if is_given[flag]]
    if len(flags) > 1:
        raise InputError(f"{flags[0]} and {flags[1]} both need stdout; give {flags[1].split()[0]} a file")


@click.command(cls=_ReadsTraces)
@click.argument("path", required=False)
@click.option(
    "-o",
    "--output",
    type=output_file,
    default="merged.json.gz",
    metavar="FILE",
    help="Gzipped if it ends in .gz (default: merged.json.gz).",
)
@click.option("--ranks", type=Numbers(), help="Keep only these ranks.")
@click.option("--steps", type=Numbers(), help="Keep only these steps, as `report` numbers them.")
@click.option("--no-python", is_flag=True, help="Leave out Python calls, the bulk of a trace with stacks.")
@workers_option
@json_option
def merge(path: str | None, output: Path, no_python: bool, as_json: bool, **choice: Any) -> None:
    """Write one trace for Perfetto, with every rank on one clock.

    PATH is a run (by default the latest), or any folder, archive or file of traces.
    """
    import msgspec

    from bpfkit.common.format import format_microseconds, format_size, printable
    from bpfkit.traces.merge import merge as merge_traces

    merged = merge_traces(path, output, python_calls=not no_python, **choice)
    if as_json:
        print_json({"path": str(output), "ranks": msgspec.to_builtins(merged.ranks), "notes": merged.notes})
        return
    print_table(
        ["rank", "host", "clock ahead by", "events", "file"],
        (
            [
                row.rank,
                row.host,
                format_microseconds(row.clock_offset_us),
                f"{row.events:,}",
                printable(row.file),
            ]
            for row in merged.ranks
        ),
    )
    for line in merged.notes:
        note(f"note: {printable(line)}")
    click.echo(f"Wrote {output} ({format_size(output.stat().st_size)}). Open it at https://ui.perfetto.dev")
    if merged.json_bytes > TOO_BIG_FOR_THE_BROWSER:
        note("note: that may be too much for a browser; keep less with --steps, --ranks or --no-python")
