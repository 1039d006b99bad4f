"""The flags that override bpfkit.yml. Each has the name of its key, and is checked by the same rules."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import click

from bpfkit.cli.target import Command, force_option, options
from bpfkit.common.job_settings import SETTINGS, Setting
from bpfkit.common.parse import parse_boolean
from bpfkit.host.conditions.kinds import quantities
from bpfkit.host.conditions.links import limiters
from bpfkit.host.runtimes import RUNTIMES

if TYPE_CHECKING:
    from bpfkit.runs.start import StartOptions

_CHOICES = {"runtime": RUNTIMES.names(), "limiter": limiters()}
_OF_CONDITIONS = ("gpus", "limiter", "spare_ports", "sites")
_NOT_KEYS = ("install", "force", "manual")


def _option(setting: Setting) -> Callable[[Command], Command]:
    if setting.key in _NOT_KEYS:  # --install only says to carry its key out
        return click.option(setting.flag, is_flag=True, help=setting.help)
    if setting.parse is parse_boolean:
        return click.option(setting.flag, is_flag=True, default=None, help=setting.help)
    return click.option(
        *(setting.flags or [setting.flag]),
        setting.key,
        multiple=bool(setting.flags),
        metavar=setting.metavar or "|".join(_CHOICES[setting.key]),
        help=setting.help,
    )


_FLAGS = {
    **{setting.key: _option(setting) for setting in SETTINGS if setting.help},
    "force": force_option,
    "command": click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="[-- CMD]"),
}


def job_flags(*names: str) -> Callable[[Command], Command]:
    """Add some of the job's flags to a command."""
    return options(*(_FLAGS[name] for name in names))


def job_flags_without(*names: str) -> Callable[[Command], Command]:
    return job_flags(*(name for name in _FLAGS if name not in (*_OF_CONDITIONS, *names)))


job_options = job_flags_without()
condition_options = options(
    job_flags("gpus"),
    *(click.option(quantity.flag, metavar=quantity.metavar, help=quantity.help) for quantity in quantities()),
    job_flags("limiter", "spare_ports", "sites"),
)


def split_flags(flags: Mapping[str, Any]) -> "tuple[dict[str, object], StartOptions]":
    """Tell those that override keys of bpfkit.yml from those that are about this one start."""
    from bpfkit.runs.start import StartOptions

    overrides = {key: value for key, value in flags.items() if key not in _NOT_KEYS}
    return overrides, StartOptions(**{key: flags[key] for key in _NOT_KEYS if key in flags})
