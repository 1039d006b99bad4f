"""A lab with every option that makes it more like a shared cluster."""

import json
import os
import shlex
import subprocess
import sys

import pytest
import yaml

from tests.harness import eventually

LINK_BPS = 50_000_000


@pytest.fixture(scope="module")
def cluster(make_lab, tmp_path_factory):
    tools = tmp_path_factory.mktemp("tools")
    tools.chmod(0o755)
    (tools / "uname").write_text("#!/bin/sh\necho stand-in\n")
    (tools / "uname").chmod(0o755)
    access = {"user": "researcher", "colleague": True, "shared_home": True, "port": 2222, "jump": True}
    network = {"mixed_nics": True, "multiqueue": True, "ipv6": True, "link_bps": LINK_BPS}
    lab = make_lab(bin=tools, gpus=2, cpus=4, memory="2g", **access, **network)
    yield lab
    lab.down()


def variables(lab):
    return yaml.safe_load(lab.inventory.read_text())["all"]["vars"]


def in_container(lab, script):
    mounts = [*variables(lab)["bpfkit_mounts"], "/etc/passwd:/etc/passwd:ro", "/etc/group:/etc/group:ro"]
    command = ["docker", "run", "--rm", "--init", "--net=host", "--user=2001:2001", "--env=HOME=/tmp"]
    return shlex.join([*command, *(f"--volume={mount}" for mount in mounts), lab.image, "sh", "-ec", script])


def test_sudo_asks_for_the_password_and_keeps_the_tools_first(cluster, ssh):
    script = "uname; sudo -n true || echo refused; sudo -S sh -c 'id -un; uname'"
    said = ssh(cluster.ssh_config, "node1", script, input=f"{cluster.password}\n")
    assert said.stdout.split() == ["stand-in", "refused", "root", "stand-in"]


def test_the_home_is_shared_and_closed_to_root_and_to_colleagues(cluster, ssh):
    ssh(cluster.ssh_config, "node1", "echo notes >notes", check=True)
    read = "cat /home/researcher/notes"
    as_user_then_root = ssh(cluster.ssh_config, "node2", f"{read}; sudo -S {read}", input=cluster.password)
    assert as_user_then_root.stdout == "notes\n"
    assert "notes: Permission denied" in as_user_then_root.stderr
    assert ssh(cluster.colleague_ssh_config, "node2", f"id -un; {read}").stdout == "colleague\n"
    assert cluster.path("node2", "/home/researcher/notes").exists()


def test_logins_come_through_the_jump_host_on_the_chosen_port(cluster, ssh):
    source, _, _, port = ssh(cluster.ssh_config, "node1", "echo $SSH_CONNECTION").stdout.split()
    assert (source, port) == (cluster.host("jump").address, "2222")
    assert "Permission denied" in ssh(cluster.ssh_config, cluster.hosts[0].address, "true").stderr


def test_each_hosts_network(cluster):
    assert [host.interface for host in cluster.hosts] == ["eth0", "ens5"]
    for host in cluster.hosts:
        links = json.loads(cluster.run(host.name, "ip -json address").stdout)
        addresses = {link["ifname"]: {each["local"] for each in link["addr_info"]} for link in links}
        assert {host.address, host.address6} <= addresses[host.interface]
        assert "172.17.0.1" in addresses["docker0"]
        qdiscs = json.loads(cluster.run(host.name, f"tc -json qdisc show dev {host.interface}").stdout)
        assert (qdiscs[0]["kind"], len(qdiscs)) == ("mq", 5)
    cluster.run("node1", f"bash -c ': </dev/tcp/{cluster.hosts[1].address6}/2222'")


def test_a_hosts_link_holds_its_rate_in_both_directions(cluster):
    size = 3_000_000
    clock = "date +%s.%N"
    receive = "import socket; s = socket.create_server(('', 9000)); s.accept()[0].makefile('rb').read()"
    cluster.run("node2", f"(python3 -c {shlex.quote(receive)}; {clock} >/run/end) >/dev/null 2>&1 &")
    eventually(lambda: ":9000" in cluster.run("node2", "ss -ltn").stdout)
    send = f"{clock}; bash -c 'head -c {size} /dev/zero >/dev/tcp/{cluster.hosts[1].address}/9000'"
    start = float(cluster.run("node1", send).stdout)
    end = float(eventually(lambda: cluster.run("node2", "cat /run/end", check=False).stdout))
    assert size * 8 / (end - start) < LINK_BPS * 1.1  # Load can only make it slower.

    hub = cluster._namespaces["hub"]
    for port in ["from-node1", "node2"]:
        bucket = json.loads(hub.run(f"tc -json -s qdisc show dev {port} root").stdout)[0]
        assert bucket["options"]["rate"] * 8 == LINK_BPS
        assert bucket["bytes"] >= size


def test_the_inventory_declares_the_slots(cluster):
    assert variables(cluster)["bpfkit_slots"] == {"gpus": 2, "cpus": 4, "memory": "2g"}


def test_a_users_container_has_this_python_and_the_tools(cluster, ssh):
    show = "-c 'import sys, yaml; print(sys.prefix)'"
    script = f"python {show}; python3 {show}; uname; ssh -G node2 | awk '/^user / {{print $2}}'"
    script += "; ssh-keygen -qt ed25519 -N '' -f /tmp/key; /usr/sbin/sshd -t -f /dev/null -h /tmp/key"
    said = ssh(cluster.ssh_config, "node1", in_container(cluster, script))
    assert said.stdout.splitlines() == [sys.prefix, sys.prefix, "stand-in", "researcher"], said.stderr
    assert said.returncode == 0, said.stderr


@pytest.mark.skipif(not os.path.exists("/usr/bin/mpirun.openmpi"), reason="Open MPI is not installed")
def test_mpirun_works_in_the_image(cluster):
    script = "mpirun --oversubscribe -n 2 printenv OMPI_COMM_WORLD_RANK"
    assert sorted(cluster.run("node1", in_container(cluster, script)).stdout.split()) == ["0", "1"]


def test_images_can_be_built_on_the_base_image(make_lab):
    lab = make_lab(1)
    recipe = f"FROM {lab.base_image()}\nRUN python -c 'import ssl, sqlite3' && pip --version >/made\n"
    lab.run("node1", "docker build -t derived -", input=recipe)
    run = ["docker", "-H", lab.docker_host("node1"), "run", "--rm", "--init", "derived", "cat", "/made"]
    assert subprocess.check_output(run, text=True).startswith("pip ")
    lab.down()


def test_password_logins_and_plain_processes(make_lab, ssh, tmp_path):
    (tmp_path / "data").write_text("samples\n")
    (tmp_path / "data").chmod(0o644)
    tmp_path.chmod(0o755)
    lab = make_lab(1, docker=False, user="researcher", sudo="free", password_login=True, share=[tmp_path])
    assert "Permission denied" in ssh(lab.ssh_config, "node1", "true").stderr

    askpass = tmp_path / "askpass"
    askpass.write_text(f"#!/bin/sh\necho {lab.password}\n")
    askpass.chmod(0o700)
    assert variables(lab)["bpfkit_runtime"] == "process"
    path = shlex.quote(variables(lab)["bpfkit_env"]["PATH"])
    script = (
        f"PATH={path} python3 -c 'import sys, yaml; print(sys.prefix)'; sudo -n id -un; cat {tmp_path}/data"
    )
    environment = os.environ | {"SSH_ASKPASS": str(askpass), "SSH_ASKPASS_REQUIRE": "force"}
    said = subprocess.check_output(["ssh", "-F", lab.ssh_config, "node1", script], env=environment, text=True)
    assert said.splitlines() == [sys.prefix, "root", "samples"]
    lab.down()
