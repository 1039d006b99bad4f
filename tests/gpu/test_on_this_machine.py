"""Real jobs, as plain processes. Nothing here needs root or changes a GPU's settings."""

import json
import re
from pathlib import Path

import pytest

from bpfkit.admin.libraries import has_kernels_for
from bpfkit.host import libraries, nvidia
from bpfkit.host.jobs.spec import HostJob
from tests.gpu.conftest import GRADIENT_BYTES, SCRIPT

pytestmark = pytest.mark.slow


def train(here, device, *flags):
    command = [device.python, SCRIPT, device.name]
    return here("run", *device.flags, "--warmup", 5, "--json", *flags, "--", *command).json


def logs(here):
    return "".join(log.read_text() for log in sorted(here.latest.glob("hosts/*/rank*.log")))


def test_an_all_reduce_is_right_on_every_rank(here, device):
    if device.ranks < 2:
        pytest.skip("an all-reduce needs two idle GPUs")
    here("run", *device.flags, "--", device.python, "-m", "bpfkit.job.workloads.allreduce")
    assert logs(here).count(f"all-reduce correct ({device.backend}, {device.name}") == device.ranks


def test_step_times_agree_with_the_scripts_own(here, device):
    result = train(here, device)
    own = [json.loads(line) for line in re.findall(r"own (\{.*\})", logs(here))]

    assert result["valid"], result["reasons"]
    assert (result["backend"], result["gpus_used"]) == (device.backend, len(device.gpus))
    assert [rank["measured_steps"] for rank in result["ranks"]] == [rank["steps"] for rank in own]
    for rank, its_own in zip(result["ranks"], own, strict=True):
        assert rank["mean_step_ms"] == pytest.approx(its_own["step_ms"], rel=0.03)
    if device.gpus:
        states = {check["name"]: check["state"] for check in result["checks"]}
        assert (states["gpus_readable"], states["gpus_unshared"]) == ("held", "held")
        assert result["step_ms"] == pytest.approx(own[0]["step_ms"], rel=0.1)


def test_a_profile_accounts_for_whole_steps(here, device):
    result = train(here, device, "--profile", "torch", "--profile-steps", 5, "--steps", 30)
    report = here("report", "--json", "--html", "report.html").json

    assert result["valid"], result["reasons"]
    assert len(report["ranks"]) == device.ranks
    for rank in report["ranks"]:
        parts = [rank[part] for part in ("compute_ms", "exposed_comm_ms", "memory_ms", "idle_ms")]
        assert rank["compute_ms"] > 0
        assert sum(parts) == pytest.approx(rank["step_ms"], rel=0.01)
        if device.gpus:  # a CPU's steps are too uneven for this
            assert rank["step_ms"] == pytest.approx(result["step_ms"], rel=0.15)
            assert rank["idle_ms"] < rank["step_ms"] / 4
    assert bool(report["kernels"]) == bool(device.gpus)
    if device.ranks > 1:
        reduced = sum(row["size_bytes"] * row["calls"] for row in report["collectives"])
        assert reduced == 5 * GRADIENT_BYTES[device.name]
    assert "<svg" in (here.folder / "report.html").read_text()


@pytest.mark.gpu
def test_gpu_info_shows_every_card(here, cards):
    [host] = here("gpu", "info", "--json").json["hosts"]
    assert [[str(gpu["index"]), gpu["uuid"], gpu["mig"], gpu["name"]] for gpu in host["gpus"]] == cards
    assert all(0 < gpu["clock_mhz"] <= gpu["max_clock_mhz"] for gpu in host["gpus"])
    assert cards[0][3] in here("gpu", "info").stdout


@pytest.mark.gpu
def test_doctor_would_accept_a_torch_that_works(cuda, tmp_path):
    job = HostJob(runtime="process", env={"PATH": f"{Path(cuda.python).parent}:/usr/bin:/bin"})
    built = libraries.look({"name": "here", "dir": str(tmp_path)}, job, at_torch=True)["torch"]
    assert has_kernels_for(nvidia.compute_capabilities()[int(cuda.gpus[0])], built["architectures"])
