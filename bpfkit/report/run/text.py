"""The report on a run, as text for the terminal or for a notebook."""

import click

from bpfkit.report.run import recovery, replayed, tables
from bpfkit.report.run.verdict import verdict
from bpfkit.traces.analysis import Analysis
from bpfkit.traces.replay.what_if import WhatIf
from bpfkit.ui import notebook
from bpfkit.ui.layout import layout
from bpfkit.ui.table import Table

RANKS_IN_A_SUMMARY = 16


def print_summary(analysis: Analysis) -> None:
    """Print the verdict and the breakdown, with which `bpfkit run` ends. It has given the warnings."""
    table = tables.ranks(analysis)
    shown = [table] if analysis.profiler and len(table.rows) <= RANKS_IN_A_SUMMARY else []
    click.echo(layout(None, verdict(analysis, with_warnings=False), shown, analysis.notes))


def report_text(analysis: Analysis, what_if: WhatIf | None, *, top: int, per_step: bool) -> str:
    shown = _shown(analysis, what_if, top, per_step)
    return layout(tables.title(analysis), verdict(analysis), shown, replayed.notes(analysis, what_if))


def report_cell(analysis: Analysis, what_if: WhatIf | None, *, top: int) -> str:
    shown = _shown(analysis, what_if, top, per_step=False)
    return notebook.output(
        tables.title(analysis), verdict(analysis), shown, replayed.notes(analysis, what_if)
    )


def _shown(analysis: Analysis, what_if: WhatIf | None, top: int, per_step: bool) -> list[Table]:
    shown = [recovery.events(analysis, top)]
    if analysis.profiler or not tables.logged_steps(analysis).rows:
        shown.append(tables.ranks(analysis))
    shown += replayed.tables(analysis, what_if)
    shown.append(tables.steps_of_each_rank(analysis) if per_step else tables.steps(analysis, top))
    shown += tables.details(analysis, top)
    return shown
