"""A limit on a GPU's power."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bpfkit.common.stats import median_or_none
from bpfkit.common.units import Whole
from bpfkit.errors import BadInput
from bpfkit.host.conditions.gpu import GpuKind, smi
from bpfkit.host.conditions.kinds import Proof
from bpfkit.host.conditions.quantity import Quantity
from bpfkit.host.tools import Command

if TYPE_CHECKING:
    from typing import TypedDict

    from bpfkit.host.evidence import Evidence
    from bpfkit.protocol.conditions import Observation, Setting
    from bpfkit.protocol.hosts import Gpu
    from bpfkit.protocol.samples import Reading

    class Original(TypedDict):
        value: float | None


class PowerLimit(GpuKind["Setting", "Original"]):
    order = 21
    unit = Whole("W", most=10_000)
    quantity = Quantity(
        key="gpu_power",
        field="gpu_power_w",
        title="power limit",
        unit=unit,
        metavar="W",
        help="Hold the job's GPUs under this power, in watts. One slow host: 250,node2=150.",
        axis_help="watts, or default.",
        example="250",
        per_host=True,
    )
    needs = ("gpu_persistence",)

    def setting_for(self, gpu: Gpu, value: float) -> Setting:
        card = f"GPU {gpu['index']} ({gpu['name']})"
        lowest, highest = gpu["power_min_w"], gpu["power_max_w"]
        if lowest is None or highest is None or gpu["power_limit_w"] is None:
            raise BadInput(f"{card} has no power limit that can be set")
        if not lowest <= value <= highest:
            raise BadInput(f"{card} takes {lowest} to {highest} W, not {value}")
        return {"gpu": gpu["index"], "value": value}

    def way_back(self, resource: str, state: Gpu) -> Original:
        return {"value": state["power_limit_w"]}

    def plan(self, resource: str, state: Gpu, setting: Setting) -> list[Command]:
        return _set_limit(resource, state, setting["value"])

    def plan_undo(self, resource: str, state: Gpu, setting: Setting, original: Original) -> list[Command]:
        return _set_limit(resource, state, original["value"])

    def mismatch(self, state: Gpu, setting: Setting) -> str | None:
        return None if state["power_limit_w"] == setting["value"] else f"it reads {state['power_limit_w']} W"

    def observe(self, state: Gpu, setting: Setting) -> Observation:
        return {"read_back": state["power_limit_w"], "verified": True}

    def prove(self, readings: list[Reading], evidence: Evidence) -> Proof:
        """Accept the limit that was read back: the driver keeps it, and a job may well draw less."""
        busy = evidence.busy_readings(readings[0]["gpu"])
        return Proof(median_or_none(gpu["power_w"] for gpu in busy if gpu["power_w"]))

    def title(self, gpu: int | None) -> str:
        return f"the power limit of GPU {gpu}"


def _set_limit(uuid: str, state: Gpu, watts: float | None) -> list[Command]:
    return [] if state["power_limit_w"] == watts else [smi(uuid, "-pl", watts)]
