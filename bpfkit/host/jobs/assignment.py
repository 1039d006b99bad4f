"""From all hosts' checks to this host's share of the job. Pure, so the hosts agree without talking."""

from __future__ import annotations

from typing import Sequence

from bpfkit.host import topology
from bpfkit.host.base import BadInput, Json

_SOCKET_LIMITS = {"tc", "ip"}


def roster(peers: list[Json]) -> list[Json]:
    """The hosts in rank order, each with its data address and its ranks."""
    lacking = [peer["name"] for peer in peers if peer.get("found_no_gpu")]
    if lacking and any(peer["gpus"] for peer in peers):
        raise BadInput(
            f"the other hosts have GPUs and {', '.join(lacking)} found none; "
            "see `bpfkit doctor`, or use --gpus none"
        )
    hosts, first_rank = [], 0
    for peer in peers:
        link = topology.link_of(peer, peers) if len(peers) > 1 else None
        hosts.append(
            {
                "name": peer["name"],
                "address": link.address if link else "127.0.0.1",
                "interface": link.interface if link else peer["loopback"],
                "nproc": peer["nproc"],
                "gpus": [gpu["index"] for gpu in peer["gpus"]],
                "ranks": list(range(first_rank, first_rank + peer["nproc"])),
            }
        )
        first_rank += peer["nproc"]
    return hosts


def ports(job: Json, peers: list[Json]) -> tuple[int, list[int]]:
    """The rendezvous port, and two more for mpirun's sshd and the like."""
    if job["port"] and job["port"] not in peers[0]["free_ports"]:
        raise BadInput(
            f"port {job['port']} is in use on {peers[0]['name']}; leave --port out to get a free one"
        )
    free = [
        p
        for p in peers[0]["free_ports"]
        if p != job["port"] and all(p in peer["free_ports"] for peer in peers)
    ]
    if len(free) < 3:
        raise BadInput("found no ports that are free on all hosts; try again")
    return job["port"] or free[0], free[1:3]


def needs_sockets(job: Json, peers: list[Json]) -> bool:
    """RDMA bypasses tc and iptables. One limited host decides for all, as NCCL cannot mix transports."""
    return bool(job["sockets_only"] or any(_SOCKET_LIMITS & set(peer["limits"]) for peer in peers))


def environment(
    job: Json, peers: list[Json], gpus: list[int], in_force: list[Json], pinned: Sequence[str] = ()
) -> dict[str, str]:
    """What the launcher starts with. It adds each rank's own variables."""
    listed = ",".join(map(str, gpus))
    env = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", **job["env"], "NVIDIA_VISIBLE_DEVICES": listed or "void"}
    if job["runtime"] == "process" and (gpus or job["gpus"] == []):
        env["CUDA_VISIBLE_DEVICES"] = listed  # a container's GPUs are renumbered, so never there
    adapters = [adapter for entry in in_force if entry["kind"] == "mlnx" for adapter in entry["adapters"]]
    if needs_sockets(job, peers):
        env.update(NCCL_IB_DISABLE="1", NCCL_NET="Socket")  # plugins such as HPC-X ignore the first
    elif adapters or pinned:
        env["NCCL_IB_HCA"] = "=" + ",".join(sorted(set(adapters or pinned)))
    return env


def launch_document(job: Json, peers: list[Json], name: str) -> Json:
    hosts = roster(peers)
    port, spare_ports = ports(job, peers)
    copied = ("command", "background", "launch", "servers", "backend", "profiler", "steps", "warmup")
    return {
        "format": 1,
        **{key: job[key] for key in (*copied, "profile_steps", "batch_size", "manual", "stop_grace_s")},
        "hosts": hosts,
        "host_index": [host["name"] for host in hosts].index(name),
        "port": port,
        "spare_ports": spare_ports,
        "mpi_key": peers[0]["mpi_key"],
    }


def hosts_file(existing: str, hosts: list[Json], peers: list[Json]) -> str:
    """Every host's names resolve to its data address. Debian's 127.0.1.1 for its own name hangs JAX."""
    names = [
        dict.fromkeys([peer["name"], peer["hostname"], peer["hostname"].partition(".")[0]]) for peer in peers
    ]
    taken = {name for group in names for name in group} - {"localhost"}
    lines = [
        [host["address"], *(name for name in group if name in taken)] for host, group in zip(hosts, names)
    ]
    for line in existing.splitlines():
        lines.append(
            [word for word in line.partition("#")[0].split() if word not in taken or word[0].isdigit()]
        )
    return "".join(" ".join(words) + "\n" for words in lines if len(words) > 1)
