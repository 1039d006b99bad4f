"""A step under other conditions, with its range; or the reason why this recording cannot tell."""

import math
import statistics
from collections.abc import Iterator
from typing import NamedTuple

from bpfkit.common.format import format_rate
from bpfkit.traces.one_rank.program import NotReplayable
from bpfkit.traces.replay.costs import Scenario
from bpfkit.traces.replay.model import Model
from bpfkit.traces.replay.nccl_choice import Algorithm

KNEE_WITHIN = 0.1  # Of the step on an endless link.
_LEAST_DOUBT = 0.03
_SURE_OF_A_FASTER_LIMIT = 0.8  # The share of it that hosts which were never seen that fast may reach.
_DATA_PARALLEL_OPS = ("all_reduce", "broadcast", "barrier")
_SPREAD_PER_DEVIATION = 1.48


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


def refuse_if_unfit(model: Model) -> None:
    """Refuse a recording from which no condition can be predicted."""
    model.refuse_if_it_misses()
    run = model.run
    if run is None:
        return
    if run.valid is False:
        raise NotReplayable(
            f"the run is not valid ({run.result['reasons'][0]}); mend that, and profile it again"
        )
    if how := run.conditions.uneven_links:
        raise NotReplayable(
            f"its links were not alike ({how}); profile a run without --site or a host's own conditions"
        )
    if run.conditions.drops_packets:
        raise NotReplayable("packets were dropped on purpose, which is not modelled; profile a run under tc")


def _unexplained_ms(model: Model) -> float:
    """Find how far the graph is from the steps that ran without the profiler."""
    measured_ms = model.run.step_time_ms if model.run else None
    return abs(model.step_ms(model.unprofiled) - measured_ms) if measured_ms else 0


def predict_point(model: Model, condition: Condition) -> PredictedPoint:
    scenario = scenario_of(model, condition)
    step_ms = model.step_ms(scenario)
    others = [step_ms, *map(model.step_ms, _other_readings(model, scenario))]
    margin = (_LEAST_DOUBT + abs(model.error_pct) / 100) * step_ms
    margin += _noise_ms(model, scenario) + _unexplained_ms(model)
    return PredictedPoint(condition, step_ms, max(min(others) - margin, 0), max(others) + margin)


def scenario_of(model: Model, condition: Condition) -> Scenario:
    was = recorded_condition(model)
    has_other_links = condition.bandwidth_bps != was.bandwidth_bps or condition.latency_ms != was.latency_ms
    has_other_hosts = condition.hosts not in (None, was.hosts)
    if has_other_links or has_other_hosts:
        refuse_without_a_network(model)
    return model.unprofiled._replace(
        bandwidth_bps=condition.bandwidth_bps or math.inf,
        latency_ms=condition.latency_ms or 0,
        clock_ratio=_clock_ratio(model, condition.gpu_clock_mhz),
        hosts_ratio=_hosts_ratio(model, condition.hosts),
        # NCCL chooses by the hosts and their adapters, and knows nothing of a limit.
        algorithm=Algorithm.USUAL if has_other_hosts else model.recorded.algorithm,
    )


def knee_bps(model: Model, condition: Condition) -> float | None:
    """Find the lowest bandwidth at which a step is within a tenth of the fastest. None if any will do."""
    scenario = scenario_of(model, condition._replace(bandwidth_bps=None))
    enough_ms = (1 + KNEE_WITHIN) * model.step_ms(scenario)
    low, high = 1e5, 1e13
    if model.step_ms(scenario._replace(bandwidth_bps=low)) <= enough_ms:
        return None
    while high / low > 1.05:
        middle = math.sqrt(low * high)
        is_enough = model.step_ms(scenario._replace(bandwidth_bps=middle)) <= enough_ms
        low, high = (low, middle) if is_enough else (middle, high)
    return float(f"{high:.2g}")


def caveats(model: Model, conditions: list[Condition]) -> Iterator[str]:
    """Say what the points rest on that the recording does not show."""
    was = recorded_condition(model)
    yield from dict.fromkeys(guess for program in model.programs for guess in program.guesses)
    if was.bandwidth_bps and any((one.bandwidth_bps or math.inf) > was.bandwidth_bps for one in conditions):
        yield (
            f"points above {format_rate(was.bandwidth_bps)} are a best case, as the limit hid the hosts' own "
            "ceiling; a profiled run with no limit would show that"
        )
    if not all(transfer.is_matched for transfer in model.graph.transfers):
        yield "some ranks have no trace, so waiting for them counts as transfer, and is kept at every point"
    if model.host_count is None:
        yield "the traces do not name every rank's host, so a rank is taken to have a link of its own"
    if any(one.gpu_clock_mhz not in (None, was.gpu_clock_mhz) for one in conditions):
        yield "one run cannot show how much of each kernel follows the clock, so the range is wide"
    if any(one.hosts not in (None, was.hosts) for one in conditions):
        yield "each rank keeps its batch, and new hosts are taken to be like the recorded ones"


def _other_readings(model: Model, scenario: Scenario) -> Iterator[Scenario]:
    """Yield the scenario as it is if what the recording cannot settle falls another way."""
    recorded = model.recorded
    yield scenario._replace(host_work_ratio=1)
    if scenario.clock_ratio != 1:
        yield from (scenario._replace(clock_guess=guess) for guess in (0, 2))
    for then in model.algorithms:
        for now in [then] if scenario.hosts_ratio == 1 else [Algorithm.RING, Algorithm.TREE]:
            yield scenario._replace(recorded_algorithm=then, algorithm=now)
    if scenario.latency_ms > recorded.latency_ms:
        yield scenario._replace(overlaps_latency=True)
    if math.isfinite(recorded.bandwidth_bps):
        yield scenario._replace(overhead_follows_rate=True)
    if scenario.bandwidth_bps > recorded.bandwidth_bps:
        reached = (
            _SURE_OF_A_FASTER_LIMIT * scenario.bandwidth_bps if math.isfinite(scenario.bandwidth_bps) else 0
        )
        yield scenario._replace(bandwidth_bps=max(reached, recorded.bandwidth_bps))


def _noise_ms(model: Model, scenario: Scenario) -> float:
    """Allow for the few steps that were recorded, and for the slowest of more ranks being slower."""
    steps_ms = [step / 1e6 for step in model.graph.recorded_steps_ns]
    usual_ms = statistics.median(steps_ms)  # Medians, since work that comes every few steps is no noise.
    spread = _SPREAD_PER_DEVIATION * statistics.median(abs(step - usual_ms) for step in steps_ms)
    return spread * (2 / math.sqrt(len(steps_ms)) + math.log2(max(scenario.hosts_ratio, 1)))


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
    result = model.run.result if model.run else None
    batches = [rank["batch_size"] or 0 for rank in result.get("ranks", [])] if result else []
    return result is not None and result.get("global_batch_size") == sum(batches)
