"""What a job's threads asked of this machine's cores, what they got, and what others took."""

from __future__ import annotations

import math
import os
import re
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar

from bpfkit.common.boot import boot_id
from bpfkit.common.files import list_folder, read_if_there
from bpfkit.host import processes
from bpfkit.host.channel import MARK

if TYPE_CHECKING:
    from bpfkit.host.jobs.step_table import Steps
    from bpfkit.protocol.hosts import HostSettings, Nothing
    from bpfkit.protocol.samples import CoreLoad, CoreSpell, CoreUse, Sample

Key = TypeVar("Key")
# A helper is part of the experiment. Copies of the host program, and daemons, may also work for others.
Role = Literal["job", "launcher", "helper", "copy", "daemon", "stranger"]

HELPER = "bpfkit-packets"  # the name that the delay line and the serializer give themselves

_LOAD_OVER_S = 0.5
# What carries a job and its output. Their children are other people's.
_DAEMONS = re.compile(r"(sshd|dockerd|containerd|conmon|slurmstepd)")
_MOST_FOR_SERVICES = (
    0.1  # of a core. Beyond that, they serve somebody else, as for a colleague's `docker pull`
)
_THROTTLING = {  # cgroup v2 and v1, each with its key and that key's unit in ms
    "cpu.stat": ("throttled_usec", 1e-3),
    "cpu/cpu.stat": ("throttled_time", 1e-6),
}


def usable() -> set[int]:
    """List the cores that we may use. Slurm keeps a job to its own."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def processor_name() -> str:
    found = re.search(r"^model name\s*: (.*)", read_if_there("/proc/cpuinfo"), re.M)
    return found[1] if found else os.uname().machine


class CoreTimes(NamedTuple):
    """A core's ms so far."""

    busy: float
    idle: float
    stolen: float  # by the hypervisor, for other virtual machines


def parse_core_times(text: str) -> dict[int, CoreTimes]:
    """Read /proc/stat. Interrupts are left out: they are mostly the job's own traffic."""
    return {
        int(row[0][3:]): CoreTimes(busy=_ms(row[1:4]), idle=_ms(row[4:6]), stolen=_ms(row[8:9]))
        for row in map(str.split, text.splitlines())
        if row and re.fullmatch(r"cpu\d+", row[0])
    }


def _ms(ticks: Iterable[str]) -> float:
    return 1000 * sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def _spent(
    before: Mapping[int, CoreTimes], now: Mapping[int, CoreTimes], cores: Collection[int]
) -> CoreTimes:
    parts = range(len(CoreTimes._fields))
    return CoreTimes(*(sum(now[core][part] - before[core][part] for core in cores) for part in parts))


def measure_load(host: HostSettings, request: Nothing) -> CoreLoad:
    """Tell how busy the usable cores are just now."""
    before = parse_core_times(read_if_there("/proc/stat"))
    time.sleep(_LOAD_OVER_S)
    after, cores = parse_core_times(read_if_there("/proc/stat")), usable()
    spent = _spent(before, after, cores & before.keys() & after.keys())
    return {"busy_share": (spent.busy + spent.stolen) / (sum(spent) or 1)}


class _Counts(NamedTuple):
    """The kernel's counts at one moment, in ms."""

    time: float
    cores: dict[int, CoreTimes]
    ran: dict[int, float]  # by thread of the job
    waited: dict[int, float]  # for a core, likewise
    job: float  # all that its processes did, with those that have ended
    helpers: dict[int, float]  # by process
    services: dict[int, float]
    throttled: float
    is_frozen: bool


class CoreMeter:
    """Reads the work of a job's first process and its descendants, beside all work on their cores."""

    def __init__(self, launch_file: str) -> None:
        self._launch_file = launch_file  # the launcher's command names it
        self._starter = os.getppid()  # on the user's own machine, this is the controller
        self._strangers: set[int] = set()  # a host may have thousands, so each is read only once
        self._roles: dict[int, Role] = {}  # of the others outside the job
        self._last: _Counts | None = None
        self.family: set[int] = set()  # the job's processes, at the last reading

    def read(self, root: int) -> CoreSpell | None:
        """Tell what has happened since the last call."""
        before, now = self._last, self._count(root)
        self._last = now
        if before is None or not now.cores:
            return None
        ran, waited = _growth(before.ran, now.ran), _growth(before.waited, now.waited)
        wanted = {thread: ms + waited[thread] for thread, ms in ran.items() if ms + waited[thread] >= 0.1}
        cores = sorted((_allowed(wanted) or usable()) & now.cores.keys() & before.cores.keys())
        spent = _spent(before.cores, now.cores, cores)
        spell: CoreSpell = {
            "began": round(before.time, 4),
            "ended": round(now.time, 4),
            "cores": hex(sum(1 << core for core in cores)),
            "busy_ms": round(spent.busy),
            "idle_ms": round(spent.idle),
            "stolen_ms": round(spent.stolen),
            "threads_ms": round(sum(ran.values()), 1),
            "processes_ms": round(now.job - before.job),
            "helpers_ms": round(sum(_growth(before.helpers, now.helpers).values())),
            "services_ms": round(sum(_growth(before.services, now.services).values())),
            "throttled_ms": round(max(now.throttled - before.throttled, 0), 1),
            "wanted_ms": [round(ms, 1) for ms in sorted(wanted.values(), reverse=True)[: len(cores)]],
            "waited_ms": round(max(waited.values(), default=0), 1) if any(now.ran.values()) else None,
        }
        if now.is_frozen:
            spell["frozen"] = True
        return spell

    def _count(self, root: int) -> _Counts:
        at, cores = time.time(), parse_core_times(read_if_there("/proc/stat"))
        ran, waited, helpers, services, job, is_frozen = {}, {}, {}, {}, 0.0, False
        for pid, role, fields in self._our_processes(root):
            own, with_ended_children = _ms(fields[11:13]), _ms(fields[11:15])
            if role == "helper":
                helpers[pid] = with_ended_children
                continue
            if role in ("copy", "daemon"):
                services[pid] = own if role == "daemon" else with_ended_children
                continue
            job += with_ended_children
            is_frozen |= role == "job" and fields[0] == "T"
            for thread in list_folder(f"/proc/{pid}/task"):
                if counts := read_if_there(f"/proc/{pid}/task/{thread}/schedstat").split():
                    ran[int(thread)], waited[int(thread)] = int(counts[0]) / 1e6, int(counts[1]) / 1e6
        return _Counts(at, cores, ran, waited, job, helpers, services, _throttled_ms(root), is_frozen)

    def _our_processes(self, root: int) -> Iterator[tuple[int, Role, list[str]]]:
        """Yield the job's processes and those that work for bpfkit, each with the fields of its stat."""
        present = {int(name) for name in list_folder("/proc") if name.isdigit()}
        stats = {pid: fields for pid in present - self._strangers if (fields := processes.stat(pid))}
        family, generation = set(), {root} & stats.keys()
        while generation:
            family |= generation
            generation = {pid for pid, fields in stats.items() if int(fields[1]) in generation}
        self._strangers &= present
        self.family = family
        known, self._roles = self._roles, {}
        for pid, fields in stats.items():
            if pid in family:
                yield pid, self._role_in_the_job(pid, fields), fields
                continue
            role = known.get(pid) or self._role_outside(pid)
            if role == "stranger":
                self._strangers.add(pid)
                continue
            if self._last and pid in self._last.services:  # a new one may be about to run another program
                self._roles[pid] = role
            yield pid, role, fields

    def _role_in_the_job(self, pid: int, fields: Sequence[str]) -> Role:
        is_nice = int(fields[16]) > 0
        if is_nice and "BPFKIT_BACKGROUND=" in read_if_there(f"/proc/{pid}/environ"):
            return "helper"  # it is meant to wait, and to take what is left
        if fields[0] == "T" and self._launch_file in read_if_there(f"/proc/{pid}/cmdline"):
            return "launcher"  # the ranks go on without it
        return "job"

    def _role_outside(self, pid: int) -> Role:
        name = read_if_there(f"/proc/{pid}/comm")
        if MARK.decode() in read_if_there(f"/proc/{pid}/cmdline") and _is_in_our_network(pid):
            return "helper" if name == HELPER else "copy"
        return "daemon" if pid == self._starter or _DAEMONS.match(name) else "stranger"


def _is_in_our_network(pid: int) -> bool:
    """Emulated hosts see each other's processes, and each must count only its own."""
    with suppress(OSError):
        return os.path.samefile(f"/proc/{pid}/net/dev", "/proc/self/net/dev")
    return False


def _growth(before: Mapping[Key, float], now: Mapping[Key, float]) -> dict[Key, float]:
    return {key: max(count - before.get(key, 0), 0) for key, count in now.items()}


def _allowed(threads: Iterable[int]) -> set[int]:
    cores: set[int] = set()
    for thread in threads:
        with suppress(OSError):
            cores |= os.sched_getaffinity(thread)
    return cores


def _throttled_ms(pid: int) -> float:
    """Read how long a container's quota has kept it off the cores, summed over those."""
    for name, (key, unit_ms) in _THROTTLING.items():
        if found := re.search(
            rf"^{key} (\d+)", read_if_there(f"/proc/{pid}/root/sys/fs/cgroup/{name}"), re.M
        ):
            return int(found[1]) * unit_ms
    return 0


def spells_during(steps: Steps, samples: Sequence[Sample]) -> list[tuple[CoreSpell, float]]:
    """List the spells that overlap these steps, each with the share of it that does."""
    return _spells_between(steps.began, steps.ended, samples) if steps else []


def _spells_between(began: float, ended: float, samples: Sequence[Sample]) -> list[tuple[CoreSpell, float]]:
    return [
        (spell, overlap_s / (spell["ended"] - spell["began"]))
        for sample in samples
        for spell in sample.get("core_spells", ())
        if (overlap_s := min(spell["ended"], ended) - max(spell["began"], began)) > 0
    ]


def use_during(steps: Steps, samples: Sequence[Sample]) -> CoreUse | None:
    """Average the spells over these steps. None if there are none, or if the kernel counts no waiting."""
    return _average(spells_during(steps, samples), samples)


def use_since(began: float, samples: Sequence[Sample]) -> CoreUse | None:
    return _average(_spells_between(began, math.inf, samples), samples)


def _average(found: Sequence[tuple[CoreSpell, float]], samples: Sequence[Sample]) -> CoreUse | None:
    spells = [(spell, part) for spell, part in found if spell["waited_ms"] is not None]
    span_ms = 1000 * sum((spell["ended"] - spell["began"]) * part for spell, part in spells)
    if not span_ms:
        return None

    def mean(values: Iterable[float | None]) -> float:
        return round(sum((ms or 0) * part for ms, (_, part) in zip(values, spells)) / span_ms, 4)

    of = [spell for spell, _ in spells]
    mask = 0
    for spell in of:
        mask |= int(spell["cores"], 16)
    # The threads' count is exact, but lacks those that have ended. That of the processes is in ticks.
    by_job = max(mean(spell["threads_ms"] for spell in of), mean(spell["processes_ms"] for spell in of))
    by_services = min(mean(spell["services_ms"] for spell in of), _MOST_FOR_SERVICES)
    return {
        "machine": next(filter(None, (sample.get("machine") for sample in samples)), boot_id()),
        "cores": [core for core in range(mask.bit_length()) if mask >> core & 1],
        "seconds": round(span_ms / 1000, 3),
        "busy": mean(spell["busy_ms"] for spell in of),
        "idle": mean(spell["idle_ms"] for spell in of),
        "stolen": mean(spell["stolen_ms"] for spell in of),
        "by_job": by_job,
        "by_helpers": mean(spell["helpers_ms"] for spell in of) + by_services,
        "throttled": mean(spell["throttled_ms"] for spell in of),
        "wanted": list(map(mean, zip_longest(*(spell["wanted_ms"] for spell in of)))),
        "waited": mean(spell["waited_ms"] for spell in of),
    }
