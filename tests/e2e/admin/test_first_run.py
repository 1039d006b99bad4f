"""What would stop a first run on real hosts: the image's libraries, and the kind of sudo."""

import resource
import shutil
from importlib.metadata import version

from tests.harness import STANDINS, Workspace, bpfkit

# The real sudo, with the prompt and the version of sudo-rs.
SUDO_RS = """#!/bin/bash
[ "$1" = --version ] && { echo sudo-rs 0.2.8; exit; }
words=()
while [ $# -gt 0 ] && [ "$1" != -p ]; do words+=("$1"); shift; done
[ "$1" = -p ] && { words+=(-p "[sudo: $2] Password: "); shift 2; }
exec /usr/bin/sudo "${words[@]}" "$@"
"""


def test_sudo_rs_is_named_and_gets_its_password(make_lab, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/sudo").write_text(SUDO_RS)
    (tmp_path / "bin/sudo").chmod(0o755)
    site = Workspace(tmp_path, make_lab(docker=False, user="ada", sudo="password", bin=tmp_path / "bin"))
    assert "(sudo-rs)" in site("doctor", check=False).stdout
    site("tc", "add", 1, input=f"{site.lab.password}\n")
    assert all("htb" in queues for queues in site.hosts.everywhere("tc qdisc show dev eth0"))
    site.lab.down()


def test_an_image_without_libibverbs_is_found_out_and_refused_for_mlnx(make_lab, tmp_path):
    site = Workspace(tmp_path, make_lab(bin=STANDINS))
    site.hosts.give("nvidia-smi", {"gpus": [{}]})
    site.hosts.give("mlnx_qos", {"eth0": {}})
    # The lab's image has this machine's libraries and programs, so these hide them.
    site.hosts.everywhere("mkdir /tmp/broken; echo broken >/tmp/broken/libibverbs.so.1")
    site.write("bpfkit.yml", "mounts: [/tmp/broken]\nenv: {LD_LIBRARY_PATH: /tmp/broken}\n")

    findings = site("doctor", "--json", check=False).json["findings"]
    said = [finding["found"] for finding in findings if finding["check"] == "libraries"]
    refused = site("run", "--bandwidth", 10, "--limiter", "mlnx", "--", "true", check=False)
    left = site.hosts.ledger(), site.hosts.containers("node1")
    site.lab.down()

    assert said and all("could not be asked" not in found for found in said)
    assert any("no C compiler" in found for found in said) == (not shutil.which("gcc", path="/usr/bin"))
    assert refused.returncode and "has no libibverbs" in refused.stderr
    assert left == ([], [])


def test_doctor_asks_the_python_that_a_run_on_this_machine_would_use(here):
    state = here.write("gpus.json", '{"gpus": [{}]}')
    here.env |= {"PATH": f"{STANDINS}:/usr/bin:/bin", "NVIDIA_SMI_STATE": state, "CUDA_VISIBLE_DEVICES": None}
    assert f"torch {version('torch')}" in here("doctor", check=False).stdout


def test_ranks_may_open_more_files_than_the_login(tmp_path):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
    try:
        bpfkit("run", "--gpus", "none", "--", "sh", "-c", "ulimit -n >limit", cwd=tmp_path, check=False)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert int((tmp_path / "limit").read_text()) == min(hard, 65536)
