"""How many of the hosts a run takes: from the first, or from each site in turn."""

from typing import cast

from msgspec.structs import replace

from bpfkit.common.format import counted
from bpfkit.common.units import Whole
from bpfkit.config import roles
from bpfkit.config.axes import Axis, Level, Point, Variation
from bpfkit.errors import InputError
from bpfkit.host.conditions import sites


class Hosts(Axis):
    order = 10
    key = "hosts"
    parameter = "num_hosts"
    column = "hosts"
    title = "hosts"
    help = "how many of the hosts, from the first or from each site in turn."
    unit = Whole()

    def apply(self, variation: Variation, point: Point) -> Variation:
        count, listed = cast(int, point[self.column]), list(variation.hosts)
        if count > len(listed):
            raise InputError(
                f"the sweep asks for {count} hosts, and {len(listed)} are listed; add some with -i or -H"
            )
        job = variation.job.without_link_conditions() if count == 1 else variation.job
        taken = sites.in_turn(listed, job.sites, count)
        job = replace(job, sites=sites.among(taken, job.sites), roles=roles.among(taken, job.roles))
        return variation._replace(job=job, hosts={name: variation.hosts[name] for name in taken})

    def phrase(self, column: str, level: Level) -> str:
        return counted(cast(int, level), "host")
