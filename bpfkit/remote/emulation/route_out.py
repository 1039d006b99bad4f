"""An emulated host's way to the network beyond this machine, through a program that needs no root."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping

from bpfkit.common.files import read_if_there
from bpfkit.errors import Problem
from bpfkit.host.tools import which

INTERFACE = "out0"
_SUBNET = "203.0.113"  # reserved for documentation
GATEWAY = f"{_SUBNET}.2"  # which also leads to this machine's loopback
NAME_SERVER = f"{_SUBNET}.3"
_TUN = "/dev/net/tun"
_STARTS_WITHIN_S = 10


def _pasta(pid: int) -> list[str]:
    no_ports = [f"--{kind}=none" for kind in ("tcp-ports", "udp-ports", "tcp-ns", "udp-ns")]
    return [
        *("--foreground", "--quiet", "--ipv4-only", "--config-net", f"--ns-ifname={INTERFACE}", *no_ports),
        *(f"--address={_SUBNET}.100", "--netmask=24", f"--gateway={GATEWAY}", f"--dns-forward={NAME_SERVER}"),
        *("--runas=0", str(pid)),
    ]


def _slirp4netns(pid: int) -> list[str]:
    return ["--configure", "--mtu=65520", f"--cidr={_SUBNET}.0/24", str(pid), INTERFACE]


_PROGRAMS: Mapping[str, Callable[[int], list[str]]] = {"pasta": _pasta, "slirp4netns": _slirp4netns}


def connect(pid: int) -> "subprocess.Popen[bytes]":
    """Give a process's network namespace a default route, with the first program that works."""
    installed = {name: path for name in _PROGRAMS if (path := which(name))}
    if not installed:
        raise Problem(f"neither {' nor '.join(_PROGRAMS)} is installed")
    if not os.access(_TUN, os.W_OK):
        raise Problem(f"{next(iter(installed))} needs {_TUN}, which you may not open")
    failures = []
    for name, path in installed.items():
        try:
            return _start([path, *_PROGRAMS[name](pid)], pid)
        except Problem as problem:
            failures.append(f"{name} failed ({problem})")
    raise Problem(" and ".join(failures))


def _start(command: list[str], pid: int) -> "subprocess.Popen[bytes]":
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        router = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        deadline = time.monotonic() + _STARTS_WITHIN_S
        while f"{INTERFACE}\t00000000" not in read_if_there(f"/proc/{pid}/net/route"):
            if router.poll() is not None or time.monotonic() > deadline:
                router.kill()
                router.wait()
                log.seek(0)
                raise Problem("; ".join(log.read().splitlines()[-3:]) or "it said nothing")
            time.sleep(0.005)
    return router
