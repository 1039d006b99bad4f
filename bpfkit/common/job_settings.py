"""A job's settings, each declared once.

The flags, the keys of bpfkit.yml, the record's defaults, the job role's variables, and what the queue and the
launcher are given all follow from `SETTINGS`. Conditions are declared by their kinds.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from bpfkit.common import defaults
from bpfkit.common.metrics import parse_until
from bpfkit.common.parse import parse_boolean, parse_choice, parse_duration, parse_integer, parse_size
from bpfkit.errors import InputError


class Setting(NamedTuple):
    key: str  # in bpfkit.yml
    metavar: str | None = None
    help: str | None = None  # None if it has no flag
    parse: Callable[[str], object] | None = (
        None  # None if it is more than one word; config/project.py reads it
    )
    default: object = None  # as run.json has it
    stored_as: str | None = None
    flags: tuple[str, ...] = ()  # of one that can be given many times
    is_queued: bool = False  # it acts only inside the job, so the queue carries it; it refuses any other
    is_for_launcher: bool = False

    @property
    def field(self) -> str:
        """Its name in `Job`, run.json and launch.json."""
        return self.stored_as or self.key

    @property
    def flag(self) -> str:
        return self.flags[-1] if self.flags else f"--{self.key.replace('_', '-')}"


def parse_failure_interval(text: str) -> float | None:
    if text.strip().lower() in ("never", "none"):
        return None
    if (seconds := parse_duration(text)) < 1:
        raise InputError(f"{text!r} is under 1s, which leaves a job no time to start")
    return seconds


_queued = partial(Setting, is_queued=True)
_launched = partial(Setting, is_queued=True, is_for_launcher=True)

# In the order of `--help`.
SETTINGS = (
    _queued("name", "NAME", "A label for the results."),
    Setting("install", help="First run `install:`, or install requirements.txt."),
    _queued("runtime", help="What the job runs in."),
    _queued("image", "IMAGE", "The image to run in."),
    _queued("mounts", "SRC[:DST][:ro]", "A host folder to mount.", default=[], flags=("-v", "--mount")),
    _queued("env", "NAME=VALUE", "A variable for the job.", default={}, flags=("-e", "--env")),
    Setting("workdir", "DIR", "A folder to send to the hosts and run in."),
    _launched(
        "launch",
        "MODE",
        "per-gpu (the default), per-host, mpi or byteps.",
        partial(parse_choice, choices=("per-gpu", "per-host", "mpi", "byteps")),
        defaults.LAUNCH,
    ),
    _launched("servers", parse=parse_integer, default=defaults.SERVERS),
    Setting("nproc", "N", "Ranks per host.  [default: one per GPU]", partial(parse_integer, most=4096)),
    Setting("cpus", "N", "Cores per host. One slow host: 16,node2=4."),
    Setting("memory", "SIZE", "Memory per host.", parse_size, stored_as="memory_bytes"),
    _queued("shm_size", "SIZE", "Shared memory per host.", parse_size, defaults.SHM_BYTES, "shm_bytes"),
    Setting("port", "P", "The rendezvous port.  [default: a free one]", partial(parse_integer, most=65535)),
    _launched(
        "backend",
        "nccl|gloo",
        "torch.distributed's backend.",
        partial(parse_choice, choices=("nccl", "gloo")),
    ),
    _launched("background", "CMD", "A second command on the same GPUs, at low priority.", default=[]),
    _queued("profile", "KIND", "torch, nsys, jax, horovod, byteps, or a YAML file."),
    _launched(
        "profile_steps",
        "N",
        f"Steps to profile.  [default: {defaults.PROFILE_STEPS}]",
        parse_integer,
        defaults.PROFILE_STEPS,
    ),
    _launched("steps", "N", "End the job after N steps, as a success.", parse_integer),
    _launched(
        "timeout",
        "TIME",
        "Stop a run after this long.  [default: never; 1h in a sweep]",
        parse_duration,
        stored_as="timeout_s",
    ),
    _launched(
        "metrics", "NAME=REGEX", "A metric to find in the job's output.", default={}, flags=("--metric",)
    ),
    _launched("until", "TARGET", "End the job at a target, such as 'loss<=2.5'.", parse_until),
    _launched(
        "warmup",
        "N",
        f"Steps left out of the step time.  [default: {defaults.WARMUP}]",
        partial(parse_integer, least=0),
        defaults.WARMUP,
    ),
    _launched(
        "batch_size", "N", "Each rank's own samples in a step, over all accumulated batches.", parse_integer
    ),
    _queued(
        "global_batch_size",
        "N",
        "All ranks' samples in a step, with shared ones counted once.",
        parse_integer,
    ),
    _queued("tokens_per_sample", "N", "A sample's tokens, for tokens a second.", parse_integer),
    _queued("separate_groups", None, "The ranks need not join one process group.", parse_boolean, False),
    _queued("shared_cores", None, "Other work on the cores is meant to be there.", parse_boolean, False),
    Setting("events", "'WHEN WHAT'", "Such as '20s kill node2'.", default=[], flags=("--event",)),
    Setting("bandwidth_trace", "FILE", "Rates to follow: a CSV or a Mahimahi trace."),
    Setting(
        "fail_every",
        "TIME",
        "Kill a host's part of the job this often, at random.",
        parse_failure_interval,
        stored_as="fail_every_s",
    ),
    Setting(
        "fail_seed",
        "N",
        f"The seed of those failures.  [default: {defaults.FAIL_SEED}]",
        partial(parse_integer, least=0),
        defaults.FAIL_SEED,
    ),
    Setting(
        "restart",
        "job|host|never",
        f"What starts again after a failure.  [default: {defaults.RESTART}]",
        partial(parse_choice, choices=("job", "host", "never")),
        defaults.RESTART,
        is_for_launcher=True,
    ),
    Setting(
        "checkpoint_every",
        "N",
        "Steps between calls of the script's checkpoint hook.",
        parse_integer,
        is_for_launcher=True,
    ),
    _launched("command", default=list(defaults.SAMPLE_COMMAND)),
    Setting("roles", default=[], is_for_launcher=True),
    Setting("before"),
    Setting("after"),
    _queued("collect", default={"include": [], "exclude": []}),
    Setting("gpus", "LIST", "The GPUs to use, such as 0,1 or 0-3, all or none."),
    _queued(
        "limiter",
        help=f"What enforces the bandwidth.  [default: {defaults.LIMITER}, or pace without root]",
        default=defaults.LIMITER,
    ),
    Setting(
        "spare_ports", "P", "Ports that go round limits, such as 29510.", default=[], flags=("--spare-port",)
    ),
    Setting(
        "sites",
        "NAME=HOSTS",
        "Give two or more, and links are limited only between them. NAME alone is an inventory group.",
        default={},
        flags=("--site",),
    ),
)
FOR_LAUNCHER = tuple(setting for setting in SETTINGS if setting.is_for_launcher)
