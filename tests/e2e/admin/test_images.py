import json
import re
import time
import zipfile
from pathlib import Path

import pytest

from tests.harness import bpfkit, spawn


@pytest.fixture(scope="module")
def hosts(make_lab):
    """The last host's engine plays this machine's, and is in no inventory."""
    lab = make_lab(3, user="ada", jump=True)
    lab.base = lab.base_image()
    yield lab
    lab.down()


@pytest.fixture
def image(hosts, tmp_path):
    def run(*args, here=False, **options):
        engine = hosts.docker_host("node3") if here else f"unix://{tmp_path}/none"
        flags = ["-i", hosts.inventory, "-l", "node1,node2"]
        return bpfkit("image", *args, *flags, cwd=tmp_path, env={"DOCKER_HOST": engine}, **options)

    return run


def actions(result):
    return [host.get("action") for host in result.json["hosts"]]


def ids(lab, name):
    return [lab.run(host.name, f"docker images -q --no-trunc {name}").stdout.strip() for host in lab.hosts]


def write_wheel(folder, name):
    with zipfile.ZipFile(folder / f"{name}-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", "print('from the wheel')")
        wheel.writestr(f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        wheel.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{name}-1.dist-info/RECORD", "")


def test_the_torch_image_is_built_on_the_first_host_shipped_and_runs_a_job(image, hosts, tmp_path):
    built = image("build", "torch", "--base", hosts.base, "--json")
    name = built.json["image"]
    assert (
        built.json["built_on"] == "node1"
        and "warning: BASE has no torch" in built.stderr.split("Running in")[-2]
    )
    assert actions(image("push", name, "--json", "--dry-run")) == ["none", "load"]
    assert ids(hosts, name) == [built.json["id"], "", ""]
    assert actions(image("push", name, "--json")) == ["none", "load"]
    assert ids(hosts, name) == [built.json["id"], built.json["id"], ""]
    assert actions(image("push", name, "--json")) == ["none", "none"]

    bare = {
        "all": {
            "hosts": {"node1": {}, "node2": {}},
            "vars": {"ansible_ssh_common_args": f"-F {hosts.ssh_config}"},
        }
    }
    (tmp_path / "bare.yml").write_text(json.dumps(bare))
    job = ["python", "-c", "import bpfkit; list(bpfkit.steps(range(7)))"]
    assert (
        bpfkit("run", "-i", "bare.yml", "--image", name, "--json", "--", *job, cwd=tmp_path).json["steps"]
        == 7
    )


def test_a_users_dockerfile_and_the_jax_image_are_built_here(image, hosts, tmp_path):
    write_wheel(tmp_path, "jax")
    (tmp_path / "secret").touch()
    (tmp_path / ".dockerignore").write_text("secret\n")
    (tmp_path / "Dockerfile").write_text("ARG BASE\nFROM $BASE\nCOPY . /wheels\n")
    assert image("build", "-t", "wheels", "--base", hosts.base, "--json", here=True).json["built_on"] is None
    pip = "PIP=--no-index --find-links /wheels jax>=1"
    built = image(
        "build", "jax", "--base", "wheels", "-t", "mine", "--build-arg", pip, "--push", "--json", here=True
    )
    assert actions(built) == ["load", "load"] and ids(hosts, "mine") == [built.json["id"]] * 3
    listing = hosts.run(
        "node2", "docker run --rm --network=none mine sh -c 'python -m jax; ls /wheels'"
    ).stdout
    assert "from the wheel" in listing and "secret" not in listing

    hosts.run("node2", "docker tag mine renamed && docker rmi mine")
    assert actions(image("push", "mine", "--json", here=True)) == ["none", "tag"]


def test_the_newest_image_wins_unless_a_host_is_named(image, hosts):
    def make(host, text):
        return hosts.run(
            host, f"echo {text} >/tmp/f; tar -cC /tmp f | docker import - small:1"
        ).stdout.strip()

    make("node1", "older")
    newer = make("node2", "newer")
    image("push", "small:1")
    assert ids(hosts, "small:1")[:2] == [newer, newer]
    make("node2", "newest")
    image("push", "small:1", "--from", "node1")
    assert ids(hosts, "small:1")[:2] == [newer, newer]


def test_a_large_image_streams_in_flat_memory_past_a_host_that_fails(hosts, tmp_path):
    size = 128 << 20
    hosts.run(
        "node3", f"head -c {size} /dev/urandom >/tmp/f; tar -cC /tmp f | docker import - large; rm /tmp/f"
    )
    hosts.run("node1", "mount -t tmpfs -o size=1m full /var/lib/docker/tmp")
    flags, env = ["-i", hosts.inventory, "-l", "node1,node2"], {"DOCKER_HOST": hosts.docker_host("node3")}
    try:
        with spawn("image", "push", "large", *flags, cwd=tmp_path, env=env) as push:
            peak = 0
            while push.poll() is None:
                peak = max(peak, peak_memory(push.pid))
                time.sleep(0.05)
            done = push.finish()
    finally:
        hosts.run("node1", "umount /var/lib/docker/tmp")
    assert (
        done.returncode == 1
        and "node1: the image did not arrive" in done.stderr
        and "no space" in done.stderr
    )
    assert [bool(found) for found in ids(hosts, "large")] == [False, True, True]
    assert 0 < peak < 0.75 * size


def peak_memory(pid):
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) << 10 if found else 0


def test_a_failed_step_is_shown_and_leaves_no_container(image, hosts, tmp_path):
    (tmp_path / "Other").write_text(f"FROM {hosts.base}\nRUN echo the $((6 * 7))nd cause; exit 3\n")
    failed = image("build", "Other", "-t", "broken", "--on", "node2", check=False)
    assert (
        failed.returncode == 1
        and "the 42nd cause" in failed.stderr
        and "node2: the build failed" in failed.stderr
    )
    assert not hosts.run("node2", "docker ps -aq").stdout and not any(ids(hosts, "broken"))


@pytest.mark.parametrize(
    ("args", "said"),
    [
        ("build torhc", "torch and jax"),
        ("build Plain --base other", "no `ARG BASE`"),
        ("build --build-arg NOT_SET_ANYWHERE", "NAME=VALUE"),
        ("push absent:1", "is not on this machine or any host"),
        ("push --from node9", "not one of the hosts"),
    ],
)
def test_bad_input_is_named(image, tmp_path, args, said):
    (tmp_path / "Plain").write_text("FROM scratch\n")
    refused = image(*args.split(), check=False)
    assert refused.returncode == 2 and said in refused.stderr
