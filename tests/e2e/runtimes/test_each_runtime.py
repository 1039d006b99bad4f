"""The same jobs in rootless Podman, rootful Podman and Apptainer."""

import json
import os
import sys
from typing import NamedTuple

import pexpect
import pytest

from tests.harness import OFFLINE_PIP, SLEEP, STANDINS, TIMEOUT_S, Workspace, eventually, write_wheel
from tests.harness.pacing import assert_held_to_the_rate, run_senders

pytestmark = pytest.mark.full

SECRET = 'it\'s $(secret) `too`, "and"\nmore'
# A user's rootless Podman keeps one process for its namespace, whoever started it.
OURS = "launch[.]py|time[.]sleep|sleep.61[0-9]|squashfus[e]|conmo[n]|Apptainer runtim[e]"


class Site(NamedTuple):
    options: dict
    title: str
    marker: str  # a file that only its containers have


AS_ADA = {"user": "ada", "sudo": "free"}
SITES = {
    "rootless-podman": Site({"podman": True, **AS_ADA}, "Podman", "/run/.containerenv"),
    "rootful-podman": Site({"podman": True}, "Podman", "/run/.containerenv"),
    "apptainer": Site({"apptainer": True, **AS_ADA}, "Apptainer", "/.singularity.d"),
}


@pytest.fixture(scope="module", params=SITES)
def site(request):
    return SITES[request.param]


@pytest.fixture(scope="module")
def hosts(make_lab, site):
    lab = make_lab(docker=False, bin=STANDINS, **site.options)
    for host in lab.hosts:
        lab.run(host.name, "install -d -m 777 /srv/data")
    yield lab
    lab.down()


@pytest.fixture
def project(tmp_path, hosts):
    """A project whose jobs must leave no process, container or secret behind."""
    project = Workspace(tmp_path, hosts)
    yield project
    try:
        eventually(lambda: not any(project.hosts.processes(OURS, name) for name in project.hosts.names), 10)
    except AssertionError:
        project("stop", check=False)  # or the next tests would fail too
        raise
    if hosts.options.podman:
        listed = project("exec", "--json", "--", "podman", "ps", "--all", "--quiet").json
        assert [host["stdout"] for host in listed["hosts"]] == ["", ""]
    assert project.hosts.everywhere("! grep -rlsF '(secret)' /var/tmp/bpfkit-*/runs") == ["", ""]


def test_the_jobs_sockets_are_paced(project):
    done = run_senders(project, "--limiter", "pace", check=False)
    assert not [reason for reason in done.json["reasons"] if "pace limit" in reason]
    assert_held_to_the_rate(project)


def test_two_hosts_train_and_are_profiled(project, site):
    flags = ("--steps", "14", "--warmup", "2", "--profile", "torch", "--profile-steps", "3")
    done = project("run", *flags, "--json")
    assert (done.json["valid"], done.json["steps"], done.json["transport"]) == (True, 14, "socket")
    assert f"in the {site.title} image" in done.stderr
    for rank, host in enumerate(["node1", "node2"]):
        events = json.loads(project.collected(host, f"rank{rank}.pt.trace.json"))["traceEvents"]
        assert sum(event.get("name") == "gloo:all_reduce" for event in events) >= 3
    owners = project.hosts.everywhere("find /var/tmp/bpfkit-*/runs -printf '%u:%g\\n' | sort -u")
    user = project.lab.options.user
    assert owners == [f"{user}:{user}\n"] * 2


def test_an_install_is_used_by_later_jobs_and_a_failed_one_is_not_kept(project):
    wheel = write_wheel(project.folder, "extra", "VALUE = 'installed'")
    project.write("bpfkit.yml", f"env: {OFFLINE_PIP}\ninstall: {{pip: [./{wheel.name}]}}")
    use_it = ("--", "python", "-c", "import extra, yaml; print(extra.VALUE)")
    assert project("run", "--install", *use_it).stdout.startswith("installed\n")
    installs = project.hosts.everywhere("ls /var/tmp/bpfkit-*/installs")
    assert "tmp" not in installs[0]

    project.write("bpfkit.yml", "install: {shell: ['echo no compiler; exit 7']}")
    assert "no compiler" in project("start", "--install", check=False).stderr
    assert project.hosts.everywhere("ls /var/tmp/bpfkit-*/installs") == installs
    assert project("run", *use_it).stdout.startswith("installed\n")


def test_a_running_job_is_entered_stopped_and_cleaned(project, site):
    project("start", "-v", "/srv/data:/data", "-e", f"TOKEN={SECRET}", *SLEEP)
    project.await_logs("up", 2)
    assert not project.hosts.processes("[(]secret[)]")

    look = f'ls -d {site.marker}; touch /data/mine; printf %s "$TOKEN$SSH_CONNECTION"'
    inside = project("exec", "--run", "--json", "--", look).json["hosts"]
    assert [host["stdout"] for host in inside] == [f"{site.marker}\n{SECRET}"] * 2
    assert project.lab.run("node2", "stat -c %U /srv/data/mine").stdout == f"{project.lab.options.user}\n"
    if site.title == "Podman":  # root's Apptainer has no privileges in the lab, and cannot read ada's folders
        as_root = project("exec", "--run", "--sudo", "--json", "--", f"id -u; ls -d {site.marker}").json[
            "hosts"
        ]
        assert [host["stdout"] for host in as_root] == [f"0\n{site.marker}\n"] * 2
    late = project("exec", "--run", "--timeout", "3s", "--json", "--", "sleep", "611", check=False).json
    assert [host["exit_code"] for host in late["hosts"]] == [124, 124]
    eventually(lambda: not project.hosts.processes("sleep.61[1]"), 10)
    assert project("shell", "node2", "--run", input="ls /data\n").stdout == "mine\n"

    project("stop")
    states = project("status", "--json").json["hosts"]
    assert [(host["reason"], host["exit_code"]) for host in states] == [("stopped", 143)] * 2
    project("collect")
    project("clean")
    assert project.latest.name not in "".join(project.hosts.everywhere("ls /var/tmp/bpfkit-*/runs"))


def test_a_killed_launcher_fails_the_run_and_its_ranks_end(project):
    with project.spawn("run", *SLEEP) as running:
        assert any(line.startswith("started run") for line in running.stderr)
        eventually(lambda: project.hosts.processes("time[.]sleep", "node2"))
        pid = json.loads((project.out("node2").parent / "started.json").read_text())["process"]["pid"]
        project.lab.run("node2", f"kill -KILL {pid}")
        done = running.finish()
    assert done.returncode != 0
    assert project.record()["result"]["state"] == "failed"


def test_a_shell_survives_ctrl_c_and_goes_with_its_terminal(project, site):
    project.write("train.py", "import bpfkit, os; print('code', os.environ['MINE'], os.isatty(0))")
    argv = ["-m", "bpfkit", "shell", "node2", "-i", str(project.inventory), "-e", "MINE=$a", "--workdir", "."]
    options = {"cwd": project.folder, "env": os.environ, "encoding": "utf-8", "timeout": TIMEOUT_S / 4}
    with pexpect.spawn(sys.executable, argv, **options) as terminal:
        terminal.expect(r"[$#>] $")
        terminal.sendline("sleep 614")
        eventually(lambda: project.hosts.processes("^sleep.61[4]", "node2"))
        terminal.sendintr()
        terminal.expect(r"[$#>] $")
        terminal.sendline(f"echo $(id -un) $(ls -d {site.marker}); python train.py")
        terminal.expect_exact(f"{project.lab.options.user} {site.marker}")
        terminal.expect_exact("code $a True")
    eventually(lambda: "shell-" not in project.lab.run("node2", "ls /var/tmp/bpfkit-*/runs").stdout)


def test_doctor_proves_an_all_reduce_and_plain_playbooks_run(project, site):
    findings = project("doctor", "--collective", "--gpus", "none", "--json").json["findings"]
    runtime = site.title.lower()
    assert {(f["check"], f["status"]) for f in findings} >= {
        (runtime, "ok"),
        ("image", "ok"),
        ("collective", "ok"),
    }

    project.playbook("run", job_runtime=runtime, job_command=["ls", "-d", site.marker])
    assert project.collected("node2", "rank1.log") == f"{site.marker}\n"
    assert [host["runtime"] for host in project.record()["hosts"]] == [runtime] * 2


def test_a_memory_limit_holds_or_is_refused(project):
    hog = ("--", "python", "-c", "bytes(1) * (600 << 20) + b'x'")
    done = project("run", "--memory", "200M", *hog, check=False)
    if project.lab.options.user == "root":
        assert done.returncode == 137
    else:
        assert done.returncode == 2 and "memory" in done.stderr
        assert not (project.folder / "runs").exists()
