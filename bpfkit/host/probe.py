"""The first round of every change: what the other hosts need to know about this one."""

from __future__ import annotations

import os
import sys
import time
from typing import TYPE_CHECKING

from bpfkit.host import network
from bpfkit.host.users import caller_name, caller_uid

if TYPE_CHECKING:
    from bpfkit.protocol.hosts import ClockReading, HostSettings, Nothing, Probe


def probe(host: HostSettings, request: Nothing) -> Probe:
    login = sys.argv[1].split()  # $SSH_CONNECTION, which sudo would have dropped from the environment
    if len(login) == 1:  # Slurm names only the caller's address
        login = [login[0], "", _own_address_towards(login[0]), "22"]
    found = network.addresses_and_routes()
    speeds = {interface: network.link_speed_bps(interface) for interface in found["addresses"]}
    return {
        **found,
        "speeds": {interface: speed for interface, speed in speeds.items() if speed},
        "down": list(filter(network.is_down, found["addresses"])),
        "name": host["name"],
        "hostname": os.uname().nodename,
        "user": caller_name(),
        "uid": caller_uid(),
        "login_address": login[2].partition("%")[0] if login else None,
        "ssh_port": int(login[3]) if login else None,
        "interface": host.get("interface"),
        "loopback": "lo0" if sys.platform == "darwin" else "lo",
        "change": os.urandom(8).hex(),
        "time": time.time(),
        "clock_ahead_s": 0,
        "job": None,
    }


def read_clock(host: HostSettings, request: Nothing) -> ClockReading:
    return {"time": time.time()}


def _own_address_towards(address: str) -> str:
    import socket

    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM) as unused:
        unused.connect((address, 1))  # it only looks the route up
        return str(unused.getsockname()[0])
