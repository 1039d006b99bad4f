"""Events and restarts through the command line, on Docker hosts and on emulated ones."""

import json
import os
import signal

import psutil
import pytest

from bpfkit.remote.emulation import requirements
from tests.harness import eventually
from tests.harness.emulation import rootless_project
from tests.harness.failing import SAVING_JOB

needs_emulation = pytest.mark.skipif(bool(_why := requirements.why_unavailable()), reason=str(_why))


def test_a_job_in_containers_resumes_from_rank_0s_checkpoint(on_lab):
    on_lab.write("job.py", SAVING_JOB)
    flags = ["--event=step 25 kill node2", "--restart=job", "--checkpoint-every=10"]

    done = on_lab("run", *flags, "--", "python", "job.py")

    result = on_lab.record()["result"]
    assert (result["reasons"], result["restarts"]) == ([], 1)
    assert 0 < result["repeated_steps"] <= 5
    assert "the sum is 780" in on_lab.collected("node2", "rank1.log")
    for news in (" s: kill node2\n", " s: the job starts again\n"):
        assert (done.stdout + done.stderr).count(news) == 1


def test_a_pause_ends_without_the_controller(on_lab):
    on_lab.write("job.py", SAVING_JOB.replace("600", "0"))
    with on_lab.spawn(
        "run", "--runtime=process", "--event=step 5 pause node2 for 5s", "--", "python", "job.py"
    ) as run:
        eventually(
            lambda: any(on_lab.folder.glob("runs/*/run.json")) and "out" in on_lab.record()["hosts"][1]
        )
        timeline = on_lab.out("node2") / "timeline.jsonl"
        eventually(lambda: timeline.exists() and "began" in timeline.read_text())
        run.kill()

    eventually(lambda: all((on_lab.out(host) / "exit.json").exists() for host in ("node1", "node2")))
    assert json.loads((on_lab.out("node2") / "exit.json").read_text())["reason"] == "finished"
    assert not on_lab.hosts.processes("job.p[y]", "node2")
    on_lab("collect")
    assert on_lab.record()["result"]["events"][0]["ended_s"] >= 5


def test_a_launcher_that_is_killed_in_a_pause_leaves_no_stopped_process(here):
    here.write("job.py", SAVING_JOB)
    here("start", "--gpus=none", "--event=step 5 pause localhost for 1h", "--", "python", "job.py")
    [host] = eventually(
        lambda: [one for one in json.loads(here("status", "--json").stdout)["hosts"] if one.get("news")]
    )
    assert [rank["quiet_s"] for rank in host["progress"]] == [0]
    with open(f"{here.record()['hosts'][0]['out']}/rank0.info.json") as info:
        rank = psutil.Process(json.load(info)["pid"])
    assert rank.status() == psutil.STATUS_STOPPED

    os.kill(rank.ppid(), signal.SIGKILL)

    eventually(lambda: not rank.is_running() or rank.status() == psutil.STATUS_ZOMBIE)
    here("collect", check=False)


@needs_emulation
@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--restart=job", "--profile=torch"], "--profile cannot go with --restart job"),
        (["--restart=host", "--launch=byteps"], "use --restart job"),
    ],
)
def test_what_cannot_be_restarted_is_refused_beforehand(flags, reason):
    with rootless_project() as project:
        refused = project("run", "--emulate=2", "--gpus=none", *flags, "--", "touch", "ran", check=False)

        assert refused.returncode
        assert reason in refused.stderr
        assert not list(project.folder.rglob("ran"))
