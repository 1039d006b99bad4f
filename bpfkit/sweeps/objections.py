"""What a sweep adds to a run's own proof: that it ran at its point, and at nothing else."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator

from bpfkit.common.files import read_json_lines
from bpfkit.common.format import listed
from bpfkit.config.axes import Point, Variation, axis_of
from bpfkit.errors import InputError
from bpfkit.host.conditions.kinds import KINDS, AnyKind, kind_named, quantities
from bpfkit.host.conditions.links import BANDWIDTH
from bpfkit.host.conditions.sites import pair_key
from bpfkit.protocol.samples import Sample
from bpfkit.records.run import Run
from bpfkit.sweeps import grid

_SHORTEST_STRETCH_S = 0.4


def foreign_kinds(
    point: Point, hosts: int, asked: Collection[str], in_force: Collection[str]
) -> list[AnyKind]:
    """List the conditions that belie a point's label, such as a limit set by hand under `unlimited`."""
    swept = (kind for kind in KINDS if kind.quantity and kind.quantity.field in grid.fields_of(point))
    met = (kind for kind in swept if hosts > 1 or kind.scope != "link")
    return [kind for kind in met if kind.name in in_force and kind.name not in asked]


def refuse_idle_levels(point: Point, variation: Variation) -> None:
    """Refuse a point whose label names a level that no host or link of its run would have."""
    job, hosts = variation.job, variation.hosts
    for column in point:
        named = axis_of(column).hosts_of(column)
        if point[column] is not None and named and hosts.keys().isdisjoint(named):
            raise InputError(
                f"a run at {grid.describe(point)} would not use {listed(named)}; "
                "name a host that every run has, or list it earlier"
            )
    pairs = list(map(pair_key, itertools.combinations(job.sites, 2)))
    for quantity in quantities():
        if quantity.field in point and pairs and all(pair in job.wish(quantity).by_pair for pair in pairs):
            raise InputError(
                f"`between:` gives each pair of sites its own {quantity.title}, so {grid.describe(point)} "
                "would change nothing; take it from the pairs that the sweep is to vary"
            )


def objections(run: Run, point: Point, data_path: str | None) -> Iterator[str]:
    result = run.result
    if result["state"] != "finished" and result["valid"]:
        yield f"the job was {result['state']} before its end"
    for host, asked in run.record["sweep"]["conditions"].items():
        in_force = {seen["kind"] for seen in run.record["conditions"] if seen["host"] == host}
        for kind in foreign_kinds(point, len(run.hosts), asked, in_force):
            yield f"{host}: a {kind.name.replace('_', ' ')} limit was in force that the sweep did not set"
    if len(run.hosts) > 1 and data_path and result["transport"] not in (None, data_path):
        yield f"its transport was {result['transport']}, and that of the sweep is {data_path}"


def add_observations(run: Run) -> None:
    """Note a run's length and peak traffic. A limit counts its own bytes, and else the host does."""
    logs: list[list[Sample]] = [
        list(read_json_lines(f"{run.path}/hosts/{h['name']}/samples.jsonl")) for h in run.hosts
    ]
    limited: Counter[tuple[str, str]] = Counter()
    for seen in run.record["conditions"]:
        if kind_named(seen["kind"]).quantity == BANDWIDTH:  # mlnx has one for each port
            limited[seen["host"], seen["kind"]] += round(seen["measured"] or 0)
    rates = list(limited.values())
    if not limited and len(logs) > 1:
        rates = list(map(_peak_bps, logs))
    spans = [round(samples[-1]["time"] - samples[0]["time"], 2) for samples in logs if samples]
    run.record["sweep"]["measured_bps"] = max(rates, default=0) or None
    run.record["sweep"]["duration_s"] = max(spans, default=None)


def _peak_bps(samples: list[Sample]) -> int:
    counts = [
        (sample["time"], sample["sent_bytes"] + sum(sample["rdma_bytes"].values())) for sample in samples
    ]
    stretches = [(t1 - t0, b1 - b0) for (t0, b0), (t1, b1) in itertools.pairwise(counts)]
    return max((round(8 * sent / took) for took, sent in stretches if took >= _SHORTEST_STRETCH_S), default=0)
