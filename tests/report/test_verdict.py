import json

import pytest

from bpfkit import analyze, compare
from bpfkit.host.checks import STEP_TIME
from bpfkit.report.run.text import print_summary
from bpfkit.traces.analysis import measure
from tests.harness.commands import in_process
from tests.harness.shapes import recorded_condition, recorded_host, run_record, run_result
from tests.traces.played_gpu import COMPUTE, PlayedGpu
from tests.traces.synthetic import (
    START_US,
    cpu_events,
    gpu_events,
    span,
    timed_rank,
    write,
    write_job,
    write_run,
)


def test_a_healthy_job(tmp_path):
    assert analyze(write_job(tmp_path, gpu_events())).verdict == [
        "A step takes 10 ms: 50% compute, 20% exposed communication, 5% memory copies, 25% idle.",
        "It is bound by the host: that is 100% of the critical path.",
        "Look at Python code, synchronisation and the number of small kernels.",
        "No rank holds the others up.",
        "Collectives move at 8 Gbit/s (bus bandwidth).",
    ]


def played(folder, *hosts_us, kernels_us=9000, comm_us=100, syncs=True):
    """Each rank's host launches a step's kernels bit by bit, in so many microseconds."""

    def events(host_us):
        def step(gpu):
            for _ in range(10):
                gpu.work(host_us / 10)
                gpu.kernel(kernels_us / 10)
            gpu.wait(COMPUTE, gpu.all_reduce(comm_us, 10**6))
            gpu.kernel(10)
            if syncs:
                gpu.sync_device()

        return PlayedGpu().play(step, 6).events

    return analyze(write_job(folder, list(map(events, hosts_us))))


@pytest.mark.parametrize(
    ("job", "kind", "said"),
    [
        ({"host_us": 1000}, "compute", "It is bound by compute on the GPU: "),
        ({"host_us": 10_000, "syncs": False}, "host", "It is bound by the host: "),
        ({"host_us": 1000, "comm_us": 20_000}, "transfer", "Communication holds it back: "),
    ],
    ids=["compute", "a busy GPU that waits for its host", "communication"],
)
def test_the_verdict_names_the_largest_part_of_the_critical_path(tmp_path, job, kind, said):
    report = played(tmp_path, *[job["host_us"]] * 2, **{key: job[key] for key in job.keys() - {"host_us"}})
    path = report.critical_path
    assert report.verdict[1].startswith(said)
    assert f"{path.ms_by_kind[kind] / path.step_ms:.0%} of the critical path" in report.verdict[1]


def test_without_a_path_a_busy_gpu_is_not_called_the_bound(tmp_path):
    events = [span("kernel", "gemm", START_US + 1000 * at, 900, 0, 7, stream=7) for at in range(10)]
    assert analyze(write_job(tmp_path, [events])).verdict[1:] == [
        "There is no critical path to tell what bounds it."
    ]


def test_a_rank_that_is_late_only_once_is_neither_named_nor_denied(tmp_path):
    report = analyze(write_job(tmp_path, gpu_events(delay=lambda rank, step: 20_000 * rank * (step == 6))))
    assert report.stragglers == []
    assert any(
        line.startswith("Rank 1 keeps the others waiting for 5 ms a step, ") for line in report.verdict
    )


def test_a_straggler_and_its_cause(tmp_path):
    run = write_run(tmp_path, gpu_events(delay=lambda rank, step: 6000 * rank), step_ms=16)
    assert analyze(run).verdict[1:3] == [
        "Rank 1 on node1 holds the others up by 6 ms a step: it arrives last at 4 of 4 collectives.",
        "Rank 1 computes for 6 ms more than they do: a slower device, or more work.",
    ]


def test_a_run_at_its_limit(tmp_path):
    limit = [recorded_condition("tc", "node0", 2.1e9, measured=2e9)]
    report = analyze(write_run(tmp_path, cpu_events(), conditions=limit))
    assert report.verdict[1].endswith("what bounds it. Communication stalls it for 30% of the time.")
    assert (
        "Collectives move at 2 Gbit/s, 95% of the 2.1 Gbit/s limit, so the limit sets their pace."
        in report.verdict
    )


def checked_run(folder, events, **states):
    checks = [{"name": name, "state": state, "detail": f"about {name}"} for name, state in states.items()]
    return write_run(folder, events, result=run_result(step_ms=9.0, checks=checks))


@pytest.mark.parametrize(
    ("state", "step"),
    [
        ("held", "Without the profiler a step"),
        ("warning", "A measured step"),
        ("unchecked", "A measured step"),
    ],
)
def test_only_steps_before_the_profiler_are_said_to_be_without_it(tmp_path, state, step):
    report = analyze(checked_run(tmp_path, gpu_events(), profiler_came_last=state))
    assert report.verdict[-1] == f"{step} takes 9 ms."
    assert ("Warning: about profiler_came_last." in report.verdict) == (state == "warning")


def test_an_invalid_run_says_why_first(tmp_path):
    result = run_result(step_ms=9.0, valid=False, reasons=["node1: the limit lapsed", "rank 0 failed."])
    report = analyze(write_run(tmp_path, gpu_events(), result=result))
    assert report.verdict[0] == "This run is not valid: node1: the limit lapsed; rank 0 failed."


def test_a_run_with_step_times_and_no_traces(tmp_path):
    report = analyze(write_run(tmp_path))
    assert report.verdict == [
        "A step takes 9 ms.",
        "There is no breakdown: no trace was recorded; run with --profile torch.",
    ]
    assert [(rank.host, rank.steps, rank.step_ms, rank.compute_ms) for rank in report.ranks] == [
        ("node0", 6, 9, None),
        ("node1", 6, 9, None),
    ]
    assert [row.step_ms for row in report.step_times if row.rank == 1] == [90] * 2 + [9] * 10
    assert "90th percentile" in repr(report)


def test_a_withheld_step_time_is_not_worked_out_again_from_the_logs(tmp_path):
    why = "the steps hold half a period; give --steps 200"
    ranks = [timed_rank(0, 9.0)]
    result = run_result(mean_step_ms=None, ranks=ranks, withheld=dict.fromkeys(STEP_TIME, why))
    run = write_run(tmp_path / "runs/20260101-100000-aaaa", result=result)
    report = analyze(run)
    assert [report.measured_step_ms, report.mean.step_ms, report.ranks[0].measured_step_ms] == [None] * 3
    assert report.withheld["mean_step_ms"] == why
    assert report.text().replace("\n", " ").count("half a period") == 1
    assert "9.00" not in report.text()

    listed = in_process("ls", cwd=tmp_path).stdout
    assert listed.splitlines()[1].split().count("withheld") == 2

    compared = compare(run, write_run(tmp_path / "b"))
    assert [why in sentence for sentence in compared.verdict()] == [True]


def test_a_run_that_recorded_nothing(tmp_path):
    write(tmp_path / "run.json", run_record("r", [recorded_host("node0")]))
    assert "no step times and no traces" in analyze(tmp_path).verdict[0]


def test_the_summary_is_the_verdict_and_the_breakdown(tmp_path, capsys):
    print_summary(measure(write_run(tmp_path, gpu_events())))
    printed = capsys.readouterr().out
    assert printed.startswith("A profiled step takes 10 ms")
    assert printed.splitlines()[-1].split() == [
        "1",
        "node1",
        "10.0",
        "5.00",
        "2.00",
        "0.500",
        "2.50",
        "3.00",
        "33.3%",
    ]


def test_the_90th_percentile_is_the_one_that_run_json_stores(tmp_path):
    """Of steps that take 1 to 20 ms, run.json has 18 as `step_ms_p90`."""
    lines = [json.dumps({"step": ms, "ms": ms, "phase": "measured"}) for ms in range(1, 21)]
    (tmp_path / "rank0.steps.jsonl").write_text("\n".join(lines))
    headings, row = repr(analyze(tmp_path)).splitlines()[-2:]
    assert headings.split() == ["rank", "steps", "fastest", "median", "90th", "percentile", "slowest"]
    assert row.split() == ["0", "20", "1.00", "10.5", "18.0", "20.0"]
