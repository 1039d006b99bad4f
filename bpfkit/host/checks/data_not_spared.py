"""The ports that go round the conditions carried no more than a heartbeat or the like."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.common.format import format_size
from bpfkit.host.checks import Doubt, EachHostCheck, failed
from bpfkit.host.conditions.kinds import MOST_HARM
from bpfkit.host.conditions.links import BANDWIDTH, LITTLE_BYTES
from bpfkit.host.evidence import Evidence

_WITHOUT_A_LIMIT_BPS = 10**7


class DataNotSpared(EachHostCheck):
    claim = "the job's data did not go over a spared port"
    order = 62

    def applies(self, evidence: Evidence) -> bool:
        has_link_condition = any(kind.scope == "link" and kind.quantity for kind, _ in evidence.conditions())
        return has_link_condition and evidence.spares_ports

    def doubts(self, evidence: Evidence) -> Iterator[Doubt]:
        spared = max(sample.get("split", {}).get("spared_bytes", 0) for sample in evidence.samples)
        limits = (readings for kind, readings in evidence.conditions() if kind.quantity == BANDWIDTH)
        rate = max((seen["value"] for readings in limits for seen in readings), default=0)
        run_s = evidence.samples[-1]["time"] - evidence.samples[0]["time"]
        if spared > LITTLE_BYTES and 8 * spared / (rate or _WITHOUT_A_LIMIT_BPS) > MOST_HARM * run_s:
            yield failed(
                f"the job sent {format_size(spared)} over a spared port, and so round its conditions; "
                "give --spare-port only for heartbeats and the like"
            )
