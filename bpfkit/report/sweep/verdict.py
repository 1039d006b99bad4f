"""What a sweep found, in sentences, and the notes on its runs."""

from collections import Counter
from collections.abc import Iterator

from bpfkit.common.format import counted, format_milliseconds, format_number
from bpfkit.config.axes import Point
from bpfkit.records.withheld import by_reason
from bpfkit.report.sweep import measures, predicted_text, targets
from bpfkit.report.sweep.crossings import crossings
from bpfkit.report.sweep.mismatches import mismatches
from bpfkit.report.sweep.races import Standing, races
from bpfkit.report.sweep.study import Study

MOST_NOTES = 20
MOST_CROSSINGS = 4


def verdict(study: Study) -> list[str]:
    warnings = [f"Warning: {line}" for line in mismatches(study)]
    found = [*_first_to_target(study), *_misses(study), *_step_times(study), *_crossings(study)]
    return [*warnings, *found, *predicted_text.sentences(study), _validity(study)]


def _first_to_target(study: Study) -> Iterator[str]:
    held = races(study)
    if not held or not study.method_axis:
        yield from _times_to_target(study)
        return

    def where(count: int) -> str:
        return f" in {count} of {len(held)} settings" if len(held) > 1 else ""

    leads = {
        Standing.CLEAR: "is first to {target}{where}.",
        Standing.SINGLE_RUNS: "was first to {target}{where}, in single runs, whose noise is unknown.",
    }
    for standing, words in leads.items():
        for leader, count in Counter(race.leader for race in held if race.standing is standing).most_common():
            name = study.phrase(study.method_axis, leader)
            yield f"{name} {words.format(target=study.target, where=where(count))}"
    if unclear := sum(race.standing not in leads for race in held):
        yield f"No method is clearly first to {study.target}{where(unclear)}."


def _times_to_target(study: Study) -> Iterator[str]:
    read = measures.time_to_target(study).read
    timed = [(found.mean, r.point) for r in study.points if study.target and (found := read(r).estimate)]
    if timed:
        ends = min(timed, key=lambda pair: pair[0]), max(timed, key=lambda pair: pair[0])
        least, most = (f"{format_number(seconds)} s{_at(study, point)}" for seconds, point in ends)
        yield f"Reaching {study.target} takes {f'from {least} to {most}' if len(timed) > 1 else least}."


def _misses(study: Study) -> Iterator[str]:
    if missed := targets.describe_misses(study.rows):
        yield f"{missed}."


def _step_times(study: Study) -> Iterator[str]:
    timed = [(found.mean, r.point) for r in study.points if (found := r.estimate(study.step_column))]
    if withheld := sum(bool(run.valid) and study.step_column in run.withheld for run in study.runs):
        yield f"The step time of {counted(withheld, 'valid run')} is withheld; the notes say why."
    if not timed:
        if withheld:
            return
        why = "The job must step a torch optimizer or use bpfkit.steps(), for more steps than the warm-up."
        yield f"No valid run measured a step time. {why if _valid(study) else ''}".strip()
        return
    ends = min(timed, key=lambda pair: pair[0]), max(timed, key=lambda pair: pair[0])
    fastest, slowest = (format_milliseconds(ms) + _at(study, point) for ms, point in ends)
    if len(timed) == 1:
        yield f"A step takes {fastest}."
    else:
        yield f"A step takes from {fastest} to {slowest}, {ends[1][0] / ends[0][0]:.2f} times as long."


def _crossings(study: Study) -> Iterator[str]:
    found = crossings(study)
    yield from (crossing.sentence(study) for crossing in found[:MOST_CROSSINGS])
    if len(found) > MOST_CROSSINGS:
        yield f"The page lists all {len(found)} such changes of place."


def _validity(study: Study) -> str:
    valid = _valid(study)
    if len(study.rows) == 1:
        return "The one run is valid." if valid else "The one run is not valid."
    return f"{valid} of {counted(len(study.rows), 'run')} {'is' if valid == 1 else 'are'} valid."


def notes(study: Study, most: int | None = MOST_NOTES) -> list[str]:
    """Say why each run that does not count was invalid or failed, and what the others' figures lack."""
    named = [
        (f"{study.describe(repeats.point) or 'the job'}, repeat {row['repeat']},", row)
        for repeats in study.points
        for row in repeats.rows
    ]
    lines = [
        f"{name} {'is invalid' if row['state'] == 'finished' else 'failed'}: {row['reason']}"
        for name, row in named
        if not row["valid"]
    ]
    lines += [
        f"{name} has a warning: {row['warnings']}" for name, row in named if row["valid"] and row["warnings"]
    ]
    withheld = Counter(pair for run in study.runs if run.valid for pair in by_reason(run.withheld))
    lines += [f"withheld in {counted(runs, 'run')} ({keys}): {why}" for (keys, why), runs in withheld.items()]
    if most and len(lines) > most:
        lines[most:] = [f"and {len(lines) - most} more, in results.csv"]
    return lines + predicted_text.notes(study)


def _at(study: Study, point: Point) -> str:
    return f" at {where}" if (where := study.describe_varied(point)) else ""


def _valid(study: Study) -> int:
    return sum(row["valid"] for row in study.rows)
