"""Which way a job's traffic takes: sockets, RDMA or NVLink between hosts, and on which adapters."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from bpfkit.common.files import list_folder, read_if_there, read_json, read_json_lines
from bpfkit.host import network, topology
from bpfkit.host.jobs.folders import RunFolder, live_runs, store_path
from bpfkit.host.users import caller_name, caller_uid

if TYPE_CHECKING:
    from bpfkit.host.evidence import Evidence
    from bpfkit.host.jobs.spec import HostJob
    from bpfkit.protocol.conditions import Scope
    from bpfkit.protocol.hosts import HostSettings, Probe
    from bpfkit.protocol.results import DataPath, RankInfo
    from bpfkit.protocol.samples import Sample

_LOG_HEAD_BYTES = 1 << 20
_BUSY_BYTES = 1 << 20
_OVER_TCP = "(?i)socket|tcp"  # plugins too, such as FastSocket
_IPOIB_HEADERS = 0.1  # at most this share of IPoIB's bytes still counts as RDMA


def parse_nccl_log(text: str) -> DataPath | None:
    """Read the networks of NCCL's connections. Until it has made one, take the network that it would use."""
    connections = re.findall(r"NCCL INFO .* -> .*? via (\w+)(?:/([^/\n]+))?", text)
    if connections:
        networks = [name for way, name in connections if way in ("NET", "COLLNET")]
    else:
        networks = re.findall(r"NCCL INFO Using network (\S+)", text)
    if not networks:
        return "nvlink" if ("P2P", "MNNVL") in connections else None
    return "socket" if all(re.search(_OVER_TCP, name) for name in networks) else "rdma"


def by_logs(folder: RunFolder) -> DataPath | None:
    """Read the data path from a job's own files. None until it has shown one, and on one host."""
    if not _has_other_hosts(folder):
        return None
    found, backends = set(), set()
    for name in list_folder(folder.out):
        path = f"{folder.out}/{name}"
        if name.endswith(".log") and os.path.isfile(path):
            with open(path, errors="replace") as log:
                found.add(parse_nccl_log(log.read(_LOG_HEAD_BYTES)))
        elif name.endswith(".info.json"):
            info: RankInfo | None = read_json(path)
            backends.add(info.get("backend") if info else None)
    if "rdma" in found:
        return "rdma"
    if "socket" in found or "gloo" in backends or ("nccl" in backends and _was_kept_to_sockets(folder)):
        return "socket"
    return "nvlink" if "nvlink" in found else None


def by_counters(evidence: Evidence) -> DataPath | None:
    """Tell the data path from the host's counters, for a job whose logs name none."""
    if evidence.host_count < 2 or not evidence.samples:
        return None
    over_rdma = sum(evidence.rdma_bytes.values())
    over_sockets = evidence.samples[-1]["sent_bytes"] - evidence.samples[0]["sent_bytes"]
    if over_rdma > max(over_sockets, _BUSY_BYTES):
        return "rdma"
    is_little = over_rdma < max(_BUSY_BYTES, _IPOIB_HEADERS * over_sockets)
    return "socket" if is_little and over_sockets > _BUSY_BYTES else None


def runs_on_rdma(host: HostSettings) -> list[str]:
    """List the caller's runs that use RDMA. While an adapter is busy, those that have not said count too."""
    paths = {folder.run: by_logs(folder) for folder in _callers_runs(host) if _has_other_hosts(folder)}
    suspects = {"rdma", None} if None in paths.values() and _rdma_is_busy() else {"rdma"}
    return [run for run, path in paths.items() if path in suspects]


def data_adapters(host: HostSettings, peers: Sequence[Probe]) -> list[str]:
    """List the RDMA adapters that an mlnx limit on this host would cover."""
    if len(peers) < 2:
        return []
    ports = network.physical_ports(topology.own_link(host, peers).interface)
    return [name for port in ports for name in network.rdma_adapters(port)]


def only_nccl(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if name.startswith("NCCL_")}


def nccl_settings(job: HostJob, inherited: Mapping[str, str], *, in_container: bool) -> dict[str, str]:
    """Find what NCCL will go by. A variable wins over its files, which a container hides."""
    return only_nccl({**({} if in_container else _nccl_files()), **inherited, **job.env})


def _nccl_files() -> dict[str, str]:
    variables: dict[str, str] = {}
    for file in ("/etc/nccl.conf", os.path.expanduser(f"~{caller_name()}/.nccl.conf")):
        variables.update(re.findall(r"^(NCCL_\w+)=(\S+)", read_if_there(file), re.M))
    return variables


def nccl_variables_in_scope(host: HostSettings, scope: Scope) -> dict[str, str]:
    """Find NCCL's settings for the job that is about to start, or else for those that run or might."""
    if job := topology.own_probe(host, scope["peers"])["job"]:
        return job["nccl_variables"]
    variables = {**_nccl_files(), **host.get("env", {}), **scope.get("env", {})}
    for folder in _callers_runs(host):
        if started := folder.started():
            variables.update(started["network_variables"])
    return variables


def _has_other_hosts(folder: RunFolder) -> bool:
    document = folder.launch_document()
    return bool(document and len(document["hosts"]) > 1)


def _was_kept_to_sockets(folder: RunFolder) -> bool:
    """Tell whether NCCL was told to use sockets, and the host did. Any RDMA is then that of storage."""
    started = folder.started()
    if not started or not started.get("sockets_only"):
        return False
    samples: Iterable[Sample] = read_json_lines(folder.samples_file)
    sent = [sample["data_interface"]["sent_bytes"] for sample in samples if "data_interface" in sample]
    return bool(sent) and sent[-1] - sent[0] > _BUSY_BYTES


def _callers_runs(host: HostSettings) -> list[RunFolder]:
    """Root asks this too, so a folder that somebody else made in the caller's name is not read."""
    store = store_path(host)
    return live_runs(host) if os.path.lexists(store) and os.lstat(store).st_uid == caller_uid() else []


def _rdma_is_busy() -> bool:
    before = sum(network.rdma_sent_bytes().values())
    time.sleep(0.5)
    return sum(network.rdma_sent_bytes().values()) - before > _BUSY_BYTES
