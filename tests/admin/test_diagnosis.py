"""What the lab cannot show: real NICs, RDMA adapters and clocks that differ."""

import shlex
from pathlib import Path

import pytest

from bpfkit.admin.diagnosis import diagnose
from bpfkit.admin.libraries import has_kernels_for
from bpfkit.config.job import Job, Wish
from bpfkit.errors import Problem
from bpfkit.host import health, nvidia
from tests.harness import ROOT, shapes

ACTIVE = {"adapters": {"mlx5_0": True}, "offered": ["mlx5_0"], "has_devices": True, "may_lock_memory": True}
SLINGSHOT = {"adapters": {}, "offered": ["cxi0", "cxi1"], "has_devices": False, "may_lock_memory": True}
CU126 = {"version": "2.7.1+cu126", "architectures": ["sm_50", "sm_70", "sm_80", "sm_86", "sm_90"]}
COMPLETE = {"has_verbs": True, "has_net_plugin": False, "has_compiler": True, "torch": CU126}
NO_GPU = {"chosen": [], "users": [], "absent": "this host has no GPU"}


def gpus(name="A100", driver="570.1", query_s=0.2, capability="8.0", **fields):
    chosen = [shapes.gpu(name=name, driver=driver, **fields)]
    return {"chosen": chosen, "users": [], "absent": None, "query_s": query_s, "capabilities": [capability]}


def host(number, clock_offset_s=0.0, clock_error_s=0.001, **changes):
    """What a host says of its health, and how its clock was measured."""
    health = {
        "probe": shapes.probe(number),
        "python": "3.8.10",
        "missing_tools": [],
        "missing_mounts": [],
        "links": {f"ens{number}": {"speed_bps": 100 * 10**9, "mtu": "9000"}},
        "rdma": ACTIVE,
        "runtime_name": "process",
        "sudo": "free",
        "runtime": {"found": "fine"},
        "libraries": COMPLETE,
        "gpus": gpus(),
        "disks": {"runs": {"path": "/var/tmp", "free_bytes": 1 << 40}},
        "conditions": [],
        "troubles": {},
    }
    return health | changes, {"clock_offset_s": clock_offset_s, "clock_error_s": clock_error_s}


def unwell(*hosts, **job):
    healths = {health["probe"]["name"]: health for health, _ in hosts}
    clocks = {health["probe"]["name"]: clock for health, clock in hosts}
    return [finding for finding in diagnose(healths, clocks, Job(**job)) if finding.status != "ok"]


@pytest.mark.parametrize(
    ("change", "check", "status", "said"),
    [
        ({"links": {"ens1": {"speed_bps": 10**9, "mtu": "9000"}}}, "interface", "warning", "others have 100"),
        ({"rdma": {**ACTIVE, "adapters": {"mlx5_0": False}}}, "rdma", "problem", "no active adapter"),
        ({"rdma": {**ACTIVE, "has_devices": False}}, "rdma", "problem", "/dev/infiniband"),
        ({"rdma": {**ACTIVE, "may_lock_memory": False}}, "rdma", "warning", "locked memory"),
        ({"clock_offset_s": -95.0}, "clock", "warning", "1m35s behind"),
        ({"gpus": gpus(name="V100")}, "gpus", "warning", "V100 here, but A100 on gpu2"),
        ({"gpus": gpus(driver="535.2")}, "gpus", "warning", "535.2 here"),
        ({"gpus": NO_GPU}, "gpus", "problem", "other hosts have GPUs"),
        ({"gpus": gpus(mig="Enabled")}, "gpus", "problem", "MIG mode is on for GPU 0"),
        ({"gpus": gpus(query_s=25.2, persistence="Disabled")}, "gpus", "warning", "nvidia-smi took 25"),
        ({"gpus": gpus(capability="10.0")}, "libraries", "problem", "no kernels for compute capability 10.0"),
        ({"libraries": COMPLETE | {"has_verbs": False}}, "libraries", "warning", "no libibverbs"),
        ({"libraries": COMPLETE | {"has_compiler": False}}, "libraries", "warning", "no C compiler"),
        ({"libraries": None}, "libraries", "warning", "the image is not here"),
        ({"missing_tools": ["ip"]}, "tools", "warning", "without ip"),
        ({"conditions": [shapes.held(owner="bo")]}, "conditions", "warning", "bo's"),
    ],
)
def test_only_the_odd_host_is_blamed(change, check, status, said):
    (finding,) = unwell(host(1, **change), host(2), host(3))
    assert (finding.host, finding.check, finding.status) == ("gpu1", check, status)
    assert said in finding.found and finding.fix


@pytest.mark.parametrize(
    ("change", "said"),
    [({}, "tc;"), ({"sudo": "refused"}, "no root"), ({"missing_tools": ["tc"]}, "no tc")],
)
def test_a_bandwidth_can_be_limited_on_any_host_and_the_limiter_is_named(change, said):
    (health, clock), limited = host(1, **change), {"bandwidth": Wish(10**9)}
    findings = diagnose({"gpu1": health}, {"gpu1": clock}, Job(wishes=limited))
    assert {finding.status for finding in findings} == {"ok"}
    assert said in next(finding.found for finding in findings if finding.check == "limiter")


@pytest.mark.parametrize(
    "job", [{"wishes": {"latency": Wish(20)}}, {"wishes": {"bandwidth": Wish(10**9)}, "limiter": "tc"}]
)
def test_missing_root_is_a_problem_only_for_what_needs_it(job):
    (finding,) = unwell(host(1, sudo="absent"), host(2), **job)
    assert (finding.check, finding.status) == ("sudo", "problem") and "--emulate" in finding.fix


def test_libibverbs_matters_as_much_as_rdma_does():
    lacking = host(1, libraries=COMPLETE | {"has_verbs": False})
    assert [finding.status for finding in unwell(lacking, host(2), limiter="mlnx")] == ["problem"]
    assert not unwell(host(1, libraries=lacking[0]["libraries"], rdma=ACTIVE | {"offered": []}), host(2))
    assert not unwell(lacking)


def test_under_apptainer_the_cure_is_the_guides_command():
    lacking = host(1, libraries=COMPLETE | {"has_verbs": False}, runtime_name="apptainer")
    (finding,) = unwell(lacking, host(2))
    *command, definition = shlex.split(finding.fix.split("`")[1])
    assert " ".join(command) in (ROOT / "docs/guides/slurm.md").read_text()
    assert "libibverbs1" in Path(definition).read_text()


def test_slingshot_needs_nccls_plugin_and_no_libibverbs():
    ready = COMPLETE | {"has_verbs": False, "has_net_plugin": True}
    (finding,) = unwell(host(1, rdma=SLINGSHOT), host(2, rdma=SLINGSHOT, libraries=ready))
    assert finding.host == "gpu1" and "aws-ofi-nccl" in finding.fix


@pytest.mark.parametrize(
    ("capability", "architectures", "fits"),
    [
        ("8.9", "sm_86 sm_90", True),
        ("8.0", "sm_75 sm_86", False),
        ("12.0", "sm_90 sm_100", False),
        ("12.0", "sm_90 compute_90", True),
        ("10.0", "sm_90a compute_90a", False),
        ("9.0", "sm_90a", True),
        ("7.0", "sm_75 compute_120", False),
    ],
)
def test_which_kernels_run_on_a_gpu(capability, architectures, fits):
    assert has_kernels_for(capability, architectures.split()) == fits


def test_clocks_are_judged_against_each_other_and_within_their_error():
    assert not unwell(host(1, clock_offset_s=30.0), host(2, clock_offset_s=30.01))
    assert not unwell(host(1), host(2, clock_offset_s=0.3, clock_error_s=0.25))
    assert [finding.host for finding in unwell(host(1, clock_offset_s=30.0), host(2))] == ["gpu1"]


def test_having_no_gpu_is_a_problem_only_if_some_are_asked_for(monkeypatch):
    monkeypatch.setattr(nvidia, "which", lambda name: None)
    none_found = health._gpus({"name": "n"}, None)
    assert [finding.status for finding in unwell(host(1, gpus=none_found))] == ["warning"]
    with pytest.raises(Problem, match="asks for GPUs"):
        health._gpus({"name": "n"}, "all")
