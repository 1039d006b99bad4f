"""A limit on how many connections the other hosts may open in a second."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bpfkit.common.units import Whole
from bpfkit.errors import BadInput
from bpfkit.host.conditions.iptables import Policer
from bpfkit.host.conditions.kinds import Proof
from bpfkit.host.conditions.links import towards_peers

if TYPE_CHECKING:
    from bpfkit.host.conditions.links import PeerSetting
    from bpfkit.host.evidence import Evidence
    from bpfkit.protocol.conditions import Ask, Details, Held, Scope
    from bpfkit.protocol.hosts import HostSettings
    from bpfkit.protocol.samples import Reading

MOST_CONNECTIONS = 1_000_000


class ConnectionLimit(Policer):
    order = 13
    unit = Whole("new connections/s", most=MOST_CONNECTIONS)
    chain = "BPFKIT-CONNECTIONS"
    tag = "bpfc"

    def settings(self, ask: Ask, host: HostSettings, scope: Scope) -> dict[str, PeerSetting]:
        count = int(ask["value"])
        if not 1 <= count <= MOST_CONNECTIONS:
            raise BadInput(f"iptables can allow 1 to {MOST_CONNECTIONS:,} new connections a second")
        return {"INPUT": towards_peers({**ask, "value": count}, host, scope)}

    def match(self, value: int) -> str:
        return f"-p tcp --syn -m hashlimit --hashlimit-above {value}/sec --hashlimit-burst {value}"

    def details(self, held: list[Held], host: HostSettings, scope: Scope) -> Details:
        return {"connections_per_s": self.last_read_back(held)}

    def prove(self, readings: list[Reading], evidence: Evidence) -> Proof:
        """Accept the rules that were read back, since a job opens its connections at its start."""
        return Proof(None)
