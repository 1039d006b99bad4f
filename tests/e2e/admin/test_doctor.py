import json

import yaml

from tests.harness import bpfkit


def unwell(report):
    """Host and check -> finding, for all that is not ok."""
    return {(f["host"], f["check"]): f for f in report["findings"] if f["status"] != "ok"}


def runs_on(lab):
    look = "docker ps -aq; ls /var/tmp/bpfkit-*/runs"
    return [lab.run(host.name, look, check=False).stdout for host in lab.hosts]


def test_healthy_hosts_fold_into_one_row_a_check_and_sudo_never_prompts(on_shared_hosts):
    done = on_shared_hosts("doctor", "--gpus", "none")
    rows = [line.split()[:3] for line in done.stdout.splitlines()[1:]]
    checks = [
        "ssh",
        "python",
        "sudo",
        "limiter",
        "docker",
        "image",
        "gpus",
        "interface",
        "rdma",
        "disk",
        "clock",
    ]
    assert rows == [[check, "ok", "node1,node2"] for check in checks]
    assert "needs a password" in done.stdout and "password" not in done.stderr


def test_every_problem_of_every_host_is_listed_with_its_fix(make_lab, pytestconfig, tmp_path):
    lab = make_lab(5, user="ada", sudo="none", bin=pytestconfig.rootpath / "tests/standins")
    inventory = yaml.safe_load(lab.inventory.read_text())
    inventory["all"]["hosts"] |= {
        "node2": {"bpfkit_dir": "/small"},
        "node3": {"bpfkit_interface": "ib0"},
        "node4": {"ansible_python_interpreter": "python2.5"},
    }
    (tmp_path / "hosts.yml").write_text(yaml.safe_dump(inventory))
    (tmp_path / "bpfkit.yml").write_text("hosts: hosts.yml\nlatency: 1ms\nmounts: [/srv/data]\n")
    for name, state in {
        "node1": {"gpus": [{"pids": [1]}]},
        "node3": {"gpus": [{}], "fault": "mismatch"},
    }.items():
        lab.run(name, "cat >/tmp/nvidia-smi.json; chmod 666 /tmp/nvidia-smi.json", input=json.dumps(state))
    lab.run("node2", "mkdir /small && mount -t tmpfs -o size=64m small /small && ip link set eth0 mtu 1400")
    lab.run("node2", f"docker commit -c 'ENV OTHER=1' $(docker create {lab.image}) {lab.image}")
    lab.run("node3", "sed -i '/^docker/s/ada//' /etc/group")
    lab.run("node5", "kill $(cat /run/sshd.pid)")

    done = bpfkit("doctor", "--json", "--collective", cwd=tmp_path, check=False)
    table = bpfkit("doctor", cwd=tmp_path, check=False).stdout
    lab.run("node3", "sed -i '/^docker/s/$/ada/' /etc/group")
    mended = bpfkit("doctor", "--json", "-l", "node3", cwd=tmp_path, check=False)
    lab.down()

    found = unwell(done.json)
    expected = {
        ("node1", "sudo"): ("ada may not use it", "administrator"),
        ("node1", "docker"): ("cannot hand out GPUs", "Container Toolkit"),
        ("node1", "gpus"): ("GPU 0 is in use by root", "other GPUs"),
        ("node1", "mounts"): ("/srv/data", "make it"),
        ("node2", "image"): ("on node1", "bpfkit image push"),
        ("node2", "disk"): ("64 MiB", "bpfkit_dir"),
        ("node2", "interface"): ("MTU 1400", "mtu 1500"),
        ("node3", "docker"): ("may not use Docker", "usermod"),
        ("node3", "gpus"): ("differ in version", "reboot"),
        ("node3", "interface"): ("ib0", "bpfkit_interface"),
        ("node4", "python"): ("python2.5", "ansible_python_interpreter"),
        ("node5", "ssh"): ("cannot be reached", "ssh -F"),
    }
    for place, (said, fix) in expected.items():
        assert said in found[place]["found"] and fix in found[place]["fix"], found[place]
        assert f"fix: {found[place]['fix']}" in table
    assert found["node1", "collective"]["found"] == "not tried"
    assert ("node3", "docker") not in unwell(mended.json)
    assert all(finding["fix"] for finding in found.values())
    assert (done.returncode, done.json["ok"]) == (1, False)


def test_collective_proves_an_all_reduce_and_leaves_no_run(on_shared_hosts, shared_hosts, tmp_path):
    with (tmp_path / "bpfkit.yml").open("a") as file:
        file.write("bandwidth: 1\ncommand: [absent]\nbackground: [absent]\n")
    before = runs_on(shared_hosts)
    report = on_shared_hosts("doctor", "--collective", "--json").json
    proofs = [finding["found"] for finding in report["findings"] if finding["check"] == "collective"]
    assert proofs == ["all-reduce correct across 2 ranks (gloo)"] * 2
    assert runs_on(shared_hosts) == before and not (tmp_path / "runs").exists()


def test_collective_gives_up_when_a_firewall_parts_the_hosts(on_shared_hosts, shared_hosts):
    before, rule = runs_on(shared_hosts), f"INPUT -s {shared_hosts.host('node2').address} -j DROP"
    shared_hosts.run("node1", f"iptables -A {rule}")
    try:
        done = on_shared_hosts("doctor", "--collective", "--timeout", "2s", "--json", check=False)
    finally:
        shared_hosts.run("node1", f"iptables -D {rule}")
    assert done.returncode == 1 and "did not end in 2 s" in unwell(done.json)["node2", "collective"]["found"]
    assert runs_on(shared_hosts) == before


def test_collective_shows_why_a_rank_failed(on_shared_hosts, tmp_path):
    with (tmp_path / "bpfkit.yml").open("a") as file:
        file.write("runtime: process\nenv: {PATH: /usr/bin}\n")  # a Python without torch
    done = on_shared_hosts("doctor", "--collective", check=False)
    assert done.returncode == 1 and "failed on node" in done.stdout
