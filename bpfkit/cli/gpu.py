"""`gpu info`, `gpu set`, `gpu power` and `gpu reset`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from bpfkit.cli import conditions, wording
from bpfkit.cli.conditions import reset_options, set_options
from bpfkit.cli.target import Target, on_hosts
from bpfkit.cli.terminal import conclude

if TYPE_CHECKING:
    from bpfkit.config.host import Host
    from bpfkit.config.project import Project

Json = dict[str, Any]

gpus_option = click.option("--gpus", metavar="LIST", help="Such as 0,1 or 0-3.  [default: the job's]")


@click.group()
def gpu() -> None:
    """Show and set the clocks and power limits of the job's GPUs."""


@gpu.command()
@on_hosts
def info(target: Target, as_json: bool) -> int:
    """Show each GPU's clock and power, and who is using it."""

    def row(card: Json) -> list[object]:
        clock, power = (
            f"{wording.amount(kind, card[now])} of {wording.amount(kind, card[most])}"
            for kind, now, most in (
                ("gpu_clock", "clock_mhz", "max_clock_mhz"),
                ("gpu_power", "power_w", "power_limit_w"),
            )
        )
        load = None if card["utilization_pct"] is None else f"{card['utilization_pct']}%"
        users = ", ".join(dict.fromkeys(process["user"] for process in card["processes"])) or None
        return [card["index"], card["name"], clock, power, load, ", ".join(card["throttle"]) or None, users]

    found = conditions.read(target.cluster(target.project()), "gpu", {})
    header = ["GPU", "MODEL", "CLOCK", "POWER", "LOAD", "SLOWED BY", "USED BY"]
    return conditions.show(found, header, lambda host: list(map(row, host["gpus"])), as_json)


@gpu.command("set")
@set_options
@gpus_option
@click.argument("mhz")
def set_clock(target: Target, mhz: str, gpus: str | None, **flags: Any) -> int:
    """Hold the graphics clock at MHZ. Also `gpu ac`."""
    project = target.project({"gpus": gpus, "gpu_clock": mhz})
    return _set(target, project, {"kind": "gpu_clock", "value": project.job.gpu_clock_mhz}, **flags)


gpu.add_command(
    click.Command(
        "ac", callback=set_clock.callback, params=set_clock.params, help=set_clock.help, hidden=True
    )
)


@gpu.command()
@set_options
@gpus_option
@click.argument("watts", metavar="W")
def power(target: Target, watts: str, gpus: str | None, **flags: Any) -> int:
    """Hold each GPU's power under W watts."""
    project = target.project({"gpus": gpus, "gpu_power": watts})
    return _set(target, project, {"kind": "gpu_power", "value": project.job.gpu_power_w}, **flags)


@gpu.command()
@reset_options
@gpus_option
def reset(target: Target, gpus: str | None, **flags: Any) -> int:
    """Restore what was there. Where bpfkit set nothing, give idle GPUs the driver's default clocks."""
    project = target.project({"gpus": gpus})
    request_of = _for_the_jobs_gpus(project, {"only_these_gpus": gpus is not None})
    return conditions.undo(target.cluster(project), "gpu", request_of, **flags)


def _set(target: Target, project: "Project", ask: Json, as_json: bool, **flags: Any) -> int:
    done = conditions.apply(
        target.cluster(project), "gpu", _for_the_jobs_gpus(project, {"conditions": [ask]}), **flags
    )
    return conclude(done, conditions.describe_set, as_json=as_json, dry_run=flags["dry_run"])


def _for_the_jobs_gpus(project: "Project", request: Json) -> "Callable[[Host], Json]":
    from bpfkit.runs.job_spec import gpus_for

    return lambda host: {**request, "gpus": gpus_for(project.job, host)}
