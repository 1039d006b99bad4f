"""What the kinds that set something on a GPU share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

from bpfkit.errors import BadInput
from bpfkit.host import nvidia, topology
from bpfkit.host.conditions.kinds import Kind, OriginalT, SettingT
from bpfkit.host.tools import Command
from bpfkit.host.users import caller_uid

if TYPE_CHECKING:
    from bpfkit.protocol.conditions import Ask, Scope
    from bpfkit.protocol.hosts import Gpu, GpuChoice, GpuUser, HostSettings


def smi(uuid: str, *arguments: object) -> Command:
    return Command(["nvidia-smi", "-i", uuid, *map(str, arguments)])


def gpus_in_scope(host: HostSettings, scope: Scope) -> list[Gpu]:
    """Read the job's GPUs where a job is about to start, and else those that were asked for."""
    job = topology.own_probe(host, scope["peers"])["job"] if scope.get("peers") else None
    choice: GpuChoice = job["gpus"] if job else scope.get("gpus")
    return nvidia.chosen_gpus(host.get("gpus") if choice is None else choice, host.get("slurm"))


class GpuKind(Kind[SettingT, "Gpu", OriginalT]):
    scope = "gpu"
    check_every_s = 5.0  # every call of nvidia-smi takes a lock in the driver

    @property
    def family(self) -> str:
        return "gpu"

    @abstractmethod
    def setting_for(self, gpu: Gpu, value: float) -> SettingT:
        """Check a value against one card."""

    def settings(self, ask: Ask, host: HostSettings, scope: Scope) -> dict[str, SettingT]:
        chosen = gpus_in_scope(host, scope)
        if not chosen:
            raise BadInput("the job uses no GPU on this host, so there is none to set")
        if not scope.get("force"):
            nvidia.refuse_if_used([user for user in nvidia.occupants(chosen) if not _is_the_callers(user)])
        value = nvidia.whole_if_possible(float(ask["value"]))
        return self.settings_for(chosen, value)

    def settings_for(self, gpus: Sequence[Gpu], value: float) -> dict[str, SettingT]:
        return {gpu["uuid"]: self.setting_for(gpu, value) for gpu in gpus}

    def read(self, resource: str, setting: SettingT) -> Gpu:
        return nvidia.gpu_with(resource)

    def merge(self, commands: Sequence[Command]) -> list[Command]:
        uuids: dict[tuple[str, ...], list[str]] = {}
        for command in commands:
            _, _, uuid, *arguments = command.argv
            uuids.setdefault(tuple(arguments), []).append(uuid)
        return [smi(",".join(listed), *arguments) for arguments, listed in uuids.items()]

    def execute(self, command: Command) -> None:
        nvidia.change(command.argv[1:])

    def describe(self, value: float, resource: str, gpu: int | None) -> str:
        return f"GPU {gpu} at {self.unit.format(value)}"

    def methods(self, to_value: str) -> str | None:
        return f"The {self.quantity.title} was set{to_value} with nvidia-smi." if self.quantity else None


def _is_the_callers(user: GpuUser) -> bool:
    # Many people's containers run as root, so root's processes count as ours only inside a run.
    return user["uid"] == caller_uid() and bool(user["uid"] or user["run"])
