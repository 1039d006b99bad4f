"""The flags that override bpfkit.yml. Each has the name of its key, and is checked by the same rules."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from bpfkit.cli.target import force_option, options

if TYPE_CHECKING:
    from bpfkit.runs.start import StartOptions

job_options = options(
    click.option("--name", metavar="NAME", help="A label for the results."),
    click.option("--install", is_flag=True, help="First run `install:`, or install requirements.txt."),
    click.option("--runtime", metavar="docker|process", help="In containers, or as plain processes."),
    click.option("--image", metavar="IMAGE", help="The image to run in."),
    click.option(
        "-v", "--mount", "mounts", multiple=True, metavar="SRC[:DST][:ro]", help="A host folder to mount."
    ),
    click.option("-e", "--env", multiple=True, metavar="NAME=VALUE", help="A variable for the job."),
    click.option("--workdir", metavar="DIR", help="A folder to send to the hosts and run in."),
    click.option("--launch", metavar="MODE", help="per-gpu (the default), per-host, mpi or byteps."),
    click.option("--nproc", metavar="N", help="Ranks per host.  [default: one per GPU]"),
    click.option("--cpus", metavar="N", help="Cores per host."),
    click.option("--memory", metavar="SIZE", help="Memory per host."),
    click.option("--shm-size", metavar="SIZE", help="Shared memory per host."),
    click.option("--port", metavar="P", help="The rendezvous port.  [default: a free one]"),
    click.option("--backend", metavar="nccl|gloo", help="torch.distributed's backend."),
    click.option("--background", metavar="CMD", help="A second command on the same GPUs, at low priority."),
    click.option("--profile", metavar="KIND", help="torch, nsys, jax, horovod, byteps, or a YAML file."),
    click.option("--profile-steps", metavar="N", help="Steps to profile.  [default: 5]"),
    click.option("--steps", metavar="N", help="End the job after N steps, as a success."),
    click.option("--warmup", metavar="N", help="Steps left out of the step time.  [default: 5]"),
    click.option("--batch-size", metavar="N", help="Samples per rank and step, if bpfkit cannot tell."),
    force_option,
    click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="[-- CMD]"),
)
condition_options = options(
    click.option("--gpus", metavar="LIST", help="Such as 0,1 or 0-3, all or none."),
    click.option("--bandwidth", metavar="RATE", help="Per host; bare is Gbit/s. One slow link: 10,node2=1."),
    click.option("--limiter", metavar="tc|mlnx|ip", help="What enforces the bandwidth.  [default: tc]"),
    click.option("--gpu-clock", metavar="MHZ", help="Hold the job's GPUs at this clock."),
    click.option("--gpu-power", metavar="W", help="Hold the job's GPUs under this power."),
)
_NOT_KEYS = ("install", "force", "manual")


def split_flags(flags: Mapping[str, Any]) -> "tuple[dict[str, object], StartOptions]":
    """Those that override keys of bpfkit.yml, and those that are about this one start."""
    from bpfkit.runs.start import StartOptions

    overrides = {key: value for key, value in flags.items() if key not in _NOT_KEYS}
    return overrides, StartOptions(**{key: flags[key] for key in _NOT_KEYS if key in flags})
