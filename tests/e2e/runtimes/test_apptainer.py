"""Apptainer's kinds of image, and what a job sees of the host."""

import pytest
import yaml

from bpfkit.lab.image_archives import BASE_PATH, write_base_image
from tests.harness import Workspace

pytestmark = pytest.mark.full

SIF, ARCHIVE = "/opt/lab/bpfkit-lab.sif", "docker-archive:/opt/lab/bpfkit-lab.tar"
JOB = "import bpfkit, time\nfor _ in bpfkit.steps(range(8)): time.sleep(0.01)"


@pytest.fixture(autouse=True)
def _in_apptainer(on_cluster):
    on_cluster.write("bpfkit.yml", f"runtime: apptainer\nimage: {SIF}")


def test_hosts_that_share_a_home_convert_an_archive_once(on_cluster, as_ada):
    (pull, *_) = on_cluster("start", "--image", ARCHIVE, "--dry-run", "--json").json["hosts"][0]["commands"]
    assert " pull " in pull and pull.endswith(ARCHIVE)
    assert as_ada("ls ~/.apptainer/bpfkit 2>/dev/null; true") == ""

    assert "pulling" in on_cluster("run", "--image", ARCHIVE, "--", "true").stderr
    first = [host["image"]["id"] for host in on_cluster.record()["hosts"]]
    assert "pulling" not in on_cluster("run", "--image", ARCHIVE, "--", "true").stderr
    assert {host["image"]["id"] for host in on_cluster.record()["hosts"]} == set(first) == {first[0]}
    assert [name.partition(".sif")[2] for name in as_ada("ls ~/.apptainer/bpfkit").split()] == ["", ".lock"]


@pytest.mark.parametrize(
    ("build", "change"),
    [
        ("apptainer -q build ~/mine.sif {0}", "apptainer -q build --force ~/mine.sif {1}"),
        ("apptainer -q build --sandbox ~/box {0}", "echo more >> ~/box/etc/group"),
    ],
    ids=["sif", "sandbox"],
)
def test_a_sweep_notices_a_changed_image(on_cluster, as_ada, build, change):
    on_cluster.write("job.py", JOB)
    image = f"--image={build.split()[-2]}"
    as_ada(build.format(SIF))
    on_cluster.sweep(image, "--var=A=1")
    on_cluster.sweep(image, "--var=A=1")
    as_ada(change.format(SIF, ARCHIVE))
    refused = on_cluster.sweep(image, "--var=A=1", check=False)
    assert refused.returncode == 2 and "the image has changed on node1" in refused.stderr


def test_a_wrong_image_is_refused_before_anything_starts(on_cluster):
    def refusal(*flags):
        return on_cluster("run", *flags, "--", "true", check=False).stderr

    assert f"the image {on_cluster.folder}/absent.sif does not exist here" in refusal("--image=absent.sif")
    assert "as docker-archive:FILE" in refusal("--image=/opt/lab/bpfkit-lab.tar")
    assert "could not be pulled" in refusal("--image=docker-archive:/etc/hostname")
    assert "use --runtime apptainer" in refusal("--runtime=podman")
    assert (
        "--image docker-archive:FILE"
        in on_cluster("image", "push", "mine:1", "--from=node1", check=False).stderr
    )
    assert not (on_cluster.folder / "runs").exists()


def test_the_home_and_the_sites_binds_are_there_but_not_the_logins_python(on_cluster, as_ada, login_with):
    as_ada("site=$(/usr/bin/python3 -m site --user-site); mkdir -p $site; echo 'print(1)' >$site/stray.py")
    on_cluster.hosts.everywhere("mkdir -p /srv/site; echo bound >/srv/site/file")
    login_with("export APPTAINER_BIND=$APPTAINER_BIND,/srv/site:/site LEAK=1")
    look = 'cat /site/file; echo "$HOME $LEAK"; /usr/bin/python3 -c "import stray" 2>/dev/null || echo hidden'
    assert on_cluster("run", "--", "sh", "-c", look).stdout.startswith("bound\n/home/ada \nhidden\n")
    asked = on_cluster("run", "-e", "PYTHONNOUSERSITE=", "--", "sh", "-c", look)
    assert asked.stdout.startswith("bound\n/home/ada \n1\n")
    own = on_cluster("run", "-v", "/opt/lab:/site", "--", "ls", "/site")
    assert "bpfkit-lab.sif" in own.stdout
    assert on_cluster("run", "-e", "HOME=/tmp", "--", "printenv", "HOME").stdout.startswith("/tmp\n")


def test_singularity_serves_where_there_is_no_apptainer(on_cluster):
    on_cluster.hosts.everywhere("cd /opt/lab/bin; mv apptainer singularity")
    try:
        assert on_cluster("run", "-e", "A=$b", "--", "printenv", "A").stdout.startswith("$b\n")
    finally:
        on_cluster.hosts.everywhere("cd /opt/lab/bin; mv singularity apptainer")


def test_gpus_are_chosen_by_their_variable(on_cluster, login_with, three_gpus):
    # --nv puts nvidia-smi into /usr/bin, so this needs an image that has a /usr of its own.
    write_base_image(on_cluster.lab.path("node1", "/srv/base/root.tar"))
    on_cluster.lab.run("node1", "cd /srv/base; tar -xf root.tar; chmod 755 .")
    login_with("unset APPTAINER_BIND")
    inventory = yaml.safe_load(on_cluster.inventory.read_text())
    del inventory["all"]["vars"]["bpfkit_mounts"]
    project = Workspace(on_cluster.folder, inventory=on_cluster.write("bare.yml", yaml.dump(inventory)))

    look = ("--", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES/$(command -v nvidia-smi)")
    flags = ("-l", "node1", "--image", "/srv/base", "-e", f"PATH={BASE_PATH}")
    assert project("run", *flags, "--gpus", "0,2", *look).stdout.startswith("0,2//usr/bin/nvidia-smi\n")
    assert project("run", *flags, "--gpus", "none", *look).stdout.startswith("/\n")
