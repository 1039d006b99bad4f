"""A toy condition: the MTU of the data interface. As `bpfkit/host/conditions/kinds/mtu.py` it is complete."""

from __future__ import annotations

from typing import ClassVar

from bpfkit.common.files import read_if_there
from bpfkit.common.units import Whole
from bpfkit.host import topology
from bpfkit.host.conditions.kinds import Kind, Proof
from bpfkit.host.conditions.quantity import Quantity
from bpfkit.host.tools import Command


class Mtu(Kind):
    scope = "link"
    tools: ClassVar = {"ip": "iproute2"}
    unit = Whole("octets", least=1280, most=9000)
    quantity = Quantity(
        key="mtu",
        field="mtu_octets",
        title="MTU",
        unit=unit,
        metavar="N",
        help="The largest packet between the hosts.",
        axis_help="packet sizes, or default.",
        example="1400",
        is_of_links=True,
    )

    def settings(self, ask, host, scope):
        interface = topology.own_link(host, scope["peers"]).interface
        return {interface: {"interface": interface, "value": int(ask["value"])}}

    def read(self, resource, setting):
        return int(read_if_there(f"/sys/class/net/{resource}/mtu"))

    def way_back(self, resource, state):
        return {"value": state}

    def plan(self, resource, state, setting):
        if state == setting["value"]:
            return []
        return [Command(["ip", "link", "set", "dev", resource, "mtu", str(setting["value"])])]

    def plan_undo(self, resource, state, setting, original):
        return self.plan(resource, state, original)

    def mismatch(self, state, setting):
        return None if state == setting["value"] else f"it reads {state}"

    def observe(self, state, setting):
        return {"read_back": state, "verified": True}

    def prove(self, readings, evidence):
        sent = evidence.growth("data_interface")["sent_bytes"]
        if sent < 100 * readings[0]["value"]:
            return Proof(None, ["the job sent too little for its MTU to matter"])
        return Proof(max(seen["read_back"] for seen in readings))
