import gzip
import json
from pathlib import Path

import pytest

from bpfkit.host.docker_cli import docker
from bpfkit.host.evidence import Evidence
from bpfkit.host.jobs import check, data_path
from bpfkit.host.jobs.data_path import parse_nccl_log
from bpfkit.host.jobs.folders import RunFolder
from bpfkit.host.runtimes.docker import Docker
from tests.harness.shapes import sample

GB = 10**9


def test_nccl_logs():
    said = "node1:7:7 [0] NCCL INFO Using network {}\n".format
    logs = ["", said("Socket"), said("IB"), said("Socket") + said("IBext_v8")]
    assert list(map(parse_nccl_log, logs)) == [None, "socket", "rdma", "rdma"]


@pytest.mark.parametrize(
    ("ways", "path"),
    [
        (["P2P/CUMEM"], None),
        (["P2P/MNNVL"], "nvlink"),
        (["P2P/MNNVL/read", "NET/Socket/0"], "socket"),
        (["P2P/CUMEM", "NET/AWS Libfabric/0/GDRDMA"], "rdma"),
    ],
)
def test_the_connections_tell_the_path_and_not_the_network_that_was_ready(ways, path):
    lines = ["Using network Socket", *(f"Channel 00/0 : 3[3] -> 4[0] via {way}" for way in ways)]
    assert parse_nccl_log("".join(f"node1:7:7 [3] NCCL INFO {line}\n" for line in lines)) == path


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("2.4.8_horovod_socket.log", "socket"),
        ("2.4.6_two_hosts_efa.log", "rdma"),
        ("2.27.7_one_host_p2p_tuning.log.gz", None),
    ],
)
def test_real_nccl_logs(shared_data, name, path):
    data = (shared_data / "tool-outputs/nccl-logs" / name).read_bytes()
    assert parse_nccl_log((gzip.decompress(data) if name.endswith(".gz") else data).decode()) == path


@pytest.mark.parametrize(
    ("hosts", "log", "forced", "sent", "path"),
    [
        pytest.param(1, "NCCL INFO Using network IB", False, GB, None, id="one host"),
        pytest.param(2, "NCCL INFO Using network IB", True, GB, "rdma", id="the log decides"),
        pytest.param(2, "", True, GB, "socket", id="forced to sockets"),
        pytest.param(2, "", True, 0, None, id="forced, but the sockets were idle"),
        pytest.param(2, "", False, GB, None, id="left to the counters"),
    ],
)
def test_the_path_of_an_nccl_job(tmp_path, hosts, log, forced, sent, path):
    folder = RunFolder({"name": "n", "dir": str(tmp_path)}, "r")
    files = {
        folder.launch_file: json.dumps({"hosts": [{}] * hosts}),
        folder.started_file: json.dumps({"sockets_only": forced}),
        folder.samples_file: "\n".join(json.dumps({"data_interface": {"sent_bytes": n}}) for n in (0, sent)),
        f"{folder.out}/rank0.info.json": json.dumps({"backend": "nccl"}),
        f"{folder.out}/nccl.1.log": log,
    }
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    assert data_path.by_logs(folder) == path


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
    monkeypatch.setattr(Docker, "refuse_if_unusable", lambda self, thorough: None)
    host, job = {"name": "n"}, {"runtime": "docker", "gpus": [], "env": env}
    request = {"run": "r", "job": job, "conditions": [], "peers": [], "install": True, "force": False}
    peers = [check.check_job(host, request)]
    assert data_path.nccl_variables_in_scope(host, {"peers": peers}) == {"NCCL_IB_TC": used}


def test_plain_processes_go_by_the_job_then_the_shell_then_nccls_files(monkeypatch):
    monkeypatch.setattr(data_path, "read_if_there", lambda file: "NCCL_A=file\nNCCL_B=file\nNCCL_C=file")
    monkeypatch.setenv("NCCL_B", "shell")
    monkeypatch.setenv("NCCL_C", "shell")
    job = {"runtime": "process", "gpus": [], "env": {"NCCL_C": "job"}}
    request = {"run": "r", "job": job, "conditions": [], "peers": [], "install": True, "force": False}
    found = check.check_job({"name": "n"}, request)["job"]["nccl_variables"]
    assert [found[f"NCCL_{name}"] for name in "ABC"] == ["file", "shell", "job"]
