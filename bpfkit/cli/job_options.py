"""The flags that override bpfkit.yml. Each has the name of its key, and is checked by the same rules."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import click

from bpfkit.cli.target import Command, force_option, options
from bpfkit.common import defaults
from bpfkit.host.conditions.kinds import quantities
from bpfkit.host.conditions.links import limiters
from bpfkit.host.runtimes import RUNTIMES

if TYPE_CHECKING:
    from bpfkit.runs.start import StartOptions

_OF_THE_JOB = {
    "name": click.option("--name", metavar="NAME", help="A label for the results."),
    "install": click.option(
        "--install", is_flag=True, help="First run `install:`, or install requirements.txt."
    ),
    "runtime": click.option("--runtime", metavar="|".join(RUNTIMES.names()), help="What the job runs in."),
    "image": click.option("--image", metavar="IMAGE", help="The image to run in."),
    "mounts": click.option(
        "-v", "--mount", "mounts", multiple=True, metavar="SRC[:DST][:ro]", help="A host folder to mount."
    ),
    "env": click.option("-e", "--env", multiple=True, metavar="NAME=VALUE", help="A variable for the job."),
    "workdir": click.option("--workdir", metavar="DIR", help="A folder to send to the hosts and run in."),
    "launch": click.option(
        "--launch", metavar="MODE", help="per-gpu (the default), per-host, mpi or byteps."
    ),
    "nproc": click.option("--nproc", metavar="N", help="Ranks per host.  [default: one per GPU]"),
    "cpus": click.option("--cpus", metavar="N", help="Cores per host. One slow host: 16,node2=4."),
    "memory": click.option("--memory", metavar="SIZE", help="Memory per host."),
    "shm_size": click.option("--shm-size", metavar="SIZE", help="Shared memory per host."),
    "port": click.option("--port", metavar="P", help="The rendezvous port.  [default: a free one]"),
    "backend": click.option("--backend", metavar="nccl|gloo", help="torch.distributed's backend."),
    "background": click.option(
        "--background", metavar="CMD", help="A second command on the same GPUs, at low priority."
    ),
    "profile": click.option(
        "--profile", metavar="KIND", help="torch, nsys, jax, horovod, byteps, or a YAML file."
    ),
    "profile_steps": click.option(
        "--profile-steps", metavar="N", help=f"Steps to profile.  [default: {defaults.PROFILE_STEPS}]"
    ),
    "steps": click.option("--steps", metavar="N", help="End the job after N steps, as a success."),
    "timeout": click.option(
        "--timeout", metavar="TIME", help="Stop a run after this long.  [default: never; 1h in a sweep]"
    ),
    "metrics": click.option(
        "--metric",
        "metrics",
        multiple=True,
        metavar="NAME=REGEX",
        help="A metric to find in the job's output.",
    ),
    "until": click.option("--until", metavar="TARGET", help="End the job at a target, such as 'loss<=2.5'."),
    "warmup": click.option(
        "--warmup", metavar="N", help=f"Steps left out of the step time.  [default: {defaults.WARMUP}]"
    ),
    "batch_size": click.option(
        "--batch-size", metavar="N", help="Samples per rank and step, if bpfkit cannot tell."
    ),
    "global_batch_size": click.option(
        "--global-batch-size", metavar="N", help="Samples per step over all ranks, if ranks share batches."
    ),
    "separate_groups": click.option(
        "--separate-groups", is_flag=True, default=None, help="The ranks need not join one process group."
    ),
    "shared_cores": click.option(
        "--shared-cores",
        is_flag=True,
        default=None,
        help="Other work on the cores is meant to be there.",
    ),
    "force": force_option,
    "command": click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="[-- CMD]"),
}
_OTHERS = {
    "sites": click.option(
        "--site",
        "sites",
        multiple=True,
        metavar="NAME=HOSTS",
        help="Give two or more, and links are limited only between them. NAME alone is an inventory group.",
    ),
    "gpus": click.option("--gpus", metavar="LIST", help="The GPUs to use, such as 0,1 or 0-3, all or none."),
    "limiter": click.option(
        "--limiter",
        metavar="|".join(limiters()),
        help=f"What enforces the bandwidth.  [default: {defaults.LIMITER}]",
    ),
}
_NOT_KEYS = ("install", "force", "manual")


def job_flags(*names: str) -> Callable[[Command], Command]:
    """Add some of the job's flags to a command."""
    return options(*((_OF_THE_JOB | _OTHERS)[name] for name in names))


job_options = job_flags(*_OF_THE_JOB)
condition_options = options(
    job_flags("gpus"),
    *(click.option(quantity.flag, metavar=quantity.metavar, help=quantity.help) for quantity in quantities()),
    job_flags("limiter", "sites"),
)


def split_flags(flags: Mapping[str, Any]) -> "tuple[dict[str, object], StartOptions]":
    """Tell those that override keys of bpfkit.yml from those that are about this one start."""
    from bpfkit.runs.start import StartOptions

    overrides = {key: value for key, value in flags.items() if key not in _NOT_KEYS}
    return overrides, StartOptions(**{key: flags[key] for key in _NOT_KEYS if key in flags})
