"""From all hosts' checks to each host's share of the job. Pure, so the hosts agree without talking.

The command line and plain playbooks both leave these decisions to this module.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from bpfkit.errors import BadInput
from bpfkit.host import topology
from bpfkit.host.conditions.kinds import kind_named
from bpfkit.host.jobs.spec import HostJob

if TYPE_CHECKING:
    from bpfkit.protocol.jobs import HostCheck, HostPart

# Without these, one core carries each of NCCL's connections, and fast limits would never bind.
SOCKET_THREADS = {"NCCL_SOCKET_NTHREADS": "4", "NCCL_NSOCKS_PERTHREAD": "4"}


def roster(peers: Sequence[HostCheck]) -> list[HostPart]:
    """List the hosts in rank order, each with its data address and its ranks."""
    lacking = [peer["name"] for peer in peers if peer["found_no_gpu"]]
    if lacking and any(peer["gpus"] for peer in peers if peer["nproc"]):
        raise BadInput(
            f"the other hosts have GPUs and {', '.join(lacking)} found none",
            "see `bpfkit doctor`, or use --gpus none",
        )
    shares: list[HostPart] = []
    first_rank, network = 0, topology.Topology(peers)
    for peer in peers:
        link = network.link(peer) if len(peers) > 1 else None
        shares.append(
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
    return shares


def ports(asked: int | None, peers: Sequence[HostCheck]) -> tuple[int, list[int]]:
    """Choose the rendezvous port, and three more: for mpirun's sshd, the ranks' votes and the launchers."""
    first = next(peer for peer in peers if peer["nproc"])
    if asked and asked not in first["free_ports"]:
        raise BadInput(f"port {asked} is in use on {first['name']}", "leave --port out to get a free one")
    free = _free_on_all(peers, [asked], 4)
    return asked or free[0], free[1:]


def role_ports(job: HostJob, peers: Sequence[HostCheck], taken: Sequence[int]) -> dict[str, int]:
    """Choose a port for each role. The main one has the rendezvous port, so its own is for all together."""
    names = ["all" if role["main"] else role["name"] for role in job.roles]
    return dict(zip(names, _free_on_all(peers, taken, len(names))))


def _free_on_all(peers: Sequence[HostCheck], taken: Sequence[int | None], count: int) -> list[int]:
    free = [
        port
        for port in peers[0]["free_ports"]
        if port not in taken and all(port in peer["free_ports"] for peer in peers)
    ]
    if len(free) < count:
        raise BadInput("found no ports that are free on all hosts", "try again")
    return free[:count]


def channel_ports(peers: Sequence[HostCheck]) -> list[int]:
    """Give the port over which the launchers talk, if they do."""
    return [ports(peers[0]["asked_port"], peers)[1][2]] if peers[0]["has_channel"] else []


def needs_sockets(job: HostJob, peers: Sequence[HostCheck]) -> bool:
    """Tell whether the job must keep off RDMA, which would go round a limit.

    One limited host decides for all, as NCCL cannot mix its data paths.
    """
    kinds = {kind for peer in peers for kind in (*peer["kinds_asked"], *peer["kinds_in_force"])}
    return job.sockets_only or any(kind_named(kind).data_path == "socket" for kind in kinds)


def lacks_socket_threads(peers: Sequence[HostCheck]) -> bool:
    """Tell whether no host's job, image or NCCL file sets them. Setting one leaves both to the user."""
    jobs = filter(None, (peer["job"] for peer in peers))
    return all(SOCKET_THREADS.keys().isdisjoint(job["nccl_variables"]) for job in jobs)


def needs_data_adapters(job: HostJob, peers: Sequence[HostCheck]) -> bool:
    """Tell whether the job must keep to the adapters that a limit covers, also on a host that has none."""
    kinds = {kind for peer in peers for kind in peer["kinds_asked"]}
    return job.data_adapters_only or any(kind_named(kind).data_path == "rdma" for kind in kinds)


def environment(
    job: HostJob, peers: Sequence[HostCheck], gpus: list[int], adapters: Sequence[str], *, in_container: bool
) -> dict[str, str]:
    """Make the variables that the launcher starts with. It adds each rank's own."""
    listed = ",".join(map(str, gpus))
    env = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", **job.env, "NVIDIA_VISIBLE_DEVICES": listed or "void"}
    if not in_container and (gpus or job.gpus == []):
        env["CUDA_VISIBLE_DEVICES"] = listed  # a container's GPUs are renumbered, so never there
    if needs_sockets(job, peers):
        env.update(NCCL_IB_DISABLE="1", NCCL_NET="Socket")  # plugins such as HPC-X ignore the first
        if lacks_socket_threads(peers):
            env = {**SOCKET_THREADS, **env}
    elif adapters:
        env["NCCL_IB_HCA"] = "=" + ",".join(sorted(set(adapters)))
    if needs_sockets(job, peers) or needs_data_adapters(job, peers):
        env["NCCL_MNNVL_ENABLE"] = "0"  # in a rack that NVLink joins, NCCL would use no network at all
    return env


def hosts_file(existing: str, peers: Sequence[HostCheck]) -> str:
    """Make every host's names resolve to its data address. Debian's 127.0.1.1 for its own name hangs JAX."""
    lines = []
    for share, peer in zip(roster(peers), peers):
        names = dict.fromkeys([peer["name"], peer["hostname"], peer["hostname"].partition(".")[0]])
        lines.append([share["address"], *(name for name in names if name != "localhost")])
    taken = {name for _, *listed in lines for name in listed}
    for line in existing.splitlines():
        words = line.partition("#")[0].split()
        lines.append([word for word in words if word not in taken or word[0].isdigit()])
    return "".join(" ".join(words) + "\n" for words in lines if len(words) > 1)
