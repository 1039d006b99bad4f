"""Which way a job's traffic really takes."""

from __future__ import annotations

import os
import re
import time

from bpfkit.host import network, topology
from bpfkit.host.base import Json, caller_uid, list_folder, read_json, read_text, user_name
from bpfkit.host.jobs.folders import RunFolder, live_runs, store_path

_LOG_HEAD_BYTES = 1 << 20
_BUSY_RDMA_BYTES = 1 << 20


def parse_nccl_log(text: str) -> str | None:
    named = re.findall(r"NCCL INFO Using network (\S+)", text)
    if not named:
        return None
    return "socket" if all(name.lower() == "socket" for name in named) else "rdma"


def transport_of(folder: RunFolder) -> str | None:
    """`rdma` or `socket`; None until the job has shown which."""
    found = set()
    for name in list_folder(folder.out):
        path = f"{folder.out}/{name}"
        if name.endswith(".log") and os.path.isfile(path):
            with open(path, errors="replace") as log:
                found.add(parse_nccl_log(log.read(_LOG_HEAD_BYTES)))
        elif name.endswith(".info.json") and read_json(path).get("backend") == "gloo":
            found.add("socket")
    return next((transport for transport in ("rdma", "socket") if transport in found), None)


def _callers_runs(request: Json) -> list[RunFolder]:
    """Root asks this too, so a folder that somebody else made in the caller's name is not read."""
    store = store_path(request)
    return live_runs(request) if os.path.lexists(store) and os.lstat(store).st_uid == caller_uid() else []


def runs_on_rdma(request: Json) -> list[str]:
    transports = {folder.run: transport_of(folder) for folder in _callers_runs(request)}
    suspects = {"rdma", None} if None in transports.values() and _rdma_is_busy() else {"rdma"}
    return [run for run, transport in transports.items() if transport in suspects]


def _rdma_is_busy() -> bool:
    before = sum(network.rdma_sent_bytes().values())
    time.sleep(0.5)
    return sum(network.rdma_sent_bytes().values()) - before > _BUSY_RDMA_BYTES


def data_adapters(request: Json) -> list[str]:
    """The RDMA adapters that an mlnx limit on this host would cover."""
    if len(request["peers"]) < 2:
        return []
    interface = topology.link_of(topology.own_probe(request), request["peers"]).interface
    return [name for port in network.physical_ports(interface) for name in network.rdma_adapters(port)]


def nccl_variables(request: Json) -> dict[str, str]:
    """NCCL's settings as the job sees them: its files or image, then the job about to start or running."""
    job = request.get("job")
    in_container = job is not None and (job.get("runtime") or request["host"].get("runtime")) != "process"
    files = (
        []
        if in_container
        else ["/etc/nccl.conf", os.path.expanduser(f"~{user_name(caller_uid())}/.nccl.conf")]
    )
    variables = dict(
        pair for file in files for pair in re.findall(r"^(NCCL_\w+)=(\S+)", read_text(file), re.M)
    )
    if in_container:
        variables.update(topology.own_probe(request).get("image_variables", {}))
    variables.update({**request["host"].get("env", {}), **(job or request).get("env", {})})
    for folder in [] if job else _callers_runs(request):
        variables.update(folder.started()["network_variables"])
    return {name: str(value) for name, value in variables.items()}
