import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest

from bpfkit.cli import main

SMALL = "--cluster 1x8 --jobs 30 --durations short"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("signal.signal", lambda *_: None)
    Path("jobs.csv").write_text("job_id,arrival_s,gpus,duration_s\n0,0,1,100\n1,0,99,5\n2,10,8,50\n")


@pytest.fixture
def sim(capsys):
    def run(arguments, exit_code=None):
        with pytest.raises(SystemExit) as stopped:
            main(["sim", *arguments.split()])
        out, err = capsys.readouterr()
        assert stopped.value.code == exit_code, err
        return json.loads(out) if "--json" in arguments else out, err

    return run


def rows(name):
    return list(csv.DictReader(Path(name).read_text().splitlines()))


def test_replays_a_trace_and_reports_the_job_that_is_too_large(sim):
    result, notes = sim("--trace jobs.csv --cluster 1x8 --rules live --jobs-csv out.csv --json")
    assert (result["mean_jct_s"], result["too_large"]) == (120, [1])
    assert "1 job too large for the cluster: 1" in notes
    assert [(row["job_id"], row["jct_s"]) for row in rows("out.csv")] == [("0", "100"), ("2", "140")]
    assert "mean JCT     120.0 s" in sim("--trace jobs.csv --cluster 1x8 --rules live")[0]


@pytest.mark.parametrize("workload", ["--static --jobs 20", "--load 1 --measure 10-19"])
def test_a_recorded_workload_replays_alike(sim, workload):
    common = "--cluster 1x8 --policy las --allocation tune --json"
    generated, _ = sim(f"{workload} --durations short --multi-gpu --record made.csv {common}")
    replayed, _ = sim(f"--trace made.csv {common} {'--measure 10-19' * ('measure' in workload)}")
    assert replayed["runs"][0] == generated["runs"][0] | {"load": None}


def test_lists_run_in_parallel_and_are_cached(sim):
    lists = f"{SMALL} --policy fifo,srtf --load 4,8 --workers 2 --json"
    first, notes = sim(lists)
    assert "cached" not in notes
    assert first["runs"][3] == sim(f"{SMALL} --policy srtf --load 8 --json")[0]["runs"][0]
    again, notes = sim(lists)
    assert (again, notes.count("cached")) == (first, 4)
    next(Path("cache").rglob("*.json")).write_text("{")
    again, notes = sim(lists)
    assert (again, notes.count("cached")) == (first, 3)
    assert "cached" not in sim(f"{lists} --seed 1")[1] + sim(f"{lists} --no-cache")[1]


def test_an_edited_policy_is_run_again(sim):
    means = []
    for sign in "+-":
        Path("mine.py").write_text(f"def key(job, round):\n    return {sign}round.remaining_s(job)")
        means.append(
            [run["mean_jct_s"] for run in sim(f"{SMALL} --policy srtf,mine.py:key --json")[0]["runs"]]
        )
    assert means[0][0] == means[0][1] == means[1][0] < means[1][1]


def test_table_and_plots(sim):
    table, _ = sim(f"{SMALL} --allocation fair,tune --load 4,8 --workers 1 --csv all.csv --plots figures")
    assert len(table.splitlines()) == 5
    assert [row["allocation"] + row["load"] for row in rows("all.csv")] == [
        "fair4",
        "tune4",
        "fair8",
        "tune8",
    ]
    for name in ("jct_cdf", "jct_vs_load", "timeline"):
        assert Path(f"figures/{name}.png").read_bytes().startswith(b"\x89PNG")
        assert Path(f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")


def test_a_measured_table_speeds_up_its_model(sim):
    Path("table.csv").write_text("model,cores_per_gpu,mem_gb_per_gpu,speed\nmine,3,32,50\nmine,6,32,100\n")
    Path("mine.csv").write_text("model,arrival_s,gpus,duration_s\nmine,0,1,100\n")
    result, _ = sim("--trace mine.csv --sensitivity table.csv --rules live --allocation fair,tune --json")
    assert [run["mean_jct_s"] for run in result["runs"]] == [100, 50]


def test_describe(sim):
    facts, _ = sim("--trace jobs.csv --describe --json")
    assert (facts["jobs"], facts["span_s"], facts["gpus"]) == (3, 10, {"1": 1, "8": 1, "99": 1})
    assert facts["gpu_hours"] == pytest.approx(995 / 3600)
    assert "all at the start" in sim("--static --describe")[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--trace job.csv", "Did you mean jobs.csv"),
        ("--cluster missing.ini", "missing.ini: no such file"),
        ("--cluster 0x8", "above 0"),
        ("--policy fifo,sjf", "unknown policy 'sjf'"),
        ("--admission load:x", "as in load:1.2"),
        ("--round 0", "longer than 0"),
        ("--load 0", "above 0"),
        ("--load 1,nan", "not a list of numbers"),
        ("--measure 9-1", "not a range"),
        ("--mix 1,2", "three shares"),
        ("--static --load 3", "give one"),
        ("--trace jobs.csv --measure 50-60", "no job has an id"),
        ("--trace jobs.csv --measure 1-1 --cluster 1x8 --policy fifo,las", "too large"),
        ("--trace jobs.csv --jobs-csv ./jobs.csv", "already an input"),
    ],
)
def test_bad_options(sim, arguments, message):
    assert message in sim(arguments, exit_code=2)[1]


def test_one_run_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "bpfkit", "sim", *SMALL.split()]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.split("|")[-1].strip() for line in log.splitlines()}
    assert "bpfkit.sched.round_plan" in loaded
    assert not loaded & {"numpy", "matplotlib", "rich", "highspy", "multiprocessing"}


def test_a_long_simulation_says_how_far_it_is(here, monkeypatch):
    assert "finished" not in here.in_process("sim", "--jobs", 20).stderr
    monkeypatch.setattr("bpfkit.sched.sim.scenario._FIRST_NEWS_AFTER_S", 0)
    done = here.in_process("sim", "--jobs", 20, "--json")
    assert "fifo, fair, load 9: after 0s, 0 of 20 measured jobs finished" in done.stderr
    assert done.json["jobs"] == 20


@pytest.mark.parametrize("flag", ["--jobs=10000001", "--measure=10000000-10000000"])
def test_more_jobs_than_memory_holds_are_refused_at_once(here, flag):
    assert "10,000,001 jobs, and sim generates at most 10,000,000" in here.in_process("sim", flag).stderr
