"""Decides where the hosts come from, and reads them."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from bpfkit.common.parse import parse_integer
from bpfkit.common.spelling import suggestion
from bpfkit.config.axes import axis_of
from bpfkit.config.host import EMULATED, THIS_MACHINE, Host, Inventory
from bpfkit.config.inventory import allocation
from bpfkit.config.inventory.ansible import Source, read_ansible
from bpfkit.config.inventory.files import read_file
from bpfkit.config.inventory.hostlist import read_hosts
from bpfkit.config.inventory.limit import select
from bpfkit.config.inventory.listing import ListedHost, Listing, combine
from bpfkit.config.inventory.unused import notes_on_unused
from bpfkit.config.inventory.variables import host_from
from bpfkit.config.project import LOOKS_LIKE_A_FILE, Project
from bpfkit.config.text import no_such_file, shown
from bpfkit.config.value import Value
from bpfkit.errors import InputError

MOST_EMULATED = 128
_LOCALHOST = Listing([ListedHost(host.name, "this machine") for host in THIS_MACHINE.hosts])


def load_inventory(
    project: Project,
    inventory: Sequence[str] = (),
    hosts: str | None = None,
    limit: str | None = None,
    *,
    may_be_slurms: bool = True,
    emulate: int | str | None = None,
) -> Inventory:
    """Read the first that is given of --emulate, -i, -H, BPFKIT_INVENTORY and `hosts:`.

    With none, the hosts are those of the Slurm job that we are in, or else this machine.
    """
    if emulate is not None:
        named = {"-i": inventory or None, "-H": hosts, "--limit": limit}
        if project.places.get("connection") == "--connection":
            named["--connection"] = project.connection
        if flag := next((flag for flag, given in named.items() if given is not None), None):
            raise InputError(f"--emulate makes its own hosts, so leave {flag} out")
        return _emulated(project, Value.of(emulate, "--emulate"))
    listing, connection, slurm_job = _listing(project, inventory, hosts), project.connection, None
    if listing is None and (connection == allocation.SRUN or (may_be_slurms and allocation.is_meant())):
        slurm_job, connection = allocation.running_job(), connection or allocation.SRUN
        listing = read_hosts([Value(slurm_job.hosts, f"Slurm job {slurm_job.id}")])
    listing = listing or _LOCALHOST
    is_from_a_flag = hosts is not None and not inventory
    _check_named_hosts(project, listing, flags_only=is_from_a_flag)
    limit = project.limit if limit is None else limit
    entries = listing.entries if limit is None else select(listing, limit)
    if listing is _LOCALHOST:
        return THIS_MACHINE
    found = [
        replace(host, interface=project.interface or host.interface, transport=connection or host.transport)
        for host in map(host_from, entries)
    ]
    chosen = allocation.with_allotments(found, slurm_job)
    if not may_be_slurms and any(host.slurm for host in chosen):
        raise InputError("this command cannot reach its hosts by srun; list them for SSH")
    listed = tuple(entry.name for entry in listing.entries)
    notes = notes_on_unused(entries)
    return Inventory(chosen, listing.ansible_sources, notes, listed, listing.groups, is_from_a_flag)


def _emulated(project: Project, count: Value) -> Inventory:
    names = [f"node{number + 1}" for number in range(count.parse(partial(parse_integer, most=MOST_EMULATED)))]
    _check_named_hosts(project, Listing([ListedHost(name, count.place) for name in names]), flags_only=False)
    return Inventory(tuple(Host(name=name, transport=EMULATED) for name in names), listed=tuple(names))


def _check_named_hosts(project: Project, listing: Listing, *, flags_only: bool) -> None:
    """Refuse a misspelt host, which would miss its rate or GPUs. The file may name some that -H omits."""
    names = [entry.name for entry in listing.entries]
    named = {"gpus": list(project.job.gpus_by_host), "cpus": list(project.job.cpus_by_host)}
    named |= {key: list(wish.by_host) for key, wish in project.job.wishes.items()}
    for column in project.sweep.axes:
        axis = axis_of(column)
        named.setdefault(f"sweep.{axis.key}", []).extend(axis.hosts_of(column))
    for key, by_host in named.items():
        place = project.places.get(key, key)
        for name in by_host:
            if name not in names and (place.startswith("--") or not flags_only):
                raise InputError(f"{place}: {name!r} is not one of the hosts. {suggestion(name, names)}")


def _listing(project: Project, inventory: Sequence[str], hosts: str | None) -> Listing | None:
    if inventory:
        return _from_files([Value(str(name), "-i") for name in inventory])
    if hosts is not None:  # an empty -H "$HOSTS" is an error, and never means this machine
        return _from_texts(Value(hosts, "-H"))
    if name := os.environ.get("BPFKIT_INVENTORY"):
        return _from_files([Value(name, "BPFKIT_INVENTORY")])
    place = project.places.get("hosts", "hosts")
    if isinstance(project.hosts, Path):
        return _from_files([Value(str(project.hosts), place)])
    return None if project.hosts is None else _from_texts(Value.of(project.hosts, place))


def _from_texts(value: Value) -> Listing:
    for item in value.items():
        if LOOKS_LIKE_A_FILE.search(item.text()) and os.path.exists(item.text()):
            item.fail(f"{item.text()!r} is a file, and this takes names of hosts. Give the file with -i")
    return combine([read_hosts(value.items())])


def _from_files(names: list[Value]) -> Listing:
    found = [_from_file(name) for name in {name.path(): name for name in names}.values()]
    listings = [item for item in found if isinstance(item, Listing)]
    if sources := [item for item in found if isinstance(item, Source)]:
        listings.insert(found.index(sources[0]), read_ansible(sources))
    listing = combine(listings)
    if not listing.entries:
        files = ", ".join(shown(name.path()) for name in names)
        raise InputError(
            f"{files}: no host is listed. Add one a line, or give no inventory to use this machine"
        )
    return listing


def _from_file(name: Value) -> Listing | Source:
    if os.path.exists(name.path()):
        return read_file(name.path())
    if "," not in name.text() or "/" in name.text():
        name.fail(no_such_file(name.path()))
    return read_hosts([name])  # Ansible's -i a,b
