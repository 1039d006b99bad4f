import json

import pytest

from tests.harness import STANDINS, eventually
from tests.harness.hosts import Hosts
from tests.harness.slurm import Login

TRAINING = """
    import time
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(500, 500))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(100_000):
        model(torch.ones(8, 500)).sum().backward()
        optimizer.step()
        time.sleep(0.05)
        print("step", step)
"""


class User(Login):
    """A user on the login host, in a project folder that has train.py."""

    def __init__(self, lab, folder):
        super().__init__(lab, folder)
        self.hosts = Hosts(lab)
        self.write("train.py", TRAINING)

    def json(self, shell_text, **options):
        return json.loads(self.run(shell_text, **options).stdout)

    def allocate(self, options="--nodes 2"):
        """Get an allocation. Returns its number, and the words that put a command inside it."""
        job = int(self.run(f"salloc --no-shell {options}").stderr.split("allocation ")[-1].split()[0])
        return job, f"SLURM_JOB_ID={job}"

    def records(self, pattern="*"):
        return [json.loads(file.read_text()) for file in sorted(self.folder.glob(f"runs/{pattern}/run.json"))]

    def wait_until_it_trains(self):
        def steps():
            return [host["step"] or 0 for host in self.json("bpfkit status --json")["hosts"]]

        eventually(lambda: min(steps(), default=0) > 5)

    def leftovers(self):
        """The processes of ours or of the job, on all hosts."""
        return [
            found for name in self.hosts.names if (found := self.hosts.processes("bpfki[t]|trai[n].py", name))
        ]


def user_on(lab, request):
    user = User(lab, request.node.name.replace("[", "-").strip("]"))
    yield user
    user.run("scancel --me")
    eventually(lambda: not user.run("squeue --noheader").stdout)


@pytest.fixture(scope="package")
def university(make_lab):
    """No sudo, no Docker and no SSH to the compute hosts."""
    runtimes = {"docker": False, "apptainer": True, "podman": True}
    lab = make_lab(4, slurm=True, user="researcher", sudo="none", gpus=4, bin=str(STANDINS), **runtimes)
    yield lab
    lab.down()


@pytest.fixture(scope="package")
def own_cluster(make_lab):
    """A group's own, with sudo and Docker."""
    lab = make_lab(3, slurm=True, user="researcher", sudo="free")
    yield lab
    lab.down()


@pytest.fixture
def student(university, request):
    yield from user_on(university, request)


@pytest.fixture
def owner(own_cluster, request):
    yield from user_on(own_cluster, request)
