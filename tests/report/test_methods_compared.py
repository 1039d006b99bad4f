"""Methods against each other: the time to a target, crossings, ratios, and several sweeps in one report."""

import json
import math

import numpy as np
import pytest
import scipy.stats

import bpfkit
from bpfkit.host.checks import STEP_TIME, TO_TARGET, withheld
from bpfkit.records.checks import add_check
from bpfkit.report.sweep.figures import figures_of
from bpfkit.report.sweep.report import SweepReport
from bpfkit.report.sweep.study import Study
from tests.report.made import BANDWIDTH, UNTIL, G, made_sweep

METHOD = "arg:method"
AXES = {METHOD: ["ddp", "diloco"], BANDWIDTH: [G, 10 * G, None]}
# Ten steps reach the target, so 300 ms a step is 3 s.
STEP_MS = {"ddp": {G: 900, 10 * G: 200, None: 100}, "diloco": {G: 300, 10 * G: 300, None: 300}}
REACHES, FALLS_SHORT, BLOWS_UP = [3.0] * 9 + [2.4], [3.0] * 40, [3.0, 90.0, math.nan]


def race(folder, losses=lambda *_: REACHES, *, repeats=3, apart_ms=1, step_ms=STEP_MS, job=UNTIL, **more):
    def ms(point, repeat):
        return step_ms[point[METHOD]][point[BANDWIDTH]] + apart_ms * (repeat - 2)

    return made_sweep(folder, AXES, repeats, ms, losses=losses, job=job, **more)


def diloco_gives(*by_repeat):
    return lambda point, repeat: by_repeat[repeat - 1] if point[METHOD] == "diloco" else REACHES


def figure_named(results, wanted):
    return next(figure for name, _, figure in figures_of(Study([results])) if name == wanted)


def test_the_first_method_is_named_for_each_setting(tmp_path):
    report = SweepReport(race(tmp_path))
    found = [(one["leader"], one["standing"], one["time_to_target_s"]) for one in report.first_to_target]
    assert found == [("diloco", "clear", 3), ("ddp", "clear", 2), ("ddp", "clear", 1)]
    assert report.verdict[0] == "ddp is first to loss <= 2.5 at 10 Gbit/s and unlimited bandwidth."
    assert "The target was loss <= 2.5" in report.methods


def test_a_crossing_is_bracketed_and_ringed_where_the_lines_meet(tmp_path):
    results = race(tmp_path)
    said = (
        "Time to loss <= 2.5: diloco is faster at 1 Gbit/s, and ddp at 10 Gbit/s, so they cross in between."
    )
    assert said in SweepReport(results).verdict
    plot = figure_named(results, "time_to_target_vs_bandwidth").axes[0]
    (ring,) = [line for line in plot.lines if line.get_gid() == "crossing"]
    left, right, _ = plot.get_xticks()
    assert ring.get_xydata()[0] == pytest.approx([left + (right - left) * 6 / 7, 3])


def test_noise_widens_a_bracket_and_then_hides_the_crossing(tmp_path):
    close_in_the_middle = STEP_MS | {"ddp": {G: 900, 10 * G: 290, None: 100}}
    wider = SweepReport(race(tmp_path / "a", apart_ms=10, step_ms=close_in_the_middle))
    assert {(one["low"], one["high"]) for one in wider.crossings} == {(G, None)}
    assert [one["standing"] for one in wider.first_to_target] == ["clear", "within noise", "clear"]
    assert SweepReport(race(tmp_path / "b", apart_ms=70)).crossings == []


def test_single_runs_show_no_crossing(tmp_path):
    results = race(tmp_path, repeats=1)
    report = SweepReport(results)
    assert {one["is_clear"] for one in report.crossings} == {False}
    assert {one["standing"] for one in report.first_to_target} == {"single runs"}
    assert not any(line.get_gid() for line in figure_named(results, "step_time_vs_bandwidth").axes[0].lines)


def test_lines_that_only_draw_closer_do_not_cross(tmp_path):
    step_ms = STEP_MS | {"ddp": {G: 900, 10 * G: 400, None: 310}}
    assert SweepReport(race(tmp_path, step_ms=step_ms)).crossings == []


@pytest.mark.parametrize(
    ("repeats", "outcome", "words", "counts", "standing"),
    [
        ([REACHES, REACHES, FALLS_SHORT], "partly reached", "2 of 3 reached", ["1/3"], "undecided"),
        ([FALLS_SHORT] * 3, "not reached", "not reached", ["3/3"], "clear"),
        (
            [FALLS_SHORT[:20]] * 3,
            "not reached",
            "not reached",
            ["3/3"],
            "undecided",
        ),  # stopped before ddp's 9 s
        ([BLOWS_UP] * 3, "diverged", "NaN", ["3/3"], "clear"),
        ([BLOWS_UP, REACHES, FALLS_SHORT], "partly reached", "NaN in 1 of 3", ["1/3", "1/3"], "undecided"),
    ],
)
def test_a_miss_is_shown_and_leaves_no_mean(tmp_path, repeats, outcome, words, counts, standing):
    results = race(tmp_path, diloco_gives(*repeats))
    report = SweepReport(results, baseline="ddp")
    point = report.points[3]
    assert (point["target"], point["time_to_target_s"], point["time_to_target_ratio"]) == (
        outcome,
        None,
        None,
    )
    assert words in next(line for line in report.text().splitlines() if line.split()[:2] == ["diloco", "1"])
    assert report.first_to_target[0]["standing"] == standing
    json.dumps(report.to_dict(), allow_nan=False)

    plot = figure_named(results, "time_to_target_vs_bandwidth").axes[0]
    assert all(map(math.isnan, plot.containers[1][0].get_ydata()))
    assert [text.get_text() for text in plot.child_axes[0].texts] == counts * 3


def test_a_run_that_failed_short_of_the_target_still_counts_as_a_miss(tmp_path):
    results = race(tmp_path, diloco_gives(REACHES, REACHES, FALLS_SHORT), is_valid=lambda _, n: n < 3)
    ddp, diloco = SweepReport(results).points[0::3]
    assert (ddp["time_to_target_s"], diloco["time_to_target_s"]) == (pytest.approx(8.995), None)


def test_a_valid_run_that_never_gave_the_metric_is_a_miss(tmp_path):
    results = race(tmp_path)
    results.rows[0].update(target=None, time_to_target_s=None)
    point = SweepReport(results).points[0]
    assert (point["target"], point["time_to_target_s"]) == ("partly reached", None)


def test_the_loss_and_the_heat_map_show_a_run_that_blew_up(tmp_path):
    results = race(tmp_path, diloco_gives(*[BLOWS_UP] * 3))
    losses = figure_named(results, "metric_loss_vs_time")
    marks = [line.get_xdata()[0] for line in losses.axes[0].lines if line.get_marker() == "X"]
    assert marks == pytest.approx([0.897, 0.9, 0.903])
    assert losses.axes[0].get_ylim()[1] < 4
    assert "NaN" in [text.get_text() for text in losses.legends[0].texts]
    cells = [text.get_text() for text in figure_named(results, "time_to_target_map").axes[0].texts]
    assert cells == ["9.00", "2.00", "1.00", *["diverged"] * 3]


@pytest.mark.parametrize(
    "baseline", ["method=ddp", "ddp", " Method = DDP", ["arg:method=ddp"], {"method": "ddp"}]
)
def test_ratios_are_to_the_baseline_at_the_same_setting(tmp_path, baseline):
    points = SweepReport(race(tmp_path), baseline=baseline).points
    assert [point["time_to_target_ratio"] for point in points] == pytest.approx([1, 1, 1, 1 / 3, 1.5, 3])
    welch = scipy.stats.ttest_ind(np.log([299, 300, 301]), np.log([99, 100, 101]), equal_var=False)
    interval = points[5]["step_time_ratio_low"], points[5]["step_time_ratio_high"]
    assert interval == pytest.approx(np.exp(welch.confidence_interval()))


@pytest.mark.parametrize("baseline", [["ddp", "bandwidth=unlimited"], {"method": "ddp", "bandwidth": None}])
def test_a_baseline_may_fix_two_axes(tmp_path, baseline):
    points = SweepReport(race(tmp_path), baseline=baseline).points
    assert [point["step_time_ratio"] for point in points] == pytest.approx([9, 2, 1, 3, 3, 3])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["s", "--baseline", "metod=ddp"], "Did you mean 'method'?"),
        (["s", "--baseline", "method=fsdp"], "Choose from: ddp, diloco"),
        (["s", "--baseline", "bandwidth=fast"], "Choose from: 1 Gbit/s, 10 Gbit/s, unlimited"),
        (["s", "--baseline", "fsdp"], "such as 'method=ddp'"),
        (["s", "--baseline", "ddp", "--baseline", "diloco"], "two levels of method"),
        (["runs/s/s-0", "--baseline", "ddp"], "name a sweep"),
        (["s", "runs/s"], "named twice"),
        (["s", "runs/s/s-0"], "runs/s/s-0 is not a sweep"),
    ],
)
def test_a_wrong_baseline_or_sweep_is_explained(here, words, message):
    race(here.folder / "runs/s", repeats=1)
    result = here.in_process("report", *words)
    assert result.returncode == 2 and message in result.stderr


def test_a_sweep_refuses_a_wrong_baseline_before_it_runs(here):
    here.write("job.py", "")
    words = ("sweep", "--name=s", "--arg", "method=a,b", "--baseline", "method=c", "--", "python", "job.py")
    result = here(*words, check=False)
    assert result.returncode == 2 and "Choose from: a, b" in result.stderr
    assert not (here.folder / "runs/s").exists()


@pytest.mark.parametrize("forced", [True, False])
def test_unlimited_is_labelled_where_sockets_were_forced(tmp_path, forced):
    results = race(tmp_path, repeats=1)
    for run in results.runs:
        run.record["job"]["sockets_only"] = forced
    assert ("unlimited (TCP)" in SweepReport(results).text()) == forced
    tick = figure_named(results, "step_time_vs_bandwidth").axes[0].get_xticklabels()[-1]
    assert tick.get_text() == ("unlimited\n(TCP)" if forced else "unlimited")


def one_method(folder, ms, axes=None, job=UNTIL, **more):
    axes = {BANDWIDTH: [G, None]} if axes is None else axes
    return made_sweep(folder, axes, 2, lambda _, n: ms + n - 1.5, losses=lambda *_: REACHES, job=job, **more)


@pytest.mark.slow
def test_several_sweeps_are_methods_and_get_a_folder_of_their_own(here):
    for name, ms in (("a", 100), ("b", 200), ("c", 50)):
        one_method(here.folder / "runs" / name, ms)
    found = here.in_process("report", "a", "b", "c", "--baseline", "a", "--json").json
    ratios = [(point["sweep"], point["time_to_target_ratio"]) for point in found["points"][::2]]
    assert ratios == [("a", 1), ("b", pytest.approx(2)), ("c", pytest.approx(0.5))]
    assert (found["warnings"], found["verdict"][0]) == ([], "c is first to loss <= 2.5 in 2 of 2 settings.")
    folder = here.folder / "runs/a+b+c"
    assert (folder / "results.csv").read_text().startswith("sweep,bandwidth_bps,")
    assert (folder / "figures/time_to_target_ratio_vs_bandwidth.pdf").exists()
    assert "Relative to a" in (folder / "report.html").read_text()
    assert not (here.folder / "runs/a/figures").exists()


def test_sweeps_that_differ_are_warned_of_and_other_targets_not_compared(tmp_path):
    a = one_method(tmp_path / "a", 100, global_batch_size=64)
    b = one_method(tmp_path / "b", 50, job={"until": UNTIL["until"] | {"bound": 3}}, global_batch_size=128)
    for run in b.runs:
        run.hosts[1]["name"] = "gpu7"
    report = SweepReport(a, b, baseline="a")
    assert report.warnings[:3] == [
        "The sweeps differ in their hosts: gpu0, gpu1 in a; gpu0, gpu7 in b.",
        "The sweeps differ in their target: loss <= 2.5 in a; loss <= 3 in b.",
        "The sweeps differ in their global batch: 64 in a; 128 in b.",
    ]
    assert report.verdict[0].startswith("Warning: ")
    assert report.first_to_target == [] and "time_to_target_ratio" not in report.points[2]


def test_a_fixed_limit_is_a_level_and_an_axis_of_one_sweep_makes_methods(tmp_path):
    one_method(tmp_path / "ddp", 100)
    one_method(tmp_path / "diloco", 50, {"arg:h": ["8", "32"]}, UNTIL | {BANDWIDTH: G})
    report = bpfkit.compare(tmp_path / "ddp", tmp_path / "diloco")
    assert [(point["sweep"], point[BANDWIDTH]) for point in report.points] == [
        ("ddp", G),
        ("ddp", None),
        ("diloco (h=8)", G),
        ("diloco (h=32)", G),
    ]


def test_sweeps_of_one_name_and_with_no_common_point_are_told_apart(tmp_path):
    a = one_method(tmp_path / "x/s", 100, {BANDWIDTH: [G]})
    b = one_method(tmp_path / "y/s", 50, {BANDWIDTH: [2 * G]})
    assert SweepReport(a, b).warnings == [
        f"{name} shares no point with another sweep." for name in ("x/s", "y/s")
    ]


def test_a_sweep_with_no_latency_stands_at_zero_on_the_axis_of_another(tmp_path):
    a = one_method(tmp_path / "a", 100, {"latency_ms": [0, 40]})
    b = one_method(tmp_path / "b", 50, {})
    report = SweepReport(a, b, baseline=["a", "latency=none"])
    found = [(point["sweep"], point["latency_ms"], point["step_time_ratio"]) for point in report.points]
    assert found == [("a", 0, 1), ("a", 40, 1), ("b", 0, 0.5)]
    assert report.warnings == []


def test_valid_runs_whose_figures_are_withheld_are_neither_misses_nor_means(tmp_path):
    axes = {METHOD: ["sure", "unsure"], BANDWIDTH: [G, 2 * G]}
    made = made_sweep(tmp_path, axes, 2, lambda _, repeat: 50 + repeat, losses=lambda *_: REACHES, job=UNTIL)
    figures = (*STEP_TIME, *TO_TARGET, "metric:loss")
    for run in made.runs:
        note = run.record["sweep"]
        if note["point"][METHOD] == "unsure":
            add_check(run.result, [("", withheld(figures, "values were lost").as_result("made"))])
            run.result.update(metrics={}, target="reached" if note["repeat"] == 1 else None)
            run.save()

    report = bpfkit.load(tmp_path, baseline="method=sure")
    report.write()
    unsure = report.points[-1]
    assert (unsure["target"], unsure["withheld_runs"], unsure["not_reached_runs"]) == ("withheld", 2, 0)
    assert {unsure[key] for key in ("step_ms", "samples_per_s", "time_to_target_s", "metric:loss")} == {None}
    assert {race["standing"] for race in report.first_to_target} == {"undecided"}
    assert ",metric:loss,withheld," in report.to_csv().splitlines()[0]
    said = " ".join(report.text().split())
    assert (said.count("values were lost"), "not reached" in said) == (1, False)
    assert "In 4 of the valid runs, the step time could not be confirmed" in report.methods
    assert "values were lost" in bpfkit.load(made.runs[-1].path)._repr_html_()
