"""A lab as one user sees it: by the command line, or in this process where Ansible is not the point."""

import json
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import msgspec

from bpfkit.config.inventory import load_inventory
from bpfkit.config.project import load_project
from bpfkit.remote.cluster import Cluster
from bpfkit.runs.conditions import describe_conditions, reset_conditions, set_conditions
from bpfkit.runs.lifecycle import attend
from bpfkit.runs.start import Start, StartOptions
from tests.harness.commands import bpfkit, eventually

STANDINS = Path(__file__).parents[1] / "standins"
PLAYBOOKS = Path(__file__).parents[2] / "playbooks"
MBIT, GBIT = 10**6, 10**9

# Sends argv[1] datagrams a step to each other host, until it finds /tmp/finish.
TALKER = """
import json, os, socket, sys, time
import bpfkit
nccl = {name: value for name, value in os.environ.items() if name.startswith("NCCL_")}
json.dump(nccl, open(os.environ["BPFKIT_OUT"] + "/nccl.json", "w"))
print(*sys.argv[2:], flush=True)
hosts = [entry.rpartition(":")[0] for entry in os.environ["HOST_LIST"].split(",")]
del hosts[int(os.environ["DMLC_WORKER_ID"])]
out = socket.socket(type=socket.SOCK_DGRAM)
for step in bpfkit.steps(range(100_000)):
    for host in hosts * int(sys.argv[1]):
        out.sendto(bytes(1400), (host, 9))
    time.sleep(0.02)
    if step > 5 and os.path.exists("/tmp/finish"):
        break
"""


class DirectCluster(Cluster):
    """The same operations over the same SSH, without the second that each playbook takes."""

    def change(self, playbook, ops, requests, variables=None):
        return self._change_directly(ops, requests)

    def subset(self, names):
        part = super().subset(names)
        part.__class__ = DirectCluster
        return part


class Site:
    def __init__(self, lab, folder, inventory=None):
        self.lab, self.folder, self.inventory = lab, folder, inventory or lab.inventory
        self.names = [host.name for host in lab.hosts]
        self.config = folder / "bpfkit.yml"
        self.config.write_text("name: test\n")
        self._inventory = load_inventory(load_project(self.config), [str(self.inventory)])
        self.cluster = DirectCluster(self._inventory)

    def with_grace(self, seconds, kind=DirectCluster):
        hosts = tuple(msgspec.structs.replace(host, grace_s=seconds) for host in self._inventory.hosts)
        return kind(msgspec.structs.replace(self._inventory, hosts=hosts))

    def cli(self, *words, **options):
        return bpfkit(*words, cwd=self.folder, env={"BPFKIT_INVENTORY": self.inventory}, **options)

    def play(self, name, *flags, check=True, **variables):
        tool, playbook = Path(sys.executable).with_name("ansible-playbook"), PLAYBOOKS / f"{name}.yml"
        argv = [tool, "-i", self.inventory, playbook, "-e", json.dumps(variables), *flags]
        done = subprocess.run(argv, input="", capture_output=True, text=True, timeout=300)
        assert (done.returncode == 0) == check, done.stdout + done.stderr
        return done.stdout

    def set(self, kind, value, ask=(), *, cluster=None, dry_run=False, **request):
        request = {"conditions": [{"kind": kind, "value": value, **dict(ask)}], **request}
        family = kind.partition("_")[0]
        return set_conditions(cluster or self.cluster, family, lambda host: request, dry_run=dry_run)

    def reset(self, family=None, dry_run=False, **request):
        return reset_conditions(self.cluster, family, request, dry_run=dry_run).all()

    def info(self, family, host="node1"):
        return describe_conditions(self.cluster, family, {}).all()[host]

    def rates(self, family="tc"):
        return [host["rate_bps"] for host in describe_conditions(self.cluster, family, {}).all().values()]

    def start(self, datagrams=50, says="", force=False, **settings):
        self.everywhere("rm -f /tmp/finish")
        command = ["python", "-c", TALKER, str(datagrams), says]
        project = load_project(self.config, {"command": command, **settings})
        return Start(self.cluster, project, StartOptions(force=force)).go()

    def samples(self, run, host="node1"):
        out = next(place["out"] for place in run.record["hosts"] if place["name"] == host)
        lines = self.lab.path(host, f"{out}/samples.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines if line.endswith("}")]

    def await_samples(self, run, count=2):
        """Until node1 has taken this many more."""
        enough = len(self.samples(run)) + count
        eventually(lambda: len(self.samples(run)) >= enough)

    def finish(self, run):
        """Ends the job, and returns its run.json."""
        self.everywhere("touch /tmp/finish")
        attend(self.cluster, run)
        return json.loads((run.path / "run.json").read_text())

    def everywhere(self, shell_text):
        return [self.lab.run(name, shell_text).stdout for name in self.names]

    def network_state(self):
        queues = "tc qdisc show; tc class show dev eth0; tc filter show dev eth0"
        return self.everywhere(f"{queues}; ip -o link; iptables -S; ip6tables -S")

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
    """The files of one port and its RDMA adapter, for `Site.hardware`."""
    return {
        f"net/{port}/speed": mbit,
        f"net/{port}/device/infiniband/{adapter}/node_type": "1: CA",
        f"infiniband/{adapter}/ports/1/counters/port_xmit_data": 0,
    }
