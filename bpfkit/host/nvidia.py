"""Reads and drives nvidia-smi, which exits 0 after many of its refusals."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, cast

from bpfkit.errors import BadInput, Problem
from bpfkit.host import processes
from bpfkit.host.tools import Output, attempt, which
from bpfkit.host.users import owner_name

if TYPE_CHECKING:
    from bpfkit.protocol.hosts import Gpu, GpuChoice, GpuIdentity, GpuUser, SlurmPart

TIMEOUT_S = 90  # without persistence mode, each call wakes all GPUs, which can take half a minute
_EMPTY_MIB = 16  # an idle card shows a few MiB, and a CUDA context takes hundreds
BUSY_PERCENT = 30  # below this a GPU may idle its clock, so a reading says nothing about a lock

# Our key -> nvidia-smi's field. The throttle field goes by its old name, which new drivers still take.
_TEXTS = {
    "uuid": "uuid",
    "name": "name",
    "bus_id": "pci.bus_id",
    "driver": "driver_version",
    "persistence": "persistence_mode",
    "mig": "mig.mode.current",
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


class Lost(Problem):
    pass


class UnknownField(Problem):
    """The driver is older than a field that was asked for."""


_hung_at: float | None = None
_answers: dict[tuple[str, ...], Output] | None = None


@contextmanager
def one_reading() -> Iterator[None]:
    """Put each question to nvidia-smi only once, until something is changed. Nothing may fork meanwhile."""
    global _answers
    outer = _answers
    _answers = {} if outer is None else outer
    try:
        yield
    finally:
        _answers = outer


def check(output: Output) -> str:
    """Return the output, unless it tells of a fault of the driver or a card."""
    lost = re.search(
        r"Unable to determine the device handle for GPU(?:\d+: | )?\s*([\w:.]+\.\d)", output.text
    )
    if lost or output.code == 15:
        which_gpu = f"GPU {lost[1]}" if lost else "a GPU"
        raise Lost(f"{which_gpu} is lost: it has fallen off the bus", "see dmesg, and reboot the host")
    if "version mismatch" in output.text:
        raise Problem(
            "the NVIDIA driver and its library differ in version, as after an upgrade", "reboot the host"
        )
    if "No devices were found" in output.text:
        raise NoGpu("this host has no GPU (nvidia-smi finds no device)")
    if output.code == 9:
        raise NoGpu("this host has no usable GPU (the NVIDIA driver is not loaded)")
    if output.code:
        fault = UnknownField if "not a valid field" in output.text else Problem
        raise fault(f"nvidia-smi failed with exit code {output.code}: {output.text}")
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
    answers = {} if _answers is None else _answers
    if arguments not in answers:
        answers[arguments] = _smi([*arguments, "--format=csv,noheader,nounits"])
    return check(answers[arguments])


def whole_if_possible(value: float) -> float:
    return int(value) if value.is_integer() else value


def _number(cell: str) -> float | None:
    found = re.match(r"\d+(\.\d+)?", cell)
    return whole_if_possible(float(found[0])) if found else None


def _rows(text: str, width: int) -> list[list[str]]:
    rows = ([cell.strip() for cell in line.split(",")] for line in text.splitlines())
    return [row for row in rows if len(row) == width]


def parse_gpu(row: Sequence[str]) -> Gpu:
    cells = dict(zip(FIELDS, row))
    mask = int(cells["throttle"], 16) if cells["throttle"].startswith("0x") else 0
    numbers = {key: _number(cells[key]) for key in _NUMBERS}
    throttle = [reason for bit, reason in _THROTTLE_BITS.items() if mask & bit]
    return cast("Gpu", {**cells, **numbers, "throttle": throttle})


def _gpu_rows(fields: Sequence[str], *selection: str) -> list[list[str]]:
    text = _query(f"--query-gpu={','.join(fields)}", *selection)
    rows = _rows(text, len(fields))
    if not rows:
        raise Problem(f"nvidia-smi listed no GPU; it printed: {text.strip() or 'nothing'}")
    return rows


def gpus() -> list[Gpu]:
    return list(map(parse_gpu, _gpu_rows(list(FIELDS.values()))))


def gpu_with(uuid: str) -> Gpu:
    """Read one GPU by the question that serves all. A lost card spoils that, but must not hide this one."""
    with suppress(Lost):
        for gpu in gpus():
            if gpu["uuid"] == uuid:
                return gpu
    return parse_gpu(_gpu_rows(list(FIELDS.values()), "-i", uuid)[0])


def gpus_with_throttled_s() -> list[tuple[Gpu, float | None]]:
    """Also read how long each GPU has been held below its clock. Old drivers raise `UnknownField`."""
    found = []
    for row in _gpu_rows([*FIELDS.values(), *_THROTTLE_COUNTERS]):
        counted_us = [us for us in map(_number, row[len(FIELDS) :]) if us is not None]
        found.append((parse_gpu(row), sum(counted_us) / 1e6 if counted_us else None))
    return found


def compute_capabilities() -> dict[int, str]:
    """Read each GPU's, such as 8.0. An old driver tells none."""
    try:
        rows = _gpu_rows(["index", "compute_cap"])
    except UnknownField:
        return {}
    return {int(index): capability for index, capability in rows if _number(capability)}


def chosen_gpus(choice: GpuChoice, slurm: SlurmPart | None = None) -> list[Gpu]:
    """Read the GPUs with these indexes, or all. Under Slurm there are only those that it gave to the job."""
    present = {gpu["index"]: gpu for gpu in (_gpus_of(slurm) if slurm else gpus())}
    owner = f"on this host, Slurm job {slurm['job']}" if slurm else "this host"
    if not isinstance(choice, list):
        return list(present.values())
    for index in choice:
        if index not in present:
            raise BadInput(f"there is no GPU {index}", f"{owner} has {', '.join(map(str, present))}")
    return [present[index] for index in choice]


def _gpus_of(slurm: SlurmPart) -> list[Gpu]:
    if not slurm["gpus"]:
        raise NoGpu(f"Slurm job {slurm['job']} has no GPU here (ask for some with --gpus-per-node)")
    found = [gpu for gpu in gpus_if_any() if gpu["index"] in slurm["gpus"]]
    if len(found) < len(slurm["gpus"]):  # not NoGpu, or the job would go on with the CPU
        raise BadInput(
            f"Slurm job {slurm['job']} has {len(slurm['gpus'])} GPUs here, and nvidia-smi shows {len(found)}",
            "see what `srun nvidia-smi` says, or use --gpus none",
        )
    return found


def gpus_if_any() -> list[Gpu]:
    try:
        return gpus()
    except NoGpu:
        return []


def visible_indexes() -> list[int] | None:
    """Read the GPUs that CUDA_VISIBLE_DEVICES names, by index or by the start of a UUID."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return None
    if listed in ("", "-1", "NoDevFiles"):  # the last is Slurm's
        return []
    if "MIG-" in listed:
        raise BadInput("the job was given MIG slices, which bpfkit cannot use", "ask for whole GPUs")
    known = gpus_if_any() if "GPU-" in listed else []

    def index_of(name: str) -> int:
        if name.isdecimal():
            return int(name)
        matches = [gpu["index"] for gpu in known if name and gpu["uuid"].startswith(name)]
        if len(matches) != 1:
            raise BadInput(
                f"CUDA_VISIBLE_DEVICES has {name!r}, which is not one GPU of this host", "see `nvidia-smi -L`"
            )
        return matches[0]

    return [index_of(name.strip()) for name in listed.split(",")]


def identity_of(gpu: Gpu) -> GpuIdentity:
    return {
        "index": gpu["index"],
        "uuid": gpu["uuid"],
        "name": gpu["name"],
        "driver": gpu["driver"],
        "bus_id": gpu["bus_id"],
        "top_clock_mhz": gpu["max_clock_mhz"],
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
            user = owner_name(uid)
            found.append(
                {"gpu": indexes[uuid], "pid": int(pid), "name": name, "uid": uid, "user": user, "run": run}
            )
    return found


def occupants(just_read: Sequence[Gpu]) -> list[GpuUser]:
    """List the same, but spare the call where the GPUs' memory is empty: that is when it is slow."""
    used = [gpu["memory_used_mib"] for gpu in just_read]
    return users_of(just_read) if any(mib is None or mib > _EMPTY_MIB for mib in used) else []


def objection_to_mig(chosen: Sequence[Gpu]) -> BadInput | None:
    indexes = ",".join(str(gpu["index"]) for gpu in chosen if gpu["mig"] == "Enabled")
    if not indexes:
        return None
    return BadInput(
        f"MIG mode is on for GPU {indexes}, so a rank would not get the whole card",
        f"choose other GPUs with --gpus, or ask for `sudo nvidia-smi -i {indexes} -mig 0`",
    )


def describe_user(process: GpuUser) -> str:
    what = f"run {process['run']}" if process["run"] else f"{process['name']}, pid {process['pid']}"
    return f"GPU {process['gpu']} is in use by {process['user']} ({what})"


def refuse_if_used(users: list[GpuUser]) -> None:
    if users:
        raise Problem(f"{describe_user(users[0])}", "choose other GPUs with --gpus, or pass --force")


def change(arguments: Sequence[str]) -> None:
    """Set something, and demand a line that says so for each GPU."""
    if _answers:
        _answers.clear()
    output = _smi(arguments)
    count = len(arguments[1].split(",")) if arguments[0] == "-i" else 1
    if "permission" in output.text.lower():
        raise Refused(
            f"nvidia-smi was refused: {output.text.splitlines()[0]} In a container, use the host instead"
        )
    if re.search("not supported|deprecated", output.text) and " set to " not in output.text:
        raise Unsupported(f"nvidia-smi changed nothing: {output.text.splitlines()[0]}")
    check(output)
    if {"-lgc", "-ac", "-pl"} & set(arguments) and output.text.count(" set to ") < count:
        raise Problem(f"nvidia-smi changed nothing: {output.text or 'it printed nothing'}")
