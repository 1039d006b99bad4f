"""What a reviewer sees: no text overprints another or is cut off, and a colour means one thing."""

import itertools
import re
from collections import defaultdict

import pytest
from matplotlib.figure import Figure

from bpfkit.config.figures import Figures
from bpfkit.config.value import Value
from bpfkit.report.sweep.figures import figures_of, leading, style_of
from bpfkit.report.sweep.report import SweepReport
from bpfkit.report.sweep.study import Study
from tests.report import awkward
from tests.report.awkward import METHOD
from tests.report.legible import drawn_lines, faults_of
from tests.report.made import BANDWIDTH, G, made_sweep

CRAMPED = Figures(size=(3.2, 2.2), page_width=5.5, font=Value("serif", "test"), font_size=10)


def figure_named(study, wanted):
    with style_of(study):
        return next(figure for name, _, figure in figures_of(study) if name == wanted)


def test_the_measuring_finds_overprinted_and_cut_text():
    figure = Figure(figsize=(3, 2))
    for x, y, text in ((0.1, 0.5, "first"), (0.15, 0.52, "second"), (0.95, 0.1, "third"), (0.1, 0.8, "free")):
        figure.text(x, y, text)
    assert faults_of(figure) == ["'third' is cut off", "'first' overprints 'second'"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "figures"),
    [
        *(pytest.param(make, None, id=make.__name__) for make in awkward.STUDIES),
        pytest.param(awkward.like_the_example, CRAMPED, id="cramped"),
        pytest.param(awkward.long_names, CRAMPED, id="cramped_long_names"),
    ],
)
def test_no_label_overprints_another_or_is_cut_off(tmp_path, make, figures):
    results = make(tmp_path / "s")
    study = Study([results], "ddp" if make is awkward.like_the_example else None, figures)
    with style_of(study):
        faults = {name: faults_of(figure) for name, _, figure in figures_of(study)}
    assert len(faults) > 2
    assert {name: found for name, found in faults.items() if found} == {}


@pytest.mark.slow
def test_a_colour_and_a_marker_mean_one_thing_and_every_figure_has_the_fixed_conditions(tmp_path):
    meanings = defaultdict(set)
    for _, caption, figure in figures_of(Study([awkward.like_the_example(tmp_path)], "ddp")):
        assert "2 hosts, 40 ms latency" in [text for text, _ in drawn_lines(figure)]
        assert "40 ms latency" in caption
        for legend in figure.legends:
            for line, text in zip(legend.legend_handles, legend.texts, strict=True):
                if re.fullmatch(r"ddp|powersgd|diloco|\d+ Mbit/s", text.get_text()):
                    meanings[line.get_color()].add(text.get_text())
                    meanings[line.get_marker()].add(text.get_text())
    assert [len(names) for names in meanings.values()] == [1] * 10


def test_bars_that_would_overprint_stand_apart_and_the_others_keep_their_place(tmp_path):
    def step_ms(point, repeat):
        return 100 + repeat + (50 * "abc".index(point[METHOD]) if point[BANDWIDTH] == G else 0)

    results = made_sweep(tmp_path, {METHOD: list("abc"), BANDWIDTH: [G, 2 * G]}, 3, step_ms)
    figure = figure_named(Study([results]), "step_time_vs_bandwidth")
    (plot,) = figure.axes
    apart, alike = zip(*(bars[0].get_xdata() for bars in plot.containers), strict=True)
    assert apart == (0, 0, 0)
    points = [72 / figure.dpi * plot.transData.transform((x, 0))[0] for x in alike]
    assert all(4 < right - left < 8 for left, right in itertools.pairwise(points))  # a mark is 4 wide


def test_a_wide_interval_is_lopsided_and_ends_at_zero(tmp_path):
    results = made_sweep(tmp_path, {BANDWIDTH: [G, 2 * G]}, 2, lambda _, repeat: 100 * repeat)
    figure = figure_named(Study([results]), "step_time_vs_bandwidth")
    (_, low), (_, high) = figure.axes[0].containers[0][2][0].get_segments()[0]
    assert (low, high) == pytest.approx((0, 150 + 12.706 * 50), abs=0.1)
    assert "goes on beyond" in figure.get_supxlabel()


def test_panels_share_their_time_axis(tmp_path):
    slow, fast = figure_named(Study([awkward.like_the_example(tmp_path)]), "metric_loss_vs_time").axes
    assert slow.get_xlim() == fast.get_xlim()
    assert slow.dataLim.x1 > 3 * fast.dataLim.x1


@pytest.mark.parametrize(
    ("make", "names"),
    [
        (
            awkward.long_names,
            ["time_to_target_vs_bandwidth", "metric_loss_vs_time", "step_time_vs_bandwidth"],
        ),
        (awkward.only_methods, ["time_to_target_vs_method", "metric_loss_vs_time", "step_time_vs_method"]),
        (awkward.three_axes, ["step_time_vs_bandwidth", "metric_loss_vs_time", "step_time_vs_gpu_clock"]),
    ],
)
def test_the_times_against_the_conditions_lead(tmp_path, make, names):
    assert [plan.name for plan in leading(Study([make(tmp_path)]))] == names


@pytest.mark.slow
def test_the_page_and_the_terminal_lead_with_three_figures(here):
    awkward.like_the_example(here.folder / "runs/s")
    said = here.in_process("report", "s").stdout
    count = len(list(here.folder.glob("runs/s/figures/*.png")))
    assert said.count(".png") == 3 and f"and {count - 3} more" in said
    page = (here.folder / "runs/s/report.html").read_text()
    shown, _, folded = page.partition(f"<details><summary>{count - 3} more figures")
    assert shown.index('id="verdict"') < shown.index("<img")
    assert (shown.count("<img"), folded.partition("</details>")[0].count("<img")) == (3, count - 3)


def test_the_methods_give_the_command_of_all_methods_and_hold_a_lone_level(tmp_path):
    axes = {METHOD: ["ddp", "topk"], "latency_ms": [40], "arg:lr": ["0.1"]}
    job = {"command": ["python", "train.py", "--method=ddp", "--lr", "3", "--seed", "0"]}
    results = made_sweep(tmp_path, axes, 2, lambda _, repeat: 100 + repeat, job=job)
    results.journal.state.identity.seed_arg = "seed"
    text = SweepReport(results).methods
    assert "\u201cpython train.py --method=METHOD --lr 0.1 --seed K\u201d" in text
    assert "We varied method (ddp, topk). We held latency at 40 ms and lr at 0.1." in text
    assert "t-test" in text
