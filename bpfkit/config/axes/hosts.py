"""How many of the hosts a run takes, from the first."""

from typing import cast

from bpfkit.common.format import counted
from bpfkit.common.units import Whole
from bpfkit.config.axes import Axis, Level, Point, Variation
from bpfkit.errors import InputError


class Hosts(Axis):
    order = 10
    key = "hosts"
    parameter = "num_hosts"
    column = "hosts"
    title = "hosts"
    help = "how many of the hosts, from the first."
    unit = Whole()

    def apply(self, variation: Variation, point: Point) -> Variation:
        count, listed = cast(int, point[self.column]), list(variation.hosts.items())
        if count > len(listed):
            raise InputError(
                f"the sweep asks for {count} hosts, and {len(listed)} are listed; add some with -i or -H"
            )
        job = variation.job.without_link_conditions() if count == 1 else variation.job
        return Variation(job, dict(listed[:count]))

    def phrase(self, column: str, level: Level) -> str:
        return counted(cast(int, level), "host")
