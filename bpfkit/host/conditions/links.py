"""What the kinds that limit the links between hosts share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, cast

from bpfkit.common.format import format_rate
from bpfkit.common.parse import HIGHEST_BPS, LOWEST_BPS, OUTAGE_BPS
from bpfkit.common.units import BitsPerSecond
from bpfkit.errors import BadInput, Problem
from bpfkit.host import network, topology
from bpfkit.host.conditions.kinds import Kind, OriginalT, Proof, SettingT, StateT, kinds_of
from bpfkit.host.conditions.quantity import Quantity
from bpfkit.host.jobs import assignment
from bpfkit.host.users import caller_uid, is_a_person, user_name

if TYPE_CHECKING:
    from typing import NotRequired

    from bpfkit.host.evidence import Evidence
    from bpfkit.protocol.conditions import Ask, Details, Held, Scope, Setting
    from bpfkit.protocol.hosts import HostSettings, Probe
    from bpfkit.protocol.jobs import HostCheck
    from bpfkit.protocol.samples import Reading

    class PeerSetting(Setting):
        peers: list[str]  # the addresses of the other hosts that it covers
        by_peer: NotRequired[dict[str, float]]  # the value for each of those, if they are not all alike
        own_site: NotRequired[list[str]]  # the addresses that are left free on purpose
        spared_ports: list[int]
        spares_slurm: NotRequired[bool]


BANDWIDTH = Quantity(
    key="bandwidth",
    field="bandwidth_bps",
    title="bandwidth",
    unit=BitsPerSecond(),
    metavar="RATE",
    help="Per host; bare is Gbit/s. One slow link: 10,node2=1.",
    axis_help="rates per host (bare is Gbit/s), or unlimited.",
    example="10",
    unset="unlimited",
    per_host=True,
    is_of_links=True,
    is_predictable=True,
)
NFS_PORT = 2049
LITTLE_BYTES = 1 << 20
NEXT_TO_NOTHING_BYTES = 64 << 10  # a rendezvous alone takes some kilobytes

_SHORTEST_STRETCH_S = 0.5
_NFS_OVERHEAD = 0.1  # headers, requests and acknowledgements


def limiters() -> list[str]:
    """Name the kinds that can enforce a bandwidth."""
    return [kind.name for kind in kinds_of(BANDWIDTH)]


def towards_peers(
    ask: Ask, host: HostSettings, scope: Scope, *, sparing_chosen_ports: bool = True
) -> PeerSetting:
    """Make a setting for the traffic between this host and the others. It spares SSH, NFS and the channel."""
    peers = scope["peers"]
    if len(peers) < 2:
        raise BadInput("a network limit needs two hosts or more", "list them with -i or -H")
    chosen = topology.Topology(peers)
    own = chosen.link(topology.own_probe(host, peers))
    towards = ask.get("towards", {peer["name"]: ask["value"] for peer in peers})
    names = {
        address: peer["name"]
        for peer in peers
        for address in chosen.link(peer).addresses
        if address not in own.addresses
    }
    by_peer = {address: towards[name] for address, name in sorted(names.items()) if name in towards}
    if not by_peer:
        raise BadInput("the hosts are all the same machine, so there is no traffic between them to limit")
    spared = {22, NFS_PORT, *(peer["ssh_port"] or 22 for peer in peers)}
    if peers[0]["job"]:
        checks = cast("Sequence[HostCheck]", peers)
        spared.update(
            assignment.channel_ports(checks), checks[0]["spared_ports"] if sparing_chosen_ports else ()
        )
    setting: PeerSetting = {
        "value": ask["value"],
        "interface": own.interface,
        "peers": list(by_peer),
        "spared_ports": sorted(spared),
    }
    if len(set(by_peer.values())) > 1:
        setting["by_peer"] = by_peer
    if free := sorted(names.keys() - by_peer.keys()):
        setting["own_site"] = free
    if "by_site" in ask:
        setting["by_site"] = ask["by_site"]
    if not scope.get("force"):
        refuse_if_others_use_it(setting, names, all_traffic=bool(ask.get("all_traffic")))
    return setting


def addresses_of(peer: Probe, own: Probe) -> list[str]:
    """List all, since a job may reach a host by its name, on another network. Docker's is on every host."""
    theirs, ours = ({one for listed in host["addresses"].values() for one in listed} for host in (peer, own))
    return sorted(theirs - ours)


def refuse_if_others_use_it(
    setting: PeerSetting, names: Mapping[str, str], *, all_traffic: bool = False, harm: str = "slow"
) -> None:
    """A condition holds for everybody on its path. A job on RDMA shows too, by the sockets that set it up."""
    for peer, ports, uid in network.tcp_connections():
        is_covered = (all_traffic or peer in setting["peers"]) and not set(ports) & set(
            setting["spared_ports"]
        )
        if is_covered and uid != caller_uid() and is_a_person(uid):
            raise Problem(
                f"{user_name(uid)} has a connection with {names.get(peer, peer)} (port {min(ports)}), "
                f"which this would {harm} too",
                "wait, choose other hosts, or pass --force",
            )


def is_left_free(setting: Setting, address: str) -> bool:
    """Tell whether a setting of any kind spares an address on purpose, which is no gap."""
    return address in cast("PeerSetting", setting).get("own_site", ())


def value_towards(setting: Setting, address: str) -> float:
    return cast("PeerSetting", setting).get("by_peer", {}).get(address, setting["value"])


def distinct_values(setting: Setting | Reading) -> list[float]:
    """List a setting's values, from the lowest. There are several only if pairs of sites have their own."""
    return sorted(set(setting.get("by_site", {}).values())) or [setting["value"]]


def link_details(held: list[Held], host: HostSettings, scope: Scope) -> Details:
    interface = held[0]["interface"] if held else topology.own_link(host, scope["peers"]).interface
    return {"interface": interface, "link_bps": network.link_speed_bps(interface)}


class LinkCondition(Kind[SettingT, StateT, OriginalT]):
    """A condition that the traffic between hosts passes through."""

    scope = "link"
    direction: Literal["outgoing", "incoming"] = "outgoing"
    most_elsewhere: float  # how much may go another way, for each byte through it

    def bypass(self, through: int, elsewhere: int) -> str | None:
        if elsewhere > max(8 * LITTLE_BYTES, self.most_elsewhere * through):
            return f"{elsewhere / 1e6:.0f} MB went another way"
        return None


class BandwidthLimit(LinkCondition[SettingT, StateT, OriginalT]):
    """A limit on a host's rate. It is proven by showing that the job's traffic went through it."""

    quantity = BANDWIDTH
    unit = BANDWIDTH.unit

    enforced_with: str  # for a paper's methods
    overshoot = 1.15  # how far above the limit a measured rate may lie

    def checked_rate(self, ask: Ask, host: HostSettings, scope: Scope) -> PeerSetting:
        setting = towards_peers({**ask, "value": round(ask["value"])}, host, scope)
        speed = network.link_speed_bps(setting["interface"])
        least = OUTAGE_BPS if scope.get("later") else LOWEST_BPS
        for rate in map(round, distinct_values(setting)):
            if not least <= rate <= HIGHEST_BPS:
                bounds = f"{format_rate(LOWEST_BPS)} to {format_rate(HIGHEST_BPS)}"
                raise BadInput(f"{format_rate(rate)} is outside {bounds}")
            if speed and rate > speed:
                link = f"{setting['interface']} runs at {format_rate(speed)}"
                raise BadInput(
                    f"{link}, so {format_rate(rate)} would limit nothing", _way_out(rate, host, scope)
                )
        return setting

    def prove(self, readings: list[Reading], evidence: Evidence) -> Proof:
        counted, peak_bps = traffic_through(readings)
        through, elsewhere = self.split_traffic(counted, evidence)
        bypass = self.wrong_path(counted, evidence) or self.bypass(through, elsewhere)
        rates = distinct_values(readings[0])
        if not bypass and peak_bps and peak_bps > sum(rates) * self.overshoot:
            bypass = f"it reached {format_rate(peak_bps)}"
        if len(rates) > 1:
            peak_bps = None  # it is the sum over all of them, and so a share of none
        if bypass:
            return Proof(peak_bps, [f"the job's traffic bypassed the {self.name} limit: {bypass}"], counted)
        if evidence.steps < 2 or through >= NEXT_TO_NOTHING_BYTES or readings[0].get("own_site"):
            return Proof(peak_bps, bytes=counted)
        idle = (
            f"the {self.name} limit never mattered: almost no bytes went through it in {evidence.steps} steps"
        )
        if evidence.spans_hosts:
            return Proof(peak_bps, bytes=counted, warnings=[f"{idle}, as the job sends very little"])
        return Proof(
            peak_bps, [f"{idle}. The job sends very little, or its ranks do not talk to each other"], counted
        )

    @abstractmethod
    def wrong_path(self, counted: int, evidence: Evidence) -> str | None:
        """Say so if the job took a data path that this limit never sees."""

    @abstractmethod
    def split_traffic(self, counted: int, evidence: Evidence) -> tuple[int, int]:
        """Find the bytes that went through the limit, and those that went round it."""

    def describe_measured(self, asked: float, measured: float) -> str:
        return f"the job's traffic peaked at {measured / asked:.0%} of it"

    def methods(self, to_value: str) -> str:
        return f"Each host's {self.direction} traffic was limited{to_value} with {self.enforced_with}."


class SocketCondition(LinkCondition[SettingT, StateT, OriginalT]):
    """A condition in the kernel's network stack, which RDMA goes round."""

    data_path = "socket"
    most_elsewhere = 10  # sockets also carry logs, data and checkpoints

    @property
    def _counter(self) -> Literal["sent_bytes", "received_bytes"]:
        return "sent_bytes" if self.direction == "outgoing" else "received_bytes"

    def refuse_under_rdma(self, host: HostSettings, scope: Scope) -> None:
        """Refuse a limit that would only look like one, because a running job sends over RDMA."""
        is_for_a_new_job = topology.own_probe(host, scope["peers"])["job"]
        if is_for_a_new_job or scope.get("force") or not network.rdma_adapters():
            return
        from bpfkit.host.jobs.data_path import runs_on_rdma

        if runs := runs_on_rdma(host):
            raise BadInput(
                f"run {runs[0]} sends over RDMA, which bypasses this limit",
                "use `bpfkit mlnx add`, or start the job after the limit is set",
            )

    def wrong_path(self, counted: int, evidence: Evidence) -> str | None:
        mostly_rdma = sum(evidence.rdma_bytes.values()) > max(counted, LITTLE_BYTES)
        if evidence.data_path == "rdma" or (evidence.data_path is None and mostly_rdma):
            return "it used RDMA"
        return "it used NVLink between the hosts" if evidence.data_path == "nvlink" else None

    def prove_changing(self, parts: list[list[Reading]], evidence: Evidence) -> Proof:
        counted = sum(traffic_through(part)[0] for part in parts)
        # What the job sent while it was lifted is in no count of its own.
        through, elsewhere = self.split_traffic(evidence.growth("data_interface")[self._counter], evidence)
        if bypass := self.wrong_path(through, evidence) or self.bypass(through, elsewhere):
            return Proof(None, [f"the job's traffic bypassed {self.title(None)}: {bypass}"], counted)
        objections = (objection for part in parts for objection in self.objections_to(part, evidence))
        return Proof(None, list(objections)[:1], counted)

    def objections_to(self, part: list[Reading], evidence: Evidence) -> Sequence[str]:
        """Judge the readings under one value of a condition that changed."""
        return ()

    def split_traffic(self, counted: int, evidence: Evidence) -> tuple[int, int]:
        """What is known not to be the job's own exchange does not count as having gone round."""
        first, last = evidence.samples[0], evidence.samples[-1]
        counter, nfs = self._counter, evidence.growth("nfs")
        explained = nfs[counter] + _NFS_OVERHEAD * (nfs["sent_bytes"] + nfs["received_bytes"])
        if (counted >= LITTLE_BYTES and not evidence.spares_ports) or evidence.has_own_site:
            # Once the job is seen to use the limit, the rest on that interface is SSH, NFS and third parties.
            # A host with others in its site may send all it has to those. Spared ports may hide the job's.
            explained = max(explained, evidence.growth("data_interface")[counter] - counted)
        return counted, int(last[counter] - first[counter] - counted - explained)


class SocketLimit(SocketCondition[SettingT, StateT, OriginalT], BandwidthLimit[SettingT, StateT, OriginalT]):
    """A limit on the rate of sockets."""


def _way_out(rate: int, host: HostSettings, scope: Scope) -> str:
    speeds = topology.own_probe(host, scope["peers"])["speeds"]
    fast_enough = [name for name, speed in speeds.items() if speed >= rate]
    if not fast_enough:
        return "ask for a lower rate, or name a faster network with --interface"
    name = fast_enough[0]
    return f"ask for a lower rate, or use `--interface {name}`, which runs at {format_rate(speeds[name])}"


def traffic_through(readings: list[Reading]) -> tuple[int, int | None]:
    """Find the bytes through a limit, and its busiest stretch's rate: a job does not send all the time."""
    counts = {
        seen["observed"]: (seen.get("observed_from") or seen["observed"], seen["bytes"])
        for seen in readings
        if seen["observed"] is not None and seen["bytes"] is not None
    }
    times = sorted(counts)
    total, rates = 0, []
    for earlier, later in zip(times, times[1:]):
        # A reading takes time, much of it on a busy host. The widest span cannot overstate a rate.
        began, bytes_before = counts[earlier]
        sent = max(counts[later][1] - bytes_before, 0)
        total += sent
        if later - began >= _SHORTEST_STRETCH_S:
            rates.append(round(8 * sent / (later - began)))
    return total, max(rates, default=None)
