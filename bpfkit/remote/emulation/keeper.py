"""The program that makes emulated hosts, and ends all that runs on them when its parent has ended.

It has a session of its own, so it survives whatever kills the command. A namespace for process ids would end
the processes too, but in one, nvidia-smi could not tell whose processes are on a GPU.
"""

import json
import os
import shlex
import signal
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from subprocess import Popen
from typing import Any, TypedDict

from bpfkit.common import boot
from bpfkit.common.files import read_if_there
from bpfkit.errors import Problem
from bpfkit.host.channel import MARK
from bpfkit.remote.emulation import namespaces, route_out, wiring
from bpfkit.remote.emulation.namespaces import Members, Namespaces

INTERFACE = "eth0"
_SUBNET = "198.51.100"  # reserved for documentation
_CLEARS_UP_WITHIN_S = 1
_POLL_S = 0.1


class MadeHost(TypedDict):
    address: str
    pid: int  # of the process that holds its namespaces


class Made(TypedDict):
    """What the keeper prints, as JSON, once the hosts are ready."""

    hosts: dict[str, MadeHost]
    users_pid: int | None  # holds the namespace that jobs run in; root needs none
    why_no_route: str | None


class Keeper:
    def __init__(self) -> None:
        self.hub = namespaces.create_hub()
        self.members = Members(self.hub.pid)
        self.children: list[Popen[Any]] = [self.hub.holder]

    def make_hosts(self, names: Sequence[str]) -> Made:
        addresses = {name: f"{_SUBNET}.{number}" for number, name in enumerate(names, 1)}
        # Torch asks for the name of each peer's address in its IPv6 form, and warns if there is none.
        known_names = "".join(f"{at} {name}\n::ffff:{at} {name}-ip6\n" for name, at in addresses.items())
        made = Made(hosts={}, users_pid=None, why_no_route=None)
        wiring.add_bridges(self.hub, [wiring.SWITCH])

        def make(name: str) -> None:
            host = self._held(namespaces.create_host(self.hub, _setup_script(name, known_names)))
            wiring.plug_in(self.hub, host, [wiring.Cable(name, INTERFACE, addresses[name])])
            made["hosts"][name] = {"address": addresses[name], "pid": host.pid}
            try:
                self.children.append(route_out.connect(host.pid))
            except Problem as problem:
                made["why_no_route"] = str(problem)

        with ThreadPoolExecutor() as pool:
            list(pool.map(make, names))
        if os.getuid():
            made["users_pid"] = self._held(namespaces.create_users_own(self.hub)).pid
        return made

    def close(self) -> None:
        """Kill the jobs first, so that their monitors write their end down and take secrets out of files."""
        deadline = time.monotonic() + _CLEARS_UP_WITHIN_S
        while pids := list(self.members):
            for pid in pids:
                if time.monotonic() > deadline or MARK.decode() not in read_if_there(f"/proc/{pid}/cmdline"):
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
            time.sleep(0.005)
        for child in self.children:
            child.kill()
            child.wait()

    def _held(self, made: Namespaces) -> Namespaces:
        self.children.append(made.holder)
        return made


def main(parent: int, names: Sequence[str]) -> None:
    told_to_end = threading.Event()
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: told_to_end.set())
    with closing(Keeper()) as keeper:
        print(json.dumps(keeper.make_hosts(names)), flush=True)
        while os.getppid() == parent and not told_to_end.wait(_POLL_S):
            pass


def _setup_script(name: str, known_names: str) -> str:
    """Write what gives a host its own name, its own view of the network, and its own ledger in /run."""
    resolver = [line for line in read_if_there("/etc/resolv.conf").splitlines() if "nameserver" not in line]
    resolver.append(f"nameserver {route_out.NAME_SERVER}")
    # The new /run is put together under /tmp, which it covers only meanwhile. The folders that
    # hold users' files keep their real paths, and all else is a link.
    return f"""
        hostname {name}
        mount -n -t tmpfs -o mode=755 run /tmp
        mkdir /tmp/.machine /tmp/.sys
        mount -n --rbind /run /tmp/.machine
        mount -n --rbind /sys /tmp/.sys
        mount -n --move /tmp /run
        cd /run
        for files in user media; do
            [ ! -d .machine/$files ] || mount -n -o X-mount.mkdir --rbind .machine/$files $files
        done
        for entry in .machine/*; do [ -e "${{entry#*/}}" ] || ln -s "$entry" .; done
        rm -f bpfkit xtables.lock
        mount -n -t sysfs sysfs /sys
        mount -n --rbind .sys/fs /sys/fs
        echo {boot.boot_id()} >{boot.OF_THE_MACHINE}
        cat /proc/sys/kernel/random/uuid >.boot_id
        mount -n --bind .boot_id {boot.BOOT_ID}
        printf %s {shlex.quote(known_names)} >.hosts
        [ ! -e /etc/hosts ] || cat /etc/hosts >>.hosts
        printf '%s\\n' {shlex.join(resolver)} >.resolv.conf
        for file in hosts resolv.conf; do [ ! -e /etc/$file ] || mount -n --bind .$file /etc/$file; done"""


if __name__ == "__main__":
    try:
        main(int(sys.argv[1]), sys.argv[2:])
    except BrokenPipeError:  # the command has ended meanwhile
        os._exit(0)
    except Problem as problem:
        print(problem)
