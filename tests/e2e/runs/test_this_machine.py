"""With no inventory: no SSH, no Docker and no root."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import bpfkit
from tests.harness import eventually

STUBBORN = """
    import os, signal, subprocess, sys, time
    out, rank = os.environ["BPFKIT_OUT"], os.environ["RANK"]
    def note(number, frame):
        open(f"{sys.argv[1]}/{rank}.{signal.Signals(number).name}", "w").close()
    signal.signal(signal.SIGINT, note)
    signal.signal(signal.SIGTERM, note)
    child = subprocess.Popen(["sh", "-c", "trap '' INT TERM; sleep 600"])
    with open(f"{sys.argv[1]}/{rank}.pids", "w") as pids:
        print(os.getpid(), child.pid, file=pids)
    while True:
        time.sleep(1)
"""


def is_alive(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and " Z " not in stat.read_text()


def test_four_ranks_run_in_the_current_folder_without_ssh_docker_or_sudo(here):
    for tool in ("ssh", "docker", "sudo"):
        here.write(f"bin/{tool}", f"#!/bin/sh\ntouch {here.folder}/used-{tool}\n").chmod(0o755)
    here.env["PATH"] = f"{here.folder}/bin:{os.environ['PATH']}"
    here.write(
        "train.py",
        """
        import os, time, bpfkit
        open(f"was-here-{os.environ['RANK']}", "w").close()
        for _ in bpfkit.steps(range(10**6)):
            time.sleep(0.02 if os.environ["RANK"] == "2" else 0)
        """,
    )
    result = here(
        "run", "--nproc", "4", "--steps", "9", "--batch-size", "8", "--json", "--", "python", "train.py"
    ).json

    assert sorted(path.name for path in here.folder.glob("[wu]*-*")) == [
        f"was-here-{rank}" for rank in range(4)
    ]
    assert (result["steps"], result["measured_steps"], result["global_batch_size"]) == (9, 4, 32)
    assert result["step_ms"] >= 20
    assert result["valid"]


def test_ctrl_c_interrupts_and_a_second_one_kills_whole_groups(here):
    here.write("job.py", STUBBORN)
    with here.spawn("run", "--nproc", "2", "--", "python", "job.py", here.folder) as run:
        eventually(lambda: sum(bool(file.read_text()) for file in here.folder.glob("*.pids")) == 2)
        eventually(lambda: Path(here.record()["hosts"][0].get("out", "/"), "../control/confirmed").exists())
        pids = [pid for file in here.folder.glob("*.pids") for pid in file.read_text().split()]
        assert "started run" in next(line for line in run.stderr if line != "starting\n")
        run.signal_group()
        eventually(lambda: len(list(here.folder.glob("*.SIGINT"))) == 2)
        assert all(map(is_alive, pids))
        assert not list(here.folder.glob("*.SIGTERM"))
        run.signal_group()
        assert run.finish().returncode == 130

    assert len(list(here.folder.glob("*.SIGTERM"))) == 2
    assert not any(map(is_alive, pids))
    assert here.record()["result"]["state"] == "stopped"


def test_a_command_that_does_not_exist_is_named(here):
    done = here("run", "--", "no-such-program", check=False)
    assert done.returncode == 127
    assert "no-such-program" in done.stderr


@pytest.mark.parametrize("command", [["tc", "add", "1"], ["run", "--bandwidth", "1"], ["net", "check"]])
def test_network_limits_are_refused(here, command):
    done = here(*command, check=False)
    assert done.returncode == 2
    assert "two " in done.stderr


def test_the_python_api_runs_a_job_and_leaves_ctrl_c_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("BPFKIT_INVENTORY", raising=False)
    handler = signal.getsignal(signal.SIGINT)
    run = bpfkit.run([sys.executable, "-c", "import bpfkit\nfor _ in bpfkit.steps(range(9)): pass"], nproc=2)
    assert (run.exit_code, run.valid, run.result["steps"]) == (0, True, 9)
    assert json.loads((run.path / "run.json").read_text())["result"]["step_ms"] == run.step_ms
    assert signal.getsignal(signal.SIGINT) is handler
    assert bpfkit.analyze(run).to_dict()["run"] == run.id
    assert {"run", "sweep", "analyze", "steps"} <= set(dir(bpfkit))
    with pytest.raises(bpfkit.InputError, match="nproc"):
        bpfkit.run(nprocs=2)


@pytest.mark.lab
def test_a_user_who_is_not_root_runs_a_job(make_lab):
    lab = make_lab(1, docker=False, user="ada", sudo="none", share=[Path(bpfkit.__file__).parent.parent])
    command = (
        f"{sys.executable} -m bpfkit run --json --nproc 2 -- id -un && cat runs/*/hosts/localhost/rank1.log"
    )
    done = subprocess.run(["ssh", "-F", lab.ssh_config, "node1", command], capture_output=True, text=True)
    assert done.stdout.endswith("}\nada\n"), done.stderr


def test_status_says_where_a_cleaned_run_is(here):
    run = here("run", "--json", "--", "true").json["run"]
    assert "cleaned" not in here("status").stderr
    here("clean")
    assert f"was cleaned from the hosts. Its files are in runs/{run}\n" in here("status").stderr


def test_the_summary_says_that_steps_are_not_alike(here):
    here.write(
        "local_sgd.py",
        """
        import time, bpfkit
        for step in bpfkit.steps(range(1, 1000), samples=32):
            time.sleep(0.3 if step % 4 == 0 else 0.001)
        """,
    )
    assert "not alike" in here("run", "--steps", "13", "--", "python", "local_sgd.py").stdout
    result = here.record()["result"]
    assert result["mean_step_ms"] >= 75 > result["step_ms"]
    assert result["samples_per_s"] <= 32 / 0.075
