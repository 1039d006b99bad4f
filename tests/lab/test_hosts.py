"""The plain lab: what its hosts share, and what they do not."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import paramiko
import pytest

from bpfkit.errors import BpfkitError
from tests.harness import bpfkit, eventually


def test_a_host_has_its_own_name_and_the_systems_python(lab, ssh):
    said = ssh(lab.ssh_config, "node2", "hostname; id -un; command -v python3; getent hosts node1")
    assert said.stdout.split() == ["node2", "root", "/usr/bin/python3"]


@pytest.mark.parametrize("folder", ["/root", "/tmp", "/var/tmp", "/run", "/dev/shm", "/etc"])
def test_a_hosts_folders_are_private(lab, folder):
    file = f"{folder}/private-{os.getpid()}"
    lab.run("node1", f"echo mine >{file}")
    assert lab.path("node1", file).read_text() == "mine\n"
    assert lab.run("node2", f"test -e {file}", check=False).returncode == 1
    assert not os.path.exists(file)
    lab.path("node1", file).unlink()


def test_the_machines_programs_are_read_only(lab):
    for folder in ["/usr", sys.prefix]:
        assert "ro" in lab.run("node1", f"findmnt -no OPTIONS -T {shlex.quote(folder)}").stdout.split(",")


def test_a_failed_command_names_the_host_and_the_cause(lab):
    with pytest.raises(BpfkitError, match=r"node1: .* exited with 3: broken"):
        lab.run("node1", "echo broken >&2; exit 3")


def test_orphans_are_reaped(lab):
    pid = lab.run("node1", "sleep 0.1 >/dev/null 2>&1 & echo $!").stdout.strip()
    assert eventually(lambda: lab.run("node1", f"test -d /proc/{pid}", check=False).returncode == 1)


def test_sftp_and_socket_forwarding_work(lab, tmp_path_factory):
    sftp = ["sftp", "-F", lab.ssh_config, "-b", "-", "node1"]
    assert "/etc/hostname" in subprocess.check_output(sftp, input="ls /etc/host*", text=True)

    socket = tmp_path_factory.mktemp("s") / "d"
    with subprocess.Popen(
        ["ssh", "-F", lab.ssh_config, "-NL", f"{socket}:/run/docker.sock", "node1"]
    ) as tunnel:
        try:
            eventually(socket.exists)
            ask = ["docker", "-H", f"unix://{socket}", "info", "--format", "{{.Name}}"]
            assert subprocess.check_output(ask, text=True) == "node1\n"
        finally:
            tunnel.kill()


def test_an_unknown_host_key_is_refused(lab):
    command = ["ssh", "-F", lab.ssh_config, "-o", "UserKnownHostsFile=/dev/null", "node1", "true"]
    assert "Host key verification failed" in subprocess.run(command, capture_output=True, text=True).stderr


def test_the_proxy_also_serves_a_client_that_takes_no_descriptor(lab):
    settings = paramiko.SSHConfig.from_path(lab.ssh_config).lookup("node1")
    with paramiko.SSHClient() as client:
        client.load_system_host_keys(str(lab.dir / "known_hosts"))
        proxy = paramiko.ProxyCommand(settings["proxycommand"])
        client.connect(settings["hostname"], username="root", key_filename=str(lab.key), sock=proxy)
        assert client.exec_command("hostname")[1].read() == b"node1\n"


def test_ansible_tells_two_labs_apart(lab, make_lab):
    other = make_lab(1, docker=False)
    ansible = Path(sys.executable).with_name("ansible")
    for each in [lab, other]:
        command = [ansible, "-i", each.inventory, "node1", "-m", "raw", "-a", "ip -brief address"]
        said = subprocess.check_output(command, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT, text=True)
        assert f"{each.hosts[0].address}/24" in said
    other.down()


def test_a_cut_host_keeps_running_and_comes_back(make_lab, ssh, tmp_path):
    lab = make_lab(docker=False)
    connect = f"timeout 1 bash -c ': </dev/tcp/{lab.hosts[1].address}/22'"
    assert bpfkit("lab", "cut", "node2", "--dir", lab.dir, "--dry-run", "--json", cwd=tmp_path).json[
        "dry_run"
    ]
    assert ssh(lab.ssh_config, "node2", "true").returncode == 0

    bpfkit("lab", "cut", "node2", "--dir", lab.dir, cwd=tmp_path)
    assert "No route to host" in ssh(lab.ssh_config, "node2", "true").stderr
    assert lab.run("node1", connect, check=False).returncode != 0
    assert lab.run("node2", "cat /sys/class/net/eth0/carrier").stdout == "1\n"

    bpfkit("lab", "heal", "node2", cwd=tmp_path, env={"BPFKIT_LAB": lab.dir})
    assert ssh(lab.ssh_config, "node2", "true").returncode == 0
    assert eventually(lambda: lab.run("node1", connect, check=False).returncode == 0)
    lab.down()
