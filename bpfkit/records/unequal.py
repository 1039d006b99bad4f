"""Words for the values that not all hosts or links had."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, cast

from bpfkit.common.format import listed
from bpfkit.host.conditions.kinds import kind_named
from bpfkit.host.conditions.quantity import Quantity
from bpfkit.host.conditions.sites import sites_of_pair
from bpfkit.protocol.record import RunRecord

StoredJob = Mapping[str, Any]  # with the fields that each quantity adds
Wording = Callable[[float | None], str]


def exceptions(job: StoredJob, quantity: Quantity, hosts: Collection[str]) -> list[str]:
    """Word the values that a job asked in place of its common one, such as `900 MHz on node2`."""
    common, by_host = job.get(quantity.field), job.get(quantity.by_host_field, {})
    found = list(_on_hosts({h: by_host.get(h, common) for h in hosts}, common, quantity.amount))
    for pair, value in job.get(quantity.by_pair_field, {}).items():
        names = sites_of_pair(pair)
        if (value or None) != (common or None) and all(name in job["sites"] for name in names):
            found.append(f"{quantity.amount(value)} between {listed(names)}")
    return found


def of_quantity(record: RunRecord, quantity: Quantity) -> str | None:
    """Word a run's values, if they were not all alike. They may have been set by hand."""
    job, hosts = cast(StoredJob, record["job"]), [host["name"] for host in record["hosts"]]
    if found := exceptions(job, quantity, hosts):
        return f"{', '.join(found)}, otherwise {quantity.amount(job.get(quantity.field))}"
    seen = {c["host"]: c for c in record["conditions"] if kind_named(c["kind"]).quantity == quantity}
    if job.get(quantity.field) or not seen:
        return None
    if any(len(set(condition.get("by_site", {}).values())) > 1 for condition in seen.values()):
        return "set by hand for each pair of sites"
    had = {host: seen[host]["asked"] if host in seen else None for host in hosts}
    return ", ".join(_on_hosts(had, 0, quantity.amount)) if len(set(had.values())) > 1 else None


def of_cores(job: StoredJob, hosts: Collection[str]) -> str | None:
    def amount(cores: float | None) -> str:
        return f"{cores:g}" if cores else "unlimited"

    had = {host: job["cpus_by_host"].get(host, job["cpus"]) for host in hosts}
    found = ", ".join(_on_hosts(had, job["cpus"], amount))
    return f"{found}, otherwise {amount(job['cpus'])}" if found else None


def _on_hosts(values: Mapping[str, float | None], common: float | None, amount: Wording) -> Iterator[str]:
    for value in dict.fromkeys(values.values()):
        if value != common:
            yield f"{amount(value)} on {listed(host for host in values if values[host] == value)}"
