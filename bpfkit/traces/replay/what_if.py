"""Ranks changes to a job by simulating each. A share of the critical path only bounds what one saves."""

import math
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from bpfkit.traces.one_rank.program import NotReplayable, Work
from bpfkit.traces.replay.costs import Scenario
from bpfkit.traces.replay.model import Model
from bpfkit.traces.replay.prediction import (
    Predictor,
    recorded_condition,
    refuse_if_unfit,
    refuse_without_a_network,
    scenario_of,
)


class Gain(msgspec.Struct, frozen=True):
    change: str
    title: str
    step_ms: float
    saved_ms: float
    saved_pct: float


class WhatIf(msgspec.Struct, frozen=True):
    step_ms: float | None  # Simulated with nothing changed.
    changes: list[Gain]  # The largest first.
    left_out: dict[str, str]  # By change, the reason.
    caveats: list[str]


class Change(NamedTuple):
    title: str
    scenario: Callable[[Model], Scenario]  # It raises NotReplayable if the recording cannot tell.


def _twice_the_bandwidth(model: Model) -> Scenario:
    limit = model.recorded.bandwidth_bps
    if math.isinf(limit):  # The links' own rate is unknown, but twice that is as good as half the bytes.
        return _half_the_bytes(model)
    refuse_without_a_network(model)
    return model.unprofiled._replace(bandwidth_bps=2 * limit)


def _half_the_bytes(model: Model) -> Scenario:
    refuse_without_a_network(model)
    return model.unprofiled._replace(bytes_ratio=0.5)


def _no_straggler(model: Model) -> Scenario:
    if len(model.graph.ranks) < 2:
        raise NotReplayable("only one rank has a trace; profile all ranks")
    return model.unprofiled._replace(has_stragglers=False)


def _no_data_loading(model: Model) -> Scenario:
    if not model.graph.work[:, Work.DATA].any():
        raise NotReplayable(
            "the traces show no torch DataLoader, and other loading counts as the host's work"
        )
    return model.unprofiled._replace(loads_data=False)


def _top_clock(model: Model) -> Scenario:
    if not any(summary.on_gpu for summary in model.summaries):
        raise NotReplayable("the job ran on no GPU")
    hosts = model.run.hosts if model.run else []
    tops = [gpu.get("top_clock_mhz") for host in hosts for gpu in host.get("gpus", [])]
    if not (model.clock_mhz and tops and all(tops)):
        raise NotReplayable("the sampled clock and the cards' highest are not both on record")
    return scenario_of(model, recorded_condition(model)._replace(gpu_clock_mhz=min(filter(None, tops))))


CHANGES = {
    "twice_the_bandwidth": Change("twice the bandwidth", _twice_the_bandwidth),
    "half_the_bytes": Change("half the bytes", _half_the_bytes),
    "no_straggler": Change("no straggler", _no_straggler),
    "no_data_loading": Change("no data loading", _no_data_loading),
    "top_clock": Change("the top GPU clock", _top_clock),
}


def rank_changes(model: Model | str) -> WhatIf:
    """Simulate each change alone. `model` may be the reason that there is none, which leaves out all."""
    try:
        if isinstance(model, str):
            raise NotReplayable(model)
        refuse_if_unfit(model)
    except NotReplayable as reason:
        return WhatIf(None, [], dict.fromkeys(CHANGES, str(reason)), [])
    now_ms = model.step_ms(model.unprofiled)
    gains, left_out = [], {}
    for name, change in CHANGES.items():
        try:
            step_ms = model.step_ms(change.scenario(model))
        except NotReplayable as reason:
            left_out[name] = str(reason)
            continue
        saved_ms = now_ms - step_ms
        figures = round(step_ms, 3), round(saved_ms, 3), round(100 * saved_ms / now_ms, 2)
        gains.append(Gain(name, change.title, *figures))
    gains.sort(key=lambda gain: -gain.saved_ms)
    return WhatIf(round(now_ms, 3), gains, left_out, _caveats(model, {gain.change for gain in gains}))


def _caveats(model: Model, simulated: set[str]) -> list[str]:
    was = recorded_condition(model)
    found = list(Predictor([model]).caveats([was]))
    if was.bandwidth_bps and "twice_the_bandwidth" in simulated:
        found.append("twice the bandwidth is a best case, as the limit hid the hosts' own ceiling")
    if "top_clock" in simulated:
        found.append("one run cannot show how much of each kernel follows the clock, so that gain is rough")
    return found
