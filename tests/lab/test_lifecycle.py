"""`lab up` and `lab down`: what they refuse, and that nothing is left."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

from bpfkit.errors import BpfkitError, InputError
from bpfkit.lab import Lab, boot, lab_processes, requirements, why_unavailable
from bpfkit.lab.lab_plan import lab_id
from tests.harness import bpfkit, eventually, spawn
from tests.harness.slurm import Login


@pytest.fixture
def folder(make_lab, tmp_path):
    """A place for a lab that is private, has a space in it, and is too deep for a socket."""
    path = tmp_path / ("deep" * 30) / "my lab"
    yield path
    Lab.remove(path)


def processes_with_a_root_in(folder):
    """Found without the lab's own mark: a host's mount table says where its root lies on the machine."""
    name = "/".join([*folder.parts[1:][-5:], "hosts"]).replace(" ", r"\040")
    found = []
    for table in Path("/proc").glob("[0-9]*/mountinfo"):
        with suppress(OSError):
            found += [table.parent.name] * (name in table.read_text())
    return found


def assert_gone(folder):
    assert not processes_with_a_root_in(folder)
    assert not lab_processes.marked(lab_id(folder))
    assert not [path for path, _, _ in os.walk("/sys/fs/cgroup") if lab_id(folder) in path]
    assert not list(folder.glob("*"))


def test_down_ends_containers_and_connections_to_a_cut_host(folder, tmp_path):
    if reason := why_unavailable():
        pytest.skip(reason)
    said = bpfkit("lab", "up", "-n", 1, "--dir", folder, "--json", cwd=tmp_path).json
    lab = Lab.open(folder)
    assert (said["inventory"], said["image"]) == (str(lab.inventory), lab.image)
    assert [(host["name"], host["address"]) for host in said["hosts"]] == [("node1", lab.hosts[0].address)]
    mounts = yaml.safe_load(lab.inventory.read_text())["all"]["vars"]["bpfkit_mounts"]
    volumes = " ".join(f"-v '{mount}'" for mount in mounts)
    lab.run("node1", f"docker run -d --net=host {volumes} {lab.image} sleep 1000")
    assert processes_with_a_root_in(folder)
    assert lab_processes.cgroups(lab_id(folder))
    stale_config = shutil.copy(lab.ssh_config, tmp_path)

    command = ["ssh", "-F", lab.ssh_config, "node1", "echo in; sleep 1000"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as client:
        assert client.stdout.readline() == b"in\n"
        lab.cut("node1")
        assert bpfkit("lab", "down", "--dir", folder, "--json", cwd=tmp_path).json["changed"]
        assert client.wait(60) != 0
    assert_gone(folder)
    assert not bpfkit("lab", "down", "--dir", folder, "--json", cwd=tmp_path).json["changed"]
    assert subprocess.run(["ssh", "-F", stale_config, "node1", "true"], capture_output=True).returncode == 255
    with pytest.raises(BpfkitError, match="node1 is not running"):
        lab.run("node1", "true")


@pytest.mark.full
def test_down_ends_slurms_jobs_and_roots_podman_containers(make_lab):
    def podmans_cgroups():
        return set(Path("/sys/fs/cgroup").glob("**/libpod_parent"))

    before = podmans_cgroups()
    lab = make_lab(slurm=True, podman=True, docker=False)
    login = Login(lab)
    login.run("podman run --detach --network host bpfkit-lab sleep 1000")
    for host in ["node2", "node3"]:
        login.run(f"sbatch --nodelist {host} --wrap 'touch {host}; sleep 1000'")
        eventually((login.home / host).exists)
    login.run("scontrol suspend 1")
    freezer = Path("/sys/fs/cgroup/freezer", lab_id(lab.dir))
    eventually(lambda: "FROZEN\n" in [state.read_text() for state in freezer.rglob("freezer.state")])
    assert processes_with_a_root_in(lab.dir)
    lab.down()
    assert_gone(lab.dir)
    assert podmans_cgroups() == before


@pytest.mark.parametrize("jump", [False, True])
def test_down_leaves_no_control_socket(make_lab, jump):
    lab = make_lab(hosts=1, docker=False, jump=jump)
    with tempfile.TemporaryDirectory() as sockets:
        master = ["-o", "ControlMaster=yes", "-o", "ControlPersist=60", "-S", f"{sockets}/node1"]
        subprocess.run(["ssh", "-F", lab.ssh_config, *master, "node1", "true"], check=True, timeout=60)
        assert os.listdir(sockets) == ["node1"]
        lab.down()
        eventually(lambda: not os.listdir(sockets))


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_half_finished_up_leaves_nothing(folder, tmp_path, ending):
    with spawn("lab", "up", "-n", 100, "--no-docker", "--dir", folder, cwd=tmp_path) as up:
        eventually(lambda: len(lab_processes.marked(lab_id(folder))) > 8, interval=0.01)
        up.send_signal(ending)
        assert up.finish().returncode != 0
    if ending == signal.SIGKILL:
        assert Lab.remove(folder)
    assert_gone(folder)


def test_a_host_that_fails_to_start_takes_the_others_down(folder, monkeypatch):
    monkeypatch.setattr(boot, "_sshd_config", lambda plan, host: "Nonsense yes\n" * (host.name == "node2"))
    with pytest.raises(BpfkitError, match=r"(?s)node2: sshd did not start.*Nonsense"):
        Lab.up(folder, docker=False)
    assert_gone(folder)


def test_down_works_after_the_folder_was_deleted(folder):
    Lab.up(folder, 1, docker=False)
    shutil.rmtree(folder)
    assert Lab.remove(folder)
    assert_gone(folder)


def test_a_repeat_changes_nothing_and_another_lab_is_refused(folder, tmp_path, ssh):
    first = Lab.up(folder, 1, docker=False)
    first.run("node1", "touch /tmp/kept")
    (folder / "notes").write_text("mine")
    assert Lab.up(folder, 1, docker=False).path("node1", "/tmp/kept").exists()
    with pytest.raises(InputError, match="a different lab is up"):
        Lab.up(folder, 2, docker=False)
    with pytest.raises(InputError, match="no host 'node9'; it has node1"):
        first.cut("node9")
    assert "Would remove" in bpfkit("lab", "down", "--dir", folder, "--dry-run", cwd=tmp_path).stdout
    assert ssh(first.ssh_config, "node1", "true").returncode == 0
    first.down()
    assert os.listdir(folder) == ["notes"]


def test_a_dry_run_makes_nothing(folder, tmp_path):
    state = {"XDG_STATE_HOME": folder, "BPFKIT_LAB": None}
    said = bpfkit("lab", "up", "-n", 3, "--no-docker", "--dry-run", "--json", cwd=tmp_path, env=state).json
    assert (said["dir"], len(said["hosts"])) == (f"{folder}/bpfkit/lab", 3)
    assert not folder.exists()


def test_somebodys_files_are_never_taken_for_a_labs(folder):
    folder.mkdir(parents=True)
    (folder / "inventory.yml").write_text("mine")
    with pytest.raises(InputError, match=r"inventory\.yml: already there"):
        Lab.up(folder, docker=False)
    assert not Lab.remove(folder)
    assert (folder / "inventory.yml").read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"hosts": 0}, "1 to 250 hosts"),
        ({"hosts": 1, "slurm": True}, "use -n 2 or more"),
        ({"slurm": True, "memory": "4M"}, "less than 1M for each of 8 CPUs"),
        ({"podman": True, "share": ["/opt"]}, "has its own"),
        ({"port": 70000}, "1 to 65535"),
        ({"user": "two words"}, "cannot be the lab's user"),
        ({"shared_home": True}, "add --user"),
        ({"memory": "lots"}, "not a size"),
        ({"bin": "/no/such/folder"}, "no such folder"),
        ({"bin": ".", "user": "researcher"}, "chmod 755"),
        ({"share": ["/tmp"]}, "has its own"),
        ({"dir": "100%"}, "cannot use a path with '%'"),
        ({"dir": "my lab", "jump": True}, "without spaces"),
    ],
)
def test_bad_options_are_refused(options, complaint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=complaint):
        Lab.up(**{"dir": "lab"} | options)
    assert not os.listdir(tmp_path)


def test_it_says_why_it_cannot_run(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert "needs Linux" in why_unavailable()
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert "needs root" in why_unavailable()
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setattr(requirements, "SYSTEM_PATH", str(tmp_path))
    assert "apt-get install iproute2" in why_unavailable()
    assert "docker.io" in why_unavailable()
    assert "munge slurm-wlm" in why_unavailable(slurm=True)
    assert "podman" in why_unavailable(podman=True)
    assert "docker.io" not in why_unavailable(docker=False)
