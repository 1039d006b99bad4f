"""The kinds of condition. Each other module here is one, and the ledger knows it by the module's name."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, NamedTuple, NoReturn, TypeVar

from bpfkit.common.registry import Registered, Registry
from bpfkit.common.units import Fractional, Unit
from bpfkit.errors import Problem
from bpfkit.host.conditions.own_work import OwnWork
from bpfkit.host.conditions.quantity import Quantity
from bpfkit.host.tools import Command, run

if TYPE_CHECKING:
    from bpfkit.host.evidence import Evidence
    from bpfkit.protocol.conditions import Ask, Details, Entry, Held, Observation, Scope, Setting
    from bpfkit.protocol.hosts import Gpu, HostSettings, Outcome
    from bpfkit.protocol.results import DataPath, ProvenCondition
    from bpfkit.protocol.samples import Reading

SettingT = TypeVar("SettingT", bound="Setting")
StateT = TypeVar("StateT")
OriginalT = TypeVar("OriginalT", bound="Mapping[str, object]")

MOST_HARM = 0.03  # the share of a step by which a condition's flaw may change it


class Proof(NamedTuple):
    """What a run's samples show of one condition."""

    measured: float | None
    objections: Sequence[str] = ()  # any one makes the run invalid
    bytes: int | None = None
    verified: bool | None = None
    warnings: Sequence[str] = ()  # only where the run's figures are right
    doubts: Sequence[str] = ()  # any one withholds the run's times, and says what would settle it


class Kind(Registered, Generic[SettingT, StateT, OriginalT]):
    """One way to hold a host to a condition: how to set it, undo it, prove it and word it.

    A *setting* is what one resource (an interface, a port, a GPU) should have. A *state* is what `read`
    found there. The *original* is what an undo must know of the state before bpfkit. Methods that take a
    state are pure.
    """

    unit: Unit
    quantity: Quantity | None = None  # what a run can ask of it, if anything
    scope: Literal["link", "gpu", "host"] = "host"  # a link matters between hosts, a GPU to the job on it
    data_path: DataPath | None = None  # the way that a job's traffic must take to meet it
    tools: ClassVar[Mapping[str, str]] = {}  # the programs that `doctor` looks for, each with its package
    needs: tuple[str, ...] = ()  # kinds that must be set first
    needs_root = True  # if not, the job's launcher holds it, and it is in no ledger
    is_auxiliary = False  # only a means to other kinds: users are not shown it, and changes share it
    drops_packets = False  # which `predict` has no model of
    can_change = False  # during a run, as its timeline asks
    holds_at_once = False  # with a plan's first command, after which the others only refine or clear up
    some_value: float = 1  # that it can be set to anywhere
    check_every_s = 1.0
    tells_hosts_apart = True  # whether a link's kind can leave some hosts free, as sites need
    has_a_value_per_host = True  # and whether it can give each of the others its own value

    @property
    def family(self) -> str:
        """The command whose `info` and `reset` cover it."""
        return self.name

    # Setting and undoing

    @abstractmethod
    def settings(self, ask: Ask, host: HostSettings, scope: Scope) -> Mapping[str, SettingT]:
        """Check what was asked against this host, and spell it out for each resource."""

    @abstractmethod
    def read(self, resource: str, setting: SettingT) -> StateT: ...

    @abstractmethod
    def way_back(self, resource: str, state: StateT) -> OriginalT:
        """Note what an undo will need. Refuse a state that could not be brought back."""

    @abstractmethod
    def plan(self, resource: str, state: StateT, setting: SettingT) -> list[Command]: ...

    @abstractmethod
    def plan_undo(
        self, resource: str, state: StateT, setting: SettingT, original: OriginalT
    ) -> list[Command]:
        """Plan the way back. Nothing is planned once it has been taken."""

    @abstractmethod
    def mismatch(self, state: StateT, setting: SettingT) -> str | None:
        """Say how the state differs from the setting."""

    @abstractmethod
    def observe(self, state: StateT, setting: SettingT) -> Observation:
        """Choose what the ledger publishes: `read_back`, `verified`, and any counts of bytes."""

    def refuse_beside(self, asks: Sequence[Ask]) -> None:
        """Refuse one host's conditions, this among them, if they cannot hold together."""

    def remains(self, state: StateT, setting: SettingT, original: OriginalT) -> bool:
        """Tell whether an undo left something behind."""
        return bool(self.plan_undo("", state, setting, original))

    def expect(self, state: StateT, earlier: Sequence[Entry]) -> StateT:
        """Foresee the state once the change's earlier entries are set, if it is shared with their kinds."""
        return state

    def merge(self, commands: Sequence[Command]) -> list[Command]:
        """Join the commands for several resources into fewer, if the tool allows it."""
        return list(commands)

    def execute(self, command: Command) -> None:
        if isinstance(command, OwnWork):
            command.work()
        else:
            run(command.argv, command.stdin)

    def fallback(self, setting: SettingT, problem: Problem) -> SettingT | None:
        """Offer another setting with the same effect, for a device that refused this one."""
        return None

    def when_due(self, setting: SettingT) -> SettingT:
        """Add to a later setting what can be known only at its time."""
        return setting

    def easing(self, setting: SettingT) -> tuple[SettingT, float] | None:
        """Give a setting that holds nothing back, and the seconds that its queues need under it to drain."""
        return None

    def cautions(self, ask: Ask, gpus: Sequence[Gpu]) -> list[str]:
        """Say before a run on these GPUs why the condition may not hold."""
        return []

    def remarks(self, held: Held, in_force: Sequence[Held]) -> list[str]:
        """Say after a change why the condition may not give what is expected, beside the others."""
        return []

    def restore_defaults(self, host: HostSettings, scope: Scope) -> Outcome:
        """Do what a reset of the family does where bpfkit has set nothing."""
        return {"changed": False}

    def details(self, held: list[Held], host: HostSettings, scope: Scope) -> Details:
        """Read what the family's `info` shows of this kind. `held` is all that the family has in force."""
        return {}

    # Proving

    @abstractmethod
    def prove(self, readings: list[Reading], evidence: Evidence) -> Proof:
        """Find what a run really got of this condition, from its readings on one resource."""

    def prove_changing(self, parts: list[list[Reading]], evidence: Evidence) -> Proof:
        """The same for one that the timeline changed, from the readings under each value that it had."""
        return Proof(None)

    def covers(self, setting: SettingT, address: str) -> bool:
        """Tell whether a setting bears on the traffic with another host."""
        return True

    def imposed_by_others(self, interface: str) -> list[str]:
        """List what has this kind's effect on the job's interface, and was set without bpfkit."""
        return []

    # Wording

    def title(self, gpu: int | None) -> str:
        return f"the {self.name.replace('_', ' ')} limit"

    def describe(self, value: float, resource: str, gpu: int | None) -> str:
        return f"{self.name} at {self.unit.format(value)} on {resource}"

    def describe_measured(self, asked: float, measured: float) -> str:
        return f"measured {self.unit.format(measured)} under load"

    def methods(self, to_value: str) -> str | None:
        """Write its sentence of a paper's methods. `to_value` is such as " to 250 W", or empty if swept."""
        return f"The {self.quantity.title} was set{to_value}." if self.quantity else None

    def caveat(self, proven: Sequence[ProvenCondition]) -> str | None:
        """Say what a paper's methods must admit about these runs."""
        return None


class UnknownKind(Kind[Any, Any, Any]):
    """One that a newer bpfkit has left in a ledger or a record. It can be shown, but not proven or undone."""

    unit = Fractional()

    def __init__(self, name: str) -> None:
        self._name = name

    @property
    def name(self) -> str:
        return self._name

    def prove(self, readings: list[Reading], evidence: Evidence) -> Proof:
        return Proof(None, [f"it ran under a {self.name} setting, which this bpfkit cannot prove"])

    def _refuse(self, *arguments: object) -> NoReturn:
        raise Problem(f"this bpfkit knows no condition called {self.name!r}", "mend the name, or upgrade")

    settings = read = way_back = plan = plan_undo = mismatch = observe = _refuse  # type: ignore[assignment]


AnyKind = Kind[Any, Any, Any]
KINDS: Registry[AnyKind] = Registry(__name__)


def kind_named(name: str) -> AnyKind:
    return KINDS.get(name) or UnknownKind(name)


def refuse_conflicts(asks: Sequence[Ask]) -> None:
    for ask in asks:
        kind_named(ask["kind"]).refuse_beside(asks)


def any_needs_root(asks: Iterable[Ask]) -> bool:
    return any(kind_named(ask["kind"]).needs_root for ask in asks)


def quantities() -> list[Quantity]:
    return list(dict.fromkeys(kind.quantity for kind in KINDS if kind.quantity))


def kinds_of(quantity: Quantity) -> list[AnyKind]:
    return [kind for kind in KINDS if kind.quantity == quantity]


def kind_for(quantity: Quantity, limiter: str | None) -> AnyKind:
    """Choose the kind that enforces a quantity. Where several can, `limiter` names the one."""
    first, *others = kinds_of(quantity)
    return next((kind for kind in others if kind.name == limiter), first)
