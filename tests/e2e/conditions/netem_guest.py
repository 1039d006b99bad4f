"""Runs in QEMU. It sets one host's delays with the host's operations, and prints what a peer meets."""

import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager

from wire import Wire

from bpfkit.host import processes
from bpfkit.host.conditions import changes
from bpfkit.host.conditions.enforce import observe
from bpfkit.host.conditions.ledger import Ledger
from bpfkit.host.probe import probe

HOST = {"name": "here", "interface": "eth0", "grace_s": 600}
HERE, PEER, NEIGHBOUR = "198.18.0.1", "198.18.0.2", "198.18.0.3"
HERE6, PEER6 = "fd00::1", "fd00::2"


def shell(text):
    return subprocess.run(text, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout


def state():
    return shell("ip -o link | cut -d: -f2; tc qdisc show; ls /run/bpfkit/delay* 2>/dev/null; true")


@contextmanager
def clock_kept():
    """An idle guest skips to its next timer. While a tool is read from outside, that is its timeout."""
    with subprocess.Popen(["chrt", "--idle", "0", "sh", "-c", "while :; do :; done"]) as loop:
        try:
            yield
        finally:
            loop.kill()


@clock_kept()
def reset():
    changes.reset_conditions(HOST, {})


def ask(kind, value):
    return {"kind": kind, "value": value, "towards": {"peer": value}}


@clock_kept()
def add(run=(), **values):
    own = probe(HOST, {})
    others = {"peer": [PEER, PEER6], "neighbour": [NEIGHBOUR]}
    peers = [own, *({**own, "name": name, "addresses": {"eth0": found}} for name, found in others.items())]
    asks = [ask(kind, value) for kind, value in values.items()]
    request = {"conditions": asks, "peers": peers, "sent": own["time"], **dict(run)}
    changes.apply_conditions(HOST, request)
    return changes.confirm_conditions(HOST, request)["in_force"]


def begin_a_run(*cues):
    later = [
        {"cue": index, "kind": kind, "ask": ask(kind, value), "is_temporary": True}
        for index, (kind, value) in enumerate(cues)
    ]
    add({"run": "r", "later": later, "process": processes.identify(os.getpid())})
    line = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    line.connect("\0bpfkit-conditions-0-r")
    return line


@clock_kept()
def tell(line, do, cue):
    """Play the launcher's part."""
    line.send(json.dumps({"do": do, "cue": cue, "due": 0}).encode())
    return json.loads(line.recv(1024))


def wire(source, target=HERE):
    return Wire(("/run/netns/far", source), (f"/proc/{os.getpid()}/ns/net", target))


@clock_kept()
def read_again():
    entries = Ledger().in_force()
    for entry in entries:
        observe(entry)
    return {entry["kind"]: entry for entry in entries}


sys.argv[1:] = [""]  # no SSH connection
changes.watcher.start = lambda host, change: None  # its readings would take most of an emulated core
shell(
    f"""set -e; ip netns add far; ip link add eth0 up type veth peer name eth0 netns far
    ip address add {HERE}/24 dev eth0; ip address add {HERE6}/64 dev eth0 nodad
    printf '%s\\n' 'link set eth0 up' 'address add {PEER}/24 dev eth0' \\
        'address add {NEIGHBOUR}/24 dev eth0' \\
        'address add {PEER6}/64 dev eth0 nodad' | ip -n far -batch -"""
)
seen = {"before": state(), "bare_ms": min(wire(PEER).round_trips_ms(50)), "least_ms": {}}
for latency in (10, 40, 100):
    seen["in_force"] = add(latency=latency)
    seen["least_ms"][latency] = min(wire(PEER).round_trips_ms(30))
seen["ipv6_ms"] = min(wire(PEER6, HERE6).round_trips_ms())
seen["neighbour_ms"] = min(wire(NEIGHBOUR).round_trips_ms())
seen["nfs_ms"] = wire(PEER).least_over_tcp_ms(2049)
add(latency=40, jitter=20)
seen["jittered"] = read_again()["latency"]["setting"]["delayed_by"], state()
seen["jittered_ms"] = wire(PEER).round_trips_ms(60)
seen["arrivals"] = wire(PEER).arrivals(50)
reset()
add(latency=40, loss=2)
seen["loss"] = wire(PEER).loss()
seen["entries"] = read_again()
shell("tc qdisc del dev eth0 ingress")
seen["tampered"] = read_again()["latency"]["drift"]
reset()
add(tc=10**7)
seen["exchange_ms"] = min(wire(PEER).exchanges_ms(4000, 3))
reset()
with begin_a_run(("latency", 40), ("loss", 2)) as line:
    tell(line, "begin", 0)
    seen["event_ms"], seen["event_state"] = min(wire(PEER).round_trips_ms()), state()
    tell(line, "begin", 1)
    seen["event_loss"] = wire(PEER).loss()[0], tell(line, "end", 1)["seen"]["lost"]
    tell(line, "end", 0)
    seen["after_event_ms"] = min(wire(PEER).round_trips_ms())
reset()
seen["after"] = state()
print(json.dumps(seen))
