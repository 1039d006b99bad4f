"""A cluster, from Synergy's .ini or from a shape such as 16x8."""

import configparser
import math
import re
from pathlib import Path
from typing import NamedTuple

from bpfkit.common.spelling import suggestion
from bpfkit.config.text import read_text
from bpfkit.errors import InputError
from bpfkit.sched.capacity import Capacity, Server

_CORES_PER_GPU = 3.0
_MEMORY_GB_PER_GPU = 62.5
_MOST_SERVERS = 100_000
_SHAPE = re.compile(r"(\d+)x(\d+)(?::(\d+(?:\.\d+)?):(\d+(?:\.\d+)?))?", re.IGNORECASE)
_DEFAULTS = {
    "racks": 1,
    "servers_per_rack": 4,
    "gpus_per_server": 8,
    "cpus_per_server": 24,
    "dram_per_server": 500,
}
# Synergy's bandwidth settings never limit a job.
_IGNORED = ("sspeed_per_server", "net_per_server")


class _Group(NamedTuple):
    """Some servers that are alike, and the size of each."""

    servers: int
    gpus: int
    cores: float
    memory_gb: float


def read_cluster(spec: str) -> Capacity:
    """Read a cluster from a file, or from groups of SERVERSxGPUS[:CORES:GB] joined by +."""
    shapes = [_SHAPE.fullmatch(part.strip()) for part in spec.split("+")]
    groups = [_group(shape) for shape in shapes if shape] if all(shapes) else _read_ini(Path(spec))
    if not all(all(group) for group in groups):
        raise InputError(f"{spec}: servers, GPUs, cores and memory must each be above 0")
    if sum(group.servers for group in groups) > _MOST_SERVERS:
        raise InputError(f"{spec}: more than {_MOST_SERVERS:,} servers")
    sizes = [(gpus, cores, memory_gb) for count, gpus, cores, memory_gb in groups for _ in range(count)]
    return Capacity(Server(f"server{number}", *size) for number, size in enumerate(sizes))


def _group(shape: re.Match[str]) -> _Group:
    gpus = int(shape[2])
    return _Group(
        int(shape[1]),
        gpus,
        float(shape[3] or gpus * _CORES_PER_GPU),
        float(shape[4] or gpus * _MEMORY_GB_PER_GPU),
    )


def _read_ini(path: Path) -> list[_Group]:
    """Read each section whose name starts with CLUSTER as a group of like servers."""
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    try:
        # An indented line would continue the value above it.
        parser.read_file((line.strip() for line in read_text(path).split("\n")), str(path))
    except configparser.Error as error:
        raise InputError(f"{path}: {' '.join(error.message.split())}") from None
    sections = [parser[name] for name in parser.sections() if name.strip().upper().startswith("CLUSTER")]
    if not sections:
        raise InputError(f"{path}: has no [CLUSTER] section")
    return [_section(path, section) for section in sections]


def _section(path: Path, section: configparser.SectionProxy) -> _Group:
    values: dict[str, float] = dict(_DEFAULTS)
    for key, text in section.items():
        if key in _IGNORED:
            continue
        if key not in values:
            raise InputError(f"{path}: unknown key {key!r} in [{section.name}]. {suggestion(key, _DEFAULTS)}")
        try:
            values[key] = float(text.strip("\"'"))
        except ValueError:
            values[key] = math.nan
        whole = key not in ("cpus_per_server", "dram_per_server")
        if not 0 < values[key] < math.inf or (whole and not values[key].is_integer()):
            wanted = "a whole number" if whole else "a number"
            raise InputError(f"{path}: {key} is {text!r}, not {wanted} above 0")
    racks, servers, gpus, cores, memory_gb = values.values()
    return _Group(int(racks * servers), int(gpus), float(cores), float(memory_gb))
