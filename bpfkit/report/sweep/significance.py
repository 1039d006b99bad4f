"""All comparisons of one report. They are tested together, so that no two of its statements disagree."""

import itertools
from collections.abc import Container, Iterator, Sequence
from weakref import WeakKeyDictionary

from bpfkit.common.format import listed
from bpfkit.report.sweep.measures import Measure, Reading, measured
from bpfkit.report.sweep.seeds import seed_sentences
from bpfkit.report.sweep.study import Study
from bpfkit.sweeps import grid
from bpfkit.sweeps.estimates import MOST_REPEATS, Comparison, Estimate, compare
from bpfkit.sweeps.results import Repeats

_Key = tuple[str, str, str]  # a measure, and two points
_KNOWN: WeakKeyDictionary[Study, dict[_Key, Comparison]] = WeakKeyDictionary()


def compared(
    study: Study, measure: Measure, first: Repeats | None, second: Repeats | None
) -> Comparison | None:
    """Compare a point with a rival or with its baseline. None if either has no mean."""
    if first is None or second is None:
        return None
    known = _comparisons(study)
    if backwards := known.get(_key(measure, second, first)):
        return backwards.reversed()
    return known.get(_key(measure, first, second))


def against_baseline(study: Study, measure: Measure) -> Measure:
    """Divide a measure by that of the baseline, at the same levels of the other axes."""

    def read(repeats: Repeats) -> Reading:
        own, baseline = measure.read(repeats), study.baseline_of(repeats)
        there = measure.read(baseline).estimate if baseline else None
        if not there or not there.mean:
            return Reading(None, misses=own.misses, is_withheld=own.is_withheld)
        found = compared(study, measure, repeats, baseline)
        ratio = Estimate(1.0) if baseline is repeats else found.ratio if found else None
        by_seed = {seed: value / there.mean for seed, value in own.by_seed.items()}
        return own._replace(
            estimate=ratio, by_seed=by_seed, invalid=[one / there.mean for one in own.invalid]
        )

    title = f"{measure.title} relative to {study.describe(study.baseline)}"
    return Measure(f"{measure.name}_ratio", title, None, read, is_relative=True)


def what_settles(repeats: int | None) -> str:
    return (
        f"about {repeats} repeats would settle it"
        if repeats
        else f"{MOST_REPEATS} repeats would not settle it"
    )


def name_of_test(study: Study) -> str | None:
    tests = sorted(one.is_paired for one in _comparisons(study).values() if one.p is not None)
    return listed("the paired t-test" if is_paired else "Welch's t-test" for is_paired in tests) or None


def methods_sentences(study: Study) -> list[str]:
    """Say how the repeats were seeded, averaged and compared."""
    if not any(sum(row["valid"] for row in repeats.rows) > 1 for repeats in study.points):
        return []
    sentences = [*seed_sentences(study)]
    sentences.append("We report means over the repeats, with 95% confidence intervals from Student's t.")
    if test := name_of_test(study):
        count = sum(one.p is not None for one in _comparisons(study).values())
        correction = ", with Holm's correction for multiple comparisons" if count > 1 else ""
        sentences.append(
            f"We compared points by {test} on logarithms, two-sided at the 5% level{correction}."
        )
        if study.baseline:
            sentences.append("The intervals of ratios come from the same test.")
    return sentences


def _comparisons(study: Study) -> dict[_Key, Comparison]:
    if study not in _KNOWN:
        _KNOWN[study] = _test_all(study)
    return _KNOWN[study]


def _test_all(study: Study) -> dict[_Key, Comparison]:
    """A baseline on another axis makes a family of its own, so that it cannot change who is first."""
    between_methods = _test_together(study, list(_rivals(study)), known={})
    with_baselines = [(repeats, study.baseline_of(repeats)) for repeats in study.points]
    pairs = [(repeats, other) for repeats, other in with_baselines if other and other is not repeats]
    return between_methods | _test_together(study, pairs, known=between_methods)


def _test_together(
    study: Study, pairs: Sequence[tuple[Repeats, Repeats]], known: Container[_Key]
) -> dict[_Key, Comparison]:
    samples = {}
    for measure in measured(study):
        readings = {grid.key_of(repeats.point): measure.read(repeats) for repeats in study.points}
        for first, second in pairs:
            both = readings[grid.key_of(first.point)], readings[grid.key_of(second.point)]
            is_known = _key(measure, first, second) in known or _key(measure, second, first) in known
            if not is_known and all(one.estimate and min(one.values) > 0 for one in both):
                samples[_key(measure, first, second)] = both[0].by_seed, both[1].by_seed
    return dict(zip(samples, compare(list(samples.values())), strict=True))


def _rivals(study: Study) -> Iterator[tuple[Repeats, Repeats]]:
    """List every two methods, at each setting of the other axes."""
    if method := study.method_axis:
        for setting in study.settings(method):
            rivals = (study.at({**setting, method: level}) for level in study.axes[method])
            yield from itertools.combinations(filter(None, rivals), 2)


def _key(measure: Measure, first: Repeats, second: Repeats) -> _Key:
    return measure.name, grid.key_of(first.point), grid.key_of(second.point)
