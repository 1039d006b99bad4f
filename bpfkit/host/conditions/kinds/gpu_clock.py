"""A GPU's graphics clock. It is locked, or set as an application clock on a card that has only those."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from bpfkit.common.stats import median_or_none, percentile
from bpfkit.common.units import Whole
from bpfkit.errors import BadInput, Problem
from bpfkit.host import nvidia
from bpfkit.host.conditions.gpu import GpuKind, gpus_in_scope, smi
from bpfkit.host.conditions.kinds import MOST_HARM, Proof
from bpfkit.host.conditions.ledger import Ledger
from bpfkit.host.conditions.quantity import Quantity
from bpfkit.host.tools import Command

if TYPE_CHECKING:
    from typing import Literal, TypedDict

    from bpfkit.host.evidence import Evidence
    from bpfkit.protocol.conditions import Ask, Details, Held, Observation, Scope, Setting
    from bpfkit.protocol.hosts import Gpu, HostSettings, Outcome
    from bpfkit.protocol.results import ProvenCondition
    from bpfkit.protocol.samples import Reading

    class ClockSetting(Setting):
        memory_mhz: int
        method: Literal["lock", "application"]

    class Original(TypedDict):
        application: list[float | None]  # the memory's clock, and the graphics clock


_SAG = 0.97  # a clock this near to the one asked for counts as held
_SAG_SHARE = 0.1  # of the readings under load, so many may be further off
_NOTABLE_SHARE = 0.01


class Clock(GpuKind["ClockSetting", "Original"]):
    order = 20
    unit = Whole("MHz", least=100, most=10_000)
    quantity = Quantity(
        key="gpu_clock",
        field="gpu_clock_mhz",
        title="GPU clock",
        unit=unit,
        metavar="MHZ",
        help="Hold the job's GPUs at this clock, in MHz. One slow host: 1200,node2=900.",
        axis_help="MHz, or default. For one host: node2=600,900.",
        example="1200",
        per_host=True,
        is_predictable=True,
    )
    needs = ("gpu_persistence",)

    def settings_for(self, gpus: Sequence[Gpu], value: float) -> dict[str, ClockSetting]:
        """Ask one card of each model for its clocks."""
        by_model: dict[tuple[str, float | None], ClockSetting] = {}
        settings: dict[str, ClockSetting] = {}
        for gpu in gpus:
            model = gpu["name"], gpu["max_clock_mhz"]
            if model not in by_model:
                by_model[model] = self.setting_for(gpu, value)
            settings[gpu["uuid"]] = {**by_model[model], "gpu": gpu["index"]}
        return settings

    def setting_for(self, gpu: Gpu, value: float) -> ClockSetting:
        card = f"GPU {gpu['index']} ({gpu['name']})"
        pairs = nvidia.supported_clocks(gpu["uuid"])
        clocks = sorted({graphics for _, graphics in pairs})
        if not clocks:
            raise BadInput(f"{card} lists no clocks that can be set")
        if value not in clocks:
            below = [clock for clock in clocks if clock < value]
            above = [clock for clock in clocks if clock > value]
            nearest = " or ".join(map(str, below[-1:] + above[:1]))
            raise BadInput(f"{card} cannot run at {value} MHz", f"try {nearest}")
        memory = max(memory for memory, graphics in pairs if graphics == value)
        return {"gpu": gpu["index"], "value": int(value), "memory_mhz": memory, "method": "lock"}

    def cautions(self, ask: Ask, gpus: Sequence[Gpu]) -> list[str]:
        models = sorted({gpu["name"] for gpu in gpus if gpu["max_clock_mhz"] == ask["value"]})
        return [
            f"{self.unit.format(ask['value'])} is the highest clock of the {model}. Heavy work often meets "
            "the power cap there, which makes the run invalid; a lower clock is likelier to hold"
            for model in models
        ]

    def fallback(self, setting: ClockSetting, problem: Problem) -> ClockSetting | None:
        if isinstance(problem, nvidia.Unsupported) and setting["method"] == "lock":
            return {**setting, "method": "application"}
        return None

    def way_back(self, resource: str, state: Gpu) -> Original:
        return {"application": _application_clocks(state)}

    def plan(self, resource: str, state: Gpu, setting: ClockSetting) -> list[Command]:
        mhz = setting["value"]
        if setting["method"] == "lock":  # no query shows a lock, so it is always sent
            return [smi(resource, "-lgc", f"{mhz},{mhz}")]
        if self.mismatch(state, setting):
            return [smi(resource, "-ac", f"{setting['memory_mhz']},{mhz}")]
        return []

    def plan_undo(
        self, resource: str, state: Gpu, setting: ClockSetting, original: Original
    ) -> list[Command]:
        if setting["method"] == "lock":
            return [smi(resource, "-rgc")]
        return _restore_application_clocks(state, original["application"])

    def remains(self, state: Gpu, setting: ClockSetting, original: Original) -> bool:
        return setting["method"] != "lock" and super().remains(state, setting, original)

    def mismatch(self, state: Gpu, setting: ClockSetting) -> str | None:
        if setting["method"] == "lock" or state["application_mhz"] == setting["value"]:
            return None
        return f"the application clock reads {state['application_mhz']} MHz"

    def observe(self, state: Gpu, setting: ClockSetting) -> Observation:
        if setting["method"] != "lock":
            return {"read_back": state["application_mhz"], "verified": True}
        if (state["utilization_pct"] or 0) < nvidia.BUSY_PERCENT:
            return {"verified": False}
        return {"read_back": state["clock_mhz"], "verified": state["clock_mhz"] == setting["value"]}

    def execute(self, command: Command) -> None:
        try:
            super().execute(command)
        except nvidia.Refused:
            if "-rgc" not in command.argv:  # where a lock is refused, there is none to remove
                raise

    def restore_defaults(self, host: HostSettings, scope: Scope) -> Outcome:
        """Return the clocks of GPUs that nobody uses to the driver's defaults."""
        try:
            chosen = gpus_in_scope(host, scope)
        except nvidia.NoGpu as absent:
            return {"changed": False, "notes": [f"{absent}, so there is nothing to reset"]}
        users = {} if scope.get("force") else {user["gpu"]: user for user in nvidia.occupants(chosen)}
        notes = [f"{nvidia.describe_user(user)}, and was left alone" for user in users.values()]
        ledger, commands = Ledger(), []
        for gpu in chosen:
            if gpu["index"] not in users and not ledger.stack(self.name, gpu["uuid"]):
                commands += [
                    smi(gpu["uuid"], "-rgc"),
                    *_restore_application_clocks(gpu, _default_clocks(gpu)),
                ]
        commands = self.merge(commands)
        if commands:
            notes.append("returned idle GPUs' clocks to the driver's defaults")
        if not scope.get("dry_run"):
            for command in commands:
                with suppress(nvidia.Unsupported):
                    nvidia.change(command.argv[1:])
        return {"changed": bool(commands), "commands": list(map(str, commands)), "notes": notes}

    def details(self, held: list[Held], host: HostSettings, scope: Scope) -> Details:
        try:
            present = nvidia.gpus()
        except nvidia.NoGpu as absent:
            return {"gpus": [], "notes": [str(absent)]}
        users = nvidia.occupants(present)
        return {
            "gpus": [
                {**gpu, "processes": [user for user in users if user["gpu"] == gpu["index"]]}
                for gpu in present
            ]
        }

    def prove(self, readings: list[Reading], evidence: Evidence) -> Proof:
        """Compare the clock under load with the one that was set.

        An idle GPU drops its clock whatever is set, so its readings do not count.
        """
        index, asked = readings[0]["gpu"], readings[0]["value"]
        busy = evidence.busy_readings(index)
        clocks = [gpu["clock_mhz"] or 0 for gpu in busy]
        off = [clock for clock in clocks if not _SAG <= clock / asked <= 1 / _SAG]
        causes = sorted({cause for gpu in busy if gpu["clock_mhz"] in off for cause in gpu["throttle"]})
        if len(off) <= _SAG_SHARE * len(clocks):
            share = _throttled_share(index, evidence)
            throttled = f"{self.title(index)} was throttled for {share:.0%} of the time"
            if share > _SAG_SHARE:
                return Proof(median_or_none(clocks), [throttled], verified=False)
            flaws = [throttled] if share >= _NOTABLE_SHARE else []
            if causes:
                flaws.append(
                    f"{self.title(index)} dipped as low as {min(off)} MHz in {len(off)} of "
                    f"{len(clocks)} readings ({', '.join(causes)})"
                )
            proof = Proof(median_or_none(clocks), verified=bool(clocks))
            # A GPU that waits for a slow link counts as busy, so the dips may be all of its real work. They
            # cost a step at most their share of the time, but may be most of a profile's compute.
            harm = max(share, len(off) / len(clocks)) if flaws else 0
            if harm > MOST_HARM or (flaws and evidence.profiler):
                return proof._replace(doubts=[f"{flaw}; give a lower --gpu-clock" for flaw in flaws])
            return proof._replace(warnings=flaws)
        reached = percentile(off, 50)
        objection = (
            f"{self.title(index)} {'sagged' if reached < asked else 'rose'} from {asked} to {reached} MHz"
        )
        if causes:
            objection += f" ({', '.join(causes)})"
        return Proof(median_or_none(clocks), [objection], verified=False)

    def title(self, gpu: int | None) -> str:
        return f"the clock of GPU {gpu}"

    def caveat(self, proven: Sequence[ProvenCondition]) -> str | None:
        if any(condition["measured"] is None for condition in proven):
            return "In some runs the GPUs were never sampled under load, so their clock is unverified."
        return None


def _throttled_share(index: int, evidence: Evidence) -> float:
    """Go by the driver's count under load, which also holds the dips between two readings."""
    busy = evidence.busy_readings(index)
    counts = [
        (sample["time"], gpu["throttled_s"])
        for sample in evidence.samples
        for gpu in sample.get("gpus", [])
        if "throttled_s" in gpu and any(gpu is reading for reading in (*busy[:1], *busy[-1:]))
    ]
    if len(counts) < 2:
        return 0
    (began, before), (ended, after) = counts
    return min((after - before) / (ended - began), 1)  # causes may overlap


def _application_clocks(gpu: Gpu) -> list[float | None]:
    return [gpu["application_memory_mhz"], gpu["application_mhz"]]


def _default_clocks(gpu: Gpu) -> list[float | None]:
    return [gpu["default_memory_mhz"], gpu["default_mhz"]]


def _restore_application_clocks(gpu: Gpu, before: list[float | None]) -> list[Command]:
    if not all(before) or before == _application_clocks(gpu):
        return []
    if before == _default_clocks(gpu):
        return [smi(gpu["uuid"], "-rac")]
    return [smi(gpu["uuid"], "-ac", "{},{}".format(*before))]
