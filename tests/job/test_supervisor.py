"""Real launchers, with jobs that need no framework."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from bpfkit.job.launcher.children import LiveProcess, descendant_groups, read_proc, read_ps
from tests.harness import OLDEST_PYTHON

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

SLEEPER = "import os, time; print('ready', os.getpid()); time.sleep(600)"
STUBBORN = """
    import os, signal, time
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda number, _: os.write(1, f"got {signal.Signals(number).name}\\n".encode()))
    print("ready", os.getpid())
    time.sleep(600)
"""


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def test_ranks_get_their_place_and_their_arguments_as_typed(start):
    words = ["a b", "it's", '"q"', "$HOME", '{"a": [1]}', "{{ 1+1 }}", "{out}", "x\ny", "", "é", "\udcff"]
    script = """
        import json, os, sys, bpfkit
        print(json.dumps([sys.argv[1:], dict(os.environ), os.getpgrp() == os.getpid(), bpfkit.__file__]))
    """
    env = {"SLURM_JOB_ID": "7", "LC_ALL": "C"}
    hosts = start(script, nproc=(1, 2), command=["python", "train.py", *words], env=env)

    for rank, (index, local_rank) in enumerate([(0, 0), (1, 0), (1, 1)]):
        argv, env, leads_its_group, package = json.loads(hosts[index].ends().text(f"rank{rank}.log"))
        assert argv == words
        assert (env["RANK"], env["LOCAL_RANK"], env["WORLD_SIZE"]) == (str(rank), str(local_rank), "3")
        assert "SLURM_JOB_ID" not in env
        assert leads_its_group
        assert package.startswith(env["PYTHONPATH"].split(":")[0])
        assert json.loads((hosts[index].control / "groups.json").read_text()) == []


def test_the_images_own_sitecustomize_still_runs(start, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("MARK = 'theirs'")
    host = start(
        "import sys; print(sys.modules['sitecustomize'].MARK)", env={"PYTHONPATH": f"{tmp_path}/site"}
    )
    assert host.ends().text("rank0.log") == "theirs\n"


def test_a_failure_is_told_at_once_and_the_rest_is_stopped_politely_then_by_force(start):
    script = """
    import os, sys, time, pathlib
    out = pathlib.Path(os.environ["BPFKIT_OUT"])
    if os.environ["RANK"] == "1":
        while "ready" not in (out / "rank0.log").read_text():
            time.sleep(0.01)
        (out / "nccl.1.log").write_text("h:1 NCCL INFO fine\\nh:1 NCCL WARN No space left\\n")
        sys.exit(3)
    """
    host = start(script + STUBBORN, nproc=(2,))
    host.wait_for("rank0.log", "got SIGTERM")
    failure = host.json("failure.json")
    assert (failure["rank"], failure["exit_code"], failure["log"]) == (1, 3, "rank1.log")
    assert host.text("rank1.log") == "h:1 NCCL WARN No space left\n"
    assert not (host.out / "exit.json").exists()

    host.close()
    host.ends(3, "failed")
    assert not alive(host.text("rank0.log").split()[1])


@pytest.mark.parametrize(
    ("command", "code", "line"),
    [
        (["no-such-program"], 127, "no-such-program: command not found"),
        (["./train.py"], 126, "./train.py: cannot be run: Permission denied"),
        (["sh", "-c", "kill -9 $$"], 137, "rank0 was ended by SIGKILL"),
    ],
)
def test_a_command_that_cannot_speak_for_itself_is_explained(start, command, code, line):
    host = start("pass", command=command).ends(code, "failed")
    assert line in host.text(host.json("failure.json")["log"])


def test_a_bad_plan_fails_before_anything_starts(start):
    host = start(SLEEPER, profiler={"hook": "trch"}).ends(2, "failed")
    assert "'trch'; choose one of torch" in host.text(host.json("failure.json")["log"])
    assert not (host.out / "rank0.log").exists()


def test_an_unknown_format_is_refused(start):
    host = start(SLEEPER, format=2)
    assert host.process.wait() == 2
    assert "format 2" in host.text("launcher.log")


def test_sigint_is_passed_on_and_the_launcher_waits(start):
    host = start(STUBBORN, stop_grace_s=0.3)
    host.wait_for("rank0.log", "ready")
    pid = int(host.text("rank0.log").split()[1])
    host.wait_for("../control/groups.json", str(pid))
    host.process.send_signal(signal.SIGINT)
    host.wait_for("rank0.log", "got SIGINT")
    time.sleep(0.6)
    assert alive(pid)

    host.process.send_signal(signal.SIGTERM)
    host.ends(130, "stopped")
    assert not alive(pid)


def test_the_grace_is_cut_short_on_request_and_not_by_a_repeated_sigterm(start):
    host = start(STUBBORN, stop_grace_s=3600)
    host.wait_for("rank0.log", "ready")
    host.process.send_signal(signal.SIGTERM)
    host.wait_for("rank0.log", "got SIGTERM")
    host.process.send_signal(signal.SIGTERM)
    time.sleep(1.5)
    assert host.process.poll() is None

    (host.control / "hurry").touch()
    host.process.send_signal(signal.SIGTERM)
    host.ends(143, "stopped")


@linux_only
def test_a_daemon_that_left_its_group_and_its_parent_ends_with_the_job(start):
    script = """
        import signal, subprocess
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        print(subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
    """
    host = start(script, stop_grace_s=0.2).ends()
    assert not alive(int(host.text("rank0.log")))


def test_a_start_that_is_never_confirmed_is_stopped(start):
    start(SLEEPER, confirmed=False, confirm_within_s=0.3).ends(143, "unconfirmed")


def test_a_job_runs_only_while_its_lease_is_renewed(start, tmp_path):
    host = start(SLEEPER, confirm_within_s=0, lease={"seconds": 600, "checkpoint_dir": f"{tmp_path}/saved"})
    (host.control / "lease").touch()
    host.wait_for("rank0.log", "ready")
    time.sleep(0.5)
    assert host.process.poll() is None
    os.utime(host.control / "lease", (time.time() - 601,) * 2)
    host.ends(143, "lease_lapsed")


def test_manual_starts_nothing_and_gives_commands_that_work(start, tmp_path):
    script = "import bpfkit\nfor _ in bpfkit.steps(range(3)): pass"
    host = start(script, nproc=(2,), manual=True, command=[sys.executable, "train.py"], env={"TOKEN": "x"})
    host.wait_for("manual.json")
    _, second = host.json("manual.json")["ranks"]
    assert "TOKEN" not in second["env"]
    subprocess.run(second["command"], env=second["env"], cwd=tmp_path, check=True)
    assert len(host.steps("rank1")) == 3
    assert not list(host.out.glob("rank*.log"))
    host.process.send_signal(signal.SIGINT)
    host.ends(130, "stopped")


@linux_only
def test_ranks_are_bound_to_those_of_their_cores_that_are_allowed(start):
    allowed = sorted(os.sched_getaffinity(0))
    script = "import os; print(sorted(os.sched_getaffinity(0)))"
    host = start(script, nproc=(3,), numa_cpus=[[allowed[-1], 9999], None, [9999]]).ends()
    assert [json.loads(host.text(f"rank{rank}.log")) for rank in range(3)] == [allowed[-1:], allowed, allowed]


def test_the_background_command_runs_at_low_priority_for_as_long_as_the_job(start):
    background = """
import itertools, os, time, bpfkit
print(os.getpid(), os.nice(0), os.environ["CUDA_MPS_CLIENT_PRIORITY"])
for _ in bpfkit.steps(itertools.count(), samples=7):
    time.sleep(0.01)
"""
    script = """
        import os, pathlib, time
        steps = pathlib.Path(os.environ["BPFKIT_OUT"], "background0.steps.jsonl")
        while not steps.exists() or steps.read_text().count("\\n") < 4:
            time.sleep(0.05)
    """
    host = start(script, background=["python", "-c", background], steps=2).ends()
    pid, nice, priority = host.text("background0.log").split()
    assert (nice, priority) == ("19", "1")
    assert host.steps("background0")[3]["samples"] == 7
    assert not alive(pid)


def test_a_background_command_that_fails_fails_the_job(start):
    host = start(SLEEPER, background=["sh", "-c", "exit 4"]).ends(4, "failed")
    assert (host.json("failure.json")["rank"], host.json("failure.json")["log"]) == (None, "background0.log")


def test_descendants_are_found_through_parents_and_known_groups():
    table = [
        LiveProcess(2, 1, 2),
        LiveProcess(10, 2, 10),
        LiveProcess(11, 10, 11),
        LiveProcess(21, 1, 20),
        LiveProcess(22, 21, 22),
        LiveProcess(30, 1, 30),
    ]
    assert descendant_groups(table, root=2, known={20, 99}) == {10, 11, 20, 22}


@linux_only
def test_proc_and_ps_agree():
    me = os.getpid(), os.getppid(), os.getpgrp()
    assert me in [row[:3] for row in read_proc()]
    assert me in [row[:3] for row in read_ps()]


def test_every_module_loads_with_the_standard_library_alone(start, library):
    modules = [path.relative_to(library).with_suffix("") for path in library.rglob("*.py")]
    names = [".".join(module.parts) for module in modules if module.name not in ("__init__", "torch_models")]
    script = f"import bpfkit, {', '.join(names)}\nfor _ in bpfkit.steps(range(9)): pass"
    assert len(start(script, command=[OLDEST_PYTHON, "-S", "train.py"], steps=4).ends().steps("rank0")) == 4


def test_a_script_that_lingers_after_its_steps_is_ended_as_a_success(start):
    script = """
        import time, bpfkit
        try:
            for _ in bpfkit.steps(range(100)):
                pass
        finally:
            time.sleep(600)
    """
    assert len(start(script, steps=5, stop_grace_s=0.5).ends(0, "finished").steps("rank0")) == 5
