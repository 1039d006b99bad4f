"""The HTML page of one report."""

import shlex
from collections import defaultdict

from bpfkit.common.format import numbered
from bpfkit.config.figures import PAGE_INCHES
from bpfkit.report.run import charts, recovery, replayed, tables
from bpfkit.report.run.parts import parts_of_rank
from bpfkit.report.run.verdict import verdict
from bpfkit.traces.analysis import Analysis
from bpfkit.traces.files.step_logs import LoggedStep
from bpfkit.traces.replay.what_if import WhatIf
from bpfkit.ui import html
from bpfkit.ui.html import Html, section, tag

MOST_TIMELINE_RANKS = 32
MOST_STEP_ROWS = 5000


def report_page(analysis: Analysis, top: int, what_if: WhatIf | None) -> str:
    run = analysis.run
    invalid = analysis.invalid_because is not None
    return html.document(
        tables.title(analysis),
        html.remarks([shlex.join(run.record["job"]["command"])] if run else []),
        html.verdict_box(verdict(analysis), alarming=invalid or bool(analysis.stragglers)),
        _course(analysis),
        html.table_sections([recovery.events(analysis, top=None)]),
        _breakdown(analysis),
        html.table_sections(replayed.tables(analysis, what_if)),
        _timeline(analysis),
        _step_times(analysis),
        html.table_sections(tables.details(analysis, top)),
        html.table_sections([tables.totals(analysis)] if analysis.steps else []),
        html.notes_section(replayed.notes(analysis, what_if)),
    )


def _course(analysis: Analysis) -> Html:
    if not analysis.has_course:
        return Html()
    from bpfkit.report.run import course

    drawn = course.draw(analysis)
    return section("Over time", html.figure(course.NAME, course.CAPTION, drawn.png, drawn.pdf, PAGE_INCHES))


def _breakdown(analysis: Analysis) -> Html:
    table = tables.ranks(analysis)
    if not (analysis.profiler and table.rows):
        return Html()
    stacks = [
        charts.Stack(f"rank {rank.rank}", parts, late=rank.rank in analysis.stragglers)
        for rank in analysis.ranks
        if (parts := parts_of_rank(rank))
    ]
    return section(table.title, charts.stacked_bars(stacks), html.table_body(table))


def _timeline(analysis: Analysis) -> Html:
    if not analysis.timeline:
        return Html()
    late = analysis.stragglers
    number = analysis.timeline[0].timeline.step.number
    chosen = sorted(analysis.timeline, key=lambda row: row.rank not in late)[:MOST_TIMELINE_RANKS]
    remark = "Point at a bar for its name. For every span, open the output of `bpfkit merge` in Perfetto."
    if absent := {rank.rank for rank in analysis.ranks} - {row.rank for row in chosen}:
        remark += f" Not drawn: {numbered('rank', sorted(absent))}."
    drawn = f"Step {number}" if number >= 0 else "The whole recording"
    return section(
        f"{drawn} on one clock",
        charts.timeline(sorted(chosen, key=lambda row: row.rank), late),
        html.remarks([remark]),
    )


def _step_times(analysis: Analysis) -> Html:
    traced = defaultdict(list)
    for row in analysis.steps:
        traced[row.rank].append(LoggedStep(row.step, row.step_ms or 0, "profiled"))
    logs = analysis.step_logs or traced
    if all(len(log) < 2 for log in logs.values()):
        return Html()
    table = tables.steps_of_each_rank(analysis)
    folded = Html()
    if 0 < len(table.rows) <= MOST_STEP_ROWS:
        folded = tag("details", tag("summary", table.title), html.table_body(table))
    return section("Step times, a line for each rank", charts.step_chart(logs, analysis.stragglers), folded)
