"""What a run's links and GPUs were set to, whether by its job or by hand. Pure."""

import os
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple, cast

from bpfkit.common.format import first_few
from bpfkit.host.conditions.kinds import kind_named, quantities
from bpfkit.host.conditions.links import BANDWIDTH
from bpfkit.host.conditions.quantity import Quantity
from bpfkit.protocol.record import RunRecord
from bpfkit.protocol.results import ProvenCondition
from bpfkit.records import unequal


class Level(NamedTuple):
    """One quantity, such as the bandwidth."""

    asked: float | None  # by the job, of all hosts alike
    tightest: float | None  # of those that held; None if that left some of the job's links free
    unequal: (
        str | None
    )  # the values in words, if they differed between hosts or links, or changed during the run

    @property
    def alike(self) -> float | None:
        """The value of all hosts, or of all links between sites. None if they differed."""
        return None if self.unequal else self.tightest or self.asked


class Conditions(NamedTuple):
    levels: dict[str, Level]  # by the quantity's field
    sites: str  # in words
    inequalities: list[str]  # each setting that differed between hosts or links, in words
    uneven_links: str | None  # how the links differed from each other
    drops_packets: bool
    limiter: str | None  # what held the bandwidth, if anything did

    @property
    def limit_bps(self) -> float | None:
        """The tightest limit on all that leaves a host. One between sites leaves other links free."""
        return None if self.sites else self.levels[BANDWIDTH.field].tightest


def conditions_of(record: RunRecord) -> Conditions:
    job, seen = cast(unequal.StoredJob, record["job"]), record["conditions"]
    levels = {
        one.field: Level(None, None, how)
        if (how := _how_it_changed(job, one))
        else Level(job.get(one.field), _tightest(record, one), unequal.of_quantity(record, one))
        for one in quantities()
    }
    by_hand = sorted({site for one in seen for site in one.get("by_site", ())})
    sites = "; ".join([f"{site}: {', '.join(hosts)}" for site, hosts in job["sites"].items()] or by_hand)
    differences = {one.title: levels[one.field].unequal for one in quantities()}
    differences["cores"] = unequal.of_cores(job, [host["name"] for host in record["hosts"]])
    return Conditions(
        levels,
        sites,
        inequalities=[f"{title}: {words}" for title, words in differences.items() if words],
        uneven_links="they differ between and within sites" if sites else _uneven_links(record, levels),
        drops_packets=any(kind_named(one["kind"]).drops_packets for one in seen),
        limiter=limiter_in(seen),
    )


def limiter_in(conditions: Iterable[ProvenCondition]) -> str | None:
    kinds = {one["kind"] for one in conditions if kind_named(one["kind"]).quantity == BANDWIDTH}
    return "+".join(sorted(kinds)) or None


def _how_it_changed(job: unequal.StoredJob, quantity: Quantity) -> str | None:
    trace = job.get("bandwidth_trace")
    if quantity == BANDWIDTH and trace and len(trace["parts"]) > 1:
        return f"followed the trace {os.path.basename(trace['file'])}"
    values = [quantity.amount(one["value"]) for one in job.get("events", ()) if one["name"] == quantity.key]
    if not values:
        return None
    return f"changed by events to {first_few(list(dict.fromkeys(values)), 3)}" + (
        f", from {quantity.amount(job[quantity.field])}" if job.get(quantity.field) else ""
    )


def _uneven_links(record: RunRecord, levels: dict[str, Level]) -> str | None:
    for seen in record["conditions"]:
        kind = kind_named(seen["kind"])
        if "free_links" in seen:
            return f"{kind.name} left some of them free"
        if kind.scope == "link" and kind.quantity and (words := levels[kind.quantity.field].unequal):
            return f"{kind.quantity.title}: {words}"
    return None


def _tightest(record: RunRecord, quantity: Quantity) -> float | None:
    by_place: dict[tuple[object, ...], float] = defaultdict(int)
    for seen in record["conditions"]:
        if kind_named(seen["kind"]).quantity == quantity:
            if "free_links" in seen:
                return None
            by_place[seen["host"], seen["kind"], seen.get("gpu")] += seen["asked"]  # a bond's ports add up
    return (max if quantity.is_added else min)(by_place.values(), default=None)
