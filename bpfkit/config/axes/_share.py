"""What the axes that give each GPU a share of its host have in common."""

from bpfkit.config.axes import Axis, Variation
from bpfkit.errors import BadInput, InputError, hosts_error
from bpfkit.host.runtimes import RUNTIMES


class ShareAxis(Axis):
    is_tried_first = True

    def gpus_on_each_host(self, variation: Variation) -> int:
        if not all(RUNTIMES[found["runtime"]].sets_limits for found in variation.hosts.values()):
            raise InputError(
                "only a container can be held to cores and memory per GPU; use --runtime docker or podman"
            )
        count, *others = sorted(set(variation.gpus_by_host.values()))
        if others:
            raise InputError(
                f"cores and memory per GPU need as many GPUs on every host, not {count} to {others[-1]}; "
                "choose it with --gpus-per-host"
            )
        return count

    def refuse_if_too_much(self, total: float, noun: str, present: dict[str, int]) -> None:
        problems = {
            name: BadInput(
                f"the sweep asks for {self.unit.format(total)} {noun} in all, "
                f"and this host has {self.unit.format(has)}"
            )
            for name, has in present.items()
            if total > has
        }
        if problems:
            raise hosts_error(problems)
