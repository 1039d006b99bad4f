"""GPU clocks and power limits, and the persistence mode without which the driver forgets them."""

from __future__ import annotations

from contextlib import suppress

from bpfkit.host import nvidia, topology
from bpfkit.host.base import BadInput, Command, Json, caller_uid
from bpfkit.host.conditions.control import Control
from bpfkit.host.conditions.ledger import Ledger


def _smi(uuid: str, *arguments: object) -> Command:
    return Command(["nvidia-smi", "-i", uuid, *map(str, arguments)])


def _choice(request: Json) -> str | list[int] | None:
    """The job's GPUs where there is a job, and else those that were asked for."""
    checked = topology.own_probe(request).get("gpus") if request.get("job") else None
    if checked is not None:
        return [gpu["index"] for gpu in checked]
    choice: str | list[int] | None = (
        request["host"].get("gpus") if request.get("gpus") is None else request["gpus"]
    )
    return choice


def _application_clocks(gpu: Json) -> list[int]:
    return [gpu["application_memory_mhz"], gpu["application_mhz"]]


def _default_clocks(gpu: Json) -> list[int]:
    return [gpu["default_memory_mhz"], gpu["default_mhz"]]


def _restore_application_clocks(gpu: Json, before: list[int]) -> list[Command]:
    if not all(before) or before == _application_clocks(gpu):
        return []
    if before == _default_clocks(gpu):
        return [_smi(gpu["uuid"], "-rac")]
    return [_smi(gpu["uuid"], "-ac", "{},{}".format(*before))]


class _GpuControl(Control):
    check_every_s = 5.0  # every call of nvidia-smi takes a lock in the driver

    def settings(self, ask: Json, request: Json) -> dict[str, Json]:
        chosen = nvidia.chosen_gpus(_choice(request))
        if not chosen:
            raise BadInput("the job uses no GPU on this host, so there is none to set")
        value = nvidia.whole_if_possible(float(ask["value"]))
        if not request.get("force"):
            # Many people's containers run as root, so root's processes count as ours only inside a run.
            users = nvidia.users_of(chosen)
            nvidia.refuse_if_used(
                [u for u in users if u["uid"] != caller_uid() or not (u["uid"] or u["run"])]
            )
        return {gpu["uuid"]: {"gpu": gpu["index"], **self._setting(gpu, value)} for gpu in chosen}

    def _setting(self, gpu: Json, value: float) -> Json:
        raise NotImplementedError

    def read(self, resource: str, setting: Json) -> Json:
        return nvidia.gpus(resource)[0]

    def execute(self, command: Command) -> None:
        nvidia.change(command.argv[1:])


class Persistence(_GpuControl):
    exclusive = False
    check_every_s = 3600.0

    def _setting(self, gpu: Json, value: float) -> Json:
        return {"value": "Enabled"}

    def way_back(self, resource: str, state: Json) -> Json:
        return {"persistence": state["persistence"]}

    def plan(self, resource: str, state: Json, setting: Json) -> list[Command]:
        return [_smi(resource, "-pm", 1)] if state["persistence"] == "Disabled" else []

    def plan_undo(self, resource: str, state: Json, setting: Json, original: Json) -> list[Command]:
        turned_on = original["persistence"] == "Disabled" != state["persistence"]
        return [_smi(resource, "-pm", 0)] if turned_on else []

    def mismatch(self, state: Json, setting: Json) -> str | None:
        return "persistence mode is off" if state["persistence"] == "Disabled" else None

    def observe(self, state: Json, setting: Json) -> Json:
        return {"read_back": state["persistence"], "verified": True}


class Power(_GpuControl):
    needs = ("gpu_persistence",)

    def _setting(self, gpu: Json, value: float) -> Json:
        lowest, highest = gpu["power_min_w"], gpu["power_max_w"]
        if None in (lowest, highest, gpu["power_limit_w"]):
            raise BadInput(f"GPU {gpu['index']} ({gpu['name']}) has no power limit that can be set")
        if not lowest <= value <= highest:
            raise BadInput(f"GPU {gpu['index']} ({gpu['name']}) takes {lowest} to {highest} W, not {value}")
        return {"value": value}

    def way_back(self, resource: str, state: Json) -> Json:
        return {"value": state["power_limit_w"]}

    def plan(self, resource: str, state: Json, setting: Json) -> list[Command]:
        return [_smi(resource, "-pl", setting["value"])] if self.mismatch(state, setting) else []

    def plan_undo(self, resource: str, state: Json, setting: Json, original: Json) -> list[Command]:
        return self.plan(resource, state, original)

    def mismatch(self, state: Json, setting: Json) -> str | None:
        return None if state["power_limit_w"] == setting["value"] else f"it reads {state['power_limit_w']} W"

    def observe(self, state: Json, setting: Json) -> Json:
        return {"read_back": state["power_limit_w"], "verified": True}


class Clock(_GpuControl):
    """Locks the clock, or sets the application clocks on a card that has only those."""

    needs = ("gpu_persistence",)

    def _setting(self, gpu: Json, value: float) -> Json:
        pairs = nvidia.supported_clocks(gpu["uuid"])
        clocks = sorted({graphics for _, graphics in pairs})
        if not clocks:
            raise BadInput(f"GPU {gpu['index']} ({gpu['name']}) lists no clocks that can be set")
        if value not in clocks:
            below, above = [c for c in clocks if c < value], [c for c in clocks if c > value]
            nearest = " or ".join(map(str, below[-1:] + above[:1]))
            raise BadInput(f"GPU {gpu['index']} ({gpu['name']}) cannot run at {value} MHz; try {nearest}")
        memory = max(memory for memory, graphics in pairs if graphics == value)
        return {"value": int(value), "memory_mhz": memory, "method": "lock"}

    def fallback(self, setting: Json, problem: Exception) -> Json | None:
        can_fall_back = isinstance(problem, nvidia.Unsupported) and setting["method"] == "lock"
        return {**setting, "method": "application"} if can_fall_back else None

    def way_back(self, resource: str, state: Json) -> Json:
        return {"application": _application_clocks(state)}

    def plan(self, resource: str, state: Json, setting: Json) -> list[Command]:
        mhz = setting["value"]
        if setting["method"] == "lock":  # no query shows a lock, so it is always sent
            return [_smi(resource, "-lgc", f"{mhz},{mhz}")]
        return (
            [_smi(resource, "-ac", f"{setting['memory_mhz']},{mhz}")] if self.mismatch(state, setting) else []
        )

    def plan_undo(self, resource: str, state: Json, setting: Json, original: Json) -> list[Command]:
        if setting["method"] == "lock":
            return [_smi(resource, "-rgc")]
        return _restore_application_clocks(state, original["application"])

    def remains(self, state: Json, setting: Json, original: Json) -> bool:
        return setting["method"] != "lock" and super().remains(state, setting, original)

    def mismatch(self, state: Json, setting: Json) -> str | None:
        if setting["method"] == "lock" or state["application_mhz"] == setting["value"]:
            return None
        return f"the application clock reads {state['application_mhz']} MHz"

    def observe(self, state: Json, setting: Json) -> Json:
        if setting["method"] != "lock":
            return {"read_back": state["application_mhz"], "verified": True}
        if (state["utilization_pct"] or 0) < nvidia.BUSY_PERCENT:
            return {"verified": False}
        return {"read_back": state["clock_mhz"], "verified": state["clock_mhz"] == setting["value"]}

    def execute(self, command: Command) -> None:
        # Where a lock is refused, there is none to remove.
        with suppress(*([nvidia.Refused] if "-rgc" in command.argv else [])):
            super().execute(command)


def release_idle_gpus(ledger: Ledger, request: Json) -> tuple[list[Command], list[str]]:
    """Where bpfkit set nothing: return the clocks of GPUs that nobody uses to the driver's defaults."""
    try:
        chosen = nvidia.chosen_gpus(_choice(request))
    except nvidia.NoGpu as absent:
        return [], [f"{absent}, so there is nothing to reset"]
    users = {} if request.get("force") else {user["gpu"]: user for user in nvidia.users_of(chosen)}
    commands = []
    for gpu in chosen:
        if gpu["index"] not in users and not ledger.stack("gpu_clock", gpu["uuid"]):
            commands += [_smi(gpu["uuid"], "-rgc"), *_restore_application_clocks(gpu, _default_clocks(gpu))]
    for command in [] if request.get("dry_run") else commands:
        with suppress(nvidia.Unsupported):
            nvidia.change(command.argv[1:])
    notes = [f"{nvidia.describe_user(user)}, and was left alone" for user in users.values()]
    return commands, notes + (["returned idle GPUs' clocks to the driver's defaults"] if commands else [])
