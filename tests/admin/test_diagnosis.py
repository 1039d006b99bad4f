"""What the lab cannot show: real NICs, RDMA adapters and clocks that differ."""

from types import SimpleNamespace

import pytest
from bpfkit.host.base import BadInput, Problem

from bpfkit.admin.diagnosis import diagnose
from bpfkit.config.job import Job
from bpfkit.host import health, nvidia, queue_ops
from bpfkit.host.jobs import containers

ACTIVE = {"adapters": {"mlx5_0": True}, "has_devices": True, "may_lock_memory": True}
NO_GPU = {"chosen": [], "users": [], "absent": "this host has no GPU"}


def gpus(name="A100", driver="570.1"):
    return {"chosen": [{"name": name, "driver": driver}], "users": [], "absent": None}


def host(number, **changes):
    address = f"198.18.0.{number}"
    probe = {
        "name": f"gpu{number}",
        "user": "ada",
        "loopback": "lo",
        "interface": None,
        "login_address": address,
    }
    return {
        "probe": {**probe, "addresses": {"eth0": [address]}, "routes": [["198.18.0.0/24", "eth0", 0]]},
        "python": "3.8.10",
        "sudo": {"access": "free"},
        "tools": {"ip": True, "tc": True},
        "docker": None,
        "missing_mounts": [],
        "gpus": gpus(),
        "links": {"eth0": {"speed_bps": 100 * 10**9, "mtu": "9000"}},
        "rdma": ACTIVE,
        "disk": {"runs": {"path": "/var/tmp", "free_bytes": 1 << 40}, "images": None},
        "conditions": {"in_force": []},
        "clock_offset_s": 0.0,
        "clock_error_s": 0.001,
        **changes,
    }


def unwell(*hosts):
    return [f for f in diagnose({h["probe"]["name"]: h for h in hosts}, Job()) if f.status != "ok"]


@pytest.mark.parametrize(
    ("change", "check", "status", "said"),
    [
        ({"links": {"eth0": {"speed_bps": 10**9, "mtu": "9000"}}}, "interface", "warning", "others have 100"),
        ({"rdma": {**ACTIVE, "adapters": {"mlx5_0": False}}}, "rdma", "problem", "no active adapter"),
        ({"rdma": {**ACTIVE, "has_devices": False}}, "rdma", "problem", "/dev/infiniband"),
        ({"rdma": {**ACTIVE, "may_lock_memory": False}}, "rdma", "warning", "locked memory"),
        ({"clock_offset_s": -95.0}, "clock", "warning", "1m35s behind"),
        ({"gpus": gpus(name="V100")}, "gpus", "warning", "V100 here, but A100 on gpu2"),
        ({"gpus": gpus(driver="535.2")}, "gpus", "warning", "535.2 here"),
        ({"gpus": NO_GPU}, "gpus", "problem", "other hosts have GPUs"),
        ({"sudo": {"access": "absent"}}, "sudo", "warning", "jobs can run"),
        ({"tools": {"ip": True, "tc": False}}, "tools", "warning", "without tc"),
        ({"conditions": {"in_force": [{"kind": "tc", "owner": "bo"}]}}, "conditions", "warning", "bo's"),
    ],
)
def test_only_the_odd_host_is_blamed(change, check, status, said):
    (finding,) = unwell(host(1, **change), host(2), host(3))
    assert (finding.host, finding.check, finding.status) == ("gpu1", check, status)
    assert said in finding.found and finding.fix


def test_clocks_are_judged_against_each_other_and_within_their_error():
    assert not unwell(host(1, clock_offset_s=30.0), host(2, clock_offset_s=30.01))
    assert not unwell(host(1), host(2, clock_offset_s=0.3, clock_error_s=0.25))
    assert [finding.host for finding in unwell(host(1, clock_offset_s=30.0), host(2))] == ["gpu1"]


def test_having_no_gpu_is_a_problem_only_if_some_are_asked_for(monkeypatch):
    monkeypatch.setattr(nvidia, "which", lambda name: None)
    assert [finding.status for finding in unwell(host(1, gpus=health._gpus(None)))] == ["warning"]
    with pytest.raises(Problem, match="asks for GPUs"):
        health._gpus("all")


def test_the_doctor_and_the_queue_refuse_rootless_docker(monkeypatch):
    monkeypatch.setattr(containers, "docker", lambda *words, **options: "[name=rootless]")
    monkeypatch.setattr(containers, "os", SimpleNamespace(geteuid=int, path=SimpleNamespace(exists=bool)))
    with pytest.raises(BadInput, match="rootless"):
        health._docker({})
    with pytest.raises(BadInput, match="rootless"):
        queue_ops.survey_host({"thorough": True, "host": {"runtime": "docker"}})
