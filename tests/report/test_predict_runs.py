"""Further runs of a job settle what its recording leaves open. Its true steps are `step_ms_at`."""

import random
import shlex

import pytest

import bpfkit
from bpfkit.records.run import Run
from tests.harness.commands import in_process
from tests.harness.shapes import recorded_condition, run_result
from tests.report.replayable import events, step_ms_at
from tests.traces.played_gpu import COMPUTE, PlayedGpu
from tests.traces.synthetic import write_run

M = 10**6
JOB = {"command": ["python", "train.py"]}


def run_at(folder, rate, step_ms=None, *, profiled=False, job=JOB, **record):
    step_ms = step_ms or step_ms_at(rate)
    return write_run(
        folder / f"at-{rate}",
        events(transfer_ms=step_ms - 80) if profiled else None,
        step_ms=step_ms,
        job=job | {"profile": "torch" if profiled else None},
        conditions=[recorded_condition("tc", f"node{host}", rate) for host in range(2) if rate],
        **record,
    )


def width(point):
    return (point["high_ms"] - point["low_ms"]) / point["step_ms"]


def test_a_run_with_no_limit_shows_the_ceiling_that_a_limit_hid(tmp_path):
    limited = run_at(tmp_path, 50 * M, profiled=True)
    alone = bpfkit.predict(limited, bandwidth=["200mbit", None])
    assert alone.points[1]["step_ms"] < 0.85 * step_ms_at(None) < alone.points[1]["high_ms"]
    assert alone.next_run == "bpfkit run --limit node0,node1 --bandwidth unlimited -- python train.py"
    assert repr(alone).endswith(f"\n  {alone.next_run}")

    runs = run_at(tmp_path, None), limited
    printed = in_process("predict", *runs, "--bandwidth=200mbit,1,unlimited", "--json", cwd=tmp_path).json
    assert printed["points"] == bpfkit.predict(*runs, bandwidth=["200mbit", 1, None]).points
    for point in printed["points"]:
        assert point["step_ms"] == pytest.approx(step_ms_at(point["bandwidth_bps"]), rel=0.02)
    assert max(map(width, printed["points"])) < 0.25
    assert (printed["run"], printed["next_run"]) == (limited.name, None)
    assert [one["measured_step_ms"] for one in printed["other_runs"]] == [step_ms_at(None)]
    assert not any("best case" in note for note in printed["caveats"])


def test_each_point_starts_from_the_nearest_recording(tmp_path):
    runs = [run_at(tmp_path, rate, profiled=True) for rate in (None, 20 * M)]
    points = bpfkit.predict(*runs, bandwidth=["10mbit", "300mbit"]).points
    assert [point["from_run"] for point in points] == [runs[1].name, runs[0].name]
    for point in points:
        assert point["step_ms"] == pytest.approx(step_ms_at(point["bandwidth_bps"]), rel=0.02)


@pytest.mark.parametrize("seed", range(6))
def test_a_second_run_corrects_a_link_that_carries_more_or_less_than_is_modelled(tmp_path, seed):
    chance = random.Random(seed)
    share, second = chance.uniform(0.88, 1.12), round(10 ** chance.uniform(7.3, 7.8))
    runs = run_at(tmp_path, None, profiled=True), run_at(tmp_path, second, step_ms_at(share * second))
    rates = [second // 2, second, 2 * second, 4 * second]
    points = bpfkit.predict(*runs, bandwidth=[f"{rate}bit" for rate in rates]).points
    for point, rate in zip(points, rates, strict=True):
        assert point["step_ms"] == pytest.approx(step_ms_at(share * rate), rel=0.05)
        assert point["low_ms"] < step_ms_at(share * rate) < point["high_ms"]
    assert points[1]["step_ms"] == pytest.approx(step_ms_at(share * second), rel=1e-4)


def test_a_run_at_another_clock_shows_how_much_follows_the_clock(tmp_path):
    def true_ms(mhz):
        return 100 * (0.5 + 0.5 * 1500 / mhz) + 1

    def step(gpu):
        gpu.kernel(100_000)
        gpu.wait(COMPUTE, gpu.all_reduce(990, 1000))
        gpu.sync_device()

    def run(mhz, traces=None):
        result = run_result(step_ms=true_ms(mhz), clock_mhz=mhz)
        return write_run(
            tmp_path / str(mhz), traces, result=result, job=JOB | {"profile": traces and "torch"}
        )

    first = run(1500, [PlayedGpu().play(step).events] * 2)
    alone = bpfkit.predict(first, gpu_clock=[750], workers=1)
    assert "--gpu-clock 750" in alone.next_run
    (point,) = bpfkit.predict(first, run(1000), gpu_clock=[750], workers=1).points
    assert point["step_ms"] == pytest.approx(true_ms(750), rel=0.02)
    assert width(point) < 0.25 < width(alone.points[0])


def code(digest):
    return {"folder": "/code", "digest": digest, "commit": None, "dirty": None}


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"job": {"command": ["python", "other.py"]}}, "differ in `command`"),
        ({"job": JOB | {"env": {"LAYERS": "2"}}}, "differ in `env`"),
        ({"job": JOB | {"jitter_ms": 5}}, "differ in jitter"),
        ({"result": run_result(valid=False, reasons=["the limit ended"])}, "not valid .the limit ended"),
        ({"result": run_result(withheld={"step_ms": "half a period"})}, "withheld: half a period"),
        ({"result": None}, "no measured step"),
        ({"step_ms": 2 * step_ms_at(50 * M)}, "where the traces allow"),
        ({"step_ms": 1.15 * step_ms_at(50 * M), "code": code("b")}, "its code's files differ"),
    ],
)
def test_a_further_run_that_does_not_belong_is_refused(tmp_path, changes, said):
    first = run_at(tmp_path, None, profiled=True, code=code("a"))
    with pytest.raises(bpfkit.BpfkitError, match=said):
        bpfkit.predict(first, run_at(tmp_path, 50 * M, **changes))


def test_a_new_file_beside_the_code_makes_no_other_job(tmp_path):
    runs = run_at(tmp_path, None, profiled=True, code=code("a")), run_at(tmp_path, 50 * M, code=code("b"))
    assert len(bpfkit.predict(*runs).other_runs) == 1


def test_what_are_not_several_runs_with_a_recording_is_refused(tmp_path):
    timed, other = run_at(tmp_path, None), run_at(tmp_path, 50 * M)
    (tmp_path / "traces").mkdir()
    for second, exit_code, said in [
        (other, 1, "none is profiled"),
        (timed, 2, "named twice"),
        (tmp_path / "traces", 2, "has no run.json"),
    ]:
        refused = in_process("predict", timed, second, "--json", cwd=tmp_path)
        assert (refused.returncode, said in refused.json["error"]) == (exit_code, True)


def test_a_further_run_that_has_lost_its_traces_still_gives_its_step(tmp_path):
    first, second = (run_at(tmp_path, rate, profiled=True) for rate in (None, 50 * M))
    for trace in second.glob("hosts/*/*.trace.json"):
        trace.unlink()
    prediction = bpfkit.predict(second, first, bandwidth="50mbit")
    assert prediction.points[0]["from_run"] == prediction.run == first.name
    assert f"of run {second.name}, only the step time is used" in prediction.caveats[-1]


def test_the_named_run_repeats_the_jobs_own_settings(tmp_path):
    job = {
        "command": ["sh", "-c", "echo $HOME"],
        "env": {"A": "b c", "B": "<hidden>"},
        "steps": 30,
        "shared_cores": True,
    }
    folder = run_at(tmp_path, 50 * M, profiled=True, job=job, inventory=["my hosts.yml"])
    assert shlex.split(bpfkit.predict(folder, bandwidth=[1]).next_run) == [
        *("bpfkit", "run", "-i", "my hosts.yml", "--limit", "node0,node1", "--bandwidth", "1gbit"),
        *("--env", "A=b c", "--env", "B", "--steps", "30", "--shared-cores", "--", "sh", "-c", "echo $HOME"),
    ]


@pytest.mark.parametrize("part", ["hosts", "hosts/node0"])
def test_a_folder_within_a_run_has_that_runs_limit(tmp_path, part):
    prediction = bpfkit.predict(run_at(tmp_path, 20 * M, profiled=True) / part, bandwidth="100mbit")
    assert prediction.recorded["bandwidth_bps"] == 20 * M
    assert prediction.points[0]["step_ms"] == pytest.approx(step_ms_at(100 * M), rel=0.02)


@pytest.mark.parametrize("job", [JOB, JOB | {"bandwidth_by_host": {"node1": 100 * M}}])
def test_a_limit_on_one_host_is_refused(tmp_path, job):
    run = Run.open(run_at(tmp_path, 100 * M, profiled=True, job=job))
    del run.record["conditions"][0]
    run.save()
    with pytest.raises(bpfkit.BpfkitError, match="100 Mbit/s on node1"):
        bpfkit.predict(run)
