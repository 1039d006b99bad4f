"""bpfkit.yml and the flags that override it, read by the same rules."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct, convert
from msgspec.structs import replace

from bpfkit.assets import asset
from bpfkit.common.job_settings import SETTINGS
from bpfkit.common.parse import parse_ports
from bpfkit.config import commands, settings
from bpfkit.config.axes import all_axes
from bpfkit.config.bandwidth_trace import read_bandwidth_trace
from bpfkit.config.events import read_events
from bpfkit.config.figures import FIGURE_KEYS, Figures, read_figures
from bpfkit.config.host import Inventory, Mount
from bpfkit.config.job import Job
from bpfkit.config.metrics import read_metrics
from bpfkit.config.ranges import expand
from bpfkit.config.roles import TypedRoles, read_roles
from bpfkit.config.sites import TypedSites, read_pairs, read_sites
from bpfkit.config.sweep import SWEEP_KEYS, Sweep, read_sweep
from bpfkit.config.text import no_such_file, read_text
from bpfkit.config.value import Value
from bpfkit.host.conditions.kinds import quantities
from bpfkit.host.conditions.sites import members

FORMAT = 1
FILE_NAME = "bpfkit.yml"
CONNECTIONS = ("ssh", "srun")


class Project(Struct, frozen=True, kw_only=True):
    job: Job
    hosts: Path | str | tuple[str, ...] | None = None  # an inventory, a range or a list
    limit: str | None = None
    interface: str | None = None  # of every host, in place of the inventory's
    connection: str | None = None  # the same for the transport
    runs_dir: Path
    folder: Path
    path: Path | None = None
    sweep: Sweep = Sweep()
    figures: Figures = Figures()
    places: dict[str, str] = {}  # where each key was given ("file:line: key" or "--flag"), for messages
    sites: TypedSites | None = None  # until `on` has given them to the job
    roles: TypedRoles | None = None  # the same for their hosts

    def on(self, inventory: Inventory) -> "Project":
        """Settle the hosts of sites and roles. Only commands that use them do, so `reset` always works."""
        job = _placed(self.job, self.sites, inventory) if self.sites else self.job
        if self.roles and job.roles:
            job = replace(job, roles=self.roles.on(inventory))
        return replace(self, job=job, sites=None, roles=None)


def _placed(job: Job, typed: TypedSites, inventory: Inventory) -> Job:
    """Give a job its sites. Those of a file are passed over by a job on one host that needs no link."""
    names, is_from_a_flag = [host.name for host in inventory.hosts], typed.at.origin.startswith("--")
    if len(names) == 1 and not is_from_a_flag and not job.has_link_conditions:
        return job
    if inventory.is_from_a_flag and not is_from_a_flag:  # the file may name hosts that -H omits
        return replace(job, sites=typed.divide(names, expand))
    known = inventory.listed or names
    return replace(
        job, sites=typed.divide(names, lambda word: members(word, known, inventory.groups, expand))
    )


class SavedFile(NamedTuple):
    """A bpfkit.yml as it was at some earlier time."""

    path: Path | None  # None if there was none
    copy: Path


def load_project(path: Path | SavedFile | None = None, overrides: Mapping[str, object] = {}) -> Project:
    """Read bpfkit.yml, and flags under its keys. Flags replace values, but add to env and mounts."""
    if isinstance(path, SavedFile):
        path, copy = path
    else:
        path, copy = Path(os.path.abspath(path)) if path else file_in(Path.cwd()), None
    folder = path.parent if path else Path.cwd()
    in_file = _read_file(path, copy) if path else {}
    in_flags = _flags(overrides)
    if roles := read_roles(in_file, in_flags):
        in_file |= roles.of_main
    given = in_file | in_flags
    sections = {
        name: _section(in_file, name, keys) | _section(in_flags, name, keys)
        for name, keys in SECTIONS.items()
    }
    job = _job([in_file, in_flags], sections, folder)
    sites = read_sites(given["sites"]) if "sites" in given else None
    is_switched_off = "sites" in in_flags and not sites
    if "between" in given and not is_switched_off:
        pairs = read_pairs(given["between"], sites)
        for quantity in (quantity for quantity in quantities() if quantity.key in pairs):
            job = job.with_wish(quantity, replace(job.wish(quantity), by_pair=pairs[quantity.key]))
    return Project(
        job=replace(job, roles=roles.roles) if roles else job,
        sites=sites,
        roles=roles,
        hosts=_hosts(given["hosts"]) if "hosts" in given else None,
        limit=",".join(given["limit"].texts()) if "limit" in given else None,
        interface=settings.read_interface(given["interface"]) if "interface" in given else None,
        connection=given["connection"].choice(CONNECTIONS) if "connection" in given else None,
        runs_dir=_runs_dir(given["runs"]) if "runs" in given else folder / "runs",
        folder=folder,
        path=path,
        sweep=read_sweep(sections["sweep"]),
        figures=read_figures(sections["figures"]),
        places={key: value.place for key, value in given.items()}
        | {f"sweep.{key}": value.place for key, value in sections["sweep"].items()},
    )


def load_for_reports(path: Path) -> Project:
    """Read only what a report needs of a bpfkit.yml. The files that its job names may be long gone."""
    given = _read_file(path, None)
    metrics = read_metrics(given["metrics"]) if "metrics" in given else {}
    return Project(
        job=Job(metrics=metrics),
        runs_dir=_runs_dir(given["runs"]) if "runs" in given else path.parent / "runs",
        folder=path.parent,
        path=path,
        sweep=read_sweep(_section(given, "sweep", SWEEP_KEYS)),
        figures=read_figures(_section(given, "figures", FIGURE_KEYS)),
    )


def file_in(folder: Path) -> Path | None:
    return next(filter(os.path.lexists, (folder / FILE_NAME, folder / "bpfkit.yaml")), None)


def _read_file(path: Path, copy: Path | None) -> dict[str, Value]:
    from bpfkit.config.strict_yaml import parse_yaml

    document = parse_yaml(read_text(copy or path), path)
    entries = document.mapping()
    # Before the keys are checked, since a newer format has keys that we do not know.
    if "format" in entries and (version := entries["format"].integer()) > FORMAT:
        entries["format"].fail(
            f"this file has format {version} and this bpfkit reads {FORMAT}. Upgrade bpfkit"
        )
    if "hosts" in entries and (entries["hosts"].is_null or not entries["hosts"].data):
        entries["hosts"].fail("no host is listed. List some, or remove the key to run on this machine")
    return document.fields(KEYS)


def _flags(overrides: Mapping[str, object], section: str = "") -> dict[str, Value]:
    flags = {}
    for key, data in overrides.items():
        if data is None or (isinstance(data, Collection) and not data):
            continue
        flag = _FLAGS.get(section + key, f"--{key.replace('_', '-')}")
        if key in SECTIONS and isinstance(data, Mapping):
            flags[key] = Value(_flags(data, f"{key}."), flag)
        else:
            flags[key] = Value.of(data, flag)
    return flags if section else Value(flags, "overrides").fields(KEYS)


def _section(given: Mapping[str, Value], name: str, keys: Collection[str]) -> dict[str, Value]:
    return given[name].fields(keys) if name in given else {}


def _job(layers: list[dict[str, Value]], sections: Mapping[str, dict[str, Value]], folder: Path) -> Job:
    given = {key: value for layer in layers for key, value in layer.items()}
    fields: dict[str, Any] = {key: read(given[key]) for key, read in _READERS.items() if key in given}
    for setting in SETTINGS:
        if setting.parse and setting.key in given:
            fields[setting.field] = given[setting.key].parse(setting.parse)
    fields["env"] = {}
    mounts: dict[str, Mount] = {}
    for layer in layers:
        if "env" in layer:
            fields["env"] |= commands.read_env(layer["env"])
        if "mounts" in layer:
            mounts |= {mount.target: mount for mount in settings.read_mounts(layer["mounts"])}
    fields["mounts"] = tuple(mounts.values())
    if "gpus" in given:
        fields["gpus"], fields["gpus_by_host"] = settings.read_gpus_by_host(given["gpus"])
    if "cpus" in given:
        fields["cpus"], fields["cpus_by_host"] = settings.read_cpus(given["cpus"])
    fields["wishes"] = {q.key: settings.read_wish(given[q.key], q) for q in quantities() if q.key in given}
    if "profile" in given:
        fields["profile"] = _profile(given["profile"], folder)
    fields["install"] = settings.read_fields(sections["install"], _INSTALL_KEYS) or None
    fields["collect"] = {key: value.texts() for key, value in sections["collect"].items()}
    return convert(fields, Job)


def _profile(value: Value, folder: Path) -> str | None:
    """Find the name of one of our profilers, or the absolute path of the user's."""
    from bpfkit.config.profiler import find_profiler

    if value.text().lower() == "none":
        return None
    if "/" in value.text() or value.text().endswith((".yml", ".yaml")):
        return str(value.file())
    path = value.parse(lambda name: find_profiler(name, folder))
    return path.stem if path.parent == asset("collect") else str(path)


def _hosts(value: Value) -> Path | str | tuple[str, ...]:
    if isinstance(value.data, dict):
        value.fail("expected an inventory file, a range or a list. Host variables go in an inventory file")
    if isinstance(value.data, list):
        return value.texts()
    text = value.text()
    if text != "slurm" and (os.path.exists(value.path()) or LOOKS_LIKE_A_FILE.search(text)):
        return value.path()
    return text


def _runs_dir(value: Value) -> Path:
    if os.path.isfile(value.path()):
        value.fail(f"{value.path()} is a file, not a folder")
    return value.path()


def _workdir(value: Value) -> str:
    if not os.path.isdir(path := value.path()):
        value.fail(f"{path} is not a folder" if os.path.exists(path) else no_such_file(path, "folder"))
    return str(path)


LOOKS_LIKE_A_FILE = re.compile(
    r"/(?![0-9]+[],])|\.(ya?ml|ini|json|txt|cfg|toml)$|^(hosts|hostfile|inventory)$"
)

# The settings that are more than a word to parse. `_job` reads those that fill several fields, or add up.
_READERS: Mapping[str, Callable[[Value], object]] = {
    "name": settings.read_name,
    "command": commands.read_command,
    "background": commands.read_command,
    "runtime": settings.read_runtime,
    "image": settings.read_image,
    "workdir": _workdir,
    "before": lambda value: str(value.file()),
    "after": lambda value: str(value.file()),
    "metrics": read_metrics,
    "events": read_events,
    "bandwidth_trace": read_bandwidth_trace,
    "limiter": settings.read_limiter,
    "spare_ports": lambda value: value.holding(",".join(value.texts()) or "none").parse(parse_ports),
}
_INSTALL_KEYS: settings.Keys = {
    "pip": ("pip", Value.texts),
    "requirements": ("requirements", lambda value: str(value.file())),
    "shell": ("shell", Value.texts),
}
SECTIONS: Mapping[str, Collection[str]] = {
    "install": _INSTALL_KEYS,
    "collect": ("include", "exclude"),
    "sweep": SWEEP_KEYS,
    "figures": FIGURE_KEYS,
}
KEYS = (
    "format",
    "hosts",
    "limit",
    "interface",
    "connection",
    "runs",
    *(setting.key for setting in SETTINGS if setting.key not in SECTIONS),
    "between",
    *(quantity.key for quantity in quantities()),
    *SECTIONS,
)

_FLAGS = {
    **{setting.key: setting.flag for setting in SETTINGS},
    "command": "the command",
    **{f"sweep.{axis.key}": axis.flag for axis in all_axes()},
}
