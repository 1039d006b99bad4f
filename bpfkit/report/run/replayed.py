"""The tables of a report that come from replaying its traces: the critical path, and what to change."""

from collections import defaultdict

from bpfkit.common.format import format_milliseconds, format_number, format_percent, listed
from bpfkit.traces.analysis import Analysis
from bpfkit.traces.replay.what_if import CHANGES, WhatIf
from bpfkit.ui.table import Table, figure_columns, text_columns


def tables(analysis: Analysis, what_if: WhatIf | None) -> list[Table]:
    return [*_critical_path(analysis), *([_changes(what_if)] if what_if else [])]


def notes(analysis: Analysis, what_if: WhatIf | None) -> list[str]:
    """List the report's notes, with the reason for each of these figures that is withheld."""
    found = list(analysis.notes)
    if analysis.doubt:  # The verdict has the reason.
        return found
    if analysis.profiler and isinstance(analysis.replay, str):
        found.append(f"the critical path is withheld: {analysis.replay}")
    if what_if:
        by_reason = defaultdict(list)
        for change, reason in what_if.left_out.items():
            by_reason[reason].append(CHANGES[change].title)
        found += [f"--what-if leaves out {listed(titles)}: {why}" for why, titles in by_reason.items()]
        found += what_if.caveats
    return found


def _critical_path(analysis: Analysis) -> list[Table]:
    path = analysis.critical_path
    if path is None:
        return []
    rows = [
        [kind, format_number(ms), format_percent(100 * ms / path.step_ms)]
        for kind, ms in sorted(path.ms_by_kind.items(), key=lambda pair: -pair[1])
        if ms
    ]
    footnote = (
        f"The chain of work, across ranks, that sets the length of a replayed step of "
        f"{format_milliseconds(path.step_ms)}. The replay is {path.replay_error_pct:+.1f}% off the recording."
    )
    columns = [*text_columns("kind"), *figure_columns("ms per step", "share")]
    return [Table("Critical path", columns, rows, [footnote])]


def _changes(what_if: WhatIf) -> Table:
    rows = [
        [
            gain.title,
            format_number(gain.step_ms),
            format_number(gain.saved_ms),
            format_percent(gain.saved_pct),
        ]
        for gain in what_if.changes
    ]
    footnote = (
        f"Each change is simulated alone, against {format_milliseconds(what_if.step_ms or 0)} with none. "
        "These are predictions, and the savings do not add up."
    )
    columns = [*text_columns("change"), *figure_columns("predicted step (ms)", "saves (ms)", "share")]
    return Table("What if", columns, rows, [footnote])
