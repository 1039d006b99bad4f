"""What users ask for, and which requests cannot be met together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from bpfkit.common.units import Milliseconds, Percent
from bpfkit.errors import BadInput
from bpfkit.host.conditions.kinds import kind_named
from bpfkit.host.conditions.quantity import Quantity

if TYPE_CHECKING:
    from bpfkit.protocol.conditions import Ask

LATENCY = Quantity(
    key="latency",
    field="latency_ms",
    title="latency",
    unit=Milliseconds(),
    metavar="TIME",
    help="Added to the round trip between hosts, such as 20ms.",
    axis_help="times added to the round trip, or none.",
    example="20ms",
    unset="none",
    is_of_links=True,
    is_added=True,
    is_predictable=True,
)
JITTER = LATENCY._replace(
    key="jitter",
    field="jitter_ms",
    title="jitter",
    help="The most that the latency varies, either way.",
    axis_help="times by which the latency varies, or none.",
    example="2ms",
    is_predictable=False,
)
LOSS = LATENCY._replace(
    key="loss",
    field="loss_pct",
    title="packet loss",
    unit=Percent(),
    metavar="PERCENT",
    help="Packets lost in each direction, such as 0.1%.",
    axis_help="shares of packets lost in each direction, or none.",
    example="0.1%",
    is_predictable=False,
)
DELAYS = (LATENCY, JITTER, LOSS)


def refuse_conflicts(asks: Sequence[Ask]) -> None:
    """Refuse one host's conditions if they cannot hold together."""
    asked = {kind_named(ask["kind"]).quantity: ask for ask in asks}
    delay = next((quantity for quantity in DELAYS if quantity in asked), None)
    over_rdma = next((ask for ask in asks if kind_named(ask["kind"]).data_path == "rdma"), None)
    if delay and over_rdma:
        raise BadInput(
            f"the {over_rdma['kind']} limit is for RDMA, which bypasses a {delay.title}", "use --limiter tc"
        )
    if JITTER not in asked:
        return
    if LATENCY not in asked:
        raise BadInput(
            f"a jitter of {JITTER.unit.format(asked[JITTER]['value'])} has no latency to vary",
            "give a latency that is at least as long",
        )
    for peer, jitter in asked[JITTER].get("towards", {"": asked[JITTER]["value"]}).items():
        latencies = asked[LATENCY].get("towards")
        if latencies is None:
            refuse_jitter_above(jitter, asked[LATENCY]["value"])
        else:
            refuse_jitter_above(jitter, latencies.get(peer, 0) if peer else min(latencies.values()))


def refuse_jitter_above(jitter_ms: float, latency_ms: float) -> None:
    if jitter_ms > latency_ms:
        raise BadInput(
            f"a jitter of {JITTER.unit.format(jitter_ms)} is above the latency of "
            f"{LATENCY.unit.format(latency_ms)}, so packets would have to arrive early",
            "lower the jitter, or raise the latency",
        )
