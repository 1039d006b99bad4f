"""A job, with its units resolved and its paths absolute."""

from collections.abc import Collection
from typing import Literal

import msgspec
from msgspec import Struct

from bpfkit.common import defaults
from bpfkit.config.host import Gpus, Host, Mount
from bpfkit.host.conditions.kinds import kind_for, quantities
from bpfkit.host.conditions.later import is_of_the_network
from bpfkit.host.conditions.quantity import Quantity
from bpfkit.protocol.jobs import Until
from bpfkit.protocol.results import DataPath
from bpfkit.protocol.roles import Role
from bpfkit.protocol.timeline import BandwidthTrace, Event, RestartPolicy, TimelineSettings


class Install(Struct, frozen=True, kw_only=True):
    pip: tuple[str, ...] = ()
    requirements: str | None = None  # a file on this machine
    shell: tuple[str, ...] = ()


class Collect(Struct, frozen=True, kw_only=True):
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()


class Wish(Struct, frozen=True):
    """What a job asks of one quantity. None leaves a host as it is."""

    common: int | float | None = None
    by_host: dict[str, int | float | None] = {}
    by_pair: dict[str, int | float | None] = {}  # of sites, by `sites.pair_key`

    def on(self, host: Host) -> float | None:
        return self.by_host.get(host.name, self.common)

    def __bool__(self) -> bool:
        return bool(self.common or any(self.by_host.values()) or any(self.by_pair.values()))


class Job(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The values of `SETTINGS`. A field that is None takes each host's own setting, and then the default."""

    name: str | None = None
    command: tuple[str, ...] = defaults.SAMPLE_COMMAND
    background: tuple[str, ...] = ()
    roles: tuple[Role, ...] = ()
    runtime: str | None = None
    launch: str = defaults.LAUNCH
    servers: int = defaults.SERVERS  # BytePS only
    image: str | None = None
    mounts: tuple[Mount, ...] = ()
    env: dict[str, str] = {}
    workdir: str | None = None
    install: Install | None = None
    before: str | None = None  # a file of Ansible tasks
    after: str | None = None

    gpus: Gpus | None = None
    gpus_by_host: dict[str, Gpus] = {}
    nproc: int | None = None
    cpus: float | None = None  # per host
    cpus_by_host: dict[str, float | None] = {}
    memory_bytes: int | None = None  # per host
    shm_bytes: int = defaults.SHM_BYTES
    port: int | None = None
    backend: Literal["nccl", "gloo"] | None = None

    profile: str | None = None  # a name in collect/, or a YAML file of the user's
    profile_steps: int = defaults.PROFILE_STEPS
    steps: int | None = None
    warmup: int = defaults.WARMUP
    batch_size: int | None = None
    global_batch_size: int | None = None
    tokens_per_sample: int | None = None
    separate_groups: bool = False
    shared_cores: bool = False
    timeout_s: float | None = None  # from the start of its processes
    metrics: dict[str, str] = {}  # patterns that find them in its output, by name
    until: Until | None = None
    collect: Collect = Collect()

    events: tuple[Event, ...] = ()
    bandwidth_trace: BandwidthTrace | None = None
    fail_every_s: float | None = None
    fail_seed: int = defaults.FAIL_SEED
    restart: RestartPolicy = defaults.RESTART
    checkpoint_every: int | None = None

    wishes: dict[str, Wish] = {}  # by the quantity's key
    limiter: str | None = None  # None leaves it to the hosts: tc, or pace where they give no root
    spare_ports: tuple[int, ...] = ()
    sites: dict[str, tuple[str, ...]] = {}  # each one's hosts

    @property
    def has_link_conditions(self) -> bool:
        has_own = any(self.wish(quantity) for quantity in quantities() if quantity.is_of_links)
        return has_own or self.changes_the_network

    @property
    def changes_the_network(self) -> bool:
        return bool(self.bandwidth_trace) or any(map(is_of_the_network, self.events))

    @property
    def timeline(self) -> TimelineSettings:
        return {
            "events": self.events,
            "bandwidth_trace": self.bandwidth_trace,
            "fail_every_s": self.fail_every_s,
            "fail_seed": self.fail_seed,
        }

    @property
    def words(self) -> list[str]:
        """The words of all its commands."""
        of_roles = [role["command"] for role in self.roles]
        of_roles += (role["ready"].get("command", ()) for role in self.roles if role["ready"])
        return [word for command in (self.command, self.background, *of_roles) for word in command]

    def cpus_on(self, host: str) -> float | None:
        return self.cpus_by_host.get(host, self.cpus)

    def wish(self, quantity: Quantity) -> Wish:
        return self.wishes.get(quantity.key, Wish())

    def with_wish(self, quantity: Quantity, wish: Wish) -> "Job":
        return msgspec.structs.replace(self, wishes={**self.wishes, quantity.key: wish})

    def without_link_conditions(self) -> "Job":
        kept = {q.key: self.wishes[q.key] for q in quantities() if q.key in self.wishes and not q.is_of_links}
        events = tuple(event for event in self.events if not is_of_the_network(event))
        return msgspec.structs.replace(self, wishes=kept, events=events, bandwidth_trace=None)

    def data_path(self, also_swept: Collection[str] = ()) -> DataPath | None:
        """Find the way that its conditions hold its traffic to. `also_swept` are fields that a sweep sets."""
        if self.changes_the_network or "bandwidth_trace" in also_swept:
            return "socket"
        wanted = (
            quantity for quantity in quantities() if self.wish(quantity) or quantity.field in also_swept
        )
        return next(filter(None, (kind_for(quantity, self.limiter).data_path for quantity in wanted)), None)

    def as_stored(self) -> dict[str, object]:
        """Spell the job as run.json and sweep.json have it, with a field for each quantity."""
        stored: dict[str, object] = msgspec.to_builtins(self)
        del stored["wishes"]
        stored["limiter"] = self.limiter or defaults.LIMITER
        for quantity in quantities():
            stored[quantity.field] = self.wish(quantity).common
            if quantity.per_host:
                stored[quantity.by_host_field] = self.wish(quantity).by_host
            if quantity.is_of_links:
                stored[quantity.by_pair_field] = self.wish(quantity).by_pair
        return stored
