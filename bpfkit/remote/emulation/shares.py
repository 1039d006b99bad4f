"""Deals this machine's cores and GPUs out among emulated hosts."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from bpfkit.common.files import read_if_there

T = TypeVar("T")
Core = tuple[int, ...]  # its hardware threads, as Linux numbers them


def equal_shares(things: Sequence[T], hosts: int) -> list[Sequence[T]]:
    """Give each host as many neighbours as every other. What is left over stays unused."""
    each = len(things) // hosts
    return [things[host * each : (host + 1) * each] for host in range(hosts)]


def deal_gpus(gpus: Sequence[int], hosts: int) -> list[tuple[int, ...]]:
    """With too few GPUs, each host gets one in turn, so that a run on the first few hosts shares least."""
    if 0 < len(gpus) < hosts:
        return [(gpus[host % len(gpus)],) for host in range(hosts)]
    return list(map(tuple, equal_shares(gpus, hosts)))


def deal_cores(cores: Sequence[Core], hosts: int) -> list[tuple[Core, ...]]:
    """With too few cores, all hosts get all of them, so that none is slower than another."""
    return list(map(tuple, equal_shares(cores, hosts) if len(cores) >= hosts else [cores] * hosts))


def cores_of(threads: Iterable[int]) -> list[Core]:
    """Group hardware threads into cores, socket by socket."""
    cores: dict[tuple[int, int], Core] = {}
    for thread in sorted(threads):
        topology = f"/sys/devices/system/cpu/cpu{thread}/topology"
        socket = int(read_if_there(f"{topology}/physical_package_id") or 0)
        siblings = read_if_there(f"{topology}/thread_siblings_list") or str(thread)
        first = int(siblings.replace("-", ",").partition(",")[0])
        cores[socket, first] = (*cores.get((socket, first), ()), thread)
    return [cores[place] for place in sorted(cores)]
