"""The queue's hosts. Each has a thread that keeps looking at it, so that a slow one holds up no other."""

import logging
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

import msgspec

from bpfkit.common.spelling import suggestion
from bpfkit.config.host import Host, Inventory, Slots
from bpfkit.config.inventory import load_inventory
from bpfkit.config.project import Project
from bpfkit.errors import BpfkitError, InputError
from bpfkit.host.queue_ops import survey_host
from bpfkit.protocol.queue import SurveyRequest
from bpfkit.remote.cluster import Cluster
from bpfkit.runs.job_spec import runtime_of
from bpfkit.sched.queue.machine import Machine
from bpfkit.sched.queue.store import Standing

log = logging.getLogger(__name__)

_SURVEY_EVERY_S = 5.0
_IN_DOUBT = "it is being checked"


class Directory(msgspec.Struct, frozen=True):
    """Where the server's own command line says that its hosts are listed. No client has a say in it."""

    project: Project
    inventories: tuple[str, ...] = ()
    hosts: str | None = None
    limit: str | None = None
    slots: int | None = None  # for hosts that declare none

    def chosen(self) -> Inventory:
        listed = load_inventory(self.project, self.inventories, self.hosts, self.limit, may_be_slurms=False)
        return self._prepared(listed)

    def look_up(self, name: str) -> Host:
        """Find a host in the inventory as it is now. With no inventory, a name is what ssh makes of it."""
        project = msgspec.structs.replace(self.project, limit=None)
        by_name = not self.inventories and self.hosts is not None
        listed = load_inventory(project, self.inventories, name if by_name else None, may_be_slurms=False)
        hosts = {host.name: host for host in self._prepared(listed).hosts}
        if name not in hosts:
            raise InputError(
                f"{name} is not in the server's inventory; add it there. {suggestion(name, hosts)}"
            )
        return hosts[name]

    def _prepared(self, inventory: Inventory) -> Inventory:
        """Fill in each host's runtime, image and slots.

        The runtime is fixed here, so that no job can step out of its container and its limits.
        """
        job = self.project.job
        slots = Slots(self.slots) if self.slots else None
        hosts = (
            msgspec.structs.replace(
                host, runtime=runtime_of(job, host), image=job.image or host.image, slots=host.slots or slots
            )
            for host in inventory.hosts
        )
        return Inventory(tuple(hosts), inventory.ansible_sources)


class PoolOwner(Protocol):
    """What a pool needs of the queue that holds it."""

    changed: threading.Condition

    def slots_held(self, host: str) -> set[int]: ...
    def host_changed(self, name: str, *, came_back: bool) -> None: ...


class Pool:
    """The queue's machines, which are read and changed under the owner's lock."""

    def __init__(self, directory: Directory, owner: PoolOwner) -> None:
        self.directory = directory
        self._owner = owner
        inventory = directory.chosen()
        self._sources = inventory.ansible_sources
        self.machines = {host.name: Machine(host) for host in inventory.hosts}
        self._due: dict[str, threading.Event] = {}

    def restore(self, standings: dict[str, Standing]) -> None:
        """Bring back the hosts that joined or were drained under an earlier server."""
        for name, standing in standings.items():
            if name not in self.machines and standing == "joined":
                try:
                    self.machines[name] = Machine(self.directory.look_up(name))
                except InputError:
                    log.info("%s had joined, but is no longer in the inventory", name)
            elif name in self.machines:
                self.machines[name].standing = standing

    def cluster(self, names: Sequence[str], interface: str | None = None) -> Cluster:
        """Make a cluster of these hosts with sessions of its own, for one thread."""
        inventory = self.inventory(names)
        hosts = (
            msgspec.structs.replace(host, interface=interface or host.interface) for host in inventory.hosts
        )
        return Cluster(msgspec.structs.replace(inventory, hosts=tuple(hosts)))

    def runtimes(self, names: Iterable[str]) -> set[str]:
        return {self.machines[name].runtime.name for name in names}

    def inventory(self, names: Sequence[str]) -> Inventory:
        hosts = (self.machines[name].host for name in names if name in self.machines)
        return Inventory(tuple(hosts), self._sources)

    def look_at_all(self) -> None:
        """Survey every host on the calling thread, where ssh can still ask about a key or a passphrase."""
        with self.cluster(list(self.machines)) as cluster:
            self._survey(cluster)

    def watch(self, name: str) -> None:
        """Survey a host at once, and regularly from now on."""
        if name not in self._due:
            self._due[name] = threading.Event()
            in_background(self._keep_watching, name)
        self._due[name].set()

    def doubt(self, name: str) -> None:
        """Keep new jobs off a host where one had trouble, until it has passed a survey."""
        if name in self.machines:
            self.machines[name].problem = self.machines[name].problem or _IN_DOUBT
            self.watch(name)

    def _keep_watching(self, name: str) -> None:
        while True:
            host = self.machines[name].host
            with self.cluster([name]) as cluster:
                while self.machines[name].host is host:  # joining again may bring new settings
                    self._due[name].wait(_SURVEY_EVERY_S)
                    self._due[name].clear()
                    try:
                        self._survey(cluster)
                    except (BpfkitError, OSError) as error:  # of this machine, such as a full /tmp
                        log.error("%s could not be surveyed: %s", name, error)

    def _survey(self, cluster: Cluster) -> None:
        with self._owner.changed:
            held = {host.name: self._owner.slots_held(host.name) for host in cluster.hosts}
            doubts = {name: self.machines[name].problem for name in held}
        replies = cluster.ask_each(
            survey_host, lambda host: SurveyRequest(thorough=doubts[host.name] is not None)
        )
        with self._owner.changed:
            for name in held:
                machine = self.machines[name]
                if machine.problem != doubts[name]:
                    continue  # doubted meanwhile, and this survey was not a thorough one
                before = machine.offer, machine.problem, machine.strangers
                machine.update(replies, ours=held[name] | self._owner.slots_held(name))
                if machine.problem != doubts[name] and (machine.problem or doubts[name] != _IN_DOUBT):
                    log.info("%s: %s", name, machine.problem or "ready")
                if before != (machine.offer, machine.problem, machine.strangers):
                    self._owner.host_changed(name, came_back=bool(doubts[name] and not machine.problem))


def survey_once(directory: Directory) -> list[Machine]:
    """Find out what a queue would find on these hosts."""
    with Cluster(directory.chosen()) as cluster:
        replies = cluster.ask(survey_host, SurveyRequest(thorough=True))
    machines = [Machine(host) for host in cluster.hosts]
    for machine in machines:
        machine.update(replies, ours=())
    return machines


def in_background(work: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()
