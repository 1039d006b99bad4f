"""Whether the points of a sweep from an artifact agree with the original's."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

from bpfkit.common.format import MISSING, counted, listed, printable
from bpfkit.config.axes import Point
from bpfkit.records.metrics import COLUMN_PREFIX
from bpfkit.records.run import Row
from bpfkit.report.sweep import measures, targets
from bpfkit.report.sweep.measures import Measure, Reading
from bpfkit.report.sweep.study import Study
from bpfkit.sweeps.estimates import Comparison, Estimate, Sample, as_keys, compare
from bpfkit.sweeps.original import Original, original_of, setup_of
from bpfkit.sweeps.results import Repeats
from bpfkit.ui.table import Table, figure_columns, text_columns

TOLERANCE = 0.1
_STEP_TIME = "step_time"
AGREES, DIFFERS, UNCLEAR = "agrees", "differs", "cannot tell"


class Finding(NamedTuple):
    """One measure at one point. The ratio is of this sweep's mean to the original's."""

    measure: Measure
    standing: str
    ratio: Estimate | None = None
    why: str = ""  # it has no interval

    def __str__(self) -> str:
        if not self.ratio:
            return self.why
        mean, low, high = (
            f"{end:.2f}" if end < 100 else f"{end:.2g}" for end in (v or 0 for v in self.ratio)
        )
        return f"{mean} ({self.why or f'{low} to {high}'})"


class Agreement(NamedTuple):
    point: Point
    times: list[Finding]
    metrics: list[Finding]  # their last values, which can only speak against it

    @property
    def standing(self) -> str:
        if any(one.standing == DIFFERS for one in (*self.times, *self.metrics)):
            return DIFFERS
        return AGREES if self.times and all(one.standing == AGREES for one in self.times) else UNCLEAR

    def to_dict(self) -> Row:
        record: Row = {**self.point, "standing": self.standing}
        for one in (*self.times, *self.metrics):
            record |= {one.measure.name: one.standing, **as_keys(f"{one.measure.name}_ratio", one.ratio)}
        return record


_KNOWN: WeakKeyDictionary[Study, tuple[Original | None, list[Agreement]]] = WeakKeyDictionary()


def agreements(study: Study) -> list[Agreement]:
    return _compared(study)[1]


def sentences(study: Study) -> Iterator[str]:
    original, found = _compared(study)
    if not original or not found:
        return
    count = Counter(one.standing for one in found)
    agree, differ = (f"{count[verb]} {verb if count[verb] == 1 else verb[:-1]}" for verb in (AGREES, DIFFERS))
    yield (
        f"Of {counted(len(found), 'point')}, {agree} with the original within {TOLERANCE:.0%}, "
        f"{differ}, and {count[UNCLEAR]} cannot be told."
    )
    now = setup_of(study.runs)
    unlike = [
        f"{what} ({printable(was)} then, {now[what]} now)"
        for what, was in original.setup.items()
        if was and now.get(what) and now[what] != was
    ]
    if unlike := unlike + [f"`{key}`" for key in original.changed]:
        yield f"This sweep is unlike the original in its {listed(unlike)}."


def table(study: Study) -> Table:
    found = agreements(study)
    findings = [one for point in found for one in point.times]
    findings += (one for point in found for one in point.metrics if one.standing == DIFFERS)
    titles = {one.measure.name: one.measure.title for one in findings}
    axes = study.varied or list(study.axes)
    rows = []
    for point in found:
        cells = {one.measure.name: str(one) for one in (*point.times, *point.metrics)}
        levels = (study.amount(axis, point.point[axis]) for axis in axes)
        rows.append([*levels, point.standing, *(cells.get(name, MISSING) for name in titles)])
    return Table(
        "As a ratio to the original",
        [*text_columns(*map(study.title, axes), "result"), *figure_columns(*titles.values())],
        rows,
        [f"A point agrees if its 95% intervals lie within {TOLERANCE:.0%}. More repeats narrow them."],
    )


def _compared(study: Study) -> tuple[Original | None, list[Agreement]]:
    if study not in _KNOWN:
        original = (
            None if study.is_combined else original_of(next(iter(study.sweeps.values())).journal.folder)
        )
        _KNOWN[study] = original, _compare_all(study, original) if original else []
    return _KNOWN[study]


def _compare_all(study: Study, original: Original) -> list[Agreement]:
    times, metrics = _times(study, original), _metrics(study, original)
    readings = []
    for repeats in study.points:
        rows = [row for row in original.rows if all(row[a] == level for a, level in repeats.point.items())]
        then = Repeats(repeats.point, [dict.fromkeys(study.columns) | row for row in rows])
        readings += [(one.read(repeats), one.read(then)) for one in (*times, *metrics)]
    testable = [at for at, both in enumerate(readings) if all(r.estimate and min(r.values) > 0 for r in both)]
    each = (*times, *metrics)
    are_drawn = any(row.get("fail_seed") is not None for row in study.rows)
    samples = [_samples(each[at % len(each)], *readings[at], has_drawn_failures=are_drawn) for at in testable]
    tests = dict(zip(testable, compare(samples), strict=True))
    found = []
    for number, repeats in enumerate(study.points):
        places = enumerate(each, number * len(each))
        findings = [_judged(measure, *readings[at], tests.get(at)) for at, measure in places]
        found.append(Agreement(repeats.point, findings[: len(times)], findings[len(times) :]))
    return found


def _times(study: Study, original: Original) -> list[Measure]:
    """Times to different targets are not compared, and a mean step is not compared with a median."""
    is_same_target = bool(original.until and study.target and study.target._asdict() == original.until)
    found = [measures.time_to_target(study)] if is_same_target else []
    if not any(row["step_ms"] for row in (*original.rows, *study.rows)):
        return found or [measures.of_column("run_time", "Run time", "s", "duration_s")]
    has_means = any(row["mean_step_ms"] for row in original.rows)
    return [
        *found,
        measures.of_column(_STEP_TIME, "Step time", "ms", study.step_column if has_means else "step_ms"),
    ]


def _metrics(study: Study, original: Original) -> list[Measure]:
    """A run that ends at a target, or after other steps than the original, has no last value to compare."""
    if original.until or study.targets or "steps" in original.changed:
        return []
    return [
        measures.of_column(COLUMN_PREFIX + name, f"Last {printable(name)}", "", COLUMN_PREFIX + name)
        for name in study.metrics
        if all(_is_finite(row.get(COLUMN_PREFIX + name)) for row in (*study.rows, *original.rows))
    ]


def _is_finite(value: object) -> bool:
    return value is None or (isinstance(value, int | float) and abs(value) < float("inf"))


def _samples(
    measure: Measure, now: Reading, then: Reading, *, has_drawn_failures: bool
) -> tuple[Sample, Sample]:
    """Pair the seeds that both have.

    Without failures a step hardly depends on its seed, so pairs would only cost power.
    """
    if measure.name == _STEP_TIME and not has_drawn_failures:
        return dict(enumerate(now.values)), dict(enumerate(then.values, len(now.values)))
    common = now.by_seed.keys() & then.by_seed.keys()
    if len(common) < 2:
        return now.by_seed, then.by_seed
    return {seed: now.by_seed[seed] for seed in common}, {seed: then.by_seed[seed] for seed in common}


def _judged(measure: Measure, now: Reading, then: Reading, test: Comparison | None) -> Finding:
    if test is None:
        outcomes = now.misses.outcome, then.misses.outcome
        if all(outcomes):
            misses = {targets.NOT_REACHED, targets.DIVERGED, targets.GIVEN_UP}
            is_opposite = targets.REACHED in outcomes and not misses.isdisjoint(outcomes)
            is_alike = outcomes[0] == outcomes[1] and outcomes[0] in misses
            standing = DIFFERS if is_opposite else AGREES if is_alike else UNCLEAR
            return Finding(measure, standing, why=f"{outcomes[0]}; was {outcomes[1]}")
        return Finding(measure, UNCLEAR, why="no figure " + ("in the original" if now.estimate else "here"))
    mean, low, high = test.ratio
    if low is None or high is None:
        return Finding(measure, UNCLEAR, test.ratio, "one run")
    if _is_near(low) and _is_near(high):
        return Finding(measure, AGREES, test.ratio)
    return Finding(measure, DIFFERS if test.is_clear and not _is_near(mean) else UNCLEAR, test.ratio)


def _is_near(ratio: float) -> bool:
    return abs(ratio - 1) <= TOLERANCE
