"""The record, `report` and `predict` give one answer on whether a run's traces can be trusted."""

import csv
import json

import pytest

import bpfkit
from bpfkit.host.checks import BREAKDOWN, STEP_TIME
from bpfkit.records.run import Run
from bpfkit.runs.lifecycle import add_trace_results
from tests.report.replayable import events
from tests.traces.synthetic import gpu_events, write_run

SHOWN = 10**6  # A ring of two sends the whole megabyte out of each host.
SILENT = [[one for one in own if "reduce" not in one["name"]] for own in events()]


def profiled(folder, sent=(SHOWN, SHOWN), usual=None, traces=None, step_ms=100, rdma_bytes=0, **result):
    """Store a run whose hosts sent `sent` in each profiled step, and `usual` in each measured one."""
    write_run(folder, traces or events(), step_ms=step_ms)
    for rank, count in enumerate(sent):
        lines = [{"phase": "measured", "sent_bytes": count if usual is None else usual}] * 6
        lines += [{"phase": "profiled", "traced": True, "sent_bytes": count}] * 4
        log = "".join(f"{json.dumps(line | {'step': at, 'ms': 100})}\n" for at, line in enumerate(lines))
        (folder / f"hosts/node{rank}/rank{rank}.steps.jsonl").write_text(log)
    run = Run.open(folder)
    run.record["job"]["profile"] = "torch"
    run.result.update(steps=10, transport="rdma" if rdma_bytes else "socket", **result)
    for host in run.hosts:
        host.update(state="exited", rdma_bytes=rdma_bytes)
    run.save()
    return run


def without_kernels(own, lost):
    """Drop some of a rank's kernels, by their places, and keep their launches."""
    gone = [event for event in own if event["cat"] == "kernel"][lost]
    return [event for event in own if event not in gone]


def withheld_by(check):
    checks = [{"name": check, "state": "unchecked", "detail": "why", "withholds": list(STEP_TIME)}]
    return {"step_ms": None, "checks": checks, "withheld": dict.fromkeys(STEP_TIME, "half a period")}


@pytest.mark.parametrize(
    "facts",
    [
        {},
        {"sent": (1.2 * SHOWN, 1.2 * SHOWN)},
        {"sent": (SHOWN, 100 * SHOWN)},
        {"sent": (0, 0), "rdma_bytes": 11 * SHOWN},
        {"step_ms": 65},
        withheld_by("profiler_came_last"),
    ],
    ids=["exact", "headers", "one busy host", "RDMA", "the profiler's cost", "no time without the profiler"],
)
def test_traces_that_nothing_speaks_against_keep_their_figures(tmp_path, facts):
    run = profiled(tmp_path / "run", **facts | {"sent": tuple(map(int, facts.get("sent", [SHOWN] * 2)))})
    add_trace_results(run)
    report = bpfkit.analyze(run)
    assert run.result["exposed_comm_ms"] == pytest.approx(20, rel=0.01)
    assert report.bus_bps == pytest.approx(8 * SHOWN / 0.02, rel=0.01)
    assert report.bytes_per_step_range == bpfkit.predict(run).bytes_per_step_range == (SHOWN, SHOWN)


DOUBTS = {
    "sent at least 20 MiB in a profiled step, and the traces show 976.6 KiB": {"sent": (20 << 20, 30 << 20)},
    "sent at least 1.907 MiB": {"sent": (2 * SHOWN, 2 * SHOWN)},
    "the traces show none of that": {"traces": SILENT},
    "they sent 0 B each": {"traces": SILENT, "sent": (0, 0), "usual": SHOWN},
    "they sent 976.6 KiB each": {"usual": SHOWN // 2},
    "a host sent 9.537 MiB a step by RDMA": {"sent": (0, 0), "rdma_bytes": 100 * SHOWN},
    "a host sent 488.3 KiB a step by RDMA": {"sent": (0, 0), "rdma_bytes": 5 * SHOWN},
    "they took 100 ms each, and the measured ones 140 ms": {"step_ms": 140},
    "they took 100 ms each, and the measured ones 40 ms": {"step_ms": 40},
    "the traces lack 8 kernels": {"traces": [without_kernels(own, slice(0, 12, 3)) for own in gpu_events()]},
    "half a period": withheld_by("steps_measured"),
}


@pytest.mark.parametrize("said", DOUBTS)
@pytest.mark.parametrize("is_stored", [True, False], ids=["stored", "older record"])
def test_a_doubt_withholds_the_same_figures_everywhere(tmp_path, said, is_stored):
    run = profiled(tmp_path / "run", **DOUBTS[said])
    if is_stored:
        add_trace_results(run)
        stored = Run.open(run.path)
        assert [(stored.result[key], said in stored.withheld[key]) for key in BREAKDOWN] == [(None, True)] * 5
        (row,) = csv.DictReader((tmp_path / "results.csv").read_text().splitlines())
        assert (row["withheld"].count(said), row["valid"]) == (1, "true")

    report = bpfkit.analyze(run, what_if=True)
    assert said in report.withheld["exposed_comm_ms"]
    assert {report.mean.compute_ms, report.ranks[0].idle_ms, report.bus_bps, report.critical_path} == {None}
    assert (
        report.steps
        == report.stalls
        == report.collectives
        == report.operators
        == report.what_if.changes
        == []
    )
    assert " ".join(report.text(per_step=True).split()).count(said) == 1
    report.write_html(tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text().count(said) == 1
    with pytest.raises(bpfkit.BpfkitError, match=said):
        bpfkit.predict(run)


def test_declared_sharing_allows_steps_to_differ_more(tmp_path):
    for step_ms, is_withheld in ((140, False), (210, True)):
        run = profiled(tmp_path / str(step_ms), step_ms=step_ms)
        run.record["job"]["shared_cores"] = True
        run.save()
        assert bool(bpfkit.analyze(run).withheld) == is_withheld


def test_the_window_is_compared_with_whole_periods(tmp_path):
    """The step time covers the last six measured steps. Those before hold one more exchange."""
    run = profiled(tmp_path)
    for log in tmp_path.glob("hosts/*/*.steps.jsonl"):
        log.write_text(f"{json.dumps({'step': 0, 'ms': 100, 'sent_bytes': 6 * SHOWN})}\n{log.read_text()}")
    assert bpfkit.analyze(run).withheld == {}


def test_report_and_predict_take_the_stored_answer(tmp_path):
    run = profiled(tmp_path / "run", sent=(20 * SHOWN, 20 * SHOWN))
    add_trace_results(run)
    for log in run.path.glob("hosts/*/*.steps.jsonl"):
        log.unlink()
    assert bpfkit.analyze(run).mean.compute_ms is None
    with pytest.raises(bpfkit.BpfkitError, match="each host sent"):
        bpfkit.predict(run)


def test_collecting_again_changes_the_answer_only_if_the_files_have_changed(tmp_path):
    run = profiled(tmp_path / "run", traces=SILENT)
    add_trace_results(run)
    first = (run.path / "run.json").read_text()
    add_trace_results(run)
    assert (run.path / "run.json").read_text() == first

    profiled(run.path)
    run.save()
    add_trace_results(run)
    assert [check["state"] for check in run.checks if check["name"] == "traces_trusted"] == ["held"]
    assert (run.withheld, run.result["exposed_comm_ms"]) == ({}, pytest.approx(20, rel=0.01))
