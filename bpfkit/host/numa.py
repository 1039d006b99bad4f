"""Which cores are near a GPU."""

from __future__ import annotations

import os
import re

from bpfkit.common.files import read_if_there

_SYS = "/sys"


def near_cpus(bus_id: str) -> list[int] | None:
    """List the cores of a GPU's socket that we may use.

    Its NUMA node would be too few: the GPUs of a DGX A100 sit on only four of its eight nodes.
    """
    node = read_if_there(f"{_SYS}/bus/pci/devices/{sysfs_bus_id(bus_id)}/numa_node")
    cpus = _cpus_in(f"node/node{node}/cpulist")
    if not cpus:
        return None
    cpus |= _cpus_in(f"cpu/cpu{min(cpus)}/topology/core_siblings_list")
    return sorted(cpus & os.sched_getaffinity(0)) or None


def sysfs_bus_id(bus_id: str) -> str:
    domain, _, rest = bus_id.partition(":")
    return f"{int(domain, 16):04x}:{rest.lower()}"


def _cpus_in(file: str) -> set[int]:
    spans = re.findall(r"(\d+)(?:-(\d+))?", read_if_there(f"{_SYS}/devices/system/{file}"))
    return {cpu for first, last in spans for cpu in range(int(first), int(last or first) + 1)}
