"""The policy for each stage of a round, and the presets that choose them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar, cast

from bpfkit.errors import InputError
from bpfkit.sched.admission import AcceptAll, Admission, ByLoad
from bpfkit.sched.allocation import Allocation, Fair, Greedy, Tune
from bpfkit.sched.layout import Placement
from bpfkit.sched.optimal import Optimal
from bpfkit.sched.order import ORDERS, Fifo, Order
from bpfkit.sched.placement import PLACEMENTS, Consolidated, FirstFit
from bpfkit.sched.plugins import is_plugin, load_order, load_plugin

Policy = TypeVar("Policy")


@dataclass(frozen=True)
class Rules:
    admission: Admission
    order: Order
    allocation: Allocation
    placement: Placement
    # Smaller jobs may pass one that does not fit.
    backfill: bool = True
    # Running jobs keep their servers. Otherwise each round is planned on an empty cluster.
    stay_put: bool = False
    # Free GPUs are filled, and finished jobs leave, at once. Otherwise both wait for the round to end.
    at_once: bool = False
    # The fraction of a step that is under way when a round ends is lost.
    whole_steps: bool = False
    round_s: float = 300.0
    # The policies that came from users' files.
    plugins: tuple[str, ...] = ()


ALLOCATIONS: dict[str, type[Allocation]] = {"fair": Fair, "greedy": Greedy, "tune": Tune, "opt": Optimal}
PRESETS = {
    "synergy": Rules(AcceptAll(), Fifo(), Fair(), FirstFit(), whole_steps=True),
    "blox": Rules(AcceptAll(), Fifo(), Fair(), FirstFit(), backfill=False, stay_put=True),
    "live": Rules(AcceptAll(), Fifo(), Fair(), Consolidated(), stay_put=True, at_once=True, round_s=60.0),
}


def make_rules(
    preset: str,
    *,
    policy: str = "fifo",
    allocation: str = "fair",
    admission: str = "all",
    placement: str | None = None,
    backfill: bool | None = None,
    round_s: float | None = None,
) -> Rules:
    """Change a preset by what the user typed. None leaves a setting as the preset has it."""
    if preset not in PRESETS:
        raise InputError(f"unknown rules {preset!r}; use one of {', '.join(PRESETS)}")
    if round_s is not None and not 0 < round_s < math.inf:
        raise InputError(f"a round must last longer than 0 s, not {round_s:g}")
    base = PRESETS[preset]
    if (preset, policy) == ("blox", "las"):
        policy = "las-blox"
    return replace(
        base,
        admission=_admission(admission),
        order=load_order(policy) if is_plugin(policy) else _named("policy", policy, ORDERS, "key"),
        allocation=_named("allocation", allocation, ALLOCATIONS, "settle"),
        placement=_named("placement", placement, PLACEMENTS, "find") if placement else base.placement,
        backfill=base.backfill if backfill is None else backfill,
        round_s=round_s or base.round_s,
        plugins=tuple(
            spec for spec in (admission, policy, allocation, placement) if spec and is_plugin(spec)
        ),
    )


def _named(stage: str, spec: str, known: Mapping[str, Callable[[], Policy]], method: str) -> Policy:
    if is_plugin(spec):
        return cast(Policy, load_plugin(spec, method))
    if spec.lower() not in known:
        raise InputError(f"unknown {stage} {spec!r}; use one of {', '.join(known)}, or FILE.py:Class")
    return known[spec.lower()]()


def _admission(spec: str) -> Admission:
    name, _, limit = spec.partition(":")
    if name != "load" or not limit:
        known: dict[str, Callable[[], Admission]] = {"all": AcceptAll, "load": ByLoad}
        return _named("admission", spec, known, "admit")
    if not limit.replace(".", "", 1).isdecimal():
        raise InputError(f"admission {spec!r}: the limit is a multiple of the cluster's GPUs, as in load:1.2")
    return ByLoad(float(limit))
