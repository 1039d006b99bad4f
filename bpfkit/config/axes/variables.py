"""An environment variable of the job."""

from msgspec.structs import replace

from bpfkit.config.axes import Point, Variation
from bpfkit.config.axes._named import NamedAxis
from bpfkit.config.commands import variable_name
from bpfkit.config.value import Value


class Variables(NamedAxis):
    order = 60
    key = "env"
    parameter = "variables"
    column = "env:"
    help = "an environment variable of the job."

    @property
    def flag(self) -> str:
        return "--var"

    def check_name(self, name: str, at: Value) -> None:
        variable_name(name, at)

    def apply(self, variation: Variation, point: Point) -> Variation:
        return variation._replace(job=replace(variation.job, env=variation.job.env | self.levels_in(point)))
