"""Sweeps with no hosts: resuming, extending, failing, and what they write."""

import json
import signal

import pytest

import bpfkit
from bpfkit.report.sweep.report import SweepReport
from bpfkit.sweeps import journal
from tests.harness import eventually


@pytest.fixture
def sweep(here, monkeypatch):
    """`bpfkit.sweep` on job.py, without the figures, which take longer than the runs."""
    monkeypatch.chdir(here.folder)
    monkeypatch.delenv("BPFKIT_INVENTORY", raising=False)
    monkeypatch.setattr(SweepReport, "write", lambda self: None)
    return lambda command="python job.py", **settings: bpfkit.sweep(command, **{"name": "s"} | settings)


def test_more_values_and_repeats_run_only_what_is_new(here, sweep):
    first = sweep(args={"ms": [30, 2]}).rows
    here.write("notes.md", "neither this nor a new file is a change")
    here.write("plot.py", "pass")
    report = sweep(args={"ms": [2, 10]})

    assert [row["arg:ms"] for row in report.rows] == ["2", "10", "30"]
    assert [report.rows[0], report.rows[2]] == first
    assert all(row["step_ms"] >= float(row["arg:ms"]) for row in report.rows)
    assert [row["repeat"] for row in sweep(args={"ms": [2]}, repeats=2).rows] == [1, 2, 1, 1]
    assert len(list(here.sweep.path.glob("*/run.json"))) == len(here.sweep.rows()) == 4


def test_a_change_is_named_and_never_mixed_in(here, sweep):
    sweep(args={"ms": [1]})
    before = (here.sweep.path / "results.csv").read_bytes()
    for settings, said in [
        ({"command": "python job.py --kb 1"}, r"the command has changed \(it was python job.py\)"),
        ({"warmup": 2}, r"`warmup` has changed \(it was 5\)"),
        ({"variables": {"A": [1]}}, "its axes were ms"),
    ]:
        with pytest.raises(bpfkit.InputError, match=said):
            sweep(args={"ms": [1, 2]}, **settings)
    here.write("job.py", "pass")
    with pytest.raises(bpfkit.InputError, match=r"the code has changed \(job.py"):
        sweep(args={"ms": [1, 2]})
    assert (here.sweep.path / "results.csv").read_bytes() == before


def test_with_no_name_a_change_starts_another_sweep_and_undoing_it_finds_the_first(sweep):
    said = []
    first = sweep(name=None, args={"ms": [1]})
    second = sweep(name=None, args={"ms": [1]}, warmup=2, progress=said.append)
    assert (first.name, second.name) == ("sweep-ms", "sweep-ms-2")
    assert "`warmup` has changed" in said[0]
    assert sweep(name=None, args={"ms": [1]}).rows == first.rows


def test_code_that_is_edited_between_two_runs_stops_the_sweep(here, sweep):
    def edit(line):
        if "a step" in line:
            here.write("job.py", "pass")

    with pytest.raises(bpfkit.BpfkitError, match=r"code has changed \(job.py; .*\) in mid-sweep"):
        sweep(args={"ms": [1, 2]}, progress=edit)
    assert len(here.sweep.rows()) == 1


READER = """
    import json, os, time
    settings = json.load(open("local.json" if os.path.exists("local.json") else "conf/base.json"))
    json.dump({"at": time.time()}, open("results.json", "w"))
    if os.environ["X"] == "edit" and not os.path.exists("edited"):  # stands for a user who edits meanwhile
        open("edited", "w"), open("conf/base.json", "w").write("2")
"""


@pytest.mark.parametrize("name", ["conf/base.json", "local.json"])
def test_a_setting_that_is_edited_or_added_is_a_change_and_the_jobs_output_is_not(here, sweep, name):
    here.write("job.py", READER)
    here.write(".gitignore", "local.json")
    here.write("conf/base.json", "1")
    here.write("results.json", "of an earlier run")
    sweep(variables={"X": [1]})
    assert [row["valid"] for row in sweep(variables={"X": [1, 2]}).rows] == [True, True]
    here.write(name, "2")
    with pytest.raises(bpfkit.InputError, match=rf"the code has changed \({name};"):
        sweep(variables={"X": [1, 2, 3]})


WRITER = """
    import os, shutil
    shutil.rmtree("out", ignore_errors=True)
    for name in ("named.py", "un" + "named.py"):
        open(name, "w").write("x = " + os.environ["X"])
"""


def test_a_job_may_write_programs_and_clear_out_its_old_output(here, sweep):
    here.write("job.py", WRITER)
    here.write("out/checkpoint-500/config.json", "{}")
    report = sweep(variables={"X": [1, 2, 3]}, env={"PYTHONPATH": str(here.folder)})
    assert [row["valid"] for row in report.rows] == [True] * 3


def test_a_run_during_which_a_setting_was_edited_does_not_count(here, sweep):
    here.write("job.py", READER)
    here.write("conf/base.json", "1")
    with pytest.raises(bpfkit.BpfkitError, match=r"code has changed \(conf/base.json;"):
        sweep(variables={"X": ["edit"]})
    assert here.sweep.rows() == []


def test_a_resume_notices_a_hidden_setting_and_takes_a_renewed_token(here, sweep, monkeypatch):
    def resume(token, model):
        return sweep(
            f"python job.py --api-key {token}", env={"HF_TOKEN": token, "MODEL": model}, variables={"X": [1]}
        )

    monkeypatch.setenv("XDG_STATE_HOME", str(here.folder / ".state"))
    assert resume("first-token", "small-one").rows == resume("second-token", "small-one").rows
    with pytest.raises(bpfkit.InputError, match="`env` has changed in a part that is stored as <hidden>"):
        resume("second-token", "large-one")
    (record,) = here.sweep.path.glob("*/run.json")
    assert json.loads(record.read_text())["job"]["env"] == {
        "HF_TOKEN": "<hidden>",
        "MODEL": "<hidden>",
        "X": "1",
    }
    stored = (here.sweep.path / "sweep.json").read_text()
    assert "small-one" not in stored and "-token" not in stored

    monkeypatch.setenv("XDG_STATE_HOME", str(here.folder / ".of-a-reader"))
    with pytest.raises(bpfkit.InputError, match="the key that compares its hidden settings"):
        resume("second-token", "small-one")


def test_a_failed_point_is_retried_and_recorded_and_the_sweep_goes_on(here):
    done = here.sweep("--var=MODE=crash,fine", check=False)
    crash, fine = here.sweep.rows()

    assert done.returncode == 1
    assert "| it broke" in done.stderr
    assert (crash["state"], crash["tries"], crash["valid"], fine["valid"]) == ("failed", "2", "false", "true")
    assert "exit code 1" in crash["reason"]
    assert "1 of 2 runs failed or was invalid" in (here.sweep.path / "report.html").read_text()


def test_a_run_is_stopped_at_its_time_limit_and_redo_tries_it_again(here, sweep):
    settings = {"args": {"ms": [1]}, "env": {"HOLD": here.write("hold", "")}, "retries": 0}
    (late,) = sweep(timeout="0.5s", **settings).rows
    assert (late["valid"], late["reason"]) == (False, "it was stopped at its time limit of 0.5 s")

    (here.folder / "hold").unlink()
    assert sweep(**settings).rows == [late]
    assert [(row["valid"], row["tries"]) for row in sweep(redo=True, **settings).rows] == [(True, 2)]


def test_ctrl_c_stops_the_job_and_a_second_copy_is_refused(here, sweep):
    hold = here.write("hold", "")
    with here.spawn(*here.sweep.words("--arg=ms=1", f"--env=HOLD={hold}")) as running:
        record = eventually(
            lambda: [r for r in here.sweep.path.glob("*/run.json") if '"out"' in r.read_text()]
        )[0]
        out = here.folder / json.loads(record.read_text())["hosts"][0]["out"]
        eventually((out / "held").exists)
        with pytest.raises(bpfkit.BpfkitError, match=f"already running .process {running.pid}"):
            sweep(args={"ms": [1]}, env={"HOLD": hold}, warmup=1)
        running.signal_group(signal.SIGINT)
        assert running.finish().returncode == 130

    assert not out.exists()
    assert here.sweep.rows() == []
    hold.unlink()
    (row,) = sweep(args={"ms": [1]}, env={"HOLD": hold}, warmup=1).rows
    assert (row["valid"], row["tries"]) == (True, 1)


def test_users_text_stays_text(here):
    text = "=1+1 <script>$\\frac{$ {{ x }}"
    found = here.sweep("--json", f"--arg=label={text},plain").json
    row = here.sweep.rows()[0]

    assert found["csv"] == str(here.sweep.path / "results.csv")
    assert (row["arg:label"], found["rows"][0]["arg:label"]) == (f"'{text}", text)
    assert repr(["--label", text]) in here.sweep.log(row, "localhost")
    assert "1 <script>" not in (here.sweep.path / "report.html").read_text()


def test_a_dry_run_lists_the_points_of_the_file_and_writes_nothing(here):
    here.write("bpfkit.yml", "sweep: {repeats: 2, args: {--ms: [1, 2]}, gpus: [1, 3]}")
    runs = here.sweep("--dry-run", "--json").json["runs"]
    assert len({json.dumps(run) for run in runs}) == 8
    assert {"gpus_per_host": 3, "arg:--ms": "2", "repeat": 2, "done": False} in runs
    assert not (here.folder / "runs").exists()


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"bandwidth": [1, None]}, "two hosts or more"),
        ({"num_hosts": [0]}, "--num-hosts: must be at least 1"),
        ({"cpus_per_gpu": [1]}, "only a container"),
        ({"gpu_clock": [900], "gpus": "none"}, "no GPU"),
    ],
)
def test_a_value_that_cannot_work_here_is_refused(here, sweep, settings, said):
    with pytest.raises(bpfkit.InputError, match=said):
        sweep(**settings)
    assert not here.sweep.path.exists()


@pytest.mark.parametrize(
    ("file", "text", "said"),
    [
        ("sweep.json", json.dumps({"format": journal.FORMAT + 1}), "newer bpfkit"),
        ("sweep.json", '{"format": 1, "ident', "is damaged"),
        ("results.csv", "mine", "is not a sweep"),
    ],
)
def test_a_folder_that_cannot_be_resumed_is_left_alone(here, sweep, file, text, said):
    here.write(f"runs/s/{file}", text)
    with pytest.raises(bpfkit.InputError, match=said):
        sweep(repeats=2)
    assert [path.read_text() for path in here.sweep.path.iterdir()] == [text]


def test_after_tasks_that_failed_fail_the_sweep(here, sweep):
    (row,) = sweep(args={"ms": [1]}, warmup=1).rows
    file = here.sweep.path / row["run"] / "run.json"
    record = json.loads(file.read_text())
    record["result"]["after_tasks_failed"] = True
    file.write_text(json.dumps(record))
    done = here.sweep("--arg=ms=1", check=False)
    assert (done.returncode, "`after:` tasks failed for 1 of 1" in done.stderr) == (1, True)
