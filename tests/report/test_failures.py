"""What reports say of failures, from records that are made here."""

import json
import math
import random

import numpy as np
import pytest

from bpfkit.config.job import Job
from bpfkit.records.record import new_record
from bpfkit.report.run import course
from bpfkit.report.run.report import analyze
from bpfkit.report.sweep import figures
from bpfkit.report.sweep.report import SweepReport
from bpfkit.report.sweep.study import Study
from bpfkit.traces.analysis import measure
from bpfkit.ui.figure_style import figure_style
from tests.harness import shapes
from tests.report.legible import faults_of
from tests.report.made import CODE, made_sweep

EVERY = "fail_every_s"
LUCK = {1: 0.5, 2: 1.0, 3: 1.5}  # how many failures each seed draws, as a share of the usual


def event(what, at_s, ended_s=None, source="asked", value=None):
    name, host = what.split()[:2]
    unknown = dict.fromkeys(("asked_step", "happened_step", "measured", "stall_s"))
    times = {"asked_s": at_s, "happened_s": at_s + 0.01, "ended_s": ended_s}
    host = None if name == "bandwidth" else host
    return {"what": what, "name": name, "host": host, "source": source, "value": value, **times, **unknown}


def failing(folder, axes, cost_s, ends=lambda *_: None, policy="job"):
    """Make runs of 100 s, in which each failure costs `cost_s`: three quarters of it for the restart."""

    def edit(record, point, repeat):
        every, policy_here = point.get(EVERY), point.get("restart", policy)
        record["job"] |= {EVERY: every, "fail_seed": repeat, "restart": policy_here}
        failures = LUCK[repeat] * 100 / every if every else 0
        lost_s = failures * cost_s[policy_here] + repeat / 10
        record["result"] |= {
            "events": [event("kill gpu1", 5, source="drawn")] * math.ceil(failures),
            "restarts": math.ceil(failures),
            "goodput": 1 - lost_s / 100,
            "lost_s": {"detecting": 0, "restarting": 0.75 * lost_s, "repeating": 0.25 * lost_s, "slowed": 0},
            "step_ms": 100 / (1 - lost_s / 100),
        }
        record["result"] |= ends(point, repeat) or {}

    return made_sweep(folder, axes, 3, lambda *_: 100, edit=edit)


AXES = {EVERY: [20.0, 50.0, None], "restart": ["job", "host"]}
COSTS = {"job": 8, "host": 7}
GAVE_UP = {"state": "failed", "valid": False, "reasons": ["it never got further"], "goodput": 0.02}


def point_of(report, **levels):
    return next(point for point in report.points if levels.items() <= point.items())


def test_goodput_has_an_interval_within_0_and_1_and_the_lost_time_is_the_rest(tmp_path):
    report = SweepReport(failing(tmp_path / "s", AXES, COSTS))
    assert point_of(report, fail_every_s=20, restart="job")["goodput"] == pytest.approx(0.598)
    for point in report.points:
        assert 0 <= point["goodput_low"] < point["goodput"] < point["goodput_high"] <= 1
        assert point["goodput"] + sum(point["lost_share"].values()) == pytest.approx(1)
    assert (
        "The goodput of job restart is from 100% with no failures to 60% with a failure every 20 s, "
        "where the largest loss is restarting (30% of the time)."
    ) in report.verdict
    assert "59.8\\%" in report.to_latex()


def test_methods_that_met_the_same_failures_are_paired(tmp_path):
    """The seeds differ far more than the methods do, so only the paired test can tell them apart."""
    paired = SweepReport(failing(tmp_path / "s", {EVERY: [50.0], "restart": ["job", "host"]}, COSTS))
    assert "by the paired t-test on" in paired.methods
    assert "Repeat K drew them with the seed K at every point." in paired.methods
    assert "with a mean of 50 s between them" in paired.methods
    assert "with the policy host, only the ranks of the host that had failed" in paired.methods


def test_two_sweeps_are_methods_with_their_own_policies(tmp_path):
    sweeps = [
        failing(tmp_path / name, {**AXES, "restart": [policy]}, COSTS)
        for name, policy in (("checkpoint", "job"), ("torchft", "host"))
    ]
    report = SweepReport(*sweeps)
    assert not report.warnings
    assert {point["sweep"] for point in report.points} == {
        "checkpoint (job restart)",
        "torchft (host restart)",
    }
    assert len(report.points) == 6
    assert "paired t-test" in report.methods


def test_sweeps_that_met_other_failures_get_a_warning(tmp_path):
    def reseeded(record, point, repeat):
        record["job"] |= {EVERY: 20.0, "fail_seed": repeat + 6}

    axes = {EVERY: [20.0]}
    other = made_sweep(tmp_path / "b", axes, 3, lambda *_: 100, edit=reseeded)
    warnings = SweepReport(failing(tmp_path / "a", axes, COSTS), other).warnings
    assert warnings == ["The sweeps differ in the first seed of their failures: 1 in a; 7 in b."]


WITHHELD = {
    "goodput": None,
    "step_ms": None,
    "samples_per_s": None,
    "withheld": dict.fromkeys(("goodput", "step_ms", "samples_per_s"), "it tells no step number"),
}


@pytest.mark.parametrize(("end", "words"), [(GAVE_UP, "1 of 3 given up"), (WITHHELD, "1 of 3 withheld")])
def test_no_mean_is_taken_over_the_repeats_that_survived(tmp_path, end, words):
    def ends(point, repeat):
        return end if (point, repeat) == ({EVERY: 20, "restart": "job"}, 3) else None

    report = SweepReport(failing(tmp_path / "s", AXES, COSTS, ends))
    point = point_of(report, fail_every_s=20, restart="job")
    assert [point[key] for key in ("goodput", "step_ms", "samples_per_s", "lost_share")] == [None] * 4
    (line,) = (line for line in report.text().splitlines() if line.split()[:3] == ["20", "s", "job"])
    assert line.count(words) == 3
    assert any("undecided" in sentence for sentence in report.verdict)


def test_a_method_that_is_always_given_up_has_lost(tmp_path):
    def ends(point, repeat):
        return GAVE_UP if point["restart"] == "job" else None

    report = SweepReport(failing(tmp_path / "s", {**AXES, EVERY: [20.0]}, COSTS, ends))
    assert "host restart is highest in goodput." in report.verdict
    assert "In 3 runs, the job did not get through its failures" in report.methods
    assert "left out" not in report.methods


def test_goodput_against_the_failure_rate_and_the_lost_time_lead_the_page(tmp_path):
    def ends(point, repeat):
        return GAVE_UP if (point, repeat) == ({EVERY: 20, "restart": "job"}, 3) else None

    study = Study([failing(tmp_path / "s", AXES, COSTS, ends)])
    with figures.style_of(study):
        goodput, lost = (plan.build() for plan in figures.leading(study)[:2])
        assert faults_of(goodput) + faults_of(lost) == []
    axes = goodput.axes[0]
    assert axes.get_xlabel() == "Failure rate (per minute)"
    places = dict(zip((label.get_text() for label in axes.get_xticklabels()), axes.get_xticks(), strict=True))
    assert places == pytest.approx({"0": 0, "1.2": 0.4, "3": 1})
    assert "1 of 3 given up" in [text.get_text() for text in lost.axes[0].texts]


def made_run(folder, events, down=(4, 7), job=()):
    """Store 12 s of steps of 0.1 s on two hosts whose clocks differ. Both are down for a while."""
    origins = {"gpu0": 1000.0, "gpu1": 5000.0}
    hosts = [shapes.recorded_host(name, ranks=[rank]) for rank, name in enumerate(origins)]
    record = new_record("r", Job().as_stored() | dict(job), hosts, [], CODE)
    ends = [tenth / 10 for tenth in range(121) if not down[0] < tenth / 10 <= down[1]]
    for rank, (host, origin) in enumerate(origins.items()):
        steps = [
            {"step": n, "ms": 100, "end": origin + end, "phase": "measured"} for n, end in enumerate(ends)
        ]
        steps[0]["born"], steps[10 * down[0] + 1]["born"] = origin - 2, origin + down[0] + 1
        losses = [{"name": "loss", "value": 20 - end, "step": 1, "time": origin + end} for end in ends]
        (folder / "hosts" / host).mkdir(parents=True)
        for kind, lines in (("steps", steps), ("metrics", losses)):
            text = "".join(json.dumps(line) + "\n" for line in lines)
            (folder / "hosts" / host / f"rank{rank}.{kind}.jsonl").write_text(text)
    record["result"] = shapes.run_result(
        events=events,
        origins=origins,
        restarts=1,
        restarted_s=[down[0] + 1.0],
        repeated_steps=10,
        goodput=8 / 12,
        elapsed_s=12.0,
        undisturbed_step_ms=100.0,
        lost_s={"detecting": 1.0, "restarting": 2.0, "repeating": 1.0, "slowed": 0.0},
        metrics={"loss": {"host": "gpu0", "rank": 0, "last": 8, "count": len(ends), "origin": 999.9}},
    )
    (folder / "run.json").write_text(json.dumps(record))
    return folder


def test_a_runs_report_tells_its_events_and_what_they_cost(tmp_path):
    report = analyze(made_run(tmp_path, [event("slow gpu1 2x for 1s", 2, 3), event("kill gpu0", 4)]))
    assert report.verdict[:4] == [
        "What happened: slow gpu1 2x for 1s at 2.0 s, kill gpu0 at 4.0 s.",
        "The run had 1 restart, and 10 steps had to be repeated.",
        "Goodput is 66.7% over 12.0 s, against an undisturbed step of 100 ms.",
        "The lost time is 1.0 s detecting, 2.0 s restarting and 1.0 s repeating.",
    ]
    assert "4.01 s" in report.text()
    assert [path.name for path in report.write_figure()] == ["timeline.png", "timeline.pdf"]
    assert analyze(tmp_path).notes == report.notes  # the figure is not taken for a trace
    report.write_html(tmp_path / "page.html")
    assert 'download="timeline.pdf"' in (tmp_path / "page.html").read_text()


def test_downtime_has_no_throughput_and_no_line_of_the_loss(tmp_path):
    analysis = measure(made_run(tmp_path, [event("kill gpu0", 4)]))
    edges, rates = course.throughput(analysis)
    is_down = (edges[:-1] >= 4) & (edges[1:] <= 7)
    assert is_down.sum() > 10
    assert rates[is_down] == pytest.approx(0, abs=1e-6)
    assert rates[(edges[1:] <= 4) | (edges[:-1] >= 7)] == pytest.approx(10)
    with figure_style():
        times, losses = course.course(analysis).axes[-1].lines[-1].get_xydata().T
    assert times[np.isnan(losses)] == pytest.approx([5])
    assert np.nanmax(abs(times + losses - 20)) < 1e-6  # on the events' clock


def test_a_sweeps_curves_are_broken_at_restarts_and_a_lone_value_has_a_mark(tmp_path):
    def restarted(record, point, repeat):
        log = tmp_path / "s" / record["run"] / "hosts/gpu0/rank0.steps.jsonl"
        steps = list(map(json.loads, log.read_text().splitlines()))
        for at, born in ((0, 0), (2, 2.5), (3, 3.5)):
            steps[at]["born"] = born
        log.write_text("".join(json.dumps(step) + "\n" for step in steps))
        record["result"]["restarts"] = 2

    losses = [9, 8, 9, 9, 8]
    study = Study(
        [made_sweep(tmp_path / "s", {}, 1, lambda *_: 1000, losses=lambda *_: losses, edit=restarted)]
    )
    with figures.style_of(study):
        (line,) = next(plan for plan in figures.plans(study) if plan.metric).build().axes[0].lines
    assert list(line.get_ydata()) == pytest.approx([9, 8, math.nan, 9, math.nan, 9, 8], nan_ok=True)
    assert line.get_markevery() == [3]


def test_hundreds_of_events_and_a_trace_stay_legible(tmp_path):
    draw = random.Random(1)
    events = [event(f"kill gpu{n % 40}", draw.uniform(0, 12), source="drawn") for n in range(300)]
    events += [event("pause gpu1 for 1s", 2, 3), event("latency 80ms", 9)]
    parts = [[at / 10, draw.uniform(1e7, 9e7)] for at in range(120)]
    events += [event("bandwidth x", at, source="trace", value=rate) for at, rate in parts[1:]]
    trace = {"file": "wan.csv", "parts": parts, "period_s": None}
    analysis = measure(made_run(tmp_path, events, job={"bandwidth_trace": trace}))
    with figure_style():
        figure = course.course(analysis)
        assert faults_of(figure) == []
    lanes, bandwidth, *_ = figure.axes
    assert [label.get_text() for label in lanes.get_yticklabels()] == ["kill", "latency", "pause", "restart"]
    assert bandwidth.patches[0].get_data().values == pytest.approx([rate / 1e6 for _, rate in parts])
    assert len(analyze(tmp_path).text().splitlines()) < 50
