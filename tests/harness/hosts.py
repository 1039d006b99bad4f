"""A lab's hosts, looked at and changed from the inside, without bpfkit."""

import json
import shutil
from contextlib import contextmanager

from tests.harness.commands import ROOT

STANDINS = ROOT / "tests/standins"
MBIT, GBIT = 10**6, 10**9


class Hosts:
    def __init__(self, lab):
        self.lab = lab
        self.names = [host.name for host in lab.hosts]

    def containers(self, host):
        return self.lab.run(host, "docker ps --all --format '{{.Names}}'").stdout.split()

    def everywhere(self, shell_text):
        return [self.lab.run(name, shell_text).stdout for name in self.names]

    def network_state(self):
        queues = "tc qdisc show; tc class show dev eth0; tc filter show dev eth0"
        return self.everywhere(
            f"{queues}; ip -o link; iptables -S; ip6tables -S; iptables -t mangle -S; ip6tables -t mangle -S"
        )

    def ledger(self, host="node1"):
        file = self.lab.path(host, "/run/bpfkit/ledger.json")
        return json.loads(file.read_text())["entries"] if file.exists() else []

    def processes(self, pattern, host="node1"):
        """The ids of those whose command line matches, each with its standard input."""
        script = f"""cd /proc; for file in $(grep -lsaE '{pattern}' [0-9]*/cmdline); do
            echo ${{file%/*}} $(readlink ${{file%/*}}/fd/0); done"""
        return dict(line.partition(" ")[::2] for line in self.lab.run(host, script).stdout.splitlines())

    def watchers(self, host="node1"):
        return [pid for pid, stdin in self.processes("@@bpfki[t]", host).items() if stdin == "/dev/null"]

    def give(self, tool, state, hosts=None):
        """Sets a stand-in's state."""
        for name in hosts or self.names:
            draft = self.lab.path(name, "/tmp/draft.json")
            draft.write_text(json.dumps(state))
            draft.replace(draft.with_name(f"{tool}.json"))

    def state_of(self, tool, host="node1"):
        return json.loads(self.lab.path(host, f"/tmp/{tool}.json").read_text())

    def gpus(self, host="node1"):
        return self.state_of("nvidia-smi", host)["gpus"]

    @contextmanager
    def hardware(self, files):
        """Shows every host a made-up /sys/class, in its own mount namespace."""
        for name in self.names:
            for path, text in {"net/eth0/speed": "", **files}.items():
                self.write_sysfs(name, path, text)
        self.everywhere("ln -s /sys/devices/virtual/net/eth0/statistics /tmp/class/net/eth0")
        self.everywhere("mount --bind /tmp/class /sys/class")
        try:
            yield
        finally:
            self.everywhere("umount --lazy /sys/class")
            for name in self.names:
                shutil.rmtree(self.lab.path(name, "/tmp/class"))

    def write_sysfs(self, host, path, text):
        file = self.lab.path(host, f"/tmp/class/{path}")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.with_name(".draft").write_text(str(text))
        file.with_name(".draft").replace(file)


def mellanox(port, adapter, mbit=100_000):
    """The files of one port and its RDMA adapter, for `Hosts.hardware`."""
    return {
        f"net/{port}/speed": mbit,
        f"net/{port}/device/infiniband/{adapter}/node_type": "1: CA",
        f"infiniband/{adapter}/ports/1/counters/port_xmit_data": 0,
    }
