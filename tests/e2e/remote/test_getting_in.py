"""Other people's clusters: jump hosts, sudo passwords, shared homes, odd shells and odd ssh configs."""

import os
import re
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pexpect
import pytest

from bpfkit.remote import openssh
from tests.harness import OFFLINE_PIP, SLEEP, Workspace, write_wheel


@pytest.fixture(scope="module")
def cluster(make_lab):
    return make_lab(user="ada", colleague=True, shared_home=True, jump=True, port=2222, mixed_nics=True)


@pytest.fixture
def ada(tmp_path, cluster):
    return Workspace(tmp_path, cluster)


def with_ssh_config(workspace, text):
    """The same hosts, reached through another ssh config."""
    config = workspace.write("ssh_config", text)
    inventory = workspace.lab.inventory.read_text().replace(str(workspace.lab.ssh_config), str(config))
    workspace.env["BPFKIT_INVENTORY"] = workspace.write("hosts.yml", inventory)


def test_the_main_job_beside_a_colleagues(ada, tmp_path_factory):
    lab, password = ada.lab, f"{ada.lab.password}\n"
    colleague = Workspace(tmp_path_factory.mktemp("theirs"), lab, lab.colleague_inventory)
    colleague("start", *SLEEP)
    look = "docker inspect --format '{{.Id}} {{.State.Status}} {{.State.StartedAt}}' $(docker ps -aq)"
    theirs = lab.run("node2", look).stdout

    wheel = write_wheel(ada.folder, "extra", "")
    ada.write("bpfkit.yml", f"install: {{pip: [./{wheel.name}]}}\nenv: {OFFLINE_PIP}\n")
    ada.write(
        "train.sh",
        """
        python -c 'import extra' && id -un && touch ~/cache && exec python -m bpfkit.job.workloads.train
        """,
    )
    flags = ["--install", "--bandwidth", "500mbit", "--profile", "torch", "--steps", "6", "--warmup", "1"]
    done = ada("run", *flags, "--profile-steps", "2", "--json", "--", "sh", "train.sh", input=password)

    assert done.stderr.count("sudo password") == 1
    assert (done.json["valid"], done.json["steps"]) == (True, 6)
    assert [(seen["resource"], seen["owner"]) for seen in done.json["conditions"]] == [
        ("eth0", "ada"),
        ("ens5", "ada"),
    ]
    assert ada.collected("node2", "rank1.log").startswith("ada\n")
    assert "gloo:all_reduce" in ada.collected("node2", "rank1.pt.trace.json")
    for command in (["stop"], ["reset"], ["clean"]):
        ada(*command, input=password)
    assert lab.run("node2", look).stdout == theirs
    assert " running " in theirs
    colleague("stop")


def test_the_password_is_asked_only_when_needed_and_a_wrong_one_changes_nothing(ada):
    for command in (["status"], ["tc", "info"], ["tc", "add", "1", "--dry-run"]):
        assert "password" not in ada(*command).stderr
    wrong = ada("tc", "add", "1", input="wrong\n", check=False)
    assert wrong.returncode == 1
    assert wrong.stderr.splitlines()[1:] == [
        "error: node1: sudo refused the password, and nothing was changed"
    ]
    assert ada("tc", "add", "1", check=False).returncode == 2
    assert ada("status", "--json").json["conditions"] == []


def test_the_password_reaches_no_file_and_no_command_line(ada):
    secret, hits, seen, done = ada.lab.password.encode(), set(), set(), threading.Event()

    def search():
        while not done.wait(0.02):
            with suppress(OSError):
                for path in (
                    *Path("/proc").glob("[0-9]*/cmdline"),
                    *openssh.private_folder().glob("play.*/**/*"),
                ):
                    with suppress(OSError):
                        hits.update([path] if secret in path.read_bytes() else [])
                        seen.add(path.name)

    with ThreadPoolExecutor(1) as background:
        searching = background.submit(search)
        try:
            terminal = pexpect.spawn(
                shutil.which("bpfkit", path=os.path.dirname(sys.executable)),
                ["tc", "add", "1", "-i", str(ada.lab.inventory)],
                cwd=ada.folder,
                timeout=120,
            )
            terminal.expect("sudo password for node1: ")
            terminal.sendline(secret)
            shown = terminal.read()
        finally:
            done.set()
    searching.result()
    ada("tc", "reset", input=f"{ada.lab.password}\n")
    assert b"tc at 1 Gbit/s" in shown
    assert secret not in shown
    assert {"command", "apply_conditions.node1.request"} <= seen
    assert hits == set()


def test_include_match_two_hops_an_agent_and_a_noisy_login_all_work(ada):
    original = ada.lab.ssh_config.read_text()
    ada.write("included", re.sub(r" *(IdentityFile|IdentitiesOnly) .*\n", "", original))
    with_ssh_config(
        ada,
        f"""
        Match originalhost node2 exec "true"
            ProxyJump jump,outer
            RequestTTY force
            RemoteCommand tmux attach
        Host outer
            HostName {ada.lab.host("jump").address}
            ProxyJump none
        Match all
        Include {ada.folder}/included
        """,
    )
    noise = "echo 'Welcome!'; printf 'no newline \\377'; echo warning >&2"
    ada.lab.path("node2", "/tmp/noisy").write_text(f'#!/bin/sh\n{noise}\nexec /bin/sh "$@"\n')
    ada.lab.run(
        "node2",
        "chmod 755 /tmp/noisy; cp /etc/passwd /tmp/passwd; sed -i '/^ada:/s,[^:]*$,/tmp/noisy,' /etc/passwd",
    )
    ada.env["SSH_AUTH_SOCK"] = socket = openssh.private_folder() / f"agent.{os.getpid()}"
    with subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.PIPE) as agent:
        try:
            agent.stdout.readline()
            subprocess.run(["ssh-add", "-q", ada.lab.key], env={"SSH_AUTH_SOCK": socket}, check=True)
            ada("run", "--bandwidth", "1", "--", "echo", "through", input=f"{ada.lab.password}\n")
        finally:
            agent.terminate()
            ada.lab.run("node2", "cp /tmp/passwd /etc/passwd")
    assert ada.collected("node2", "rank1.log") == "through\n"


def test_an_unknown_host_key_is_refused_or_asked_about(on_lab):
    known = on_lab.write("known_hosts", "")
    config = on_lab.lab.ssh_config.read_text()
    with_ssh_config(on_lab, f"UserKnownHostsFile {known}\nStrictHostKeyChecking ask\n{config}")
    done = on_lab("tc", "add", "1", check=False)
    assert done.returncode == 1
    assert re.search(r"node1: its host key is not known; run `ssh -F \S+ node1`", done.stderr)
    assert known.read_text() == ""

    command = ["-m", "bpfkit", "run", "-i", "hosts.yml", "--", "true"]
    terminal = pexpect.spawn(sys.executable, command, cwd=on_lab.folder, timeout=120)
    for _ in range(2):
        terminal.expect("continue connecting")
        terminal.sendline("yes")
    assert b"finished" in terminal.read()


def test_a_locked_key_fails_at_once_with_the_next_step(on_lab):
    key = on_lab.write("key", on_lab.lab.key.read_text())
    key.chmod(0o600)
    subprocess.run(["ssh-keygen", "-q", "-p", "-N", "a passphrase", "-f", key], check=True)
    with_ssh_config(on_lab, on_lab.lab.ssh_config.read_text().replace(str(on_lab.lab.key), str(key)))
    done = on_lab("start", check=False, timeout=60)
    assert done.returncode == 1
    assert "unlock your key with ssh-add" in done.stderr


def test_no_sudo_and_no_python_each_get_their_own_message(tmp_path, make_lab):
    workspace = Workspace(tmp_path, make_lab(docker=False, user="ada", sudo="none"))
    done = workspace("tc", "add", "1", input=f"{workspace.lab.password}\n", check=False)
    assert (done.returncode, "--limiter pace" in done.stderr) == (1, True)
    workspace.write(
        "hosts.yml", workspace.lab.inventory.read_text() + "    ansible_python_interpreter: /no/python\n"
    )
    assert "/no/python was not found" in workspace("start", "-i", "hosts.yml", check=False).stderr
    workspace.lab.down()


def test_two_calls_at_once_each_see_only_their_own_input(tmp_path, make_lab):
    workspace = Workspace(tmp_path, make_lab(4, docker=False))
    calls = [["tc", "add", "1", "--limit", "node1,node2"], ["tc", "add", "2", "--limit", "node3,node4"]]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda arguments: workspace(*arguments), calls))
    assert [host["rate_bps"] // 10**9 for host in workspace("tc", "info", "--json").json["hosts"]] == [
        1,
        1,
        2,
        2,
    ]
    workspace.lab.down()
