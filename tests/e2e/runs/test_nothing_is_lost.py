"""Results and files survive what users, hosts and links do to a run."""

import csv
import json
import shutil

import pytest

from tests.harness import SLEEP, Workspace, eventually

STEPS = ("--", "python", "-c", "import bpfkit\nfor _ in bpfkit.steps(range(9)): pass")


@pytest.fixture(scope="module")
def plain_lab(make_lab):
    return make_lab(docker=False)


@pytest.fixture
def project(tmp_path, plain_lab):
    return Workspace(tmp_path, plain_lab)


def rows(project):
    table = project.folder / "runs/results.csv"
    return list(csv.DictReader(table.read_text().splitlines())) if table.exists() else []


def test_clean_keeps_what_a_job_saved_beside_its_code_and_heeds_limit(project):
    project.write("train.sh", "sleep 0.1; mkdir ckpt; echo weights > ckpt/model.pt; mkdir $BPFKIT_OUT/a.log")
    assert "ckpt/model.pt outside $BPFKIT_OUT" in project("run", "--", "sh", "train.sh").stderr
    project("logs")
    assert "ckpt/model.pt would be lost" in project("clean", check=False).stderr
    project("clean", "--force", "--limit", "node1")
    assert [project.out(host).exists() for host in ("node1", "node2")] == [False, True]
    assert project("stop", "--limit", "node1", check=False).returncode == 2


def test_a_host_that_restarts_fails_the_run(project):
    project("start", *SLEEP)
    project.await_logs("up", 2)
    started = project.out("node2").parent / "started.json"
    pids = [json.loads(started.read_text())[who]["pid"] for who in ("monitor", "process")]
    groups = json.loads((started.parent / "control/groups.json").read_text())
    project.lab.run("node2", f"kill -KILL {' '.join(map(str, pids + groups))}")
    done = project("wait", check=False)
    assert done.returncode == 137
    assert "failed on node2" in done.stderr
    assert "the host restarted" in done.stderr
    assert [row["valid"] for row in rows(project)] == ["false"]


def test_a_view_of_some_hosts_is_never_final_and_never_replaces_the_whole(project):
    project("start", "--batch-size", "4", *STEPS)
    eventually(lambda: all(host["state"] == "exited" for host in project("status", "--json").json["hosts"]))
    project.playbook("collect", "--limit", "node1")
    assert (project.record()["result"]["state"], project.record()["result"]["global_batch_size"]) == (
        "unknown",
        None,
    )

    project("collect")
    whole = project.record()
    assert [(row["state"], row["global_batch_size"]) for row in rows(project)] == [("finished", "8")]
    project.playbook("collect", "--limit", "node1", "-e", "traces_exclude=*.pt")
    assert project.record() == whole


def test_a_renamed_run_is_not_taken_for_the_latest(here):
    first = here("run", "--json", "--", "true").json["run"]
    (here.folder / "runs" / first).rename(here.folder / "runs/baseline")
    second = here("run", "--json", "--", "true").json["run"]
    assert here("status", "--json").json["run"] == second
    assert here("status", "baseline", "--json").json["run"] == first


def test_failing_after_tasks_do_not_cost_the_results(project):
    project.write("after.yml", "- name: Upload\n  ansible.builtin.command: 'false'\n  tags: [always]\n")
    project.write("bpfkit.yml", "after: after.yml\n")
    done = project("run", "--", "echo", "kept", check=False)
    assert (done.returncode, "the task 'Upload' failed" in done.stderr) == (1, True)
    assert (project.collected("node2", "rank1.log"), len(rows(project))) == ("kept\n", 1)


def test_an_edited_local_package_is_installed_again(project):
    project.write(
        "bpfkit.yml", """install: {shell: ['cp -r ./pkg "$(dirname "$(command -v pip)")/../site/"']}"""
    )
    for version in "12":
        project.write("pkg/__init__.py", f"print({version})")
        done = project("run", "--install", "--", "python", "-P", "-c", "import pkg")
        assert done.stdout.startswith(f"{version}\n")


@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="this machine may have a GPU")
def test_gpus_that_were_asked_for_are_never_replaced_by_the_cpu(project):
    project.write(
        "hosts.yml",
        project.lab.inventory.read_text() + "    ansible_python_interpreter: /usr/bin/env python3\n",
    )
    done = project("start", "-i", "hosts.yml", "--gpus", "all", *SLEEP, check=False)
    assert (done.returncode, "asks for GPUs, but this host has no GPU" in done.stderr) == (2, True)
