"""A step under other conditions, with its range; or the reason why this recording cannot tell."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bpfkit.common.format import format_rate
from bpfkit.records.run import Run
from bpfkit.traces.one_rank.program import NotReplayable
from bpfkit.traces.replay.costs import Scenario
from bpfkit.traces.replay.evidence import WORST_MODEL_ERROR, Evidence, MeasuredStep
from bpfkit.traces.replay.model import MOST_ERROR_PCT, Model

KNEE_WITHIN = 0.1  # Of the step on an endless link.
_DATA_PARALLEL_OPS = ("all_reduce", "broadcast", "barrier")


class Condition(NamedTuple):
    """None is no limit, no added latency, and the recorded clock and hosts."""

    bandwidth_bps: float | None
    latency_ms: float | None
    gpu_clock_mhz: float | None
    hosts: int | None


class PredictedPoint(NamedTuple):
    condition: Condition
    step_ms: float
    low_ms: float
    high_ms: float


def recorded_condition(model: Model) -> Condition:
    limit = model.recorded.bandwidth_bps
    return Condition(
        limit if math.isfinite(limit) else None,
        model.recorded.latency_ms or None,
        model.clock_mhz,
        model.host_count,
    )


def condition_of(run: Run) -> Condition:
    levels = run.conditions.levels
    return Condition(
        levels["bandwidth_bps"].tightest or None,
        levels["latency_ms"].tightest or None,
        run.result.get("clock_mhz") or levels["gpu_clock_mhz"].alike,
        len(run.hosts),
    )


def refuse_if_unfit(model: Model) -> None:
    """Refuse a recording from which no condition can be predicted."""
    if model.run:
        refuse_if_unfit_run(model.run)
    model.refuse_if_it_misses()


def refuse_if_unfit_run(run: Run) -> None:
    if run.record["job"]["roles"]:
        raise NotReplayable("it has roles, and the work of all but the main one is in no trace")
    has_events = any(event["happened_s"] is not None for event in run.result.get("events", []))
    if has_events or run.result.get("restarts") or run.record["job"]["bandwidth_trace"]:
        raise NotReplayable("it had events or restarts, which are not modelled; profile a run without them")
    if run.valid is False:
        raise NotReplayable(
            f"the run is not valid ({run.result['reasons'][0]}); fix that, and profile it again"
        )
    if how := run.conditions.uneven_links:
        raise NotReplayable(
            f"its links were not alike ({how}); profile a run without --site or a host's own conditions"
        )
    if run.conditions.drops_packets:
        raise NotReplayable("packets were dropped on purpose, which is not modelled; profile a run under tc")


class Ceiling(NamedTuple):
    """A point's rate is beyond what the hosts were seen to send, and that holds its step back."""

    reached_bps: float
    is_tcp: bool
    unhindered_ms: float  # The step, if the hosts sent at the point's rate.


class Predictor:
    """Predicts from a job's recordings, each of which is held against the steps of all its other `runs`."""

    def __init__(self, models: Sequence[Model], runs: Sequence[Run] = ()) -> None:
        self.runs = runs
        self.unused_recordings: dict[str, str] = {}  # By run, why it cannot explain the others.
        self._evidence: list[Evidence] = []
        for model in models:
            own = model.run.id if model.run else ""
            try:
                self._evidence.append(
                    Evidence(model, [_measured(model, run) for run in runs if run.id != own])
                )
            except NotReplayable as reason:
                self.unused_recordings[own] = str(reason)
        if not self._evidence:
            raise NotReplayable(next(iter(self.unused_recordings.values())))
        self.model = self._evidence[0].model  # What a condition leaves open stays as it was in this one.

    def point(self, condition: Condition) -> PredictedPoint:
        evidence, scenario = self._nearest(condition)
        return PredictedPoint(condition, *evidence.estimate(scenario))

    def source_of(self, condition: Condition) -> Model:
        return self._nearest(condition)[0].model

    def ceiling_at(self, condition: Condition) -> Ceiling | None:
        evidence, scenario = self._nearest(condition)
        model, rate_bps = evidence.model, scenario.bandwidth_bps
        reached_bps = min(model.reached_bps, evidence.reading.ceiling_bps)
        if not reached_bps < rate_bps < math.inf:
            return None
        held = evidence.reading.applied_to(scenario, model.recorded)
        freed = held._replace(bandwidth_bps=rate_bps, ceiling_ratio=rate_bps / reached_bps)
        share = model.step_ms(freed) / model.step_ms(held)
        if share > 1 - MOST_ERROR_PCT / 100:
            return None
        is_tcp = model.is_over_tcp and all(run.result.get("transport") != "rdma" for run in self.runs)
        return Ceiling(reached_bps, is_tcp, share * evidence.step_ms(scenario))

    def knee_bps(self, condition: Condition) -> float | None:
        """Find the lowest bandwidth at which a step is within a tenth of the fastest. None if any will do."""
        evidence, fastest = self._nearest(condition._replace(bandwidth_bps=None))
        enough_ms = (1 + KNEE_WITHIN) * evidence.step_ms(fastest)

        def is_enough(bps: float) -> bool:
            return evidence.step_ms(fastest._replace(bandwidth_bps=bps)) <= enough_ms

        low, high = 1e5, 1e13
        if is_enough(low):
            return None
        while high / low > 1.05:
            middle = math.sqrt(low * high)
            low, high = (low, middle) if is_enough(middle) else (middle, high)
        return float(f"{high:.2g}")

    @property
    def highest_limit_bps(self) -> float | None:
        """None if some run had no limit."""
        limits = [one.bandwidth_bps for one in self._seen]
        return max(filter(None, limits)) if all(limits) else None

    def caveats(self, conditions: Sequence[Condition]) -> Iterator[str]:
        """Say what the points rest on that the runs do not show."""
        models = [evidence.model for evidence in self._evidence]
        yield from dict.fromkeys(guess for model in models for one in model.programs for guess in one.guesses)
        limit_bps = self.highest_limit_bps
        if limit_bps and any((one.bandwidth_bps or math.inf) > limit_bps for one in conditions):
            yield (
                f"points above {format_rate(limit_bps)} are a best case, as the limit hid the hosts' own "
                "ceiling; a run with no limit would show that"
            )
        if not all(transfer.is_matched for model in models for transfer in model.graph.transfers):
            yield "some ranks have no trace, so waiting for them counts as transfer at every point"
        if self.model.host_count is None:
            yield "the traces do not name every rank's host, so a rank is taken to have a link of its own"
        clocks = {one.gpu_clock_mhz for one in self._seen}
        if len(clocks) == 1 and any(one.gpu_clock_mhz not in (None, *clocks) for one in conditions):
            yield "one run cannot show how much of each kernel follows the clock, so the range is wide"
        host_counts = {one.hosts for one in self._seen}
        if any(one.hosts not in (None, *host_counts) for one in conditions):
            yield "each rank keeps its batch, and new hosts are taken to be like the recorded ones"

    def has_seen(self, condition: Condition) -> bool:
        was = recorded_condition(self.model)
        clock_mhz, hosts = condition.gpu_clock_mhz or was.gpu_clock_mhz, condition.hosts or was.hosts
        return condition._replace(gpu_clock_mhz=clock_mhz, hosts=hosts) in self._seen

    @property
    def _seen(self) -> list[Condition]:
        return [condition_of(run) for run in self.runs] or [recorded_condition(self.model)]

    def _nearest(self, condition: Condition) -> tuple[Evidence, Scenario]:
        """Of the recordings that can tell of a condition, choose the one that it changes least."""
        if len(self._evidence) > 1:
            condition = condition._replace(
                gpu_clock_mhz=condition.gpu_clock_mhz or self.model.clock_mhz,
                hosts=condition.hosts or self.model.host_count,
            )
        able, refusals = [], []
        for evidence in self._evidence:
            try:
                able.append((evidence, scenario_of(evidence.model, condition)))
            except NotReplayable as reason:
                refusals.append(reason)
        if not able:
            raise refusals[0]
        if len(able) == 1:
            return able[0]
        return min(able, key=lambda pair: pair[0].distance(pair[1], pair[0].model.unprofiled))


def _measured(model: Model, run: Run) -> MeasuredStep:
    assert model.run and run.step_time_ms
    condition = condition_of(run)
    if not any(summary.on_gpu for summary in model.summaries):
        condition = condition._replace(gpu_clock_mhz=None)
    try:
        scenario = scenario_of(model, condition)
    except NotReplayable as reason:
        raise NotReplayable(f"run {model.run.id} cannot be compared with run {run.id}: {reason}") from None
    # A code folder also holds outputs and notes. So if its files differ, the step must confirm the job.
    digests = {code["digest"] for one in (model.run, run) if (code := one.record["code"])}
    return MeasuredStep(run.id, scenario, run.step_time_ms, WORST_MODEL_ERROR if len(digests) <= 1 else 0)


def scenario_of(model: Model, condition: Condition) -> Scenario:
    was = recorded_condition(model)
    has_other_links = condition.bandwidth_bps != was.bandwidth_bps or condition.latency_ms != was.latency_ms
    if has_other_links or condition.hosts not in (None, was.hosts):
        refuse_without_a_network(model)
    return model.unprofiled._replace(
        bandwidth_bps=condition.bandwidth_bps or math.inf,
        latency_ms=condition.latency_ms or 0,
        clock_ratio=_clock_ratio(model, condition.gpu_clock_mhz),
        hosts_ratio=_hosts_ratio(model, condition.hosts),
    )


def refuse_without_a_network(model: Model) -> None:
    crossing = [one.shape for one in model.graph.transfers if one.shape.hosts > 1]
    if model.host_count == 1 or not crossing:
        raise NotReplayable(
            "nothing passed between hosts in these steps, so they say nothing about a network; "
            "profile a run on two hosts or more"
        )
    if any(shape.size < 0 and shape.op != "barrier" for shape in crossing):
        raise NotReplayable(
            "the traces lack the sizes of some transfers; record them with `bpfkit run --profile torch`, "
            "or with record_shapes=True"
        )
    if any(shape.ranks < 0 for shape in crossing):
        raise NotReplayable(
            "the traces do not say which ranks share each collective; measure with `bpfkit sweep`"
        )


def _clock_ratio(model: Model, clock_mhz: float | None) -> float:
    if clock_mhz is None:
        return 1
    if not any(summary.on_gpu for summary in model.summaries):
        raise NotReplayable("the job ran on no GPU, so a GPU's clock means nothing to it; profile it on GPUs")
    if not model.clock_mhz:
        raise NotReplayable(
            "the traces' own GPU clock is not known; record them with `bpfkit run --profile torch`"
        )
    if model.run and (how := model.run.conditions.levels["gpu_clock_mhz"].unequal):
        raise NotReplayable(f"its GPUs' clocks were not alike ({how}); profile a run with one clock for all")
    return model.clock_mhz / clock_mhz


def _hosts_ratio(model: Model, hosts: int | None) -> float:
    if hosts is None or hosts == model.host_count:
        return 1
    settle = f"profile it on {hosts} hosts"
    if model.host_count is None:
        raise NotReplayable(f"the traces do not say how many hosts they are from; {settle}")
    shapes = [transfer.shape for transfer in model.graph.transfers]
    if any(shape.op == "send" for shape in shapes):
        raise NotReplayable(f"it is a pipeline, whose stages change with the number of hosts; {settle}")
    reduces_over_all = all(
        shape.op in _DATA_PARALLEL_OPS and shape.ranks == len(model.rank_hosts) for shape in shapes
    )
    if not reduces_over_all or not _is_data_parallel(model):
        raise NotReplayable(f"its ranks split the model, so their work changes with their number; {settle}")
    return hosts / model.host_count


def _is_data_parallel(model: Model) -> bool:
    if all(program.is_data_parallel for program in model.programs):
        return True
    if model.run is None:
        return False
    # Ranks that split a model share their batch, so their batches add up to more than the global one.
    batches = [rank["batch_size"] or 0 for rank in model.run.result.get("ranks", [])]
    return model.run.result.get("global_batch_size") == sum(batches)
