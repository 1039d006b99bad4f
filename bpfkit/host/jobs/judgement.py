"""From a run's evidence to what was measured, and to what this host's checks find. Pure."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bpfkit.common.stats import median_or_none
from bpfkit.host.checks import CHECKS, EachHostCheck
from bpfkit.host.conditions.kinds import Proof
from bpfkit.host.evidence import Evidence, was_changed
from bpfkit.host.jobs.energy import power_readings

if TYPE_CHECKING:
    from bpfkit.protocol.results import Judgement, ProvenCondition
    from bpfkit.protocol.samples import Reading, Sample


def judge(evidence: Evidence) -> Judgement:
    checks = (check for check in CHECKS if isinstance(check, EachHostCheck))
    return {
        "conditions": [
            _proven(readings, evidence.proof_of(kind, readings))
            for kind, readings in evidence.conditions()
            if kind.quantity or not was_changed(readings)  # a cut is only an event
        ],
        "checks": [checked for check in checks for checked in check.results(evidence)],
        "energy_j": _energy_j(evidence.samples),
        "power": power_readings(evidence.samples),
        "clock_mhz": median_or_none(gpu["clock_mhz"] for gpu in evidence.busy_readings() if gpu["clock_mhz"]),
        "rdma_bytes": sum(evidence.rdma_bytes.values()),
    }


def _proven(readings: list[Reading], proof: Proof) -> ProvenCondition:
    first = readings[0]
    proven: ProvenCondition = {
        "kind": first["kind"],
        "resource": first["resource"],
        "owner": first["owner"],
        "asked": first["value"],
        "read_back": first["read_back"],
        "measured": proof.measured,
    }
    if was_changed(readings):
        proven["changed"] = True
    if "gpu" in first:
        proven["gpu"] = first["gpu"]
    if "delayed_by" in first:
        proven["delayed_by"] = first["delayed_by"]
    if first.get("free_links"):
        proven["free_links"] = first["free_links"]
    if "by_site" in first:
        proven["by_site"] = first["by_site"]
    if proof.bytes is not None:
        proven["bytes"] = proof.bytes
    if proof.verified is not None:
        proven["verified"] = proof.verified
    return proven


def _energy_j(samples: list[Sample]) -> float | None:
    """Integrate the power of the job's GPUs, over the samples in which all of them gave it."""
    drawn = []
    for sample in samples:
        watts = [gpu["power_w"] for gpu in sample.get("gpus", [])]
        if watts and None not in watts:
            drawn.append((sample["time"], sum(filter(None, watts))))
    if len(drawn) < 2:
        return None
    return round(sum((t1 - t0) * (w0 + w1) / 2 for (t0, w0), (t1, w1) in zip(drawn, drawn[1:])), 1)
