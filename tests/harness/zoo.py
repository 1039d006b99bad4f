"""Running the jobs of tests/zoo, and reading their own account of their work."""

import shutil
from dataclasses import dataclass

import pytest

from tests.harness.commands import ROOT
from tests.harness.workspace import Workspace
from tests.zoo.tally import read_tallies

ENVIRONMENTS = (ROOT / ".envs").resolve()


@dataclass(frozen=True)
class ZooJob:
    command: str
    flags: str = ""
    environment: str | None = None  # one that scripts/zoo-environments makes


JOBS = {
    "ddp_accumulation": ZooJob("python ddp_accumulation.py"),
    "fsdp2": ZooJob("python fsdp2.py"),
    "tensor_parallel": ZooJob("python tensor_parallel.py"),
    "pipeline": ZooJob("python pipeline.py"),
    "powersgd": ZooJob("python powersgd.py"),
    "diloco": ZooJob("python diloco.py"),
    "two_optimizers": ZooJob("python two_optimizers.py"),
    "hf_trainer": ZooJob("python hf_trainer.py", "-e HF_HUB_OFFLINE=1"),
    "lightning": ZooJob("python with_lightning.py --num-nodes {hosts}", environment="frameworks"),
    "deepspeed": ZooJob("deepspeed with_deepspeed.py", "-e DS_ACCELERATOR=cpu", "frameworks"),
    "jax": ZooJob("python with_jax.py"),
    "horovod": ZooJob("mpirun python with_horovod.py", "--launch mpi", "horovod"),
}


class Zoo(Workspace):
    """A project that holds the zoo's scripts. Its lab must share ENVIRONMENTS for the jobs that need one."""

    def __init__(self, folder, lab):
        super().__init__(folder, lab)
        for script in ROOT.glob("tests/zoo/*.py"):
            shutil.copy(script, folder)

    def run(self, job, *flags):
        """Run a job to its own end, and return the result."""
        if job.environment:
            if not (ENVIRONMENTS / job.environment / "recipe").exists():
                pytest.skip(f"there is no .envs/{job.environment}; `make test-full` makes it")
            flags += ("-e", f"PATH={ENVIRONMENTS / job.environment}/bin:/usr/sbin:/usr/bin")
        command = job.command.format(hosts=len(self.lab.hosts))
        return self("run", "--json", *job.flags.split(), *flags, "--", *command.split()).json

    def tallies(self):
        """Every line of the latest run's own account."""
        return read_tallies("".join(log.read_text() for log in self.latest.glob("hosts/*/rank*.log")))
