"""Gets back to a run's hosts, and measures their clocks."""

import time
from pathlib import Path

import msgspec

from bpfkit.config.host import Host, Inventory
from bpfkit.errors import BpfkitError
from bpfkit.host.probe import read_clock
from bpfkit.protocol.hosts import Nothing
from bpfkit.protocol.record import ClockOffset, Connection, RecordedHost
from bpfkit.records.run import Run
from bpfkit.remote.cluster import Cluster
from bpfkit.remote.transports import Loan, loan_of

_CLOCK_READINGS = 5


def describe_hosts(cluster: Cluster) -> list[RecordedHost]:
    """Begin a record's list of hosts."""
    offsets = clock_offsets(cluster)
    return [
        {
            "name": host.name,
            "connection": _connection_of(host),
            "clock_offset_s": offsets[host.name]["clock_offset_s"],
            "clock_error_s": offsets[host.name]["clock_error_s"],
        }
        for host in cluster.hosts
    ]


def clock_offsets(cluster: Cluster) -> dict[str, ClockOffset]:
    """Measure each host's clock minus ours by the quickest of a few trips. Half of it bounds the error."""

    def measure(host: Host) -> ClockOffset:
        cluster.session(host)  # so that no reading includes a login
        readings = []
        for _ in range(_CLOCK_READINGS):
            asked = time.time()
            theirs = cluster.call(host, read_clock, Nothing())["time"]
            half_trip = (time.time() - asked) / 2
            readings.append((half_trip, theirs - asked - half_trip))
        error, offset = min(readings)
        return {"clock_offset_s": round(offset, 6), "clock_error_s": round(error, 6)}

    return cluster.each(measure).all()


def inventory_of(run: Run, preferred: Inventory | None = None) -> Inventory:
    """List a run's hosts, to be reached as at its start unless `preferred` lists them."""
    if preferred is None and run.is_by_playbook:
        preferred = _playbooks_inventory(run)
    if preferred is None:
        sources = tuple(source for source in run.record["inventory"] if Path(source).exists())
        return Inventory(tuple(map(_host_from, run.hosts)), sources)
    listed = {host.name: host for host in preferred.hosts}

    def way_to(recorded: Host) -> Host:
        host = listed.get(recorded.name, recorded)
        # To a lent host, only a way that leads to the same files will do.
        is_alike = (host.transport, host.dir) == (recorded.transport, recorded.dir)
        return recorded if loan_of([recorded]) and not is_alike else host

    return Inventory(tuple(way_to(_host_from(host)) for host in run.hosts), preferred.ansible_sources)


def loan_of_run(run: Run) -> Loan | None:
    return loan_of(map(_host_from, run.hosts))


def _connection_of(host: Host) -> Connection:
    """Note how to reach a host again. Passwords and the job's variables are no part of that."""
    connection = msgspec.convert(msgspec.to_builtins(host), Connection)
    if host.local:
        connection["local"] = True
    return connection


def _host_from(recorded: RecordedHost) -> Host:
    connection = recorded["connection"] or Connection()
    transport = "local" if connection.get("local") else connection.get("transport", "ssh")
    return msgspec.convert({**connection, "name": recorded["name"], "transport": transport}, Host)


def _playbooks_inventory(run: Run) -> Inventory:
    from bpfkit.config.inventory import load_inventory
    from bpfkit.config.project import load_project

    if not run.record["inventory"]:
        raise BpfkitError(
            f"run {run.id} does not say how its hosts are reached; give their inventory with -i"
        )
    return load_inventory(load_project(), run.record["inventory"])
