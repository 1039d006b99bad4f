"""Jobs that hang, end untidily or meet a fault of their host. What was measured is kept."""

import pytest

from tests.harness import SLEEP, Workspace, eventually, write_training_script

DDP = """
    import os, time, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def read_the_next_shard():
        time.sleep(600)

    for step in range({steps}):
        {before}
        model(torch.randn(8, 4)).sum().backward()
        if {updates}:
            optimizer.step()
    {after}
"""
TWO_HERE = ("--nproc=2", "--gpus=none", "--warmup=1")


def write_ddp(project, steps=40, before="pass", updates="True", after="pass"):
    script = DDP.format(steps=steps, before=before, updates=updates, after=after)
    write_training_script(project.folder / "job.py", script)


def warnings_of(result):
    return " ".join(check["detail"] for check in result["checks"] if check["state"] == "warning")


def test_a_hung_rank_is_named_with_its_function(on_lab):
    write_ddp(on_lab, before="if (rank, step) == (1, 7): read_the_next_shard()")
    with on_lab.spawn("run", "--steps=10", "--", "python", "job.py") as running:
        eventually(lambda: on_lab("status", "--json", check=False).json.get("hang"), timeout=120, interval=4)
        shown = on_lab("status").stdout
        eventually(lambda: "may hang" in running.stderr.readline())
        on_lab("stop", "--now")
    assert "rank 1 on node2: no step since step 7" in shown
    assert "in read_the_next_shard (job.py:" in shown
    assert "rank 0, after step 7:" in shown and "backward (torch/" in shown


def test_a_run_that_hung_until_its_time_limit_says_where(here):
    loop = "import time, bpfkit\ndef wait_for_data(): time.sleep(600)\n"
    here.write("job.py", loop + "for step in bpfkit.steps(range(9)): step == 3 and wait_for_data()")
    done = here("run", "--gpus=none", "--timeout=6s", "--json", "--", "python", "job.py", check=False)
    limit, hang, *_ = done.json["reasons"]
    assert (done.returncode, limit) == (143, "it was stopped at its time limit of 6 s")
    assert "no step since step 3" in hang and "in wait_for_data (job.py:2)" in hang


@pytest.mark.parametrize("place", ["here", "on_lab"])
def test_steps_ends_a_job_whose_ranks_count_differently(request, place):
    project = request.getfixturevalue(place)
    write_ddp(project, updates="(rank, step) != (1, 3)")
    flags = TWO_HERE if place == "here" else ()
    result = project("run", *flags, "--steps=10", "--json", "--", "python", "job.py", timeout=120).json
    assert (result["state"], result["valid"], result["failure"]) == ("finished", True, None)
    assert [rank["steps"] for rank in result["ranks"]] == [10, 9]
    assert "rank 1 had taken fewer steps" in warnings_of(result)


@pytest.mark.parametrize("launcher", ["python", "torchrun"])
def test_a_crash_in_teardown_keeps_the_measurement(here, launcher):
    crash_last = "import atexit, os, time; atexit.register(lambda: (time.sleep(1), os.abort()))\n"
    write_ddp(here, steps=8)
    here.write("job.py", crash_last + (here.folder / "job.py").read_text())
    result = here("run", *TWO_HERE, "--json", "--", launcher, "job.py").json
    assert (result["state"], result["valid"], result["measured_steps"]) == ("finished", True, 7)
    assert "crashed after the last step" in warnings_of(result)


@pytest.mark.parametrize("end", ["os.abort()", "raise SystemExit(3)", "1 / 0"])
def test_a_failure_of_the_script_itself_is_no_teardown(here, end):
    here.write("job.py", f"import os, bpfkit\nfor _ in bpfkit.steps(range(9)): pass\n{end}")
    assert (
        here("run", "--gpus=none", "--json", "--", "python", "job.py", check=False).json["state"] == "failed"
    )


def test_a_restart_of_docker_is_named_as_the_cause_and_leaves_nothing(tmp_path, make_lab):
    project = Workspace(tmp_path, make_lab())
    write_ddp(project, steps=10**6, before="time.sleep(0.02)")
    with project.spawn("run", "--json", "--", "python", "job.py") as running:
        eventually(lambda: any(project.lab.path("node2", "/var/tmp").glob("*/runs/*/*/out/*.steps.jsonl")))
        restart = """kill $(cat /run/docker.pid); until [ -e /run/docker.ended ]; do sleep 0.1; done
            setsid --fork dockerd >/dev/null 2>&1 </dev/null"""
        project.lab.run("node2", restart)
        result = running.finish().json
    assert result["reasons"] == ["a SIGTERM that was not bpfkit's ended the job on node2"]
    project("clean")
    assert project.hosts.containers("node2") == []
    project.lab.down()


@pytest.mark.parametrize("runtime", ["process", "docker"])
def test_secrets_leave_the_hosts_when_the_job_ends(on_lab, runtime):
    on_lab("start", f"--runtime={runtime}", "-e", "HF_TOKEN=hf_sesame", *SLEEP, "--api-key=sk-sesame")
    on_lab("stop", "--now")
    assert on_lab.hosts.everywhere("grep -rl sesame /var/tmp/bpfkit-0/runs; true") == ["", ""]
