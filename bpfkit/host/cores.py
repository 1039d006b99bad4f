"""How busy this machine's cores are, and how much of that is one job."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from bpfkit.common.files import list_folder, read_if_there
from bpfkit.host import processes

if TYPE_CHECKING:
    from bpfkit.protocol.results import StepLine
    from bpfkit.protocol.samples import CoreTimes, CoreUse, Sample

_SHORTEST_SPAN_S = 0.4  # the kernel counts in hundredths of a second


def usable() -> set[int]:
    """List the cores that we may use. Slurm keeps a job to its own."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def processor_name() -> str:
    found = re.search(r"^model name\s*: (.*)", read_if_there("/proc/cpuinfo"), re.M)
    return found[1] if found else os.uname().machine


class CoreMeter:
    """Reads the work of a process with its descendants, beside all work on the cores that we may use."""

    def __init__(self) -> None:
        self._strangers: set[int] = set()  # a host may have thousands, so each is read only once

    def read(self, root: int) -> CoreTimes | None:
        ours = {f"cpu{number}" for number in usable()}
        totals = [row for row in map(str.split, read_if_there("/proc/stat").splitlines()) if row[0] in ours]
        if not totals:
            return None
        present = {int(name) for name in list_folder("/proc") if name.isdigit()}
        stats = {pid: fields for pid in present - self._strangers if (fields := processes.stat(pid))}
        family, generation = set(), {root} & stats.keys()
        while generation:
            family |= generation
            generation = {pid for pid, fields in stats.items() if int(fields[1]) in generation}
        self._strangers = present - family
        # In user and system mode, with what children that have ended did.
        job_ticks = sum(int(ticks) for pid in family for ticks in stats[pid][11:15])
        # Interrupts are left out: they are mostly the job's own traffic, but count for no process.
        all_ticks = sum(int(ticks) for row in totals for ticks in row[1:4])  # user, nice and system
        ticks_per_s = os.sysconf("SC_CLK_TCK")
        return {
            "machine_s": all_ticks / ticks_per_s,
            "job_s": job_ticks / ticks_per_s,
            "machine": processes.boot_id(),
            "count": len(totals),
        }


def use_during(steps: Sequence[StepLine], samples: Sequence[Sample]) -> CoreUse | None:
    """Compare the two samples that lie closest around these steps."""
    read = [sample for sample in samples if "cores" in sample]
    if not steps or not read:
        return None
    began, ended = steps[0]["end"] - steps[0]["ms"] / 1000, steps[-1]["end"]
    first = next((sample for sample in reversed(read) if sample["time"] <= began), read[0])
    last = next((sample for sample in read if sample["time"] >= ended), read[-1])
    span_s = last["time"] - first["time"]
    if span_s < _SHORTEST_SPAN_S:
        return None
    return {
        "machine": last["cores"].get("machine") or processes.boot_id(),
        "cores": last["cores"].get("count") or len(usable()),
        "busy": (last["cores"]["machine_s"] - first["cores"]["machine_s"]) / span_s,
        "by_job": (last["cores"]["job_s"] - first["cores"]["job_s"]) / span_s,
    }
