"""All that was seen of a run. Conditions are proven from it, and the checks judge it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from bpfkit.host import nvidia
from bpfkit.host.conditions.kinds import AnyKind, kind_named

if TYPE_CHECKING:
    from bpfkit.protocol.jobs import ProfilerSpec
    from bpfkit.protocol.record import RecordedJob
    from bpfkit.protocol.results import DataPath, HostResult, RankInfo, StepLine
    from bpfkit.protocol.samples import GpuReading, Reading, Sample, Traffic

_CLOCK_SETTLES_S = 2  # readings lag behind a lock


class RunEvidence(NamedTuple):
    """What all hosts have told of a run."""

    job: RecordedJob
    results: Mapping[str, HostResult]  # by host

    @property
    def infos(self) -> list[RankInfo]:
        return [info for result in self.results.values() for info in result["infos"].values()]

    @property
    def missing_metrics(self) -> list[str]:
        """List the metrics that the job's settings name, and that a job which ran to its end never gave."""
        results, until = self.results.values(), self.job["until"]
        if any(result["reason"] != "finished" for result in results):
            return []
        asked = dict.fromkeys([*self.job["metrics"], *([until["metric"]] if until else [])])
        return [name for name in asked if all(name not in result["metrics"] for result in results)]


class Evidence(NamedTuple):
    """What one host saw."""

    samples: list[Sample]
    data_path: DataPath | None  # as the job's logs name it
    steps: int
    host_count: int
    has_ended: bool = False
    at_start: Sequence[Reading] = ()  # the conditions that it began under, kept where the job cannot write
    step_lines: Sequence[StepLine] = ()  # of its first rank
    spans_hosts: bool = False  # whether that rank joined a group with ranks of other hosts
    untimed_ms: float = 0
    profiler: ProfilerSpec | None = None

    @property
    def measured_steps(self) -> list[StepLine]:
        return [line for line in self.step_lines if line["phase"] == "measured"]

    @property
    def traced_steps(self) -> list[StepLine]:
        return [line for line in self.step_lines if line.get("traced")]

    @property
    def has_gpus(self) -> bool:
        return any("gpus" in sample or "gpu_fault" in sample for sample in self.samples)

    @property
    def has_own_site(self) -> bool:
        """Whether a condition leaves some of the job's other hosts free on purpose."""
        return any(readings[0].get("own_site") for _, readings in self.conditions())

    @property
    def rdma_bytes(self) -> dict[str, int]:
        """What each RDMA adapter sent during the run."""
        if not self.samples:
            return {}
        first, last = self.samples[0]["rdma_bytes"], self.samples[-1]["rdma_bytes"]
        return {adapter: max(count - first.get(adapter, count), 0) for adapter, count in last.items()}

    def growth(self, part: Literal["nfs", "data_interface"]) -> Traffic:
        """Count what one part of the host's traffic carried during the run."""
        nothing: Traffic = {"sent_bytes": 0, "received_bytes": 0}
        first, last = self.samples[0].get(part, nothing), self.samples[-1].get(part, nothing)
        return {
            "sent_bytes": max(last["sent_bytes"] - first["sent_bytes"], 0),
            "received_bytes": max(last["received_bytes"] - first["received_bytes"], 0),
        }

    def busy_readings(self, index: int | None = None) -> list[GpuReading]:
        """List the readings of one GPU, or of all, that were taken under load."""
        return [
            gpu
            for sample in self.samples
            for gpu in sample.get("gpus", [])
            if index in (None, gpu["index"])
            and sample["time"] >= self.samples[0]["time"] + _CLOCK_SETTLES_S
            and gpu["clock_mhz"]
            and (gpu["utilization_pct"] is None or gpu["utilization_pct"] >= nvidia.BUSY_PERCENT)
        ]

    def conditions(self) -> list[tuple[AnyKind, list[Reading]]]:
        """List the conditions that bore on the job, each with its readings on one resource."""
        by_resource: dict[tuple[str, str], list[Reading]] = {}
        for sample in self.samples:
            for seen in filter(self.bears_on_the_job, sample["conditions"]):
                by_resource.setdefault((seen["kind"], seen["resource"]), []).append(seen)
        return [(kind_named(kind), readings) for (kind, _), readings in by_resource.items()]

    def bears_on_the_job(self, seen: Reading) -> bool:
        """A link's condition does not, if the job is on one host or inside one site."""
        return self.host_count > 1 + len(seen.get("own_site", ())) or kind_named(seen["kind"]).scope != "link"
