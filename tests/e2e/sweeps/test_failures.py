"""Sweeps over failures, with real kills on emulated hosts."""

import json

from tests.harness.emulation import rootless_project

JOB = """
    import itertools, time
    import bpfkit

    for step in bpfkit.steps(itertools.count(1)):
        time.sleep(0.02)
        bpfkit.log(step=step, loss=1 / step)
"""
FLAGS = ["--emulate", 2, "--steps", 30, "--separate-groups"]


def job_of(project, sweep, row):
    return json.loads((project.folder / "runs" / sweep / row["run"] / "run.json").read_text())["job"]


def test_every_policy_meets_the_same_failures_and_a_reviewer_does_too():
    axes = ["--restart", "job,never", "--fail-every", "1d", "--fail-seed", 5, "--repeats", 2]
    command = ["sweep", "--name", "s", *axes, *FLAGS, "--event", "step 10 kill node2", "--json"]
    with rootless_project() as project:
        project.write("job.py", JOB)
        report = project(*command, "--", "python", "job.py").json
        rows = report["rows"]
        assert [job_of(project, "s", row)["fail_seed"] for row in rows] == [5, 6, 5, 6]
        assert [(row["given_up"], row["tries"]) for row in rows] == 2 * [(False, 1)] + 2 * [(True, 1)]
        restarted, given_up = report["points"]
        assert 0 < restarted["goodput"] < 1
        assert (given_up["goodput"], given_up["mean_step_ms"], given_up["given_up_runs"]) == (None, None, 2)
        assert "job restart is highest in goodput." in report["verdict"]
        resumed = project(*command, "--dry-run", "--", "python", "job.py").json
        assert [run["done"] for run in resumed["runs"]] == [True] * 4

        told = project("report", f"runs/s/{rows[0]['run']}")
        assert "What happened: kill node2 at " in told.stdout
        assert (project.folder / "runs/s" / rows[0]["run"] / "figures/timeline.pdf").exists()

        project("export", "s", "artifact")
        fewer = ["--restart", "job", "--repeats", 1]
        (row,) = project("sweep", "--from", "artifact", "--emulate", 2, *fewer, "--json").json["rows"]
        again, original = job_of(project, "s-again", row), job_of(project, "s", rows[0])
        assert row["restarts"] == 1
        for key in ("events", "fail_every_s", "fail_seed", "restart"):
            assert again[key] == original[key]


def test_a_point_whose_events_cannot_happen_is_refused_before_any_run():
    with rootless_project() as project:
        flags = [*FLAGS, "--num-hosts", "1,2", "--event", "1s pause node2 for 1s"]
        refused = project("sweep", *flags, "--", "true", check=False)
        assert refused.returncode == 2
        assert "at 1 host: " in refused.stderr
        assert "node2" in refused.stderr
        assert not list(project.folder.glob("runs/*/*/run.json"))


def test_a_trace_is_an_axis_and_its_rates_travel_in_the_artifact():
    with rootless_project() as project:
        project.write("job.py", JOB)
        project.write("wan.csv", "time,rate\n0,100mbit\n0.5,50mbit\n")
        flags = ["--name", "s", "--emulate", 2, "--steps", 60, "--separate-groups", "--spare-port", 29510]
        report = project(
            "sweep", *flags, "--bandwidth-trace", "wan.csv,none", "--json", "--", "python", "job.py"
        ).json
        assert [(row["bandwidth_trace"], row["valid"]) for row in report["rows"]] == [
            ("wan.csv", True),
            (None, True),
        ]
        assert "followed the rates recorded in wan.csv, in the runs that had a trace" in report["methods"]
        assert "TCP traffic on port 29510 was exempt" in report["methods"]
        (project.folder / "wan.csv").unlink()
        project("export", "s", "artifact")
        again = project(
            "sweep", "--from", "artifact", "--emulate", 2, "--bandwidth-trace", "wan.csv", "--json"
        )
        (row,) = again.json["rows"]
        assert job_of(project, "s-again", row)["bandwidth_trace"]["parts"] == [[0, 1e8], [0.5, 5e7]]
