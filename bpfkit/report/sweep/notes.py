"""Why runs of a sweep do not count, and what the others' figures lack. Each cause stands once."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from bpfkit.common.format import counted
from bpfkit.config.axes import Point
from bpfkit.records.gist import gist_of
from bpfkit.records.run import Row
from bpfkit.records.withheld import by_reason
from bpfkit.report.sweep import predicted_text
from bpfkit.report.sweep.study import Study

MOST_NOTES = 10


class _Remark(NamedTuple):
    heading: str
    text: str
    point: Point
    repeat: int


def notes(study: Study, most: int | None = MOST_NOTES) -> list[str]:
    groups: dict[tuple[str, str], list[_Remark]] = {}
    rows = [(repeats.point, row) for repeats in study.points for row in repeats.rows]
    for point, row in sorted(rows, key=lambda pair: pair[1]["valid"]):
        for heading, text in _remarks_on(study, row):
            groups.setdefault((heading, gist_of(text)), []).append(
                _Remark(heading, text, point, row["repeat"])
            )
    lines = [_worded(study, remarks) for remarks in groups.values()]
    if most and len(lines) > most:
        lines[most:] = [f"and {len(lines) - most} more, on the page"]
    return lines + predicted_text.notes(study)


def _remarks_on(study: Study, row: Row) -> Iterator[tuple[str, str]]:
    if row.get("given_up"):
        yield "given up", row["reason"]
        return
    if not row["valid"]:
        yield "invalid" if row["state"] == "finished" else "failed", row["reason"]
        return
    run = study.run_named(row["run"])
    yield from (("a warning", warning) for warning in run.warnings)
    yield from ((f"withheld ({keys})", why) for keys, why in by_reason(run.withheld))


def _worded(study: Study, remarks: Sequence[_Remark]) -> str:
    first = remarks[0]
    example = "" if all(one.text == first.text for one in remarks) else ", for example"
    return f"{first.heading} in {_which_runs(study, remarks)}{example}: {first.text}"


def _which_runs(study: Study, remarks: Sequence[_Remark]) -> str:
    """Name runs by the levels that they have. results.csv has each run's own text."""
    if len(remarks) == len(study.rows):
        return f"all {len(remarks)} runs" if len(remarks) > 1 else "the one run"
    if len(remarks) == 1:
        return ", ".join(
            filter(None, [study.describe_varied(remarks[0].point), f"repeat {remarks[0].repeat}"])
        )
    levels = (_some_levels(study, axis, (one.point for one in remarks)) for axis in study.varied)
    where = "; ".join(filter(None, levels))
    return counted(len(remarks), "run") + (f" ({where})" if where else "")


def _some_levels(study: Study, axis: str, points: Iterable[Point]) -> str | None:
    met = {point[axis] for point in points}
    levels = [level for level in study.axes[axis] if level in met]
    return ", ".join(study.phrase(axis, level) for level in levels) if levels != study.axes[axis] else None
