"""All that the harness uses of bpfkit's internals. When they change, only this file has to follow."""

import json
import re

import msgspec

from bpfkit.config.inventory import load_inventory
from bpfkit.config.job import Job, Wish
from bpfkit.config.project import load_project
from bpfkit.errors import BpfkitError
from bpfkit.remote.cluster import Cluster
from bpfkit.remote.openssh import tell_master
from bpfkit.runs.conditions import Manner, describe_conditions, reset_conditions, set_conditions
from bpfkit.runs.lifecycle import follow_and_collect
from bpfkit.runs.start import Start, StartOptions
from bpfkit.sched.queue.client import Client
from tests.harness import sharing
from tests.harness.commands import eventually
from tests.harness.wire import Wire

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


class Direct:
    """Sets conditions and runs TALKER from this process. `with direct.cluster` closes its sessions."""

    def __init__(self, project):
        self.hosts = project.hosts
        self.config = project.write("bpfkit.yml", "name: test\n")
        self._inventory = load_inventory(load_project(self.config), [str(project.inventory)])
        self.cluster = Cluster(self._inventory, driver="direct")

    def ssh_master(self, host):
        """The id of the process that holds the connection to a host."""
        said = tell_master(self.cluster.one_host(host).hosts[0], "check").stderr
        return int(re.search(r"pid=(\d+)", said)[1])

    def with_grace(self, seconds, driver="direct"):
        hosts = tuple(msgspec.structs.replace(host, grace_s=seconds) for host in self._inventory.hosts)
        return Cluster(msgspec.structs.replace(self._inventory, hosts=hosts), driver=driver)

    def set(self, kind, value, details=None, *, cluster=None, gpus=None, env=None, **manner):
        job = Job(gpus=gpus and tuple(gpus), env=env or {})
        return set_conditions(cluster or self.cluster, {kind: Wish(value)}, job, Manner(**manner), details)

    def add(self, **values):
        """Set several kinds in one change."""
        wishes = {kind: Wish(value) for kind, value in values.items()}
        return set_conditions(self.cluster, wishes, Job(), Manner())

    def wire(self, near="node1", far="node2", address="address"):
        lab = self.hosts.lab
        return Wire(
            *((f"/proc/{lab._inside(n).pid}/ns/net", getattr(lab.host(n), address)) for n in (near, far))
        )

    def reset(self, family=None, gpus=None, only_these_gpus=False, **manner):
        job = Job(gpus=gpus and tuple(gpus))
        done = reset_conditions(
            self.cluster, family, job, Manner(**manner), only_the_jobs_gpus=only_these_gpus
        )
        return done.all()

    def info(self, family, host="node1"):
        return describe_conditions(self.cluster, family, Job()).all()[host]

    def rates(self, family="tc"):
        return [host["rate_bps"] for host in describe_conditions(self.cluster, family, Job()).all().values()]

    def start(self, datagrams=50, says="", force=False, **settings):
        self.hosts.everywhere("rm -f /tmp/finish")
        command = ["python", "-c", TALKER, str(datagrams), says]
        project = load_project(self.config, sharing.in_settings({"command": command, **settings}))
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
        follow_and_collect(self.cluster, run)
        return json.loads((run.path / "run.json").read_text())


class QueueClient(Client):
    """Asks a queue's server directly, which is quick enough to poll with."""

    def answers(self):
        try:
            self.ask("ls")
        except (BpfkitError, ConnectionError):
            return False
        return True
