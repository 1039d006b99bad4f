"""Persistence mode, without which the driver forgets a GPU's other settings."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bpfkit.common.units import Whole
from bpfkit.host.conditions.gpu import GpuKind, smi
from bpfkit.host.conditions.kinds import Proof
from bpfkit.host.tools import Command

if TYPE_CHECKING:
    from typing import TypedDict

    from bpfkit.host.evidence import Evidence
    from bpfkit.protocol.conditions import Observation, Setting
    from bpfkit.protocol.hosts import Gpu
    from bpfkit.protocol.samples import Reading

    class Original(TypedDict):
        persistence: str


_OFF = "Disabled"  # as nvidia-smi has it


class Persistence(GpuKind["Setting", "Original"]):
    order = 22
    unit = Whole()
    is_auxiliary = True
    check_every_s = 3600.0

    def setting_for(self, gpu: Gpu, value: float) -> Setting:
        return {"gpu": gpu["index"], "value": 1}

    def way_back(self, resource: str, state: Gpu) -> Original:
        return {"persistence": state["persistence"]}

    def plan(self, resource: str, state: Gpu, setting: Setting) -> list[Command]:
        return [smi(resource, "-pm", 1)] if state["persistence"] == _OFF else []

    def plan_undo(self, resource: str, state: Gpu, setting: Setting, original: Original) -> list[Command]:
        if original["persistence"] == _OFF and state["persistence"] != _OFF:
            return [smi(resource, "-pm", 0)]
        return []

    def mismatch(self, state: Gpu, setting: Setting) -> str | None:
        return "persistence mode is off" if state["persistence"] == _OFF else None

    def observe(self, state: Gpu, setting: Setting) -> Observation:
        return {"verified": True}

    def prove(self, readings: list[Reading], evidence: Evidence) -> Proof:
        """Claim nothing, since the settings that need persistence have their own proofs."""
        return Proof(None)
