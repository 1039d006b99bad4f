"""The commented bpfkit.yml that `init` writes."""

import json
import re
from collections.abc import Sequence

from bpfkit.common import defaults
from bpfkit.config.project import FORMAT
from bpfkit.host.conditions.kinds import quantities
from bpfkit.host.conditions.links import limiters
from bpfkit.host.runtimes import RUNTIMES

# A line that starts with "#" and no space is a setting that is switched off.
_STARTER = """\
# Every key is optional, and flags override them. To switch a setting on, remove its "#".
format: {format}

# Where: an inventory file, a range, a list, or slurm. With none: your Slurm allocation, or this machine.
{hosts}
#limit: gpu1,gpu2               # only some of those hosts
#interface: ib0                 # by default, the fastest network that all hosts share
#runs: runs                     # where results are kept

# What to run. No shell reads the command. With none, it is the sample torch job.
{command}
#name: my-job
#workdir: .                     # synced to the hosts at each start, honouring .gitignore
#launch: per-gpu                # or per-host, mpi, byteps
#env:
#  WANDB_MODE: offline

# In what: a container per host, or plain processes.
{image}
#runtime: docker                # {runtimes}
#mounts:
#  - /data:/data:ro             # source[:target][:ro]; checkpoints belong in a mount
#install:                       # done once per host, by `start --install`
#  pip: [einops]

# What each host gives the job.
#gpus: all                      # or 0,1 or 0-3 or none, or a mapping per host
#nproc: 2                       # ranks per host; by default, one per GPU
#cpus: 16
#memory: 64G
#shm_size: 8G

# What to measure.
#steps: 100                     # end the job after this many steps
#warmup: 5                      # steps left out of the median
#profile: torch                 # or nsys, jax, horovod, byteps
#profile_steps: 5
#collect:
#  exclude: ["*.ckpt"]

# Conditions for `run`, undone when it ends.
{conditions}
#limiter: tc                    # what enforces the bandwidth: {limiters}
#sites:                         # the conditions of links then apply only between these
#  east: gpu[1-2]
#  west: gpu[3-4]

# Other commands beside the job's. Here, the job runs on the hosts that no role names.
#roles:
#  server:
#    hosts: gpu4
#    command: python server.py
#    ready: port                # the job starts once $MASTER_PORT accepts connections there

# What `sweep` tries: every combination of these lists.
#sweep:
#  repeats: 3
#  bandwidth: [1, 10, 25, unlimited]
#  gpu_clock: [900, 1200]
#  args:
#    --batch-size: [16, 32]

# How a sweep's figures look. `bpfkit report NAME` applies it, with no new run.
#figures:
#  labels:
#    step_time: Time per iteration
#  size: [3.4, 2.4]             # inches
#  font: serif
"""


def starter_text(
    hosts: str | Sequence[str] | None = None, command: Sequence[str] = (), image: str | None = None
) -> str:
    return _STARTER.format(
        format=FORMAT,
        runtimes=" or ".join(RUNTIMES.names()),
        conditions="\n".join(f"{f'#{q.key}: {q.example}':<31} # {q.help}" for q in quantities()),
        limiters=" or ".join(limiters()),
        hosts=_setting("hosts", hosts, "gpu[1-4]"),
        command=_setting("command", command, "python train.py --lr 1e-3"),
        image=_setting("image", image, defaults.IMAGE),
    )


def _setting(key: str, value: str | Sequence[str] | None, example: str) -> str:
    if not value:
        return f"#{key}: {example}"
    if isinstance(value, str):
        return f"{key}: {_quoted(value)}"
    return f"{key}: [{', '.join(map(_quoted, value))}]"


def _quoted(text: str) -> str:
    if re.fullmatch(r"-{0,2}[\w./][\w./=-]*", text, re.ASCII) and text.lower() != "null":
        return text
    escaped = json.dumps(text, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in escaped)
