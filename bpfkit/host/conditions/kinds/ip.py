"""An incoming rate limit, which iptables keeps by dropping packets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from bpfkit.common.format import format_rate
from bpfkit.errors import BadInput
from bpfkit.host.conditions.iptables import Chains, Policer
from bpfkit.host.conditions.kinds import Proof
from bpfkit.host.conditions.links import SocketLimit, link_details

if TYPE_CHECKING:
    from bpfkit.host.conditions.links import PeerSetting
    from bpfkit.host.evidence import Evidence
    from bpfkit.protocol.conditions import Ask, Details, Held, Observation, Scope
    from bpfkit.protocol.hosts import HostSettings, Nothing  # noqa: F401  (named in a base class)
    from bpfkit.protocol.samples import Reading

# hashlimit's cost per byte is a whole number, which leaves under 10% of rounding up to here.
HIGHEST_BPS = 32 * 10**9
_NO_LINK = (
    "the ip limit lets a second's worth of bytes through at full speed, so a time under it is not that on a "
    "link of its rate; use --limiter tc"
)


class IpLimit(Policer, SocketLimit["PeerSetting", Chains, "Nothing"]):
    order = 12
    drops_packets = True
    tools: ClassVar = {"iptables": "iptables"}
    chain = "BPFKIT-BYTES"
    tag = "bpfb"
    enforced_with = "iptables"
    direction = "incoming"
    has_a_value_per_host = False
    # iptables lets a whole second's worth through at once, and a stretch lasts about a second.
    overshoot = 3 * SocketLimit.overshoot

    def settings(self, ask: Ask, host: HostSettings, scope: Scope) -> dict[str, PeerSetting]:
        setting = self.checked_rate(ask, host, scope)
        if setting["value"] > HIGHEST_BPS:
            raise BadInput(f"iptables polices at most {format_rate(HIGHEST_BPS)}", "use `bpfkit tc add`")
        self.refuse_under_rdma(host, scope)
        return {"INPUT": setting}

    def match(self, value: int) -> str:
        return f"-m hashlimit --hashlimit-above {value // 8}b/s"

    def observe(self, state: Chains, setting: PeerSetting) -> Observation:
        return {
            **super().observe(state, setting),
            "bytes": sum(chain.bytes for chain in state.values()),
            "dropped_bytes": sum(chain.dropped_bytes for chain in state.values()),
        }

    def details(self, held: list[Held], host: HostSettings, scope: Scope) -> Details:
        return {**link_details(held, host, scope), "rate_bps": self.last_read_back(held)}

    def remarks(self, held: Held, in_force: Sequence[Held]) -> list[str]:
        return [f"a run's times are withheld, because {_NO_LINK}"] if held["run"] else []

    def prove(self, readings: list[Reading], evidence: Evidence) -> Proof:
        """Judge the limit by what it dropped.

        iptables queues nothing, so until it drops something the job has had the link's full speed. Even then
        its allowance grows back while the job computes or sends, which a link's does not.
        """
        proof = super().prove(readings, evidence)._replace(doubts=[_NO_LINK])
        dropped_counts = {seen["dropped_bytes"] for seen in readings} - {None}
        if proof.objections or proof.warnings or len(dropped_counts) != 1:
            return proof
        slack = "the ip limit never slowed the job: its bursts fit iptables' one-second allowance; use tc"
        return proof._replace(objections=[slack])
