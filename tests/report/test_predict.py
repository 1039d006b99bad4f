import itertools
import json
import re

import pytest

import bpfkit
from bpfkit.records.run import Run
from bpfkit.report.sweep.figures import figures_of
from bpfkit.report.sweep.study import Study
from bpfkit.sweeps.journal import Journal
from bpfkit.sweeps.results import Results
from bpfkit.traces.one_rank.faults import ReplayBug
from tests.harness.commands import in_process
from tests.harness.shapes import gpu_identity, recorded_condition, run_result
from tests.report.made import BANDWIDTH
from tests.report.replayable import events, profiled_sweep, step_ms_at
from tests.traces.synthetic import START_US, cpu_events, gpu_events, span, write_job, write_run

M = 10**6
RATES = [20 * M, 100 * M, None]


@pytest.fixture
def run(tmp_path):
    return write_run(tmp_path / "runs/20250101-000000-aaaa", events(), step_ms=100)


def test_the_latest_run_is_predicted_alike_by_the_command_and_by_python(run, tmp_path):
    printed = in_process("predict", "--bandwidth", "20mbit,0.1,unlimited", "--json", cwd=tmp_path).json
    in_python = bpfkit.predict(run, bandwidth=["20mbit", 0.1, None])
    assert printed["points"] == in_python.rows
    assert abs(printed["replay_error_pct"]) < 0.1
    for point, rate in zip(printed["points"], RATES, strict=True):
        assert (point["bandwidth_bps"], point["hosts"], point["latency_ms"]) == (rate, 2, None)
        assert point["step_ms"] == pytest.approx(step_ms_at(rate), rel=0.02)
        assert point["low_ms"] < point["step_ms"] < point["high_ms"]
    assert "not measured" in in_python._repr_html_()
    assert callable(bpfkit.predict)


def test_with_no_axis_the_bandwidths_span_the_knee(run):
    prediction = bpfkit.predict(run)
    *rates, last = (point["bandwidth_bps"] for point in prediction.points)
    assert step_ms_at(prediction.knee_bps) == pytest.approx(110, rel=0.02)
    assert rates[0] < prediction.knee_bps < rates[-1]
    assert last is None
    assert repr(prediction).splitlines()[1].startswith("The replay's own error is")


def test_traces_from_anywhere_are_predicted_over_a_product_of_axes(tmp_path):
    points = bpfkit.predict(write_job(tmp_path, events()), bandwidth="20mbit,1", latency=[0, "50ms"]).points
    assert [(one["bandwidth_bps"], one["latency_ms"] or 0) for one in points] == [
        (20 * M, 0),
        (20 * M, 50),
        (1000 * M, 0),
        (1000 * M, 50),
    ]
    assert points[3]["step_ms"] >= points[2]["step_ms"] + 50


@pytest.mark.parametrize(
    ("flags", "code", "said"),
    [
        (["--bandwidth", "fast"], 2, "--bandwidth"),
        (["--bandwidth", "1,1"], 2, "repeats"),
        (["--bandwidth", "node1=1"], 2, "all hosts the same level"),
        (["--num-hosts", "0"], 2, "--num-hosts"),
        (["--num-hosts", ",".join(map(str, range(1, 1002)))], 2, "1,001 points"),
        (["--gpu-clock", "900"], 1, "profile it on GPUs"),
    ],
)
def test_what_cannot_be_predicted_is_refused_with_the_reason(run, flags, code, said):
    refused = in_process("predict", run, *flags, "--json", cwd=run)
    assert refused.returncode == code
    assert said in refused.json["error"]


def test_an_invalid_run_predicts_nothing(tmp_path):
    run = write_run(tmp_path, events(), result=run_result(valid=False, reasons=["the limit ended"]))
    with pytest.raises(bpfkit.BpfkitError, match=r"the limit ended.*profile it again"):
        bpfkit.predict(run)
    assert bpfkit.analyze(run, what_if=True).what_if.changes == []


@pytest.mark.parametrize(
    ("first", "second", "said"),
    [
        ({"by_site": {"b": 10**9}}, {"by_site": {"a": 10**9}}, "between and within sites"),
        ({}, {"asked": 2 * 10**9}, "2 Gbit/s on node1"),
        ({}, {"free_links": ["node0"]}, "left some of them free"),
    ],
)
def test_links_that_were_set_unevenly_by_hand_predict_nothing(tmp_path, first, second, said):
    limits = [recorded_condition("tc", "node0", **first), recorded_condition("tc", "node1", **second)]
    run = write_run(tmp_path, events(), step_ms=100, conditions=limits)
    with pytest.raises(bpfkit.BpfkitError, match=said):
        bpfkit.predict(run)


def test_the_critical_path_follows_the_late_rank(tmp_path):
    run = write_run(tmp_path / "run", events(late_ms=40), step_ms=140)
    printed = in_process("report", run, "--json", "--html", "page.html", cwd=tmp_path).json
    kinds = {kind: ms for kind, ms in printed["critical_path"]["ms_by_kind"].items() if ms > 0.1}
    assert kinds == pytest.approx({"data": 30, "compute": 90, "transfer": 20}, abs=0.1)
    assert "Critical path" in (tmp_path / "page.html").read_text()


def test_a_report_withholds_the_critical_path_of_traces_that_do_not_replay(tmp_path):
    report = bpfkit.analyze(write_job(tmp_path, cpu_events()))
    assert report.critical_path is None
    assert "not their calls" in report.critical_path_withheld
    assert "the critical path is withheld" in report.text()


def test_a_fault_in_the_replay_costs_only_the_critical_path(run, monkeypatch):
    monkeypatch.setattr("bpfkit.traces.one_rank.file_summary.program_of", lambda _: [][0])
    with pytest.warns(ReplayBug, match="Traceback"):
        report = bpfkit.analyze(run, workers=1)
    assert re.search("IndexError.*a bug in bpfkit", report.critical_path_withheld)
    assert report.mean.step_ms == 100


def test_changes_are_ranked_by_what_each_saves(tmp_path):
    run = write_run(tmp_path / "run", events(late_ms=40), step_ms=140)
    what_if = in_process("report", run, "--what-if", "--json", cwd=tmp_path).json["what_if"]
    saved = {gain["change"]: gain["saved_ms"] for gain in what_if["changes"]}
    by_hand = {"no_straggler": 40, "no_data_loading": 30, "twice_the_bandwidth": 10, "half_the_bytes": 10}
    assert list(saved) == list(by_hand)
    assert saved == pytest.approx(by_hand, abs=1)
    assert what_if["left_out"] == {"top_clock": "the job ran on no GPU"}
    assert in_process("report", run, run, "--what-if", cwd=tmp_path).returncode == 2


def test_a_sweep_sets_one_runs_prediction_beside_its_points(tmp_path):
    def measured(point, _):
        return step_ms_at(point[BANDWIDTH]) * (2 if point[BANDWIDTH] == 20 * M else 1)

    folder = profiled_sweep(tmp_path / "sweep", {BANDWIDTH: RATES}, measured)
    report = bpfkit.load(folder)
    (made,) = json.loads(json.dumps(report.to_dict()))["predictions"]
    assert made["source"] == {BANDWIDTH: None}
    assert [one["error_pct"] for one in made["points"]] == pytest.approx([-50, 0, 0], abs=2)
    assert [one["in_range"] for one in made["points"]] == [False, True, True]
    assert f"Predicted from run {made['run']} alone" in report.text()

    _, caption, figure = next(figures_of(Study([Results(Journal.open(folder))])))
    (line,) = (line for line in figure.axes[0].lines if line.get_gid() == "predicted")
    places, heights = line.get_data()
    for place, ms in zip(places[:-1], heights[:-1], strict=True):
        assert ms == pytest.approx(step_ms_at(20 * M + 80 * M * place / places[-2]), rel=0.02)
    assert len(places) > 10
    assert made["run"] in caption
    assert f"{made['worst_error_pct']:.1f}% at most" in str(figure.legends[0].texts)


def test_a_sweep_that_cannot_be_predicted_says_why(tmp_path):
    report = bpfkit.load(profiled_sweep(tmp_path / "sweep", {BANDWIDTH: RATES[:2]}))
    assert report.predictions == []
    assert "found no trace" in report.predictions_withheld[0]["reason"]
    assert "no prediction is drawn" in report.text()


@pytest.mark.parametrize("known", [{"top_clock_mhz": 2000}, {}])
def test_the_top_clock_is_simulated_only_where_it_is_on_record(tmp_path, known):
    waits = [
        span(
            "cuda_runtime",
            "cudaDeviceSynchronize",
            START_US + 10_000 * step + 450,
            7555,
            correlation=900 + step,
        )
        for step in range(4)
    ]
    folder = write_run(tmp_path, [own + waits for own in gpu_events()], result=run_result(clock_mhz=1000))
    run = Run.open(folder)
    for host in run.hosts:
        host["gpus"] = [gpu_identity(**known)]
    run.save()
    what_if = bpfkit.analyze(folder, what_if=True).what_if
    if known:  # The product of 4 ms takes about half as long.
        (gain,) = (gain for gain in what_if.changes if gain.change == "top_clock")
        assert gain.saved_ms == pytest.approx(2, abs=0.2)
    else:
        assert "not both on record" in what_if.left_out["top_clock"]


def test_each_method_of_a_sweep_is_predicted_from_a_run_of_its_own(tmp_path):
    axes = {BANDWIDTH: RATES, "latency_ms": [0, 10], "arg:method": ["a", "b"]}
    study = Study([Results(Journal.open(profiled_sweep(tmp_path / "sweep", axes)))])
    sources = [forecast.source for forecast in study.forecasts.made]
    assert sources == [{BANDWIDTH: None, "latency_ms": 0, "arg:method": method} for method in "ab"]
    predicted = {
        name: sum(line.get_gid() == "predicted" for axes in figure.axes for line in axes.lines)
        for name, _, figure in itertools.islice(figures_of(study), 4)
    }
    assert predicted == {
        "step_time_vs_bandwidth": 4,
        "step_time_vs_latency": 6,
        "step_time_vs_method": 0,
        "throughput_vs_bandwidth": 0,
    }
