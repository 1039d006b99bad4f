"""What a job's steps must ask of Slurm to reach each other over Slingshot.

Its cards talk only within a virtual network (VNI). Slurm gives one to each step of several hosts, and
bpfkit's steps have one host each. They need the job's own VNI, which a step gets only beside one of its own.
"""

import re
from typing import NamedTuple

from bpfkit.slurm.commands import ask
from bpfkit.slurm.jobs import SlurmJob

_NEEDED = ("single_node_vni", "job_vni")


class Switch(NamedTuple):
    network: str | None = None  # for srun's --network
    obstacle: str | None = None  # why the steps will share no VNI


def look_up_switch(job: SlurmJob) -> Switch:
    return parse_switch(ask("scontrol", "show", "config"), has_step_manager=job.has_step_manager)


def parse_switch(config: str, *, has_step_manager: bool) -> Switch:
    settings = dict(re.findall(r"^(Switch\w+) *= *(\S*)", config, re.M))
    if "hpe_slingshot" not in settings.get("SwitchType", ""):
        return Switch()
    pairs = (item.partition("=") for item in settings.get("SwitchParameters", "").lower().split(","))
    allowed = {name for name, _, whom in pairs if whom != "none"}
    if lacking := [name for name in _NEEDED if name not in allowed]:  # srun would refuse them
        return Switch(obstacle=f"SwitchParameters does not allow {' or '.join(lacking)}")
    if has_step_manager:  # steps beyond the first on each host would be refused
        return Switch(obstacle="the job's step manager has only one VNI for each host")
    return Switch(network=",".join(_NEEDED))
