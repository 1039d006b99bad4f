import pytest

from bpfkit.host.evidence import Evidence
from bpfkit.host.jobs import check, data_path
from bpfkit.host.jobs.data_path import parse_nccl_log
from bpfkit.host.runtimes import docker
from tests.harness.shapes import sample

GB = 10**9


def test_nccl_logs():
    said = "node1:7:7 [0] NCCL INFO Using network {}\n".format
    logs = ["", said("Socket"), said("IB"), said("Socket") + said("IBext_v8")]
    assert list(map(parse_nccl_log, logs)) == [None, "socket", "rdma", "rdma"]


@pytest.mark.parametrize(
    ("kind", "sent", "found"), [("mlnx", GB, "rdma"), ("tc", GB, "socket"), ("tc", 9, None)]
)
def test_counters_show_the_transport(kind, sent, found):
    samples = [sample(0, kind=kind), sample(1, sent, kind=kind)]
    assert data_path.by_counters(Evidence(samples, None, steps=10, host_count=2)) == found


@pytest.mark.parametrize(("env", "used"), [({}, "106"), ({"NCCL_IB_TC": "8"}, "8")])
def test_the_images_traffic_class_counts_unless_the_job_names_one(monkeypatch, env, used):
    image = {"Id": "i", "Config": {"Env": ["NCCL_IB_TC=106", "TOKEN=x"]}}
    monkeypatch.setattr(docker, "inspect_image", lambda name: image)
    host, job = {"name": "n"}, {"runtime": "docker", "gpus": [], "env": env}
    request = {"run": "r", "job": job, "conditions": [], "peers": [], "install": True, "force": False}
    peers = [check.check_job(host, request)]
    assert data_path.nccl_variables_in_scope(host, {"peers": peers}) == {"NCCL_IB_TC": used}
