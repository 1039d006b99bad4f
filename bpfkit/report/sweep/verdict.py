"""What a sweep found, in sentences. The answer comes first."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from bpfkit.common.format import counted, format_milliseconds, format_number, listed
from bpfkit.config.axes import Level, Point
from bpfkit.config.axes.fail_every import FailEvery
from bpfkit.report.sweep import agreement, goodput, measures, predicted_text, seeds, targets
from bpfkit.report.sweep.crossings import crossings
from bpfkit.report.sweep.mismatches import mismatches
from bpfkit.report.sweep.races import Race, Standing, goodput_races, races, step_races
from bpfkit.report.sweep.significance import what_settles
from bpfkit.report.sweep.study import Study

MOST_CROSSINGS = 3
MOST_SETTINGS_NAMED = 3


def verdict(study: Study) -> list[str]:
    """A warning that sweeps differ goes before the answer, which it may undo."""
    warnings = [f"Warning: {line}" for line in mismatches(study)]
    found = [*_goodput(study), *_answer(study), *_misses(study), *_crossings(study), *_missing_steps(study)]
    return [
        *warnings,
        *agreement.sentences(study),
        *found,
        *predicted_text.sentences(study),
        *seeds.only_timing(study),
        _validity(study),
    ]


def _goodput(study: Study) -> Iterator[str]:
    yield from goodput.sentences(study)
    yield from goodput.given_up(study)
    held = goodput_races(study) if goodput.has_failures(study) else []
    if struck := [race for race in held if race.setting.get(FailEvery.column, True)]:
        yield from _leaders(study, struck, "highest in goodput", "" if struck == held else " with failures")


def _answer(study: Study) -> Iterator[str]:
    if held := races(study):
        yield from _leaders(study, held, f"first to {study.target}")
    elif held := step_races(study):
        yield from _leaders(study, held, f"fastest per {_step(study)}")
        yield from _step_times(study)
    else:
        yield from _times_to_target(study)
        yield from _step_times(study)


def _leaders(study: Study, held: Sequence[Race], best: str, kind: str = "") -> Iterator[str]:
    assert study.method_axis

    def where(some: Sequence[Race]) -> str:
        if len(held) == 1:
            return kind
        if len(some) == len(held) or len(some) > MOST_SETTINGS_NAMED or len(study.varied) > 2:
            return f" in {len(some)} of {len(held)} settings{kind}"
        return f" at {listed(study.describe_varied(race.setting) for race in some)}"

    leads = {
        Standing.CLEAR: "{name} is {best}{where}.",
        Standing.SINGLE_RUNS: "{name} was {best}{where}, but single runs cannot tell that from noise.",
    }
    for standing, words in leads.items():
        won: dict[Level, list[Race]] = defaultdict(list)
        for race in (race for race in held if race.standing is standing):
            won[race.leader].append(race)
        for leader, its in sorted(won.items(), key=lambda pair: -len(pair[1])):
            yield words.format(name=study.phrase(study.method_axis, leader), best=best, where=where(its))
    if close := [race for race in held if race.standing is Standing.WITHIN_NOISE]:
        needed = [race.repeats_to_settle for race in close if race.repeats_to_settle]
        part = f" in {len(needed)} of them" if 0 < len(needed) < len(close) else ""
        yield f"No method is clearly {best}{where(close)}; {what_settles(max(needed, default=None))}{part}."
    if open_ones := [race for race in held if race.standing is Standing.UNDECIDED]:
        names = listed(study.phrase(study.method_axis, rival) for race in open_ones for rival in race.rivals)
        yield f"Which method is {best}{where(open_ones)} is undecided, as there is no mean for {names}."
    if unreached := [race for race in held if race.standing is Standing.NONE_REACHED]:
        what = "reached it" if study.target and best.startswith("first") else "got through"
        yield f"No method is {best}{where(unreached)}: none {what} in every repeat."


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
    if timed:
        ends = min(timed, key=lambda pair: pair[0]), max(timed, key=lambda pair: pair[0])
        fastest, slowest = (format_milliseconds(ms) + _at(study, point) for ms, point in ends)
        yield f"A {_step(study)} takes {f'from {fastest} to {slowest}' if len(timed) > 1 else fastest}."


def _step(study: Study) -> str:
    """After a restart, the step time covers the downtime and the steps that were repeated."""
    return "kept step" if any(run.is_timed_by_kept_steps for run in study.runs) else "step"


def _missing_steps(study: Study) -> Iterator[str]:
    if withheld := sum(bool(run.valid) and study.step_column in run.withheld for run in study.runs):
        yield f"The step time of {counted(withheld, 'valid run')} is withheld; the notes say why."
    elif not study.has(study.step_column):
        why = "The job must step a torch optimizer or use bpfkit.steps(), for more steps than the warm-up."
        yield f"No valid run measured a step time. {why if _valid(study) else ''}".strip()


def _crossings(study: Study) -> Iterator[str]:
    """Tell of those of the most telling time that has any. The page lists all."""
    every = crossings(study)
    found = [crossing for crossing in every if crossing.measure.name == every[0].measure.name]
    yield from (crossing.sentence(study) for crossing in found[:MOST_CROSSINGS])
    if len(found) > MOST_CROSSINGS:
        yield f"The page lists all {len(every)} such changes of place."


def _validity(study: Study) -> str:
    valid = _valid(study)
    if len(study.rows) == 1:
        return "The one run is valid." if valid else "The one run is not valid."
    return f"{valid} of {counted(len(study.rows), 'run')} {'is' if valid == 1 else 'are'} valid."


def _at(study: Study, point: Point) -> str:
    return f" at {where}" if (where := study.describe_varied(point)) else ""


def _valid(study: Study) -> int:
    return sum(row["valid"] for row in study.rows)
