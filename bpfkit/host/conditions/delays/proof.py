"""When a delay's figures cannot be trusted, and what else than the limit may set the pace under it. Pure."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from bpfkit.common.format import counted, format_milliseconds, format_rate, format_size
from bpfkit.host.conditions.bucket import Bucket
from bpfkit.host.conditions.delays.layout import Counts
from bpfkit.host.conditions.delays.nfqueue import HIGHEST_BPS
from bpfkit.host.conditions.delays.quantities import JITTER, LATENCY
from bpfkit.host.conditions.kinds import MOST_HARM, kind_named
from bpfkit.host.conditions.links import BANDWIDTH
from bpfkit.host.conditions.quantity import Quantity

if TYPE_CHECKING:
    from bpfkit.protocol.conditions import Delayed, Held
    from bpfkit.protocol.samples import Reading

# How far from what was asked the delay line may put the mean round trip: the larger of the two.
_LATE_MS, _LATE_SHARE = 2, 0.1
FEW_PACKETS = 100  # one hiccup would decide their mean
_BUFFER_PER_BYTE_IN_FLIGHT = 2  # the kernel's own records take up to half
_GET_NETEM = "set a lower bandwidth, or load the kernel's sch_netem module and ask for no jitter"
_LEAVE_A_CORE = "leave each host a core that the job does not keep busy, or set a lower bandwidth"
_SERIALIZER_LATE_MS = 1  # its mean, unless a frame takes longer
_ONE_HICCUP_S = 0.05


def _lowest(quantity: Quantity, in_force: Sequence[Held]) -> float | None:
    return min(
        (one["value"] for one in in_force if kind_named(one["kind"]).quantity == quantity), default=None
    )


def limit_among(in_force: Sequence[Held]) -> float | None:
    return _lowest(BANDWIDTH, in_force)


def latency_among(in_force: Sequence[Held]) -> float:
    return _lowest(LATENCY, in_force) or 0


def delayed(reading: Reading) -> Delayed:
    assert reading["delayed"], "a delay is observed before it is in force"
    return reading["delayed"]


def growth(readings: Sequence[Reading]) -> Counts:
    """Count what the lanes met during a run."""
    first, last = delayed(readings[0]), delayed(readings[-1])
    return Counts(
        packets=max(last["packets"] - first["packets"], 0),
        lost=max(last["lost"] - first["lost"], 0),
        overflowed=max(last["overflowed"] - first["overflowed"], 0),
        late_s=last["late_s"] - first["late_s"],
        stalled_s=last.get("stalled_s", 0) - first.get("stalled_s", 0),
    )


def late_ms(grown: Counts) -> float:
    """Find what lateness and jitter have added to the mean round trip, if the other end adds as much."""
    return 2000 * grown.late_s / grown.packets if grown.packets else 0


def too_fast_for_the_line(held: Held, limit_bps: float | None, peak_bps: float | None) -> Iterator[str]:
    if held["delayed_by"] != "nfqueue":
        return
    for what, rate in (("the limit is", limit_bps), ("the job's traffic reached", peak_bps)):
        if rate and rate > HIGHEST_BPS:
            yield (
                f"{what} {format_rate(rate)}, but with the delay line a run is valid only up to "
                f"{format_rate(HIGHEST_BPS)}; {_GET_NETEM}"
            )
            return


def fell_behind(held: Held, grown: Counts, in_force: Sequence[Held]) -> Iterator[str]:
    is_line = held["delayed_by"] == "nfqueue"
    if grown.overflowed:
        dropped = f"overflowed, and dropped {counted(grown.overflowed, 'packet')}"
        if is_line:
            yield f"the delay line {dropped}; {_LEAVE_A_CORE}. Without root, net.core.rmem_max is its buffer"
        else:
            yield f"netem's queue {dropped}; set a lower bandwidth"
    allowed_ms = max(_LATE_MS, _LATE_SHARE * latency_among(in_force))
    if grown.packets < FEW_PACKETS or abs(late_ms(grown)) <= allowed_ms:
        return
    off = format_milliseconds(round(abs(late_ms(grown)), 1))
    if _lowest(JITTER, in_force):
        yield (
            f"the mean round trip was {off} {'longer' if late_ms(grown) > 0 else 'shorter'} than asked: the "
            "delay line fell behind, or the run was too short for its jitter to even out; run more --steps"
        )
    else:
        yield (
            f"the delay line fell behind: it made the mean round trip up to {off} longer than asked; "
            f"{_LEAVE_A_CORE}"
        )


def serializer_fell_behind(readings: Sequence[Reading], steps_s: float) -> Iterator[str]:
    """A stall is judged by its share of the steps' time, or with no steps, of the traffic's."""
    grown, bucket = growth(readings), Bucket(round(readings[0]["value"]))
    mean_late_ms = 1000 * grown.late_s / max(grown.packets, FEW_PACKETS)
    wire_s = bucket.seconds_for((readings[-1]["bytes"] or 0) - (readings[0]["bytes"] or 0))
    run_s = max(steps_s, wire_s)
    if grown.overflowed:
        harm = f"it dropped {counted(grown.overflowed, 'packet')}"
    elif mean_late_ms > max(_SERIALIZER_LATE_MS, 1000 * bucket.seconds_for(bucket.mtu)):
        harm = f"packets left {format_milliseconds(round(mean_late_ms, 1))} late on average"
    elif run_s and grown.stalled_s > max(MOST_HARM * run_s, _ONE_HICCUP_S):
        harm = f"the job took up to {grown.stalled_s / run_s:.0%} longer than the limit asks"
    else:
        return
    yield f"the tc limit's serializer fell behind: {harm}; {_LEAVE_A_CORE}"


def small_buffers(latency_ms: float, rate_bps: float | None, buffer_bytes: int | None) -> Iterator[str]:
    """Say so if one TCP connection cannot keep a round trip's worth of data in flight."""
    if not rate_bps or not buffer_bytes:
        return
    needed = round(_BUFFER_PER_BYTE_IN_FLIGHT * rate_bps / 8 * latency_ms / 1000)
    if needed > buffer_bytes:
        yield (
            f"TCP's buffers of {format_size(buffer_bytes)} are too small for {format_rate(rate_bps)} at "
            f"{format_milliseconds(latency_ms)}: as on a real link, one connection may stay near "
            f"{format_rate(float(f'{rate_bps * buffer_bytes / needed:.2g}'))}. Raise the last values of "
            f"net.ipv4.tcp_rmem and net.ipv4.tcp_wmem to {needed}"
        )
