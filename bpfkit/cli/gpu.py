"""`gpu info`, `gpu set`, `gpu power` and `gpu reset`."""

from typing import Any

import click

from bpfkit.cli import conditions
from bpfkit.cli.conditions import reset_options, set_options
from bpfkit.cli.target import Target, on_hosts
from bpfkit.errors import InputError
from bpfkit.host.conditions.kinds import KINDS
from bpfkit.protocol.conditions import GpuInUse
from bpfkit.ui.table import cell

gpus_option = click.option("--gpus", metavar="LIST", help="Such as 0,1 or 0-3.  [default: the job's]")


@click.group()
def gpu() -> None:
    """Show and set the clocks and power limits of the job's GPUs."""


@gpu.command()
@on_hosts
def info(target: Target, as_json: bool) -> int:
    """Show each GPU's clock and power, and who is using it."""
    header = ["GPU", "MODEL", "CLOCK", "POWER", "LOAD", "SLOWED BY", "USED BY"]
    return conditions.show(target, "gpu", header, lambda host: list(map(_row, host["gpus"])), as_json)


@gpu.command("set")
@set_options
@gpus_option
@click.argument("mhz", nargs=-1, required=True, metavar="MHZ [HOST=MHZ]...")
def set_clock(target: Target, mhz: tuple[str, ...], gpus: str | None, **flags: Any) -> None:
    """Hold the graphics clock at MHZ; `1200 node2=900` makes one host slow. Also `gpu ac`."""
    _set(target, "gpu_clock", mhz, gpus, **flags)


gpu.add_command(
    click.Command(
        "ac", callback=set_clock.callback, params=set_clock.params, help=set_clock.help, hidden=True
    )
)


@gpu.command()
@set_options
@gpus_option
@click.argument("watts", nargs=-1, required=True, metavar="W [HOST=W]...")
def power(target: Target, watts: tuple[str, ...], gpus: str | None, **flags: Any) -> None:
    """Hold each GPU's power under W watts; `250 node2=150` makes one host slow."""
    _set(target, "gpu_power", watts, gpus, **flags)


@gpu.command()
@reset_options
@gpus_option
def reset(target: Target, gpus: str | None, **flags: Any) -> int:
    """Restore what was there. Where bpfkit set nothing, give idle GPUs the driver's default clocks."""
    return conditions.undo(target, "gpu", gpus, **flags)


def _set(target: Target, kind: str, typed: tuple[str, ...], gpus: str | None, **flags: Any) -> None:
    """Set a kind whose quantity has the same name."""
    project = target.project({"gpus": gpus, kind: typed})
    if not project.job.wishes[kind]:
        raise InputError(
            f"{' '.join(typed)!r} is no value to set; `bpfkit gpu reset` brings the defaults back"
        )
    conditions.apply(target, project, {kind: project.job.wishes[kind]}, **flags)


def _row(card: GpuInUse) -> list[object]:
    mhz, watts = KINDS["gpu_clock"].unit.format, KINDS["gpu_power"].unit.format
    return [
        card["index"],
        card["name"],
        f"{cell(card['clock_mhz'], mhz)} of {cell(card['max_clock_mhz'], mhz)}",
        f"{cell(card['power_w'], watts)} of {cell(card['power_limit_w'], watts)}",
        cell(card["utilization_pct"], "{}%".format),
        ", ".join(card["throttle"]) or None,
        ", ".join(dict.fromkeys(process["user"] for process in card["processes"])) or None,
    ]
