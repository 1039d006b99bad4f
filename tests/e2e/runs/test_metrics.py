"""A job's own metrics, and the time that it takes to reach a target."""

import csv
import math
import re

import pytest

import bpfkit
from bpfkit.records.run import Run
from tests.harness import Workspace

# The loss is 10 / step, so it reaches 0.25 at step 40. The script keeps its own clock.
JOB = """
    import os, sys, time, bpfkit
    rank, steps = int(os.environ["RANK"]), bpfkit.steps(range(1, {steps} + 1))
    began = time.time()
    for step in steps:
        time.sleep(0.05)
        loss = {loss}
        print(f"step {{step}} after {{time.time() - began:.4f}} s, \\x1b[1mloss:\\x1b[0m {{loss}}.")
        {logging}
"""
PATTERN = r"loss=loss: (\S+)"


def write_job(project, steps=10**6, loss="10 / step", logging="bpfkit.log(loss=loss)"):
    project.write("job.py", JOB.format(steps=steps, loss=loss, logging=logging))


def run(project, *flags, **options):
    return project("run", "--gpus=none", "--json", *flags, "--", "python", "job.py", **options)


@pytest.mark.parametrize(("logging", "flags"), [("bpfkit.log(loss=loss)", []), ("", ["--metric", PATTERN])])
def test_the_time_to_the_target_is_the_scripts_own(here, logging, flags):
    write_job(here, logging=logging)
    result = run(here, "--until=loss<=0.25", *flags).json
    own_s = float(re.search(r"step 40 after (\S+)", here.collected("localhost", "rank0.log"))[1])
    assert result["time_to_target_s"] == pytest.approx(own_s, rel=0.03)
    assert (result["state"], result["valid"], result["target"]) == ("finished", True, "reached")
    assert result["steps_to_target"] == 40
    assert [point.value for point in Run.open(here.latest).curves()["loss"][:4]] == [10, 5, 10 / 3, 2.5]


@pytest.mark.parametrize(("logging", "step"), [("", 40), ("rank == 1 and ", 4)], ids=["all", "the last"])
def test_the_lowest_rank_that_gives_the_metric_counts(on_lab, logging, step):
    write_job(on_lab, loss="(10, 1)[rank] / step", logging=f"{logging}bpfkit.log(loss=loss)")
    result = run(on_lab, "--until=loss<=0.25").json
    assert (result["state"], result["valid"], result["steps_to_target"]) == ("finished", True, step)


@pytest.mark.parametrize(
    ("job", "flags", "target", "last"),
    [
        ({"steps": 10}, [], "not reached", 1),
        ({"steps": 10, "loss": "float('nan')"}, [], "diverged", "nan"),
        ({"steps": 10, "loss": "-float('inf')"}, [], "diverged", "-inf"),
        ({"loss": "3"}, ["--timeout=2s"], "not reached", 3),
    ],
)
def test_a_target_that_is_missed_has_no_time(here, job, flags, target, last):
    write_job(here, **job)
    result = run(here, "--until=loss<=0.25", *flags).json
    assert (result["valid"], result["target"], result["time_to_target_s"]) == (True, target, None)
    assert result["metrics"]["loss"]["last"] == last


def test_a_hang_in_the_first_step_is_no_finding(here):
    write_job(here, logging="bpfkit.log(loss=loss); time.sleep(1e6)")
    result = run(here, "--until=loss<=0.25", "--timeout=5s", check=False).json
    assert not result["valid"] and "no step at all, in <module> (job.py:9)" in result["reasons"][1]


def test_the_time_limit_holds_under_endless_output_and_a_pattern_that_never_ends(here):
    write_job(here, logging="sys.stdout.write(('a' * 40 + '!\\n') * 2000)")
    result = run(here, "--metric=other=((?:a+)+)$", "--timeout=2s", check=False).json
    assert (result["state"], result["valid"]) == ("stopped", False)


UNREADABLE = "'1.2k' if step == {} else 10 / step"
NATIVE = "os.write(1, b'own: %f\\n' % loss)"
OWN = ["--metric", r"loss=own: (\S+)"]
TIME, STEPS, LOSS = "time_to_target_s", "steps_to_target", "metric:loss"


@pytest.mark.parametrize(
    ("job", "flags", "withheld", "seen"),
    [
        ({"loss": UNREADABLE.format(2)}, ["--metric", PATTERN], {LOSS, TIME, STEPS}, "loss: 1.2k"),
        ({"loss": UNREADABLE.format(2), "logging": "bpfkit.log(loss=loss)"}, [], {LOSS, TIME, STEPS}, "1.2k"),
        ({"loss": "'3,5'"}, ["--metric", PATTERN], {LOSS, TIME, STEPS, "target"}, "loss: 3,5"),
        ({"logging": "print('own:', loss, '\\nown: ?' * (step == 4))"}, OWN, {LOSS}, "own: ?"),
        ({"logging": NATIVE}, OWN, {TIME, STEPS}, "has no step or time"),
        (
            {"logging": f"{NATIVE} if step == 2 else print('own:', loss)"},
            OWN,
            {LOSS, TIME, STEPS},
            "1 of its",
        ),
    ],
    ids=["before the target", "logged", "all", "after the target", "native", "partly native"],
)
def test_what_is_not_known_is_withheld_and_shown(here, job, flags, withheld, seen):
    write_job(here, **{"steps": 6, "logging": "", **job})
    result = run(here, "--until=loss<=2.5", *flags).json
    row = Run.open(here.latest).row()
    assert result["valid"] and {key for key in (LOSS, TIME, STEPS, "target") if row[key] is None} == withheld
    assert all(seen in result["withheld"][key] for key in withheld)


@pytest.mark.parametrize(("steps", "is_timed"), [(10, False), (500, True)])
def test_only_a_profiler_that_ran_before_the_target_withholds_its_time(here, steps, is_timed):
    write_job(here)
    here.write("own.yml", "env: {FROM: '{first_step}'}")
    flags = "--profile=own.yml", "--profile-steps=5", "--warmup=1", f"--steps={steps}"
    result = run(here, "--until=loss<=1.25", *flags).json
    assert (result[STEPS], result[TIME] is not None) == (8, is_timed)


def test_a_full_disk_loses_no_value_unnoticed(tmp_path, make_lab):
    lab = make_lab(hosts=1, docker=False)
    lab.run("node1", "mount -t tmpfs -o size=16m tmpfs /var/tmp")
    project = Workspace(tmp_path, lab)
    script = """
        import contextlib, os, sys, bpfkit
        for step in bpfkit.steps(range(1, 401)):
            if step == 20:
                with contextlib.suppress(OSError), open("/var/tmp/filler", "wb", buffering=0) as filler:
                    while filler.write(bytes(4096)):
                        pass
            bpfkit.log(logged=-step)
            print("printed:", -step)
            if step == 300:
                os.remove("/var/tmp/filler")
                if sys.argv[1] == "leaves":
                    os._exit(0)
    """
    project.write("job.py", script)
    flags = "run", "--runtime=process", "--json", "--metric=printed=printed: (.*)", "--until=printed<=-250"
    assert project(*flags, "--", "python", "job.py", "stays").json[STEPS] == 250
    for curve in Run.open(project.latest).curves().values():
        assert [(point.step, point.value) for point in curve[:250]] == [(n, -n) for n in range(1, 251)]
    result = project(*flags, "--", "python", "job.py", "leaves").json
    assert result["target"] is None and "the disk was full" in result["withheld"]["metric:logged"]
    lab.down()


def test_each_metric_has_its_own_column(here):
    for logging in ("", "bpfkit.log(loss=loss)", "bpfkit.log({'val/acc': 0.5})"):
        write_job(here, steps=2, logging=logging)
        run(here)
    with (here.folder / "runs/results.csv").open(newline="") as table:
        cells = [(row["metric:loss"], row["metric:val/acc"]) for row in csv.DictReader(table)]
    assert cells == [("", ""), ("5.0", ""), ("", "0.5")]


def test_a_sweep_has_the_time_of_each_point(here):
    write_job(here, steps=12, loss="float(os.environ['START']) / step")
    here.sweep("--gpus=none", "--var=START=1,100,nan", "--until=loss<=0.25")
    rows = here.sweep.rows()
    assert [row["target"] for row in rows] == ["reached", "not reached", "diverged"]
    assert [bool(row["time_to_target_s"]) for row in rows] == [True, False, False]
    assert math.isnan(float(rows[2]["metric:loss"]))


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--metric=cost=loss = (.*)", "the nearest line is 'step 1 after"),
        ("--until=los<=1", "never gave (it gave loss)"),
    ],
)
def test_a_metric_that_never_comes_is_an_error_and_stops_a_sweep(here, flag, cause):
    write_job(here, steps=3)
    done = run(here, flag, check=False)
    assert done.returncode == 1 and cause in done.json["reasons"][0]
    swept = here.sweep("--gpus=none", "--var=A=1,2,3", flag, check=False)
    assert swept.returncode == 1 and cause in swept.stderr and len(here.sweep.attempts()) == 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--metric=loss=loss ("], "does not compile"),
        (["--metric=loss=loss .*"], "has no group"),
        (["--metric=loss"], "has no pattern"),
        (["--metric=a=(.)", "--metric=a=(.+)"], "given twice"),
        (["--until=loss"], "is not a target"),
        (["--until=loss<=nan"], "is not a target"),
        (["--metric", PATTERN, "--until=los<=1"], "the metric 'los' is unknown"),
    ],
)
def test_a_slip_is_refused_before_anything_starts(here, flags, cause):
    here.write("job.py", "print('loss: 1')")
    refused = here.in_process("run", *flags, "--", "python", "job.py")
    assert refused.returncode == 2 and cause in refused.stderr
    assert not (here.folder / "runs").exists()


def test_outside_a_job_log_does_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bpfkit.log(loss=object())
    assert list(tmp_path.iterdir()) == []
