"""Figures, tables and the methods paragraph, from a sweep whose records are made here."""

import math

import pytest

from bpfkit.report.sweep.curves import scale_of
from bpfkit.report.sweep.figures import figures_of
from bpfkit.report.sweep.notes import notes
from bpfkit.report.sweep.report import SweepReport
from bpfkit.report.sweep.study import Study
from bpfkit.sweeps import grid
from tests.harness import bpfkit, shapes
from tests.report.made import BANDWIDTH, CLOCK, CORES, G, made_sweep


def methods(results):
    return SweepReport(results).methods


@pytest.fixture
def results(tmp_path):
    """A step takes 100 ms and its traffic. The repeats are 1 ms apart, and one is invalid."""

    def step_ms(point, repeat):
        return 98 + repeat + (100 * G / point["bandwidth_bps"] if point["bandwidth_bps"] else 0)

    axes = {BANDWIDTH: [G, 10 * G, None], grid.HOSTS: [1, 2]}
    return made_sweep(tmp_path / "runs/s", axes, 3, step_ms, lambda p, r: (p[BANDWIDTH], r) != (10 * G, 3))


def test_a_curve_has_the_valid_runs_means_and_intervals_and_marks_the_invalid(results):
    figures = {name: figure for name, _, figure in figures_of(Study([results]))}
    plot = figures["step_time_vs_bandwidth"].axes[0]
    one_host, two_hosts = plot.containers

    assert list(one_host[0].get_ydata()) == [100, 100, 100]
    assert list(two_hosts[0].get_ydata()) == [200, 109.5, 100]
    (_, low), (_, high) = two_hosts[2][0].get_segments()[0]
    assert (high - low) / 2 == pytest.approx(4.303 / math.sqrt(3), rel=1e-3)
    assert [list(line.get_ydata()) for line in plot.lines if line.get_marker() == "x"] == [[111]]
    assert [label.get_text() for label in plot.get_xticklabels()] == ["1", "10", "unlimited"]
    assert list(figures["scaling_efficiency_vs_hosts"].axes[0].containers[0][0].get_ydata()) == pytest.approx(
        [1, 0.5], abs=1e-4
    )


def test_figures_and_methods_use_the_mean_where_every_run_has_one(tmp_path):
    results = made_sweep(tmp_path / "runs/s", {BANDWIDTH: [G, None]}, 1, lambda *_: 10, mean_step_ms=60)
    figures = {name: figure for name, _, figure in figures_of(Study([results]))}
    assert list(figures["step_time_vs_bandwidth"].axes[0].containers[0][0].get_ydata()) == [60, 60]
    assert "mean of 55 steps" in methods(results)


def test_the_methods_come_from_the_records(results):
    text = methods(results)
    for fact in (
        "1 to 2 hosts, with 1 rank per host on NVIDIA A100 GPUs (driver 570.86)",
        "image lab/torch:2, with PyTorch 2.7.1 and NCCL 2.26",
        "commit abcdef012345.",
        "with nccl over TCP sockets",
        "bandwidth (1 Gbit/s, 10 Gbit/s, unlimited) and hosts (1, 2)",
        "Each point ran 3 times, in a shuffled order (seed 7)",
        "median of 55 steps",
        "1 of 12 runs failed or was invalid",
    ):
        assert fact in text


@pytest.mark.parametrize(("kind", "way"), [("tc", "outgoing"), ("ip", "incoming")])
def test_the_methods_name_the_direction_of_the_limit(results, kind, way):
    for run in results.runs:
        run.record["conditions"] = [shapes.recorded_condition(kind)]
    assert f"Each host's {way} traffic was limited" in methods(results)


def test_the_methods_tell_of_missing_points_and_of_an_install(results):
    assert "in every combination" in methods(results) and "install" not in methods(results)
    state = results.journal.state
    state.attempts = [attempt for attempt in state.attempts if attempt.point[BANDWIDTH] != G]
    state.identity.job["install"] = {"pip": ["einops"]}
    results.refresh()
    text = methods(results)
    assert "3 of the 4 points ran" in text and "every combination" not in text
    assert "Each point that was reached ran 3 times" in text and "Each point ran" not in text
    assert "install was added on top" in text


def test_the_methods_name_an_install_that_was_reused_and_the_hosts_that_had_it(results):
    hosts = [host for run in results.runs for host in run.hosts]
    for host in hosts:
        host["uses_install"] = host["name"] == "gpu1"
    assert "an earlier run had made was added on top of that base environment on gpu1." in methods(results)
    for host in hosts:
        host["uses_install"] = True
    assert "an earlier run had made was added on top of that base environment." in methods(results)


def test_report_gives_one_page_with_figures_table_and_methods(results, tmp_path):
    said = bpfkit("report", "s", "--html", "page.html", cwd=tmp_path).stdout
    page = (tmp_path / "page.html").read_text()

    assert "200.0 \u00b1 2.5" in said
    assert page.count('src="data:image/png') == page.count('href="data:application/pdf') == 7
    assert "200.0 \u00b1 2.5" in page and "the tc limit ended mid-run" in page and "seed 7" in page


def test_other_axes_split_the_sensitivity_table_and_a_failed_point_is_a_gap(tmp_path):
    def step_ms(point, repeat):
        return None if point[CORES] == 1 else int(point["arg:b"]) / point[CORES]

    results = made_sweep(tmp_path, {CORES: [1, 2, 4], "arg:b": ["8", "16"]}, 1, step_ms)
    results.write()
    lines = results.sensitivity.read_text().splitlines()
    assert lines[:4] == [
        "model,cores_per_gpu,mem_gb_per_gpu,speed",
        "net-b_8,1,64,",
        "net-b_8,2,64,0.5",
        "net-b_8,4,64,1",
    ]
    assert lines[-1] == "net-b_16,4,64,1"


@pytest.mark.parametrize(
    ("axis", "values", "label", "places"),
    [
        (BANDWIDTH, [G, 10 * G, 100 * G, None], "Bandwidth (Gbit/s), log scale", [0, 1 / 3, 2 / 3, 1]),
        (CLOCK, [900, 1000, 1400], "GPU clock (MHz)", [0, 0.2, 1]),
        ("arg:--lr", ["1e-4", "1e-3", "0.01"], "--lr, log scale", [0, 0.5, 1]),
        ("arg:wait", ["0", "1", "10", "100"], "wait, log scale", [0, 1 / 3, 2 / 3, 1]),
        ("arg:wait", ["0", "10", "40"], "wait", [0, 0.25, 1]),
        ("env:A", ["1", "1.0", "x"], "A", [0, 0.5, 1]),
    ],
)
def test_values_stand_to_scale(tmp_path, axis, values, label, places):
    scale = scale_of(Study([made_sweep(tmp_path, {axis: values}, 1, lambda *_: 10)]), axis)
    assert (scale.label, [scale.places[value] for value in values]) == (label, pytest.approx(places))


def test_the_notes_and_the_methods_tell_of_warnings_and_withheld_figures(tmp_path):
    checks = [{"name": "cores_unshared", "state": "warning", "detail": "others took half"}]
    withheld = {"global_batch_size": "unsure", "samples_per_s": "unsure"}
    made = made_sweep(tmp_path, {BANDWIDTH: [G]}, 1, lambda *_: 50, checks=checks, withheld=withheld)
    assert notes(Study([made])) == [
        "a warning in the one run: others took half",
        "withheld (global_batch_size, samples_per_s) in the one run: unsure",
    ]
    assert "1 of the valid runs had the warning \u201cothers took half\u201d." in methods(made)
