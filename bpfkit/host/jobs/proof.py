"""From a run's samples to what was measured, and to the reasons why its numbers cannot be trusted. Pure."""

from __future__ import annotations

import statistics

from bpfkit.common.format import format_rate
from bpfkit.host import nvidia
from bpfkit.host.base import Json

_BANDWIDTH_KINDS = ("tc", "mlnx", "ip")
_NEXT_TO_NOTHING_BYTES = 64 << 10  # a rendezvous alone takes some kilobytes
_LITTLE_BYTES = 1 << 20
_OVERSHOOT = 1.15
# How much may go another way, for each byte through the limit. Sockets also carry logs, data and checkpoints.
_MOST_ELSEWHERE = {"mlnx": 0.25, "tc": 10, "ip": 10}
_NFS_OVERHEAD = 0.1  # headers, requests and acknowledgements
_SAG = 0.97
_SAG_SHARE = 0.1
_CLOCK_SETTLES_S = 2  # readings lag behind a lock


def judge(samples: list[Json], transport: str | None, steps: int, hosts: int) -> Json:
    by_condition: dict[tuple[str, str], list[Json]] = {}
    for sample in samples:
        for seen in sample["conditions"]:
            by_condition.setdefault((seen["kind"], seen["resource"]), []).append(seen)
    conditions, reasons = [], _gpu_reasons(samples)
    for shaper in samples[0].get("shapers", []) if samples else []:
        reasons.append(f"it ran under a qdisc that bpfkit did not make: {shaper}")
    for readings in by_condition.values():
        first = readings[0]
        if not _bears_on_the_job(first, hosts):
            continue
        condition: Json = {key: first[key] for key in ("kind", "resource", "gpu", "owner") if key in first}
        condition.update(asked=first["value"], read_back=first["read_back"], measured=None)
        reasons += _intrusions(samples[0], first) + _disturbances(samples, readings)
        if first["kind"] in _BANDWIDTH_KINDS:
            condition.update(_traffic(readings))
            reasons += _bypasses(condition, samples, transport, steps) or _slack(readings)
        elif first["kind"] in ("gpu_clock", "gpu_power"):
            reasons += _measure_gpu(condition, samples)
        conditions.append(condition)
    return {
        "conditions": conditions,
        "reasons": list(dict.fromkeys(reasons)),
        "energy_j": _energy_j(samples),
        "clock_mhz": _median([gpu["clock_mhz"] for gpu in _busy_readings(samples)]),
        "rdma_bytes": sum(_rdma_bytes(samples).values()),
    }


def gaps(samples: list[Json], at_start: list[Json], hosts: int) -> list[str]:
    """For a run whose monitor has ended. `at_start` are the conditions that it began under."""
    conditions = at_start + [seen for sample in samples for seen in sample["conditions"]]
    if not any(_bears_on_the_job(seen, hosts) for seen in conditions):
        return []
    if not samples or "run" not in samples[0]:
        return ["its conditions are unproven: samples were removed from $BPFKIT_OUT/samples.jsonl"]
    if not samples[-1].get("last"):
        return ["its conditions are unproven: the samples stop early (a killed monitor, or a full disk)"]
    return []


def transport_by_counters(samples: list[Json]) -> str | None:
    """For a job on several hosts whose logs name none."""
    over_rdma = sum(_rdma_bytes(samples).values())
    over_sockets = samples[-1]["sent_bytes"] - samples[0]["sent_bytes"] if samples else 0
    if over_rdma > max(over_sockets, _LITTLE_BYTES):
        return "rdma"
    return "socket" if over_rdma < _LITTLE_BYTES < over_sockets else None


def _bears_on_the_job(seen: Json, hosts: int) -> bool:
    return hosts > 1 or "gpu" in seen  # one host's traffic meets no limit


def _name(seen: Json) -> str:
    if "gpu" in seen:
        return f"the {'clock' if seen['kind'] == 'gpu_clock' else 'power limit'} of GPU {seen['gpu']}"
    return f"the {seen['kind'].replace('_', ' ')} limit"


def _intrusions(first_sample: Json, seen: Json) -> list[str]:
    """A user knows of what they set by hand, but not of a colleague's limit or another run's."""
    if "run" not in first_sample:  # the true first one is gone, which `gaps` reports
        return []
    if seen["owner"] != first_sample["user"]:
        return [f"it ran under {_name(seen)} that {seen['owner']} had set"]
    if seen["run"] not in (None, first_sample["run"]):
        return [f"it ran under {_name(seen)} of run {seen['run']}"]
    return []


def _slack(readings: list[Json]) -> list[str]:
    """iptables queues nothing, so until it drops something the job has had the link's full speed."""
    dropped = {seen["dropped_bytes"] for seen in readings} - {None}
    if len(dropped) != 1:
        return []
    return ["the ip limit never slowed the job: its bursts fit iptables' one-second allowance; use tc"]


def _disturbances(samples: list[Json], readings: list[Json]) -> list[str]:
    name = _name(readings[0])
    reasons = [f"{name} was changed mid-run: {seen['drift']}" for seen in readings if seen["drift"]][:1]
    if readings[0] not in samples[0]["conditions"]:
        reasons.append(f"{name} was set mid-run")
    elif len(readings) < len(samples):
        reasons.append(f"{name} ended mid-run")
    if len({seen["value"] for seen in readings}) > 1:
        reasons.append(f"{name} was changed mid-run to another value")
    counts = [seen["bytes"] for seen in readings if seen["bytes"] is not None]
    if not reasons and counts != sorted(counts):
        reasons.append(f"{name} was changed mid-run: it was removed and set again")
    return reasons


def _traffic(readings: list[Json]) -> Json:
    """`measured` is the busiest stretch between two readings: a job does not send all the time."""
    by_time = {seen["observed"]: seen for seen in readings if seen["bytes"] is not None}
    counts = [by_time[at] for at in sorted(by_time)]
    # A reading takes time, much of it on a busy host. The widest span cannot overstate a rate.
    stretches = [
        (new["observed"] - (old.get("observed_from") or old["observed"]), max(new["bytes"] - old["bytes"], 0))
        for old, new in zip(counts, counts[1:])
    ]
    rates = [8 * sent / seconds for seconds, sent in stretches if seconds >= 0.5]
    return {"bytes": sum(sent for _, sent in stretches), "measured": round(max(rates)) if rates else None}


def _rdma_bytes(samples: list[Json]) -> dict[str, int]:
    first, last = (samples[0]["rdma_bytes"], samples[-1]["rdma_bytes"]) if samples else ({}, {})
    return {adapter: count - first.get(adapter, count) for adapter, count in last.items()}


def _bypasses(condition: Json, samples: list[Json], transport: str | None, steps: int) -> list[str]:
    kind, through = condition["kind"], condition["bytes"]
    bypassed = f"the job's traffic bypassed the {kind} limit"
    over_rdma = sum(_rdma_bytes(samples).values())
    if kind == "mlnx":
        # Counters are per adapter, so a job in another class shows as a rate above the limit.
        limited = {a for s in samples for seen in s["conditions"] for a in seen.get("adapters", [])}
        elsewhere = sum(count for adapter, count in _rdma_bytes(samples).items() if adapter not in limited)
        through = over_rdma - elsewhere
        if transport == "socket":
            return [f"{bypassed}: it used sockets, not RDMA"]
    else:
        elsewhere = _unexplained_bytes(samples, "received_bytes" if kind == "ip" else "sent_bytes", through)
        if transport == "rdma" or (transport is None and over_rdma > max(through, _LITTLE_BYTES)):
            return [f"{bypassed}: it used RDMA"]
    if elsewhere > max(8 * _LITTLE_BYTES, _MOST_ELSEWHERE[kind] * through):
        return [f"{bypassed}: {elsewhere / 1e6:.0f} MB went another way"]
    if steps > 1 and through < _NEXT_TO_NOTHING_BYTES:
        return [f"{bypassed}: almost no bytes went through it in {steps} steps"]
    # iptables lets a whole second's worth through at once, and a stretch lasts about a second.
    if (condition["measured"] or 0) > condition["asked"] * _OVERSHOOT * (3 if kind == "ip" else 1):
        return [f"{bypassed}: it reached {format_rate(condition['measured'])}"]
    return []


def _unexplained_bytes(samples: list[Json], counter: str, through: int) -> int:
    """What went round a tc or ip limit, less what is known not to be the job's own exchange."""

    def growth(part: str, key: str) -> int:
        first, last = (sample.get(part, {}).get(key, 0) for sample in (samples[0], samples[-1]))
        return max(int(last - first), 0)

    all_nfs = growth("nfs", "sent_bytes") + growth("nfs", "received_bytes")
    nfs = growth("nfs", counter) + _NFS_OVERHEAD * all_nfs
    # Once the job is seen to use the limit, the rest on that interface is SSH, NFS and third parties.
    spared = growth("data_interface", counter) - through if through >= _LITTLE_BYTES else 0
    return int(samples[-1][counter] - samples[0][counter] - through - max(nfs, spared))


def _busy_readings(samples: list[Json], index: int | None = None) -> list[Json]:
    return [
        gpu
        for sample in samples
        for gpu in sample.get("gpus", [])
        if index in (None, gpu["index"])
        and sample["time"] >= samples[0]["time"] + _CLOCK_SETTLES_S
        and gpu["clock_mhz"]
        and (gpu["utilization_pct"] is None or gpu["utilization_pct"] >= nvidia.BUSY_PERCENT)
    ]


def _measure_gpu(condition: Json, samples: list[Json]) -> list[str]:
    busy, asked = _busy_readings(samples, condition["gpu"]), condition["asked"]
    if condition["kind"] == "gpu_power":
        condition["measured"] = _median([gpu["power_w"] for gpu in busy if gpu["power_w"]])
        return []
    condition["measured"] = _median([gpu["clock_mhz"] for gpu in busy])
    off = [gpu for gpu in busy if not _SAG <= gpu["clock_mhz"] / asked <= 1 / _SAG]
    condition["verified"] = bool(busy) and len(off) <= _SAG_SHARE * len(busy)
    if not busy or condition["verified"]:
        return []
    reached = statistics.median_low(gpu["clock_mhz"] for gpu in off)
    causes = ", ".join(sorted({cause for gpu in off for cause in gpu["throttle"]}))
    went = "sagged" if reached < asked else "rose"
    return [f"{_name(condition)} {went} from {asked} to {reached} MHz" + (f" ({causes})" if causes else "")]


def _gpu_reasons(samples: list[Json]) -> list[str]:
    reasons = [f"the GPUs could not be read: {s['gpu_fault']}" for s in samples if "gpu_fault" in s][:1]
    earlier: set[int] = set()
    for sample in samples:
        strangers = sample.get("strangers", [])
        # One of the job's own processes looks unknown for a moment as it ends.
        sure = [user for user in strangers if user["uid"] is not None or user["pid"] in earlier]
        reasons += [f"a stranger's process shared a GPU: {nvidia.describe_user(user)}" for user in sure]
        earlier = {user["pid"] for user in strangers}
    return reasons


def _energy_j(samples: list[Json]) -> float | None:
    drawn = [(s["time"], [gpu["power_w"] for gpu in s["gpus"]]) for s in samples if s.get("gpus")]
    watts = [(at, sum(each)) for at, each in drawn if None not in each]
    if len(watts) < 2:
        return None
    return float(round(sum((t1 - t0) * (w0 + w1) / 2 for (t0, w0), (t1, w1) in zip(watts, watts[1:])), 1))


def _median(values: list[float]) -> float | None:
    return statistics.median(values) if values else None
