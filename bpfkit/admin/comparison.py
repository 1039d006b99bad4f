"""The findings that come from setting the hosts side by side. Pure."""

from collections.abc import Callable, Iterator, Mapping
from statistics import median

from bpfkit.admin.findings import Finding, Status, from_problem, odd_ones
from bpfkit.common.format import format_duration, format_rate, format_size
from bpfkit.errors import BadInput
from bpfkit.host import topology
from bpfkit.host.rdma import is_slingshot
from bpfkit.host.runtimes import RUNTIMES
from bpfkit.protocol.admin import Health, ImageIdentity
from bpfkit.protocol.hosts import Gpu
from bpfkit.protocol.record import ClockOffset
from bpfkit.runs import network_choice

Healths = Mapping[str, Health]  # by host

_TOO_LITTLE_BYTES = 1 << 30
_LITTLE_BYTES = 10 << 30
_CLOCKS_AGREE_WITHIN_S = 0.1
_MAKING_ROOM = "remove old runs with `bpfkit clean`, or set bpfkit_dir to a larger disk"


def compare(healths: Healths, clocks: Mapping[str, ClockOffset]) -> list[Finding]:
    return [
        *_images(healths),
        *_absent_gpus(healths),
        *_unlike_gpus(
            healths,
            "GPU model",
            lambda gpu: gpu["name"],
            "the slowest sets the pace; choose like hosts with --limit",
        ),
        *_unlike_gpus(healths, "driver", lambda gpu: gpu["driver"], "install the same driver on all hosts"),
        *_links(healths),
        *_rdma(healths),
        *_disks(healths),
        *_clocks(clocks),
    ]


def _images(healths: Healths) -> Iterator[Finding]:
    by_name: dict[str, dict[str, ImageIdentity | None]] = {}
    for host, health in healths.items():
        if (runtime := health["runtime"]) and "image_name" in runtime:
            by_name.setdefault(runtime["image_name"], {})[host] = runtime["image"]
    for name, images in by_name.items():
        ids = {host: image["id"].removeprefix("sha256:")[:12] for host, image in images.items() if image}
        odd, usual = odd_ones({host: image["content"] for host, image in images.items() if image})
        for host in images:
            ship = RUNTIMES[healths[host]["runtime_name"]].how_to_ship(name, usual)
            if host not in ids:
                found = f"{name} is not here, so a start will try to pull it"
                yield Finding(host, "image", "warning", found, f"if it is in no registry, {ship}")
            elif host in odd:
                found = f"{name} is {ids[host]} here, but {ids[usual]} on {usual}"
                yield Finding(host, "image", "problem", found, f"if {usual} has the right one, {ship}")
            else:
                yield Finding(host, "image", "ok", f"{name} ({ids[usual]})")


def _chosen_gpus(healths: Healths) -> dict[str, list[Gpu]]:
    return {
        host: gpus["chosen"]
        for host, health in healths.items()
        if (gpus := health["gpus"]) and gpus["chosen"]
    }


def _absent_gpus(healths: Healths) -> Iterator[Finding]:
    fix = "install the NVIDIA driver, or set `gpus: none` to run on CPUs"
    for host, health in healths.items():
        absent = health["gpus"]["absent"] if health["gpus"] else None
        if absent and _chosen_gpus(healths):
            yield Finding(host, "gpus", "problem", f"{absent}, but other hosts have GPUs", fix)
        elif absent:
            yield Finding(host, "gpus", "warning", absent, fix)


def _unlike_gpus(healths: Healths, what: str, trait: Callable[[Gpu], str], fix: str) -> Iterator[Finding]:
    values = {host: ", ".join(sorted(set(map(trait, gpus)))) for host, gpus in _chosen_gpus(healths).items()}
    odd, usual = odd_ones(values)
    for host in odd:
        found = f"the {what} is {values[host]} here, but {values[usual]} on {usual}"
        yield Finding(host, "gpus", "warning", found, fix)


def _links(healths: Healths) -> Iterator[Finding]:
    peers = [health["probe"] for health in healths.values()]
    network, interfaces = topology.Topology(peers), {}
    for host, health in healths.items():
        try:
            interfaces[host] = network.link(health["probe"]).interface
        except BadInput as problem:
            if len(peers) > 1 or health["probe"]["interface"]:
                yield from_problem(host, "interface", problem, topology.NAME_ONE)
    links = {host: healths[host]["links"][interface] for host, interface in interfaces.items()}
    fastest = max((link["speed_bps"] or 0 for link in links.values()), default=0)
    odd, usual = odd_ones({host: link["mtu"] for host, link in links.items()})
    for host, link in links.items():
        speed = format_rate(link["speed_bps"]) if link["speed_bps"] else "speed not known"
        found = f"{interfaces[host]}, {speed}, MTU {link['mtu']}"
        is_slow = 0 < (link["speed_bps"] or 0) < fastest
        probe = healths[host]["probe"]
        doubts = list(network_choice.doubts(network, probe))
        for doubt in doubts:
            yield Finding(host, "interface", "warning", f"{found}; {doubt.found}", doubt.fix)
        if is_slow:
            fix = "check its cable and port, or name a faster interface with --interface"
            yield Finding(
                host, "interface", "warning", f"{found}, but others have {format_rate(fastest)}", fix
            )
        if host in odd:
            mtu = links[usual]["mtu"]
            fix = f"have the MTUs made equal: `ip link set {interfaces[host]} mtu {mtu}`"
            yield Finding(host, "interface", "warning", f"{found}, but {usual} has {mtu}", fix)
        elif not is_slow and not doubts:
            why = f" ({network_choice.reason(network, probe)})" if len(peers) > 1 else ""
            yield Finding(host, "interface", "ok", found + why)


def _rdma(healths: Healths) -> Iterator[Finding]:
    active = {
        host: [adapter for adapter, is_up in health["rdma"]["adapters"].items() if is_up]
        for host, health in healths.items()
    }
    without = "or set NCCL_IB_DISABLE=1 in `env:`"
    for host, health in healths.items():
        rdma, names = health["rdma"], ", ".join(active[host])
        if cards := list(filter(is_slingshot, rdma["offered"])):
            yield Finding(host, "rdma", "ok", f"Slingshot: {', '.join(cards)}")
        elif not names and any(active.values()):
            found = "no active adapter, though other hosts have one, and NCCL cannot mix transports"
            yield Finding(host, "rdma", "problem", found, f"see `ibstat` there, {without}")
        elif not names and rdma["adapters"]:
            found = f"no port of {', '.join(rdma['adapters'])} is active, so the job uses sockets"
            yield Finding(host, "rdma", "warning", found, "see `ibstat` there")
        elif not names:
            yield Finding(host, "rdma", "ok", "no adapter, so the job uses sockets")
        elif not rdma["has_devices"]:
            found = f"{names} is active, but there is no /dev/infiniband"
            yield Finding(host, "rdma", "problem", found, f"run `sudo modprobe ib_uverbs`, {without}")
        elif health["runtime"] and not (health["runtime"].get("lifts_memlock") or rdma["may_lock_memory"]):
            fix = "set memlock to unlimited in /etc/security/limits.conf"
            yield Finding(host, "rdma", "warning", f"{names} is active, but locked memory is limited", fix)
        else:
            yield Finding(host, "rdma", "ok", f"{names} active")


def _disks(healths: Healths) -> Iterator[Finding]:
    roomy = {}
    for host, health in healths.items():
        disks = health["disks"] or {}
        for use, disk in disks.items():
            if disk["free_bytes"] < _LITTLE_BYTES:
                status: Status = "problem" if disk["free_bytes"] < _TOO_LITTLE_BYTES else "warning"
                found = f"only {format_size(disk['free_bytes'])} free for {use} in {disk['path']}"
                fix = _MAKING_ROOM if use == "runs" else RUNTIMES[health["runtime_name"]].how_to_make_room()
                yield Finding(host, "disk", status, found, fix)
        least = min((disk["free_bytes"] for disk in disks.values()), default=0)
        if least >= _LITTLE_BYTES:
            roomy[host] = least
    for host in roomy:
        yield Finding(host, "disk", "ok", f"at least {format_size(min(roomy.values()))} free")


def _clocks(clocks: Mapping[str, ClockOffset]) -> Iterator[Finding]:
    """Compare each clock with the median, in which this machine's only breaks a tie."""
    if len(clocks) < 2:
        return
    offsets = {host: clock["clock_offset_s"] or 0 for host, clock in clocks.items()}
    middle = median(offsets.values() if len(offsets) % 2 else [0, *offsets.values()])
    for host, offset in offsets.items():
        apart = offset - middle
        if abs(apart) > _CLOCKS_AGREE_WITHIN_S + (clocks[host]["clock_error_s"] or 0):
            found = f"{format_duration(abs(apart))} {'ahead of' if apart > 0 else 'behind'} the others"
            yield Finding(host, "clock", "warning", found, "turn NTP on: `sudo timedatectl set-ntp true`")
        else:
            yield Finding(host, "clock", "ok", f"within {_CLOCKS_AGREE_WITHIN_S:g} s of the others")
