"""Keeps all runs of a sweep on one network, also when a link comes or goes, or bpfkit is upgraded."""

from collections.abc import Mapping

from msgspec.structs import replace

from bpfkit.config.host import Host
from bpfkit.errors import BadInput, InputError
from bpfkit.host.jobs.assignment import SOCKET_THREADS, lacks_socket_threads
from bpfkit.host.topology import Topology
from bpfkit.protocol.jobs import HostCheck
from bpfkit.records import record
from bpfkit.remote.cluster import Cluster
from bpfkit.runs import network_choice
from bpfkit.runs.listener import Listener
from bpfkit.sweeps.journal import Journal

_NCCL_DECIDES = "-2"  # its own default for these variables


def on_one_network(
    cluster: Cluster, survey: Mapping[str, HostCheck], journal: Journal, listener: Listener
) -> Cluster:
    """Name each host's interface: that of the sweep's earlier runs, or else the best for all its hosts."""
    if len(cluster.hosts) < 2:
        return cluster
    earlier = _interfaces_so_far(journal)
    peers = list(survey.values())
    if not cluster.is_this_machine:
        for line in network_choice.notes(peers, earlier):
            listener.note(line)
    network = Topology(network_choice.with_interfaces(peers, earlier))
    try:
        interfaces = {peer["name"]: network.link(peer).interface for peer in network.peers}
    except BadInput as problem:
        fix = "the sweep began on it, so mend that, or choose another --name" if earlier else problem.fix
        raise InputError(f"{problem.found}; {fix}") from None
    is_untuned = not journal.state.has_socket_threads and lacks_socket_threads(peers)
    env = dict.fromkeys(SOCKET_THREADS, _NCCL_DECIDES) if is_untuned else {}

    def held(host: Host) -> Host:
        return replace(host, interface=interfaces[host.name], env=env | host.env)

    return cluster.with_hosts(map(held, cluster.hosts))


def _interfaces_so_far(journal: Journal) -> dict[str, str]:
    linked = (
        attempt
        for attempt in journal.state.attempts
        if len(attempt.hosts) > 1 and attempt.outcome != "failed"
    )
    files = (journal.folder / attempt.run / record.FILE_NAME for attempt in linked)
    hosts = (host for file in files if file.exists() for host in record.read_record(file)["hosts"])
    return {host["name"]: host["interface"] for host in hosts if "interface" in host}
