"""From the hosts' facts to findings, each with its fix. Pure."""

from collections import Counter
from collections.abc import Iterator, Mapping
from statistics import median
from typing import Literal, NamedTuple

from bpfkit.common.format import format_duration, format_rate, format_size
from bpfkit.config.job import Job
from bpfkit.host import topology
from bpfkit.host.base import BadInput, Json

Status = Literal["ok", "warning", "problem"]
Facts = Mapping[str, Json]  # by host

CHECKS = (
    *("ssh", "python", "sudo", "tools", "docker", "image", "mounts", "gpus"),
    *("interface", "rdma", "disk", "clock", "conditions", "collective"),
)
_TOO_LITTLE_BYTES, _LITTLE_BYTES = 1 << 30, 10 << 30
_CLOCKS_AGREE_WITHIN_S = 0.1
_SUDO = {
    "root": "the login is root",
    "free": "needs no password",
    "password": "needs a password, which is asked for when a limit is set",
}
_TOOLS = {"ip": "iproute2", "tc": "iproute2", "iptables": "iptables", "mlnx_qos": "mlnx-tools"}
_LIMITER_TOOLS = {"tc": "tc", "ip": "iptables", "mlnx": "mlnx_qos"}


class Finding(NamedTuple):
    """A problem stops the job or spoils its figures. A warning may."""

    host: str
    check: str
    status: Status
    found: str
    fix: str | None = None


def from_error(host: str, check: str, message: str, usual_fix: str) -> Finding:
    """Our errors say what was found, and after a semicolon the next step."""
    found, separator, fix = message.rpartition("; ")
    return Finding(host, check, "problem", *((found, fix) if separator else (message, usual_fix)))


def diagnose(facts: Facts, job: Job) -> list[Finding]:
    own = (
        finding
        for host, found in facts.items()
        for check in (_login, _tools, _docker, _gpus, _conditions)
        for finding in check(host, found, job)
    )
    comparisons = (_images, _absent_gpus, _gpu_kinds, _links, _rdma, _disks, _clocks)
    compared = (finding for compare in comparisons for finding in compare(facts))
    return [*own, *compared]


def _odd_ones(values: Mapping[str, object]) -> tuple[list[str], str]:
    """The hosts that differ from most, and one host that does not."""
    usual = Counter(values.values()).most_common(1)[0][0] if values else None
    odd = [host for host, value in values.items() if value != usual]
    return odd, next((host for host in values if host not in odd), "")


def _limits_bandwidth(job: Job) -> bool:
    return bool(job.bandwidth_bps or any(job.bandwidth_by_host.values()))


def _login(host: str, found: Json, job: Job) -> Iterator[Finding]:
    yield Finding(host, "python", "ok", found["python"])
    access, user = found["sudo"].get("access"), found["probe"]["user"]
    if access in _SUDO:
        yield Finding(host, "sudo", "ok", _SUDO[access])
        return
    is_needed = _limits_bandwidth(job) or job.gpu_clock_mhz or job.gpu_power_w
    why = found["sudo"].get("error") or (
        "there is no sudo" if access == "absent" else f"{user} may not use it"
    )
    yield Finding(
        host,
        "sudo",
        "problem" if is_needed else "warning",
        f"{why}, so jobs can run but no limit or clock can be set",
        f"ask the administrator to give {user} sudo",
    )


def _tools(host: str, found: Json, job: Job) -> Iterator[Finding]:
    if found["probe"]["loopback"] != "lo":  # a Mac, which runs jobs only by itself
        return
    limiter = _LIMITER_TOOLS[job.limiter]
    for tool, purpose in (("ip", "the data interface cannot be found"), (limiter, "no bandwidth can be set")):
        if not found["tools"][tool]:
            status: Status = "problem" if _limits_bandwidth(job) else "warning"
            yield Finding(host, "tools", status, f"without {tool}, {purpose}", f"install {_TOOLS[tool]}")


def _docker(host: str, found: Json, job: Job) -> Iterator[Finding]:
    docker = found["docker"]
    if docker is None:
        yield Finding(host, "docker", "ok", "not needed: the job runs as plain processes")
    elif "error" in docker:
        yield from_error(host, "docker", docker["error"], "see what `docker info` says there")
    elif found["gpus"].get("chosen") and not docker["hands_out_gpus"]:
        fix = "install the NVIDIA Container Toolkit, and restart Docker"
        yield Finding(host, "docker", "problem", f"{docker['version']} cannot hand out GPUs", fix)
    else:
        yield Finding(
            host, "docker", "ok", docker["version"] + ", with GPU support" * docker["hands_out_gpus"]
        )
    for source in found["missing_mounts"]:
        yield Finding(host, "mounts", "problem", f"{source} does not exist", "make it, or mend `mounts:`")


def _gpus(host: str, found: Json, job: Job) -> Iterator[Finding]:
    gpus = found["gpus"]
    if "error" in gpus:
        yield from_error(host, "gpus", gpus["error"], "see what `nvidia-smi` says there")
    elif gpus["users"]:
        fix = "wait, or choose other GPUs with `gpus:`"
        yield Finding(host, "gpus", "problem", "\n".join(gpus["users"]), fix)
    elif not gpus["absent"]:
        yield Finding(
            host, "gpus", "ok", f"{_kinds(gpus['chosen'])}, idle" if gpus["chosen"] else "none asked for"
        )


def _kinds(gpus: list[Json]) -> str:
    counted = " and ".join(f"{count} x {name}" for name, count in Counter(g["name"] for g in gpus).items())
    return f"{counted}, driver {gpus[0]['driver']}"


def _conditions(host: str, found: Json, job: Job) -> Iterator[Finding]:
    if "error" in found["conditions"]:
        yield from_error(host, "conditions", found["conditions"]["error"], "run `bpfkit reset`")
    for held in found["conditions"].get("in_force", []):
        fix = "run `bpfkit reset`" if held["owner"] == found["probe"]["user"] else f"ask {held['owner']}"
        text = f"a {held['kind']} setting of {held['owner']}'s is in force, and may slow the job"
        yield Finding(host, "conditions", "warning", text, f"see `bpfkit status`; to end it, {fix}")


def _images(facts: Facts) -> Iterator[Finding]:
    engines = {host: f["docker"] for host, f in facts.items() if f["docker"] and "error" not in f["docker"]}
    for name in dict.fromkeys(engine["image_name"] for engine in engines.values()):
        images = {host: engine["image"] for host, engine in engines.items() if engine["image_name"] == name}
        odd, usual = _odd_ones({host: image["content"] for host, image in images.items() if image})
        push = f"`bpfkit image push {name}{f' --from {usual}' if usual else ''}`"
        for host, image in images.items():
            if not image:
                text = f"{name} is not here, so a start will try to pull it"
                yield Finding(host, "image", "warning", text, f"if it is in no registry, run {push}")
            elif host in odd:
                text = f"{name} is {_short(image)} here, but {_short(images[usual])} on {usual}"
                yield Finding(host, "image", "problem", text, f"if {usual} has the right one, run {push}")
            else:
                yield Finding(host, "image", "ok", f"{name} ({_short(images[usual])})")


def _short(image: Json) -> str:
    return str(image["id"]).removeprefix("sha256:")[:12]


def _absent_gpus(facts: Facts) -> Iterator[Finding]:
    fix = "install the NVIDIA driver, or set `gpus: none` to run on CPUs"
    others_have = any(found["gpus"].get("chosen") for found in facts.values())
    for host, found in facts.items():
        if absent := found["gpus"].get("absent"):
            text = absent + ", but other hosts have GPUs" * others_have
            yield Finding(host, "gpus", "problem" if others_have else "warning", text, fix)


def _gpu_kinds(facts: Facts) -> Iterator[Finding]:
    chosen = {host: found["gpus"]["chosen"] for host, found in facts.items() if found["gpus"].get("chosen")}
    for key, what, fix in (
        ("name", "GPU model", "the slowest sets the pace; choose like hosts with --limit"),
        ("driver", "driver", "install the same driver on all hosts"),
    ):
        values = {host: ", ".join(sorted({gpu[key] for gpu in gpus})) for host, gpus in chosen.items()}
        odd, usual = _odd_ones(values)
        for host in odd:
            text = f"the {what} is {values[host]} here, but {values[usual]} on {usual}"
            yield Finding(host, "gpus", "warning", text, fix)


def _links(facts: Facts) -> Iterator[Finding]:
    peers, links = [found["probe"] for found in facts.values()], {}
    for host, found in facts.items():
        try:
            name = topology.link_of(found["probe"], peers).interface
            links[host] = {"name": name, **found["links"][name]}
        except BadInput as problem:
            if len(peers) > 1 or found["probe"]["interface"]:
                yield from_error(host, "interface", str(problem), "mend bpfkit_interface in the inventory")
    fastest = max((link["speed_bps"] or 0 for link in links.values()), default=0)
    odd, usual = _odd_ones({host: link["mtu"] for host, link in links.items()})
    for host, link in links.items():
        speed = format_rate(link["speed_bps"]) if link["speed_bps"] else "speed not known"
        text = f"{link['name']}, {speed}, MTU {link['mtu']}"
        is_slow = 0 < (link["speed_bps"] or 0) < fastest
        if is_slow:
            fix = "check its cable and port, or name a faster interface with bpfkit_interface"
            yield Finding(
                host, "interface", "warning", f"{text}, but others have {format_rate(fastest)}", fix
            )
        if host in odd:
            fix = f"have the MTUs made equal: `ip link set {link['name']} mtu {links[usual]['mtu']}`"
            yield Finding(host, "interface", "warning", f"{text}, but {usual} has {links[usual]['mtu']}", fix)
        elif not is_slow:
            yield Finding(host, "interface", "ok", text)


def _rdma(facts: Facts) -> Iterator[Finding]:
    active = {host: [a for a, up in found["rdma"]["adapters"].items() if up] for host, found in facts.items()}
    without = "or set NCCL_IB_DISABLE=1 in `env:`"
    for host, found in facts.items():
        rdma, names = found["rdma"], ", ".join(active[host])
        if not names and any(active.values()):
            text = "no active adapter, though other hosts have one, and NCCL cannot mix transports"
            yield Finding(host, "rdma", "problem", text, f"see `ibstat` there, {without}")
        elif not names and rdma["adapters"]:
            text = f"no port of {', '.join(rdma['adapters'])} is active, so the job uses sockets"
            yield Finding(host, "rdma", "warning", text, "see `ibstat` there")
        elif names and not rdma["has_devices"]:
            text = f"{names} is active, but there is no /dev/infiniband"
            yield Finding(host, "rdma", "problem", text, f"run `sudo modprobe ib_uverbs`, {without}")
        elif names and found["docker"] is None and not rdma["may_lock_memory"]:
            fix = "set memlock to unlimited in /etc/security/limits.conf"
            yield Finding(host, "rdma", "warning", f"{names} is active, but locked memory is limited", fix)
        else:
            yield Finding(
                host, "rdma", "ok", f"{names} active" if names else "no adapter, so the job uses sockets"
            )


def _disks(facts: Facts) -> Iterator[Finding]:
    fixes = {
        "runs": "remove old runs with `bpfkit clean`, or set bpfkit_dir to a larger disk",
        "images": "remove unused images; see `docker system df`",
    }
    roomy = {}
    for host, found in facts.items():
        if "error" in found["disk"]:
            yield from_error(host, "disk", found["disk"]["error"], "set bpfkit_dir to another folder")
            continue
        disks = {use: disk for use, disk in found["disk"].items() if disk}
        for use, disk in disks.items():
            if disk["free_bytes"] < _LITTLE_BYTES:
                status: Status = "problem" if disk["free_bytes"] < _TOO_LITTLE_BYTES else "warning"
                text = f"only {format_size(disk['free_bytes'])} free for {use} in {disk['path']}"
                yield Finding(host, "disk", status, text, fixes[use])
        if (least := min(disk["free_bytes"] for disk in disks.values())) >= _LITTLE_BYTES:
            roomy[host] = least
    for host in roomy:
        yield Finding(host, "disk", "ok", f"at least {format_size(min(roomy.values()))} free")


def _clocks(facts: Facts) -> Iterator[Finding]:
    """Against the median, in which this machine's clock only breaks a tie."""
    if len(facts) < 2:
        return
    offsets = [found["clock_offset_s"] for found in facts.values()]
    middle = median(offsets if len(offsets) % 2 else [0, *offsets])
    for host, found in facts.items():
        apart = found["clock_offset_s"] - middle
        if abs(apart) > _CLOCKS_AGREE_WITHIN_S + found["clock_error_s"]:
            text = f"{format_duration(abs(apart))} {'ahead of' if apart > 0 else 'behind'} the others"
            yield Finding(host, "clock", "warning", text, "turn NTP on: `sudo timedatectl set-ntp true`")
        else:
            yield Finding(host, "clock", "ok", f"within {_CLOCKS_AGREE_WITHIN_S:g} s of the others")
