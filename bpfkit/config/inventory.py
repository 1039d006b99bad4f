"""Decides where the hosts come from, and reads them."""

import os
from collections.abc import Sequence
from pathlib import Path

from bpfkit.config.host import THIS_MACHINE, Inventory
from bpfkit.config.limit import select
from bpfkit.config.project import Project
from bpfkit.config.sources.ansible import Source, read_ansible
from bpfkit.config.sources.files import read_file
from bpfkit.config.sources.hostlist import read_hosts
from bpfkit.config.sources.listing import Entry, Listing, combine
from bpfkit.config.text import no_such_file, shown
from bpfkit.config.value import Value
from bpfkit.config.variables import host_from
from bpfkit.errors import InputError


def load_inventory(
    project: Project, inventory: Sequence[str] = (), hosts: str | None = None, limit: str | None = None
) -> Inventory:
    """From the first that is given of -i, -H, BPFKIT_INVENTORY and `hosts:`; else this machine."""
    listing = _listing(project, inventory, hosts)
    limit = project.limit if limit is None else limit
    if listing is None:
        if limit is not None:
            select(Listing([Entry(host.name, "") for host in THIS_MACHINE.hosts]), limit)
        return THIS_MACHINE
    entries = listing.entries if limit is None else select(listing, limit)
    return Inventory(tuple(map(host_from, entries)), listing.ansible_sources)


def _listing(project: Project, inventory: Sequence[str], hosts: str | None) -> Listing | None:
    if inventory:
        return _from_files([Value(str(name), "-i") for name in inventory])
    if hosts is not None:  # an empty -H "$HOSTS" is an error, and never means this machine
        return _from_texts(Value(hosts, "-H"))
    if name := os.environ.get("BPFKIT_INVENTORY"):
        return _from_files([Value(name, "BPFKIT_INVENTORY")])
    if isinstance(project.hosts, Path):
        return _from_files([Value(str(project.hosts), project.hosts_place)])
    return None if project.hosts is None else _from_texts(Value.of(project.hosts, project.hosts_place))


def _from_texts(value: Value) -> Listing:
    for item in value.items():
        if os.path.isfile(item.text()) and (
            "/" in item.text() or "." in item.text() or "host" in item.text()
        ):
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
    if "," in name.text() and "/" not in name.text():  # Ansible's -i a,b
        return read_hosts([name])
    name.fail(no_such_file(name.path()))
