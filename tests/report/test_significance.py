"""Seeded simulations of whole reports, in which the truth is known."""

import itertools
import math
import random
import subprocess
import sys

import pytest

from bpfkit.report.sweep.crossings import crossings
from bpfkit.report.sweep.races import races
from bpfkit.report.sweep.records import point_records
from bpfkit.report.sweep.report import SweepReport
from bpfkit.report.sweep.study import Study
from bpfkit.sweeps.results import Results
from tests.report.made import BANDWIDTH, UNTIL, G, made_sweep

METHOD = "arg:method"
AXES = {METHOD: ["a", "b", "c"], BANDWIDTH: [G, None]}
REPORTS = 400
BY_SEED, BY_RUN, BY_TIMING = 0.15, 0.08, 0.03  # the spread of the steps to the target, and of a step's time


def stored(folder, repeats, seed_arg=None, step_ms=lambda *_: 100, losses=lambda *_: [3, 2], axes=AXES):
    journal = made_sweep(folder, axes, repeats, step_ms, losses=losses, job=UNTIL).journal
    journal.state.identity.seed_arg = seed_arg
    journal.save()
    return Results(journal)


def simulated(results, step_ms):
    """Draw every run's times anew. On average, a run needs 1,000 steps."""
    draw = random.Random(24)

    def around_one(spread):
        return draw.lognormvariate(-(spread**2) / 2, spread)

    for _ in range(REPORTS):
        of_seed = {row["seed"]: around_one(BY_SEED) for row in results.rows}
        for row in results.rows:
            row["step_ms"] = row["mean_step_ms"] = step_ms[row[METHOD]] * around_one(BY_TIMING)
            row["samples_per_s"] = 64_000 / row["step_ms"]
            steps = 1000 * (of_seed[row["seed"]] if row["seed"] else around_one(BY_SEED)) * around_one(BY_RUN)
            row["time_to_target_s"] = steps * row["step_ms"] / 1000
        yield Study([results], "a")


CASES = pytest.mark.parametrize(("repeats", "seed_arg"), list(itertools.product([3, 10], [None, "seed"])))


@pytest.mark.slow
@CASES
def test_equal_methods_seldom_get_a_clear_lead(tmp_path, repeats, seed_arg):
    def finds_something(study):
        ratios = [
            (point[f"{name}_ratio_low"], point[f"{name}_ratio_high"])
            for point in point_records(study)
            for name in ("time_to_target", "step_time")
            if point[METHOD] != "a"
        ]
        has_lead = any(race.standing == "clear" for race in races(study))
        return has_lead or bool(crossings(study)) or not all(low <= 1 <= high for low, high in ratios)

    studies = simulated(stored(tmp_path, repeats, seed_arg), dict.fromkeys("abc", 100))
    share = sum(map(finds_something, studies)) / REPORTS
    print(f"{share:.1%} of the reports")
    assert share <= 0.05


@pytest.mark.slow
@CASES
def test_intervals_hold_the_truth_95_times_in_100(tmp_path, repeats, seed_arg):
    step_ms = {"a": 100, "b": 30, "c": 500}
    held = {"step_ms": [], "time_to_target_s": [], "time_to_target_ratio": []}
    for study in simulated(stored(tmp_path, repeats, seed_arg), step_ms):
        for point in point_records(study):
            ms = step_ms[point[METHOD]]
            for key, truth in zip(held, (ms, ms, ms / 100), strict=True):
                if point[f"{key}_low"] is not None:
                    held[key].append(point[f"{key}_low"] <= truth <= point[f"{key}_high"])
    shares = {key: sum(found) / len(found) for key, found in held.items()}
    print(shares)
    assert all(0.93 <= share <= 0.97 for share in shares.values())


def test_a_close_race_says_how_many_repeats_would_settle_it_and_its_ratio_agrees(tmp_path):
    def step_ms(point, repeat):
        return {"a": 100, "b": 112}[point[METHOD]] + 5 * (repeat - 2)

    report = SweepReport(stored(tmp_path, 3, step_ms=step_ms, axes={METHOD: ["a", "b"]}), baseline="a")
    (race,), rival = report.first_to_target, report.points[1]
    assert race["standing"] == "within noise" and 3 < race["repeats_to_settle"] < 12
    assert f"about {race['repeats_to_settle']} repeats would settle it" in report.verdict[0]
    assert rival["time_to_target_ratio_p"] > 0.05 and rival["time_to_target_ratio_low"] <= 1


def test_a_baseline_on_another_axis_leaves_the_leads_as_they_were(tmp_path):
    def step_ms(point, repeat):
        return {"a": 100, "b": 123}[point[METHOD]] + 5 * (repeat - 2)

    results = stored(tmp_path, 3, step_ms=step_ms, axes={METHOD: ["a", "b"], BANDWIDTH: [G, 2 * G]})
    plain, other = SweepReport(results), SweepReport(results, baseline="bandwidth=1")
    assert [race["standing"] for race in plain.first_to_target] == ["clear", "clear"]
    assert other.first_to_target == plain.first_to_target


def test_rounding_hides_neither_a_clear_ratio_nor_a_margin(tmp_path):
    def step_ms(point, repeat):
        return {"a": 1000, "b": 1003}[point[METHOD]] + 0.1 * (repeat - 2)

    text = SweepReport(stored(tmp_path, 3, step_ms=step_ms, axes={METHOD: ["a", "b"]}), baseline="a").text()
    assert "1.003 (1.003\u20131.003)" in text and "1,000.0 \u00b1 0.2" in text


def test_methods_with_no_valid_run_leave_the_race_undecided(tmp_path):
    axes = {METHOD: ["a", "b"]}
    results = made_sweep(tmp_path, axes, 2, lambda *_: 9, lambda *_: False, lambda *_: [3, 2], UNTIL)
    assert "undecided, as there is no mean for a and b" in SweepReport(results).verdict[0]


def test_a_wide_interval_is_shown_from_zero(tmp_path):
    results = stored(tmp_path, 3, step_ms=lambda _, repeat: 10**repeat, axes={METHOD: ["a", "b"]})
    assert "370.0 (0\u20131,730)" in SweepReport(results).text()


@pytest.mark.parametrize(
    ("seed_arg", "differ", "said"),
    [(None, False, "--seed-arg gives each"), ("seed", False, "seems to ignore --seed"), ("seed", True, None)],
)
def test_repeats_with_the_same_losses_cover_only_timing(tmp_path, seed_arg, differ, said):
    def losses(_, repeat):
        return [math.log(64), 3 + repeat * (0.1 if differ else 1e-6), 2]

    verdict = " ".join(SweepReport(stored(tmp_path, 3, seed_arg, losses=losses)).verdict)
    assert ("cover only timing" in verdict) == bool(said) and (said or "") in verdict


def test_a_remark_stands_once_with_its_runs(tmp_path):
    results = stored(tmp_path, 3)
    for run, row in zip(results.runs, results.rows, strict=True):
        if row[METHOD] != "a":
            detail = f"gpu{row['repeat']}: the limit held back {row['repeat']}.5% of 1 Gbit/s"
            run.result["checks"] = [{"name": "x", "state": "warning", "detail": detail}]
    text = SweepReport(results).text()
    assert text.count("held back") == 1 and "a warning in 12 runs (b, c), for example" in text


@pytest.mark.slow
@pytest.mark.parametrize("words", [["--help"], ["sweep", "--help"], ["run", "--", "true"]])
def test_help_and_run_do_not_load_scipy(tmp_path, words):
    command = [sys.executable, "-X", "importtime", "-m", "bpfkit", *words]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "bpfkit.cli" in done.stderr and "scipy" not in done.stderr
