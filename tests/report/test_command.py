import csv
import json

import pytest

from bpfkit import analyze
from tests.harness import bpfkit
from tests.harness.shapes import recorded_condition
from tests.traces.synthetic import gpu_events, write_job, write_run

LIMIT = [recorded_condition("tc", "node0", 1e9)]


def test_json_csv_and_python_give_the_same_numbers(tmp_path):
    run = write_run(tmp_path / "runs/20250101-000000-aaaa", gpu_events(delay=lambda rank, step: 1234 * rank))
    printed, report = bpfkit("report", "--json", "--csv", "ranks.csv", cwd=tmp_path).json, analyze(run)
    assert printed == json.loads(json.dumps(report.to_dict()))
    rows = csv.DictReader((tmp_path / "ranks.csv").read_text().splitlines())
    for row, in_json, in_python in zip(rows, printed["ranks"], report.ranks, strict=True):
        for key in ("rank", "step_ms", "kernel_us", "idle_us", "compute_us", "non_compute_us", "overlap_pct"):
            assert float(row[key]) == in_json[key] == getattr(in_python, key)


def test_names_stay_text_in_a_terminal_and_a_spreadsheet(tmp_path):
    job = write_job(tmp_path, gpu_events(comm_name="=cmd|\x1b]0;[bold]x"))
    printed = bpfkit("report", job, "--per-step", cwd=tmp_path).stdout
    assert r"=cmd|\x1b]0;[bold]x" in printed
    assert "Each step of each rank" in printed
    assert "\n'=cmd|" in analyze(job).to_csv("kernels")


def test_two_runs_are_compared_per_step(tmp_path):
    write_run(tmp_path / "a", gpu_events(steps=3))
    write_run(
        tmp_path / "b", gpu_events(steps=6, delay=lambda rank, step: 10_000), step_ms=18, conditions=LIMIT
    )
    compared = bpfkit("report", "a", "b", "--json", "--html", "ab.html", cwd=tmp_path).json
    assert compared["verdict"] == [
        "B is 2.00 times slower than A: a step takes 18 ms against 9 ms.",
        "The largest change is in compute, from 5 ms to 15 ms.",
        "A ran with no limits, and B with tc at 1 Gbit/s.",
    ]
    kernels = [(row["name"], row["change"]) for row in compared["changes"] if row["table"] == "kernels"]
    assert [kernel for kernel in kernels if kernel[1]] == [("gemm", 10)]
    assert compared["verdict"][0] in (tmp_path / "ab.html").read_text()


def test_a_run_without_traces_is_compared_by_its_step_time(tmp_path):
    write_run(tmp_path / "a", gpu_events())
    write_run(tmp_path / "b", step_ms=4.5)
    assert bpfkit("report", "a", "b", cwd=tmp_path).stdout.startswith("B is 2.00 times faster than A")


def test_merge_keeps_what_is_asked(tmp_path):
    write_job(tmp_path / "job", gpu_events(4))
    merged = bpfkit("merge", "job", "--ranks", "0,2-3", "--steps", "6", "--json", cwd=tmp_path).json
    assert [(row["rank"], row["events"]) for row in merged["ranks"]] == [(0, 19), (2, 19), (3, 19)]
    assert (tmp_path / merged["path"]).exists()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["report", "absent"], "no such file or folder"),
        (["report", "job", "--comm", "("], "not a regular expression"),
        (["report", "job", "--timeline-step", "99"], "the traces have steps 5 to 8"),
        (["report", "--html", "job/worker0.json"], "may be a trace"),
        (["merge", "job", "--steps", "7-3"], "'7-3' is not a number, or a range"),
    ],
)
def test_bad_input_is_explained(tmp_path, args, message):
    write_job(tmp_path / "job", gpu_events())
    result = bpfkit(*args, cwd=tmp_path, check=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
