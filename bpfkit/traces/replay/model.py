"""A recording that can be run again: its graph, its own condition, and how well it replays."""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bpfkit.records.run import Run
from bpfkit.traces.all_ranks.algorithms import Range, bytes_of_the_busiest_host
from bpfkit.traces.all_ranks.channels import Channel
from bpfkit.traces.all_ranks.matching import MatchedCollective
from bpfkit.traces.files.step_logs import LoggedStep
from bpfkit.traces.one_rank.file_summary import FileSummary
from bpfkit.traces.one_rank.program import NotReplayable, Program
from bpfkit.traces.replay.calibration import calibrate, recorded_tcp, share_of_the_limit
from bpfkit.traces.replay.costs import Cost, Scenario, edge_work, transfer_costs
from bpfkit.traces.replay.graph import build_graph
from bpfkit.traces.replay.nccl_choice import Algorithm, distinct_algorithms, narrow_down
from bpfkit.traces.replay.simulation import Simulator
from bpfkit.traces.replay.wire import PAYLOAD_SHARE

# Published replays are within 3 to 5% of their recordings: Lumos (MLSys 2025) and dPRO (MLSys 2022).
MOST_ERROR_PCT = 5.0
MOST_ERROR_ON_GPUS_PCT = 3.0
LEAST_HOST_WORK = 0.5  # The profiler is taken to double the host's work at most.


class Model:
    """Making one raises NotReplayable if the traces do not hold a graph."""

    def __init__(
        self,
        summaries: Sequence[FileSummary],
        matches: Sequence[MatchedCollective],
        channels: Sequence[Channel],
        run: Run | None,
        step_logs: Mapping[int, Sequence[LoggedStep]] | None = None,
    ) -> None:
        # Of a rank's several files, the last is the furthest from warm-up.
        self.summaries = list({summary.rank: summary for summary in summaries}.values())
        if not self.summaries:
            raise NotReplayable("there is no trace; record some with `bpfkit run --profile torch --steps N`")
        self.run = run
        held = {field: level.tightest for field, level in run.conditions.levels.items()} if run else {}
        self.recorded = Scenario(held.get("bandwidth_bps") or math.inf, held.get("latency_ms") or 0)
        self.rank_hosts = self._rank_hosts()
        self.graph = build_graph(
            self.summaries, matches, channels, self.rank_hosts, self.recorded.bandwidth_bps
        )
        self.recorded = self.recorded._replace(tcp=recorded_tcp(self.graph, self.recorded))
        self.algorithms = self._possible_algorithms(step_logs or {})  # The likeliest is first.
        self.recorded = self.recorded_with(self.algorithms[0])
        self._calibrations = {one: calibrate(self.graph, self.recorded_with(one)) for one in self.algorithms}
        self._simulator = Simulator(self.graph)
        self._steps: dict[Scenario, float] = {}
        self._replay = self._simulator.run(*self._lengths(self.recorded))
        self.recorded_ms = statistics.fmean(self.graph.recorded_steps_ns) / 1e6
        self.replay_ms = self._simulator.step_ms(self._replay)
        self.error_pct = 100 * (self.replay_ms / self.recorded_ms - 1)

    @property
    def programs(self) -> list[Program]:
        return [summary.program for summary in self.summaries if isinstance(summary.program, Program)]

    @property
    def host_count(self) -> int | None:
        return len(set(self.rank_hosts)) if all(self.rank_hosts) else None

    @property
    def clock_mhz(self) -> float | None:
        """The clock that was sampled under load, which may be below the one that was asked for."""
        return self.run.result.get("clock_mhz") if self.run else None

    @property
    def bytes_per_step(self) -> Range | None:
        """What the busiest host sends to others. None if a transfer's size or hosts are unknown."""
        sent = [(one.shape, one.links) for one in self.graph.transfers if one.shape.op != "barrier"]
        if self.host_count is None or any(min(shape.size, shape.ranks) < 0 for shape, _ in sent):
            return None
        return bytes_of_the_busiest_host(sent, self.graph.step_count)

    @property
    def is_over_tcp(self) -> bool:
        return self.run is not None and self.run.result.get("transport") == "socket"

    @cached_property
    def reached_bps(self) -> float:
        """The rate of the fastest transfer between hosts, with its headers. Endless if a limit hid it."""
        rates = [
            8e9 * sent / PAYLOAD_SHARE / (one.recorded_over - one.recorded_ready)
            for one in self.graph.transfers
            if one.is_timed
            and one.recorded_over > one.recorded_ready
            and (sent := self.recorded.algorithm.bytes_out(one.shape)) > 0
        ]
        return max(rates) if rates and math.isinf(self.recorded.bandwidth_bps) else math.inf

    def recorded_with(self, algorithm: Algorithm) -> Scenario:
        return self.recorded._replace(algorithm=algorithm, recorded_algorithm=algorithm)

    def refuse_if_it_misses(self) -> None:
        on_gpus = any(summary.on_gpu for summary in self.summaries)
        if abs(self.error_pct) > (MOST_ERROR_ON_GPUS_PCT if on_gpus else MOST_ERROR_PCT):
            raise NotReplayable(
                f"the replay misses the recorded step by {self.error_pct:+.1f}% ({self.replay_ms:.1f} ms for "
                f"{self.recorded_ms:.1f}), so the graph lacks something; measure with `bpfkit sweep` instead"
            )

    def step_ms(self, scenario: Scenario) -> float:
        if scenario not in self._steps:
            self._steps[scenario] = self._simulator.steady_step_ms(*self._lengths(scenario))
        return self._steps[scenario]

    def critical_path(self) -> dict[str, float]:
        """Give the replayed step's milliseconds by kind."""
        return self._simulator.critical_path(self._replay)

    def critical_path_by_rank(self) -> dict[int, dict[str, float]]:
        return self._simulator.critical_path_by_rank(self._replay)

    @cached_property
    def unprofiled(self) -> Scenario:
        """The recorded condition without the profiler, whose cost is taken off the host's work alone."""
        measured_ms = self.run.step_time_ms if self.run else None
        if not measured_ms or measured_ms >= self.replay_ms:
            return self.recorded
        least = self.recorded._replace(host_work_ratio=LEAST_HOST_WORK)
        most_saved = self.replay_ms - self.step_ms(least)
        share = min((self.replay_ms - measured_ms) / most_saved, 1) if most_saved > 0 else 0
        return self.recorded._replace(host_work_ratio=1 - share * (1 - LEAST_HOST_WORK))

    def _lengths(self, scenario: Scenario) -> tuple[NDArray[np.float64], list[Cost]]:
        recorded = self.recorded_with(scenario.recorded_algorithm)
        costs = transfer_costs(self.graph, self._calibrations[recorded.algorithm], recorded, scenario)
        return edge_work(self.graph, recorded, scenario), costs

    def _possible_algorithms(self, step_logs: Mapping[int, Sequence[LoggedStep]]) -> list[Algorithm]:
        """Over TCP, the bytes that the hosts sent tell which one ran. Under a limit, so do the times."""
        transfers = self.graph.transfers
        possible = distinct_algorithms({one.shape for one in transfers})
        counts = [[step.sent_bytes or 0 for step in log if step.traced] for log in step_logs.values()]
        sent = max((statistics.fmean(own) for own in counts if own), default=0)
        if len(possible) > 1 and self.is_over_tcp and sent:
            possible = narrow_down(possible, lambda one: self._most_bytes_per_step(one) / sent)
        if len(possible) > 1 and math.isfinite(self.recorded.bandwidth_bps):
            possible = narrow_down(
                possible, lambda one: share_of_the_limit(transfers, self.recorded_with(one))
            )
        return possible

    def _most_bytes_per_step(self, algorithm: Algorithm) -> float:
        by_host: dict[str, float] = defaultdict(float)
        for one in self.graph.transfers:
            for host in one.links:
                by_host[host] += algorithm.bytes_out(one.shape)
        return max(by_host.values()) / self.graph.step_count

    def _rank_hosts(self) -> list[str | None]:
        if self.run:
            return [self.run.host_of(rank) for rank in range(self.run.rank_count)]
        traced = {summary.rank: summary.host for summary in self.summaries}
        world_size = max(summary.origin.world_size or 0 for summary in self.summaries)
        return [traced.get(rank) for rank in range(world_size)] if world_size else list(traced.values())
