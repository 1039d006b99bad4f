"""What a sweep adds to a run's own proof: that it ran at its point, and at nothing else."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator

from bpfkit.host.base import Json, read_json_lines
from bpfkit.runs.run import Run
from bpfkit.sweeps import grid

NETWORK_KINDS = ("tc", "mlnx", "ip")
_KINDS_OF = {grid.BANDWIDTH: NETWORK_KINDS, grid.CLOCK: ("gpu_clock",), grid.POWER: ("gpu_power",)}
_SHORTEST_STRETCH_S = 0.4


def foreign_kinds(
    point: grid.Point, hosts: int, asked: Collection[str], in_force: Collection[str]
) -> list[str]:
    """Conditions that belie a point's label, such as a limit set by hand under `unlimited`."""
    swept = [
        kind for axis in point for kind in _KINDS_OF.get(axis, ()) if hosts > 1 or kind not in NETWORK_KINDS
    ]
    return [kind for kind in swept if kind in in_force and kind not in asked]


def objections(run: Run, point: grid.Point, transport: str | None) -> Iterator[str]:
    result, hosts = run.result, run.record["hosts"]
    if result["state"] != "finished" and result["valid"]:
        yield f"the job was {result['state']} before its end"
    for host in (host["name"] for host in hosts):
        in_force = {seen["kind"] for seen in run.record["conditions"] if seen["host"] == host}
        for kind in foreign_kinds(point, len(hosts), run.record["sweep"]["conditions"][host], in_force):
            yield f"{host}: a {kind.replace('_', ' ')} limit was in force that the sweep did not set"
    if len(hosts) > 1 and transport and result["transport"] not in (None, transport):
        yield f"its transport was {result['transport']}, and that of the sweep is {transport}"


def observations(run: Run) -> Json:
    """From the hosts' samples. A limit counts its own bytes; without one, the host's counters do."""
    limited: Counter[tuple[str, str]] = Counter()
    for seen in run.record["conditions"]:
        if seen["kind"] in NETWORK_KINDS:  # mlnx has one for each port
            limited[seen["host"], seen["kind"]] += seen["measured"] or 0
    logs = [read_json_lines(f"{run.path}/hosts/{host['name']}/samples.jsonl") for host in run.record["hosts"]]
    rates: Collection[int | None] = list(limited.values()) or [
        _peak_bps(samples) for samples in logs if len(logs) > 1
    ]
    spans = [round(samples[-1]["time"] - samples[0]["time"], 2) for samples in logs if samples]
    return {
        "measured_bps": max(filter(None, rates), default=None),
        "duration_s": max(spans, default=None),
    }


def _peak_bps(samples: list[Json]) -> int | None:
    counts = [
        (sample["time"], sample["sent_bytes"] + sum(sample["rdma_bytes"].values())) for sample in samples
    ]
    stretches = [(t1 - t0, b1 - b0) for (t0, b0), (t1, b1) in itertools.pairwise(counts)]
    return max(
        (round(8 * sent / took) for took, sent in stretches if took >= _SHORTEST_STRETCH_S), default=None
    )
