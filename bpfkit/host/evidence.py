"""All that was seen of a run. Conditions are proven from it, and the checks judge it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Literal, NamedTuple

from bpfkit.host import nvidia
from bpfkit.host.conditions.kinds import AnyKind, Proof, kind_named
from bpfkit.host.jobs.periods import CHATTER_BYTES
from bpfkit.host.jobs.step_table import NO_STEPS, Steps
from bpfkit.host.timeline.story import NO_STORY, Story

if TYPE_CHECKING:
    from bpfkit.protocol.jobs import ProfilerSpec
    from bpfkit.protocol.record import RecordedHost, RecordedJob
    from bpfkit.protocol.results import (
        DataPath,
        HostResult,
        RankAccount,
        RankInfo,
        RankSharing,
        RankSteps,
    )
    from bpfkit.protocol.samples import GpuReading, Reading, Sample, Traffic

_NEGLIGIBLE_WAIT = 0.01
_CLOCK_SETTLES_S = 2  # readings lag behind a lock


_NOTHING_SHARED: RankSharing = {
    "trained_bytes": 0,
    "is_replica": False,
    "splits_tensors": False,
    "has_sent": False,
    "indices": None,
    "batch": None,
    "inputs": None,
    "has_own_collator": False,
}


class Rank(NamedTuple):
    host: str
    figures: RankSteps
    account: RankAccount
    sharing: RankSharing

    @property
    def measured_ms(self) -> float:
        return (self.figures.get("mean_step_ms") or 0) * self.figures["measured_steps"]

    @property
    def outside_ms(self) -> float:
        """The time that it spent beside those steps, on work that is in no figure."""
        return self.account["left_out_ms"] + self.account["paused_ms"]


class RunEvidence(NamedTuple):
    """What all hosts have told of a run."""

    job: RecordedJob
    results: Mapping[str, HostResult]  # by host
    hosts: Sequence[RecordedHost] = ()

    @property
    def infos(self) -> list[RankInfo]:
        return [info for result in self.results.values() for info in result["infos"].values()]

    @property
    def with_ranks(self) -> dict[str, HostResult]:
        """Give the results of the hosts that run the main role."""
        main = next((role["hosts"] for role in self.job["roles"] if role["main"]), self.results)
        return {name: result for name, result in self.results.items() if name in main}

    @property
    def group_sizes(self) -> list[int]:
        """List how many ranks were in the group of each that joined one. Other roles may be in it too."""
        sizes = [size for info in self.infos if (size := info.get("group_size"))]
        ranks = max(len(self.infos), sum(len(host.get("ranks", [])) for host in self.hosts))
        return [min(size, ranks) for size in sizes] if self.job["roles"] else sizes

    @property
    def ranks(self) -> list[Rank]:
        """List the ranks that took a step."""
        ranks = []
        for name, result in self.results.items():
            for figures, account in zip(result["ranks"], result["accounts"]):
                told = result["infos"][str(figures["rank"])].get("sharing", _NOTHING_SHARED)
                ranks.append(Rank(name, figures, account, {**_NOTHING_SHARED, **told}))
        return ranks

    @property
    def timed_ranks(self) -> list[Rank]:
        """List the ranks whose means can be trusted. The others may have waited while these validated."""
        ranks = [rank for rank in self.ranks if rank.figures["measured_steps"]]
        most_ms = max((rank.outside_ms for rank in ranks), default=0)
        return [rank for rank in ranks if most_ms - rank.outside_ms <= _NEGLIGIBLE_WAIT * rank.measured_ms]

    def any_rank(self, fact: Literal["marks_steps", "exchanges_between_loops", "has_graphed_steps"]) -> bool:
        return any(info.get(fact) for info in self.infos)

    @property
    def has_run_to_its_end(self) -> bool:
        return all(info.get("ended_by") == "script" for info in self.infos)

    @property
    def is_meant_to_exchange(self) -> bool:
        """Whether the ranks have joined a group in order to train."""
        has_group = any((info.get("group_size") or 0) > 1 for info in self.infos)
        is_training = any(rank.sharing["trained_bytes"] for rank in self.ranks)
        is_counted = not self.any_rank("has_graphed_steps")
        return has_group and is_training and is_counted and not self.job["separate_groups"]

    @property
    def most_sent_bytes(self) -> int | None:
        """The most that a host sent in a measured step, if the kernel's count holds the job's traffic."""
        if any(result["transport"] in ("rdma", "nvlink") for result in self.results.values()):
            return None
        counts = [rank.account["most_sent_bytes"] for rank in self.ranks]
        return max((count for count in counts if count is not None), default=None)

    def exchanged_nothing(self, span: Literal["collectives", "collectives_in_all"]) -> bool:
        """Tell whether torch counted no collective, and nothing shows that the ranks met in another way."""
        is_quiet = all(rank.account[span] == 0 and not rank.sharing["has_sent"] for rank in self.ranks)
        return is_quiet and (self.most_sent_bytes or 0) < CHATTER_BYTES

    @property
    def missing_metrics(self) -> list[str]:
        """List the metrics that the job's settings name, and that a job which ran to its end never gave."""
        results, until = self.results.values(), self.job["until"]
        if any(result["reason"] != "finished" for result in results):
            return []
        asked = dict.fromkeys([*self.job["metrics"], *([until["metric"]] if until else [])])
        return [name for name in asked if all(name not in result["metrics"] for result in results)]


def was_changed(readings: Sequence[Reading]) -> bool:
    """Tell whether the run's timeline has changed a condition."""
    return any(seen.get("turn") for seen in readings)


def parts_of(readings: Sequence[Reading]) -> list[list[Reading]]:
    """Divide a condition's readings where the timeline changed it, without those while it was lifted."""
    parts = (list(part) for _, part in groupby(readings, lambda seen: seen.get("turn")))
    return [part for part in parts if part[0]["value"]]


class Evidence(NamedTuple):
    """What one host saw."""

    samples: list[Sample]
    data_path: DataPath | None  # as the job's logs name it
    steps: int
    host_count: int
    has_ended: bool = False
    at_start: Sequence[Reading] = ()  # the conditions that it began under, kept where the job cannot write
    logged_steps: Steps = NO_STEPS  # of its first rank
    spans_hosts: bool = False  # whether that rank joined a group with ranks of other hosts
    untimed_ms: float = 0
    has_target: bool = False
    backend: str | None = None
    profiler: ProfilerSpec | None = None
    timeline: Story = NO_STORY

    @property
    def measured_steps(self) -> Steps:
        return self.logged_steps.in_phase("measured")

    @property
    def timed_steps(self) -> Steps:
        """The steps that some figure times: the measured ones, or all on the way to a target."""
        return self.logged_steps if self.has_target else self.measured_steps

    @property
    def traced_steps(self) -> Steps:
        return self.logged_steps.where(self.logged_steps["traced"])

    @property
    def has_gpus(self) -> bool:
        return any("gpus" in sample or "gpu_fault" in sample for sample in self.samples)

    @property
    def has_own_site(self) -> bool:
        """Whether a condition leaves some of the job's other hosts free on purpose."""
        return any(readings[0].get("own_site") for _, readings in self.conditions())

    @property
    def spares_ports(self) -> bool:
        """Whether the user has chosen some."""
        return bool(self.samples) and "spared_bytes" in self.samples[0].get("split", {})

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
        return [
            (kind_named(kind), readings)
            for (kind, _), readings in by_resource.items()
            if any(seen["value"] or seen.get("turn") for seen in readings)
        ]

    def proof_of(self, kind: AnyKind, readings: list[Reading]) -> Proof:
        if was_changed(readings):
            return kind.prove_changing(parts_of(readings), self)
        return kind.prove(readings, self)

    def beside(self, seen: Reading) -> list[Reading]:
        """List the conditions that held when a reading was first sampled."""
        sample = next(sample for sample in self.samples if seen in sample["conditions"])
        return [one for one in sample["conditions"] if one["value"]]

    def bears_on_the_job(self, seen: Reading) -> bool:
        """A link's condition does not, if the job is on one host or inside one site."""
        return self.host_count > 1 + len(seen.get("own_site", ())) or kind_named(seen["kind"]).scope != "link"
