"""Reports as plain columns, which survive a pipe and grep."""

import os

import click

from bpfkit.report.run import tables
from bpfkit.report.run.verdict import verdict
from bpfkit.traces.analysis import Analysis, measure
from bpfkit.ui.layout import layout

RANKS_IN_A_SUMMARY = 16


def print_summary(run: Analysis | str | os.PathLike[str]) -> None:
    """The verdict and the breakdown, with which `bpfkit run` ends. Takes a run's folder or its analysis."""
    analysis = run if isinstance(run, Analysis) else measure(run)
    table = tables.ranks(analysis)
    shown = [table] if analysis.profiler and len(table.rows) <= RANKS_IN_A_SUMMARY else []
    click.echo(layout(None, verdict(analysis), shown, analysis.notes))


def report_text(analysis: Analysis, *, top: int, per_step: bool) -> str:
    steps = tables.steps_of_each_rank(analysis) if per_step else tables.steps(analysis, top)
    ranks = [tables.ranks(analysis)] if analysis.profiler or not tables.logged_steps(analysis).rows else []
    shown = [*ranks, steps, *tables.details(analysis, top)]
    return layout(tables.title(analysis), verdict(analysis), shown, analysis.notes)
