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
