"""An outgoing rate limit that needs no root: the job's launcher paces the job's own TCP sockets.

bpfkit/job/pacing/ does that. Here its counts are read, and held against what the host really sent.
"""

from __future__ import annotations

import json
import socket
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Optional, cast

from bpfkit.common.files import read_json
from bpfkit.errors import Problem
from bpfkit.host import topology
from bpfkit.host.conditions.kinds import Proof, kind_named
from bpfkit.host.conditions.ledger import Ledger
from bpfkit.host.conditions.links import BANDWIDTH, SocketLimit, addresses_of
from bpfkit.host.conditions.pace_proof import Stretch
from bpfkit.host.jobs.folders import RunFolder
from bpfkit.host.tools import Command

if TYPE_CHECKING:
    from bpfkit.host.conditions.links import PeerSetting
    from bpfkit.host.evidence import Evidence
    from bpfkit.protocol.conditions import Ask, Entry, Observation, Paced, Scope
    from bpfkit.protocol.hosts import HostSettings, Nothing
    from bpfkit.protocol.jobs import HostCheck, PacingSpec
    from bpfkit.protocol.samples import Reading

    class PaceSetting(PeerSetting):
        pacer: PacingSpec


_ANSWERS_WITHIN_S = 2


class Pace(SocketLimit["PaceSetting", Optional["Paced"], "Nothing"]):
    order = 13
    needs_root = False
    enforced_with = (
        "pacing of the job's own TCP sockets (SO_MAX_PACING_RATE), which shared one budget on each host"
    )
    overshoot = float("inf")  # `Stretch` judges the rate, from the pacer's own account

    def settings(self, ask: Ask, host: HostSettings, scope: Scope) -> dict[str, PaceSetting]:
        for entry in Ledger().in_force():
            if kind_named(entry["kind"]).quantity == BANDWIDTH:
                raise Problem(
                    f"{entry['owner']}'s {entry['kind']} limit is in force, and pacing would add a second",
                    "see `bpfkit status`, and wait for it or remove it with `bpfkit reset`",
                )
        setting = self.checked_rate(ask, host, {**scope, "force": True})  # it slows nobody else
        own = topology.own_probe(host, scope["peers"])
        outgoing, incoming = {}, {}
        peers = cast("Sequence[HostCheck]", scope["peers"])
        # More ranks wait behind each other's merged packets in a link's queue, so theirs stay merged.
        is_one_pair = sum(peer["nproc"] for peer in peers) == 2
        for peer in peers:
            addresses = addresses_of(peer, own)
            if rate := _rate_towards(ask, peer["name"]):
                outgoing.update(dict.fromkeys(addresses, rate))
            for theirs in peer.get("asked", []):
                if theirs["kind"] == self.name and (rate := _rate_towards(theirs, own["name"])):
                    incoming.update(dict.fromkeys(addresses, rate))
        pacer: PacingSpec = {
            "name": f"bpfkit-pacer-{own['change']}",
            "rates_bps": outgoing,
            "incoming_bps": incoming if is_one_pair else {},
            "spared_ports": setting["spared_ports"],
            "last_counts": f"{RunFolder(host, scope['run']).control}/paced.json",
        }
        return {setting["interface"]: {**setting, "pacer": pacer}}

    def read(self, resource: str, setting: PaceSetting) -> Paced | None:
        """Ask the pacer, or read what it left. None if it has yet to start, or was killed."""
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as pacer:
                pacer.settimeout(_ANSWERS_WITHIN_S)
                pacer.connect("\0" + setting["pacer"]["name"])
                pacer.send(b"count")
                return cast("Paced", json.loads(pacer.recv(4096)))
        except (OSError, ValueError):
            return cast("Paced | None", read_json(setting["pacer"]["last_counts"]))

    def way_back(self, resource: str, state: Paced | None) -> Nothing:
        return {}

    def plan(self, resource: str, state: Paced | None, setting: PaceSetting) -> list[Command]:
        return []

    def plan_undo(
        self, resource: str, state: Paced | None, setting: PaceSetting, original: Nothing
    ) -> list[Command]:
        return []

    def mismatch(self, state: Paced | None, setting: PaceSetting) -> str | None:
        return None  # the pacer sets a socket again whenever its limit reads otherwise

    def observe(self, state: Paced | None, setting: PaceSetting) -> Observation:
        if state is None:
            return {"verified": False, "paced": None}
        return {"verified": True, "read_back": setting["value"], "bytes": state["bytes"], "paced": state}

    def covers(self, setting: PaceSetting, address: str) -> bool:
        return address in setting["peers"]

    def prove(self, readings: list[Reading], evidence: Evidence) -> Proof:
        if not readings[-1].get("paced") and evidence.samples[-1].get("last"):
            return Proof(None, ["the pace limit is unproven: its pacer did not last to the job's end"])
        proof = super().prove([{**readings[0], "bytes": 0}, *readings[1:]], evidence)  # it began later
        stretch = Stretch.around_the_steps(evidence)
        if stretch is None or self.wrong_path(proof.bytes or 0, evidence):
            return proof
        if objections := list(stretch.objections()):
            return Proof(proof.measured, objections, proof.bytes)
        return proof._replace(doubts=list(stretch.doubts()))

    def split_traffic(self, counted: int, evidence: Evidence) -> tuple[int, int]:
        return counted, 0  # `Stretch` accounts for each byte

    def caveat(self, proven: object) -> str:
        return "Pacing builds no queue that the connections share, as a link does."


def pacing_of(entries: Iterable[Entry]) -> PacingSpec | None:
    """Find what the launcher must know, among a job's conditions."""
    settings = (cast("PaceSetting", entry["setting"]) for entry in entries)
    return next((setting["pacer"] for setting in settings if "pacer" in setting), None)


def _rate_towards(ask: Ask, host: str) -> float | None:
    return ask["towards"].get(host) if "towards" in ask else ask["value"]
