"""Reads and drives nvidia-smi, which exits 0 after many of its refusals."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, cast

from bpfkit.common.files import read_if_there
from bpfkit.errors import BadInput, Problem
from bpfkit.host import processes
from bpfkit.host.tools import Output, attempt, which
from bpfkit.host.users import user_name

if TYPE_CHECKING:
    from bpfkit.protocol.hosts import Gpu, GpuChoice, GpuIdentity, GpuUser

TIMEOUT_S = 20
BUSY_PERCENT = 30  # below this a GPU may idle its clock, so a reading says nothing about a lock

# Our key -> nvidia-smi's field. The throttle field goes by its old name, which new drivers still take.
_TEXTS = {
    "uuid": "uuid",
    "name": "name",
    "bus_id": "pci.bus_id",
    "driver": "driver_version",
    "persistence": "persistence_mode",
    "throttle": "clocks_throttle_reasons.active",
}
_NUMBERS = {
    "index": "index",
    "utilization_pct": "utilization.gpu",
    "memory_used_mib": "memory.used",
    "power_w": "power.draw",
    "power_limit_w": "power.limit",
    "power_min_w": "power.min_limit",
    "power_max_w": "power.max_limit",
    "clock_mhz": "clocks.sm",
    "max_clock_mhz": "clocks.max.sm",
    "application_mhz": "clocks.applications.gr",
    "application_memory_mhz": "clocks.applications.mem",
    "default_mhz": "clocks.default_applications.gr",
    "default_memory_mhz": "clocks.default_applications.mem",
}
FIELDS = {**_NUMBERS, **_TEXTS}
_THROTTLE_BITS = {
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x10: "sync boost",
    0x20: "heat",
    0x40: "heat (hardware)",
    0x80: "power brake",
}
_THROTTLE_COUNTERS = [
    f"clocks_event_reasons_counters.{cause}"
    for cause in (
        "sw_power_cap",
        "sync_boost",
        "sw_thermal_slowdown",
        "hw_thermal_slowdown",
        "hw_power_brake_slowdown",
    )
]


class NoGpu(BadInput):
    pass


class Refused(Problem):
    """nvidia-smi changed nothing."""


class Unsupported(Refused):
    pass


_hung_at: float | None = None


def check(output: Output) -> str:
    """Return the output, unless it tells of a fault of the driver or a card."""
    lost = re.search(
        r"Unable to determine the device handle for GPU(?:\d+: | )?\s*([\w:.]+\.\d)", output.text
    )
    if lost or output.code == 15:
        which_gpu = f"GPU {lost[1]}" if lost else "a GPU"
        raise Problem(f"{which_gpu} is lost: it has fallen off the bus", "see dmesg, and reboot the host")
    if "version mismatch" in output.text:
        raise Problem(
            "the NVIDIA driver and its library differ in version, as after an upgrade", "reboot the host"
        )
    if "No devices were found" in output.text:
        raise NoGpu("this host has no GPU (nvidia-smi finds no device)")
    if output.code == 9:
        raise NoGpu("this host has no usable GPU (the NVIDIA driver is not loaded)")
    if output.code:
        raise Problem(f"nvidia-smi failed with exit code {output.code}: {output.text}")
    return output.out


def _smi(arguments: Sequence[str]) -> Output:
    global _hung_at
    if not which("nvidia-smi"):
        raise NoGpu("this host has no GPU (nvidia-smi is not installed)")
    # Asking a hung driver about each GPU in turn would hold up everything else for minutes.
    if _hung_at is None or time.monotonic() > _hung_at + TIMEOUT_S:
        with suppress(Problem):
            return attempt(["nvidia-smi", *arguments], timeout_s=TIMEOUT_S)
        _hung_at = time.monotonic()
    raise Problem(f"nvidia-smi hung: it gave no answer in {TIMEOUT_S:g} s", "see dmesg, and reboot the host")


def _query(*arguments: str) -> str:
    return check(_smi([*arguments, "--format=csv,noheader,nounits"]))


def whole_if_possible(value: float) -> float:
    return int(value) if value.is_integer() else value


def _number(cell: str) -> float | None:
    found = re.match(r"\d+(\.\d+)?", cell)
    return whole_if_possible(float(found[0])) if found else None


def _rows(text: str, width: int) -> list[list[str]]:
    rows = ([cell.strip() for cell in line.split(",")] for line in text.splitlines())
    return [row for row in rows if len(row) == width]


def parse_gpus(text: str) -> list[Gpu]:
    found = []
    for row in _rows(text, len(FIELDS)):
        cells = dict(zip(FIELDS, row))
        mask = int(cells["throttle"], 16) if cells["throttle"].startswith("0x") else 0
        numbers = {key: _number(cells[key]) for key in _NUMBERS}
        throttle = [reason for bit, reason in _THROTTLE_BITS.items() if mask & bit]
        found.append(cast("Gpu", {**cells, **numbers, "throttle": throttle}))
    return found


def gpus(uuid: str | None = None) -> list[Gpu]:
    selection = ["-i", uuid] if uuid else []
    text = _query(f"--query-gpu={','.join(FIELDS.values())}", *selection)
    found = parse_gpus(text)
    if not found:
        raise Problem(f"nvidia-smi listed no GPU; it printed: {text.strip() or 'nothing'}")
    return found


def throttled_s() -> dict[int, float]:
    """Read how long each GPU has been held below its clock. Old drivers do not count that."""
    try:
        text = _query(f"--query-gpu=index,{','.join(_THROTTLE_COUNTERS)}")
    except Problem:
        return {}
    found = {}
    for index, *cells in _rows(text, 1 + len(_THROTTLE_COUNTERS)):
        if counted_us := [us for us in map(_number, cells) if us is not None]:
            found[int(index)] = sum(counted_us) / 1e6
    return found


def chosen_gpus(choice: GpuChoice) -> list[Gpu]:
    """Read the GPUs with these indexes, or all."""
    present = {gpu["index"]: gpu for gpu in gpus()}
    if not isinstance(choice, list):
        return list(present.values())
    for index in choice:
        if index not in present:
            raise BadInput(f"there is no GPU {index}", f"this host has {', '.join(map(str, present))}")
    return [present[index] for index in choice]


def identity_of(gpu: Gpu) -> GpuIdentity:
    return {
        "index": gpu["index"],
        "uuid": gpu["uuid"],
        "name": gpu["name"],
        "driver": gpu["driver"],
        "bus_id": gpu["bus_id"],
    }


def supported_clocks(uuid: str) -> list[tuple[int, int]]:
    """List the pairs of memory and graphics clock."""
    rows = _rows(_query("--query-supported-clocks=memory,graphics", "-i", uuid), 2)
    pairs = ((_number(memory), _number(graphics)) for memory, graphics in rows)
    return [(int(memory), int(graphics)) for memory, graphics in pairs if memory and graphics]


def users_of(chosen: Sequence[GpuIdentity]) -> list[GpuUser]:
    """List the compute processes on these GPUs."""
    indexes = {gpu["uuid"]: gpu["index"] for gpu in chosen}
    found: list[GpuUser] = []
    for line in _query("--query-compute-apps=gpu_uuid,pid,process_name").splitlines():
        uuid, pid, name = [*line.split(", ", 2), "", ""][:3]
        if uuid in indexes and pid.isdigit() and "nvidia-cuda-mps" not in name:
            run = processes.run_of(int(pid))
            uid = processes.owner_of(int(pid))  # after the run, so that one which ends in between is unknown
            user = "an unknown user" if uid is None else user_name(uid)
            found.append(
                {"gpu": indexes[uuid], "pid": int(pid), "name": name, "uid": uid, "user": user, "run": run}
            )
    return found


def describe_user(process: GpuUser) -> str:
    what = f"run {process['run']}" if process["run"] else f"{process['name']}, pid {process['pid']}"
    return f"GPU {process['gpu']} is in use by {process['user']} ({what})"


def refuse_if_used(users: list[GpuUser]) -> None:
    if users:
        raise Problem(f"{describe_user(users[0])}", "choose other GPUs with --gpus, or pass --force")


def change(arguments: Sequence[str]) -> None:
    """Set something, and demand the line that says so."""
    output = _smi(arguments)
    if "permission" in output.text.lower():
        raise Refused(
            f"nvidia-smi was refused: {output.text.splitlines()[0]} In a container, use the host instead"
        )
    if re.search("not supported|deprecated", output.text) and " set to " not in output.text:
        raise Unsupported(f"nvidia-smi changed nothing: {output.text.splitlines()[0]}")
    check(output)
    if {"-lgc", "-ac", "-pl"} & set(arguments) and " set to " not in output.text:
        raise Problem(f"nvidia-smi changed nothing: {output.text or 'it printed nothing'}")


def sysfs_bus_id(bus_id: str) -> str:
    domain, _, rest = bus_id.partition(":")
    return f"{int(domain, 16):04x}:{rest.lower()}"


def near_cpus(gpu: GpuIdentity) -> list[int] | None:
    """List the cores of the GPU's NUMA node that we may use."""
    node = read_if_there(f"/sys/bus/pci/devices/{sysfs_bus_id(gpu['bus_id'])}/numa_node")
    spans = re.findall(r"(\d+)(?:-(\d+))?", read_if_there(f"/sys/devices/system/node/node{node}/cpulist"))
    cpus = {cpu for first, last in spans for cpu in range(int(first), int(last or first) + 1)}
    if not cpus:
        return None
    return sorted(cpus & os.sched_getaffinity(0)) or None
