"""Conditions: what is asked for, what the ledger holds, and what users are shown."""

from collections.abc import Mapping, Sequence
from typing import Literal, NotRequired, TypedDict

from bpfkit.protocol.hosts import Gpu, GpuChoice, GpuUser, Outcome, Probe, ProcessId

# Why an entry ended. These are stored codes: watchers and monitors of earlier releases share them.
EndCode = Literal[
    "its run ended",
    "its time was up",
    "its watcher was told to end",
    "it could not be set",
    "it was never confirmed",
    "it was replaced",
    "it was reset",
    "it was undone",
]

DelayMethod = Literal["netem", "nfqueue"]

_TrafficClass = TypedDict("_TrafficClass", {"class": int}, total=False)


class AskDetails(_TrafficClass, total=False):
    all_traffic: bool


class Ask(AskDetails):
    kind: str
    value: float  # with `towards`, the tightest of its values
    towards: NotRequired[dict[str, float]]  # the other hosts that it covers, by name; without it, all do
    by_site: NotRequired[dict[str, float]]  # the same by their sites, for people


class LaterAsk(TypedDict):
    """What one cue of a run's timeline asks of one host."""

    cue: int  # its index
    kind: str
    ask: Ask | None  # None lifts the condition
    is_temporary: bool


class Whereabouts(_TrafficClass, total=False):
    """Where a condition is set. Each kind has the keys that mean something for it."""

    interface: str
    gpu: int
    port: str
    adapters: list[str]
    counts_by_class: bool  # whether its bytes are those of its traffic class, and not of its whole adapter
    delayed_by: DelayMethod
    by_site: dict[str, float]  # the sites towards which it holds, each with its value


class Setting(Whereabouts):
    """What one resource should have. A kind adds keys of its own."""

    value: float


class Delayed(TypedDict):
    """What the packets that a condition holds back have met so far, and what bounds their rate."""

    packets: int
    lost: int
    overflowed: int
    late_s: float
    stalled_s: NotRequired[float]  # for which a late serializer left the link idle
    # Only a latency, a jitter and a loss have these.
    is_uniform: NotRequired[bool]  # whether all peers have the same value
    tcp_buffer_bytes: NotRequired[int | None]
    link_bps: NotRequired[int | None]


class Paced(TypedDict):
    """The pacer's counts so far."""

    connections: int
    bytes: int  # under the limit, with their headers
    payload_bytes: int  # all that its connections sent, without headers
    early_bytes: int  # those of them that left before it had the connection
    borrowed_at: float  # when it last got a connection
    ahead_s: float  # how much longer the job would have waited on a link
    cpu_s: float


class Observation(TypedDict, total=False):
    """What a kind saw when it last read a resource."""

    read_back: float | None
    verified: bool
    bytes: int | None
    dropped_bytes: int
    held_back: int | None  # how often traffic had to wait for the limit
    delayed: Delayed
    paced: Paced | None  # None if the pacer did not answer
    observed_from: float


class Entry(Observation):
    """One setting on one resource, in the ledger."""

    change: str
    owner: str
    run: str | None
    kind: str
    resource: str
    setting: Setting
    original: Mapping[str, object]  # the way back, in the kind's own terms
    confirmed: bool
    ends: float | None
    ends_monotonic: float
    follows: ProcessId | None  # the job whose end ends it
    replaced: NotRequired[list["Entry"]]
    # Only one that its run's timeline changes has these three.
    turn: NotRequired[int]  # how often it has been changed
    lifted: NotRequired[bool]  # it holds nothing back for now, and only keeps the resource
    touched: NotRequired[float]  # when the last change of any of its run's took hold
    drift: NotRequired[str | None]
    observed: NotRequired[float]


class EndedEntry(Entry):
    ended: float
    why: EndCode | None


class StoredLedger(TypedDict):
    format: int
    entries: list[Entry]
    ended: list[EndedEntry]
    tombstones: dict[str, float]


class Held(Whereabouts):
    """An entry as users see it."""

    kind: str
    resource: str
    value: float
    owner: str
    run: str | None
    confirmed: bool
    ends: float | None
    verified: bool | None
    read_back: float | None
    drift: str | None


class Scope(TypedDict, total=False):
    """What any request about conditions may say of the hosts and GPUs that it is about."""

    peers: Sequence[Probe]
    run: str  # the conditions then last as long as its process
    gpus: GpuChoice
    env: dict[str, str]  # the project's, which may choose a traffic class
    force: bool
    dry_run: bool


class SetRequest(Scope):
    """One change, as it is applied, confirmed and undone."""

    conditions: list[Ask]
    later: NotRequired[list[LaterAsk]]
    process: NotRequired[ProcessId]
    duration_s: NotRequired[float]
    replaces: NotRequired[list[str]]  # kinds of which the caller's other entries end
    sent: NotRequired[float]


class ResetRequest(Scope, total=False):
    kinds: list[str]  # by default all
    only_these_gpus: bool
    only_this_run: str
    driver_defaults: bool


class DescribeRequest(Scope):
    family: str


class ConditionsChanged(Outcome):
    conditions: list[Held]  # those that were set or removed
    in_force: list[Held]


class PortLimit(_TrafficClass):
    port: str
    rate_bps: int | None
    limits_bps: list[int | None]


class GpuInUse(Gpu):
    processes: list[GpuUser]


class Details(TypedDict, total=False):
    """What the kinds of a family add to its `info`."""

    interface: str
    link_bps: int | None
    rate_bps: float | None
    bytes: int | None
    foreign: list[str]
    ports: list[PortLimit]
    connections_per_s: float | None
    latency_ms: float | None
    jitter_ms: float | None
    loss_pct: float | None
    gpus: list[GpuInUse]
    notes: list[str]


class Description(Details):
    conditions: list[Held]
