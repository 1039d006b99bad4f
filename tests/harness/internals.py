"""All that the harness uses of bpfkit's internals. When they change, only this file has to follow."""

import json

import msgspec

from bpfkit.config.inventory import load_inventory
from bpfkit.config.project import load_project
from bpfkit.errors import BpfkitError
from bpfkit.remote.cluster import Cluster
from bpfkit.runs.conditions import describe_conditions, reset_conditions, set_conditions
from bpfkit.runs.lifecycle import attend
from bpfkit.runs.start import Start, StartOptions
from bpfkit.sched.queue.client import Client
from tests.harness.commands import eventually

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


class Direct:
    """Sets conditions and runs TALKER from this process. `with direct.cluster` closes its sessions."""

    def __init__(self, project):
        self.hosts = project.hosts
        self.config = project.write("bpfkit.yml", "name: test\n")
        self._inventory = load_inventory(load_project(self.config), [str(project.inventory)])
        self.cluster = DirectCluster(self._inventory)

    def with_grace(self, seconds, kind=DirectCluster):
        hosts = tuple(msgspec.structs.replace(host, grace_s=seconds) for host in self._inventory.hosts)
        return kind(msgspec.structs.replace(self._inventory, hosts=hosts))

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
        self.hosts.everywhere("rm -f /tmp/finish")
        command = ["python", "-c", TALKER, str(datagrams), says]
        project = load_project(self.config, {"command": command, **settings})
        return Start(self.cluster, project, StartOptions(force=force)).go()

    def samples(self, run, host="node1"):
        out = next(place["out"] for place in run.record["hosts"] if place["name"] == host)
        lines = self.hosts.lab.path(host, f"{out}/samples.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines if line.endswith("}")]

    def await_samples(self, run, count=2):
        """Until node1 has taken this many more."""
        enough = len(self.samples(run)) + count
        eventually(lambda: len(self.samples(run)) >= enough)

    def finish(self, run):
        """Ends the job, and returns its run.json."""
        self.hosts.everywhere("touch /tmp/finish")
        attend(self.cluster, run)
        return json.loads((run.path / "run.json").read_text())


class QueueClient(Client):
    """Asks a queue's server directly, which is quick enough to poll with."""

    def answers(self):
        try:
            self.ask("ls")
        except (BpfkitError, ConnectionError):
            return False
        return True
