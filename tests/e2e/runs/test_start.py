"""A start happens on all hosts or on none, with the code, the image and the user's tasks in place."""

import json
import subprocess
from pathlib import Path

from tests.harness import SLEEP, eventually


def assert_nothing_started(on_lab):
    assert on_lab.hosts.containers("node1") == on_lab.hosts.containers("node2") == []
    assert not list(on_lab.folder.glob("runs/*/run.json"))


def test_a_mount_missing_on_one_host_changes_nothing(on_lab):
    on_lab.lab.run("node1", "mkdir -p /tmp/only-here")
    done = on_lab("start", "--mount", "/tmp/only-here", *SLEEP, check=False)
    assert done.returncode == 2
    assert done.stderr.startswith("error: node2: the mount /tmp/only-here does not exist")
    assert_nothing_started(on_lab)


def test_an_image_that_cannot_be_had_changes_nothing(on_lab):
    done = on_lab("start", "--image", "127.0.0.1:1/absent", *SLEEP, check=False)
    assert done.returncode == 2
    assert "node1, node2: the image 127.0.0.1:1/absent is not here and could not be pulled" in done.stderr
    assert_nothing_started(on_lab)


def test_a_start_that_fails_on_one_host_is_taken_back_on_the_other(on_lab):
    # A folder cannot be mounted over a file, which only Docker finds out.
    on_lab.lab.run("node1", "cp /etc/hosts /tmp/differs")
    on_lab.lab.run("node2", "mkdir -p /tmp/differs")
    done = on_lab("start", "--bandwidth", "1", "--mount", "/tmp/differs:/etc/hostname", *SLEEP, check=False)
    assert done.returncode == 1
    assert "error: node2: docker:" in done.stderr
    assert_nothing_started(on_lab)
    assert "htb" not in on_lab.lab.run("node1", "tc qdisc").stdout


def test_a_missing_image_is_pulled(on_lab):
    name = "127.0.0.1:5000/pulled"
    for host in ("node1", "node2"):
        on_lab.lab.path(host, "/tmp/registry.py").write_text(
            Path(__file__).with_name("registry.py").read_text()
        )
        on_lab.lab.run(host, f"python3 /tmp/registry.py {on_lab.lab.image}")
    done = on_lab("run", "--image", name, "--", "sh", "-c", "echo $PULLED")
    assert f"pulling {name} on node1, node2" in done.stderr
    assert on_lab.collected("node2", "rank1.log") == "yes\n"
    assert on_lab.record()["hosts"][0]["image"]["digest"].startswith(f"{name}@sha256:")


def test_a_port_in_use_is_refused_and_a_dry_run_starts_nothing(on_lab):
    done = on_lab("start", "--port", "22", *SLEEP, check=False)
    assert (done.returncode, "port 22 is in use on node1" in done.stderr) == (2, True)
    rehearsed = on_lab("start", "--dry-run", "--bandwidth", "2", *SLEEP).stdout
    assert "docker run --detach" in rehearsed
    assert "rate 2000000000bit" in rehearsed
    assert_nothing_started(on_lab)
    assert "htb" not in on_lab.lab.run("node1", "tc qdisc").stdout


def test_only_changed_code_travels_and_a_running_job_keeps_its_copy(on_lab):
    on_lab.write("bpfkit.yml", "workdir: .\n")
    on_lab.write(".gitignore", "*.ckpt\nruns/\n")
    on_lab.write("big.ckpt", "weights")
    on_lab.write("pkg/version.txt", f"first {on_lab.folder}")
    on_lab.write(
        "job.sh",
        """
        until [ -e "$BPFKIT_OUT/go" ] || [ "$1" = now ]; do sleep 0.1; done
        ls; cat pkg/version.txt
        """,
    )
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "code"]):
        subprocess.run([*git, *arguments], cwd=on_lab.folder, check=True)
    first = on_lab("start", "--json", "--", "sh", "job.sh").json["run"]
    clean, outs = on_lab.record()["code"], [on_lab.out("node1"), on_lab.out("node2")]

    on_lab.write("pkg/version.txt", f"second {on_lab.folder}")
    second = on_lab("run", "--", "sh", "job.sh", "now")
    assert "sending 1 changed file " in second.stderr
    assert second.stdout.startswith("bpfkit.yml\njob.sh\npkg\nsecond")
    dirty = on_lab.record()["code"]
    assert (len(clean["commit"]), clean["dirty"], dirty["commit"], dirty["dirty"]) == (
        40,
        False,
        clean["commit"],
        True,
    )

    for out in outs:
        (out / "go").touch()
    on_lab("wait", first)
    assert "first" in on_lab("logs", first, "--rank", "1").stdout


def test_the_users_tasks_run_around_the_job_with_their_group_variables(on_lab):
    on_lab.write("inventory/hosts.yml", on_lab.lab.inventory.read_text())
    on_lab.write("inventory/group_vars/all.yml", "scratch: /tmp/made-before\n")
    on_lab.write(
        "before.yml",
        "- ansible.builtin.shell: mkdir {{ scratch }} && echo {{ job_run }} > {{ scratch }}/run\n",
    )
    on_lab.write("after.yml", "- ansible.builtin.command: mv {{ scratch }} /tmp/moved-after\n")
    on_lab.write("bpfkit.yml", "before: before.yml\nafter: after.yml\nmounts: [/tmp/made-before]\n")

    run = on_lab("run", "-i", "inventory", "--json", "--", "cat", "/tmp/made-before/run").json["run"]
    assert on_lab.collected("node2", "rank1.log") == f"{run}\n"
    assert on_lab.lab.path("node2", "/tmp/moved-after/run").exists()

    on_lab.write("before.yml", "- name: Mount the data\n  ansible.builtin.command: 'false'\n")
    done = on_lab("run", "-i", "inventory", *SLEEP, check=False)
    assert done.returncode == 1
    assert "the task 'Mount the data' failed" in done.stderr


def test_a_job_whose_start_is_never_confirmed_ends_itself(on_lab):
    on_lab.write("hosts.yml", on_lab.lab.inventory.read_text() + "    bpfkit_grace_s: 8\n")
    on_lab.playbook(
        "start", "-i", "hosts.yml", "--skip-tags", "confirm", job_command=SLEEP[1:], job_run="half"
    )
    ending = on_lab.lab.path("node1", "/var/tmp/bpfkit-0/runs/half/node1/out/exit.json")
    eventually(lambda: ending.exists() and not on_lab.hosts.containers("node1"))
    assert json.loads(ending.read_text())["reason"] == "unconfirmed"
