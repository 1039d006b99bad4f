"""What is particular to Podman, and a `docker` command that does not lead to a rootful Docker."""

import json
import shutil
from contextlib import contextmanager

import pytest

from tests.harness import eventually

pytestmark = pytest.mark.full

ROOTLESS_DOCKER = "/usr/share/docker.io/contrib/dockerd-rootless.sh"
SHIM = "mkdir -p ~/shim; ln -sf $(command -v podman) ~/shim/docker; PATH=~/shim:$PATH"


def doctors_problem(project, runtime):
    report = project("doctor", "--runtime", runtime, "-l", "node1", "--json", check=False).json
    (finding,) = [f for f in report["findings"] if f["check"] == runtime and f["status"] == "problem"]
    return f"{finding['found']}; {finding['fix']}"


@contextmanager
def serving(lab, command, socket, host="node1"):
    """Keep a service running on a host, from the time that its socket is there."""
    pid = lab.run(host, f"setsid {command} >/tmp/service.log 2>&1 </dev/null & echo $!").stdout.strip()
    try:
        eventually(lab.path(host, socket).exists)
        yield
    finally:
        print(lab.run(host, f"kill {pid}; tail /tmp/service.log", check=False).stdout)
        eventually(lambda: lab.run(host, f"grep -q 'State:.[^Z]' /proc/{pid}/status", check=False).returncode)


def test_gpus_go_by_cdi_and_a_missing_spec_is_explained(on_cluster, three_gpus):
    assert "nvidia-ctk cdi generate" in doctors_problem(on_cluster, "podman")
    assert "no CDI spec" in on_cluster("start", check=False).stderr

    uuids = [f"GPU-{index:08x}-0000-0000-0000-000000000000" for index in range(3)]
    devices = [{"name": uuid, "containerEdits": {"env": [f"GOT_{n}=1"]}} for n, uuid in enumerate(uuids)]
    spec = json.dumps({"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": devices})
    on_cluster.hosts.everywhere(f"mkdir -p /etc/cdi; echo '{spec}' >/etc/cdi/nvidia.json")
    done = on_cluster("run", "--gpus", "0,2", "--", "sh", "-c", "echo $GOT_0/$GOT_1/$GOT_2")
    assert done.stdout.startswith("1//1\n")


def test_a_job_runs_with_the_session_of_a_slurm_login_host(on_cluster, login_with):
    login_with("export SLURMD_NODENAME=node XDG_RUNTIME_DIR=/run/user/elsewhere")
    assert on_cluster("run", "--", "id", "-un").stdout.startswith("ada\n")
    assert "ask Slurm" in on_cluster("run", "--cpus", "1", "--", "true", check=False).stderr


def test_a_client_of_roots_service_runs_the_job_as_the_user(on_cluster, login_with):
    service = "podman system service --time=0 unix:///run/podman.sock"
    with serving(on_cluster.lab, service, "/run/podman.sock"):
        on_cluster.lab.run("node1", "chown ada /run/podman.sock")
        login_with("export CONTAINER_HOST=unix:///run/podman.sock")
        look = "id -un; echo $A; cd /sys/fs/cgroup; cat memory.max 2>&- || cat memory/memory.limit_in_bytes"
        done = on_cluster("run", "-l", "node1", "--memory", "200M", "-e", "A=b", "--", "sh", "-c", look)
        assert done.stdout.startswith(f"ada\nb\n{200 << 20}\n")
        assert on_cluster.lab.run("node1", "podman ps --all --quiet").stdout == ""

        if shutil.which("docker"):
            login_with("export DOCKER_HOST=unix:///run/podman.sock")
            assert "is really Podman" in doctors_problem(on_cluster, "docker")


def test_podman_under_the_name_docker_is_recognised(on_cluster, login_with):
    login_with(f"[ $(hostname) != node1 ] || {{ {SHIM}; }}")
    assert "use --runtime podman" in doctors_problem(on_cluster, "docker")


def test_an_image_is_pushed_between_stores_and_a_build_says_what_to_do(on_cluster, as_ada, login_with):
    made = as_ada("cd /tmp; echo a >f; tar -cf f.tar f; podman import -q f.tar small:1").strip()
    login_with("echo Welcome")
    for actions in (["none", "load"], ["none", "none"]):
        pushed = on_cluster("image", "push", "small:1", "--from=node1", "--json").json
        assert [host["action"] for host in pushed["hosts"]] == actions
    assert made.removeprefix("sha256:") in as_ada("podman images -q --no-trunc small:1", "node2")
    assert "podman build" in on_cluster("image", "build", "--on", "node1", check=False).stderr


@pytest.mark.skipif(
    not (shutil.which("rootlesskit") and shutil.which(ROOTLESS_DOCKER)), reason="no rootless Docker"
)
def test_rootless_docker_is_refused_however_it_is_reached(on_cluster, as_ada, login_with):
    on_cluster.lab.run("node1", "install -d -o ada -m 700 /run/ada /var/lib/ada")
    engine = f"{ROOTLESS_DOCKER} --iptables=false --bridge=none --data-root=/var/lib/ada"
    become = "setpriv --reuid=ada --regid=ada --init-groups --reset-env env XDG_RUNTIME_DIR=/run/ada"
    ways = [
        "export DOCKER_HOST=unix:///run/ada/docker.sock",
        "export DOCKER_CONTEXT=mine",
        "export XDG_RUNTIME_DIR=/run/ada",
    ]
    with serving(on_cluster.lab, f"{become} PATH=/usr/sbin:/usr/bin {engine}", "/run/ada/docker.sock"):
        as_ada("docker context create mine --docker host=unix:///run/ada/docker.sock")
        eventually(lambda: "Server" in as_ada("docker --context mine version; true"))
        for way in ways:
            login_with(way)
            said = doctors_problem(on_cluster, "docker")
            assert "rootless" in said and "--runtime podman or --runtime apptainer" in said
            refused = on_cluster("start", "--runtime", "docker", "-l", "node1", check=False)
            assert refused.returncode == 2 and "rootless" in refused.stderr
