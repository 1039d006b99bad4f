"""What must stay the same for two runs to belong in one figure: code, job, hosts and images."""

import hashlib
import itertools
import json
import os
import re
import shlex
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from bpfkit.common.format import first_few
from bpfkit.config.axes import axis_of
from bpfkit.config.host import Host, Inventory
from bpfkit.config.job import Job
from bpfkit.config.project import Project
from bpfkit.host.conditions import sites
from bpfkit.host.conditions.kinds import quantities
from bpfkit.host.conditions.links import BANDWIDTH
from bpfkit.protocol.jobs import HostCheck
from bpfkit.protocol.record import RecordedHost
from bpfkit.records.redaction import HIDDEN, without_secrets
from bpfkit.remote.transports import loan_of
from bpfkit.runs import workdir
from bpfkit.runs.inputs import JobInputs
from bpfkit.sweeps import grid

Fields = dict[str, Any]  # as some release stored them, to be compared one by one

_PROGRAMS = (".py", ".sh")
_SETTINGS = (".yml", ".yaml", ".toml", ".cfg", ".ini", ".gin")
_FOR_PEOPLE = (".log", ".out", ".err", ".md", ".rst", ".tex", ".html", ".pdf", ".png", ".svg", ".ipynb")
_HOST_SETTINGS = ("interface", "gpus", "nproc", "runtime", "mounts", "env")
# These change no measurement, or are compared in a better form.
_NOT_COMPARED = ("name", "port", "collect", "workdir", "image", "timeout_s")
_ONCE_UNSET: Fields = {"metrics": {}, "until": None}  # in a sweep from before they existed
_NOT_CODE = "list what the job does not use in .bpfkitignore"
_CREDENTIAL = re.compile(
    r"(?i)secret|pass(w|phrase|=)|credential|(api|access)_?key|(token|auth|pwd|_pat)_?\d*="
)
_SHORTEST_KEY = 20  # a shorter value of some *_KEY is taken for a setting
_HASH_ROUNDS = 100_000  # what is hidden may be a weak password


class Identity(msgspec.Struct, kw_only=True):
    axes: list[str]
    job: Fields
    hosts: dict[str, Fields]  # the inventory's settings, in the order in which points take the hosts
    images: dict[str, str]  # by host; a host that has yet to pull it is absent
    code: dict[str, str]  # each file's digest, by its path from the code's folder
    salt: str = ""
    hidden: dict[str, str] = {}  # by the job's key, a digest of what `job` shows only in part
    is_on_lent_hosts: bool = False  # Slurm gives others each time, so `hosts` has their hardware by position
    limits_small_messages: bool = False  # an earlier release's limits let up to 64 kB pass at once

    def changes_since(self, before: "Identity", folder: Path) -> list[str]:
        """Word the changes. A new file cannot have been used, and one that is now ignored is not code."""
        edited = [
            name
            for name, digest in before.code.items()
            if self.code.get(name, digest) != digest or not os.path.lexists(folder / name)
        ]
        changes = [f"the code has changed ({_some(edited)}; {_NOT_CODE})"] if edited else []
        if self.limits_small_messages and not before.limits_small_messages and before._has_a_limit():
            changes.append("bpfkit's limits have changed, and now hold small messages back too")
        changes += self._job_changes(before)
        changes += self._host_changes(before)
        return changes + before.image_changes(self.images)

    def hidden_changes(self, job: Job) -> list[str]:
        """Word the changes in what is stored hidden. Much of it is a setting, as `--text-key caption`."""
        now = hidden_digests(job, self.salt)
        changed = [key for key, digest in self.hidden.items() if now.get(key) != digest]
        return [f"`{key}` has changed in a part that is stored as {HIDDEN}" for key in changed]

    def image_changes(self, images: Mapping[str, str]) -> list[str]:
        usual = next(iter(self.images.values()), None) if self.is_on_lent_hosts else None
        hosts = [name for name, image in images.items() if self.images.get(name, usual or image) != image]
        return [f"the image has changed on {_some(hosts)}"] if hosts else []

    def _has_a_limit(self) -> bool:
        fields = BANDWIDTH.field, BANDWIDTH.by_host_field, BANDWIDTH.by_pair_field
        return BANDWIDTH.field in grid.fields_of(self.axes) or any(map(self.job.get, fields))

    def _job_changes(self, before: "Identity") -> Iterator[str]:
        if set(self.axes) != set(before.axes):
            yield f"its axes were {', '.join(map(grid.title, before.axes)) or 'none'}"
        # A condition that the sweep's bpfkit did not know was not set. Other new keys cannot be compared.
        unset: Fields = {"sites": {}, "cpus_by_host": {}, **_ONCE_UNSET}
        for quantity in quantities():
            unset |= {quantity.field: None, quantity.by_host_field: {}, quantity.by_pair_field: {}}
        earlier = unset | before.job
        for key, was in earlier.items():
            if key not in self.job or self.job[key] == was:
                continue
            if key == "sites" and was and grid.HOSTS in self.axes and _have_only_grown(was, self.job[key]):
                continue
            if key == "shared_cores" and not was:  # the runs so far would be valid with it too
                continue
            if key == "profile" and _only_exports_more(was, self.job[key]):
                continue
            if key == "command":
                yield f"the command has changed (it was {shlex.join(was)})"
            elif isinstance(was, str | int | float):
                yield f"`{key}` has changed (it was {was})"
            else:
                yield f"`{key}` has changed"

    def _host_changes(self, before: "Identity") -> Iterator[str]:
        # A point takes the first hosts, so with an axis of hosts the list may grow at its end.
        pairs = zip if grid.HOSTS in self.axes else itertools.zip_longest
        if any(now != then for now, then in pairs(self.hosts, before.hosts)):
            yield f"the hosts have changed (they were {_some(list(before.hosts))})"
        elif hosts := [name for name, found in self.hosts.items() if before.hosts.get(name, found) != found]:
            if self.is_on_lent_hosts:
                had = before.hosts[hosts[0]].get("hardware")
                yield f"Slurm has given it another kind of host (it had {had})"
            else:
                yield f"the inventory's settings have changed for {_some(hosts)}"


def _have_only_grown(before: Fields, now: Fields) -> bool:
    """Tell whether each host that both have is in the same site. Other hosts are compared as hosts."""
    was_in = {host: site for site, hosts in before.items() for host in hosts}
    return bool(now) and all(was_in.get(host, site) == site for site, hosts in now.items() for host in hosts)


def _only_exports_more(before: Fields | None, now: Fields | None) -> bool:
    """Tell whether an earlier release's nsys profiler has only gained the export that follows the job."""
    if not before or not now or before.get("wrap", [])[:1] != ["nsys"]:
        return False
    shell, command = now["wrap"][:4], now["wrap"][4:]  # sh, -c, the script and the report's name
    return "nsys export" in " ".join(shell) and now | {"wrap": command} == before


def identify(
    project: Project,
    axes: grid.Axes,
    inventory: Inventory,
    survey: Mapping[str, HostCheck],
    inputs: JobInputs,
    install: bool,
) -> Identity:
    job = project.job.as_stored()
    swept = (axis_of(column).job_field for column in axes if not axis_of(column).hosts_of(column))
    for key in (*_NOT_COMPARED, *filter(None, swept)):
        job.pop(key, None)
    job.update(profile=inputs.profiler, install=inputs.install if install else None)
    salt = os.urandom(16).hex()
    hosts = {host.name: host for host in inventory.hosts}
    taken = sites.by_turn(list(hosts), project.job.sites) if grid.HOSTS in axes else list(hosts)
    settings = {name: _settings_of(hosts[name]) for name in taken if name in survey}
    is_on_lent_hosts = loan_of(inventory.hosts) is not None
    if is_on_lent_hosts:
        settings = {
            f"host {number} of a Slurm job": fields | _hardware_of(survey[name])
            for number, (name, fields) in enumerate(settings.items(), 1)
        }
    return Identity(
        axes=list(axes),
        job=_as_stored(job),
        hosts=settings,
        limits_small_messages=True,
        is_on_lent_hosts=is_on_lent_hosts,
        images=images_of(survey.values()),
        code=_code(project, inventory, inputs),
        salt=salt,
        hidden=hidden_digests(project.job, salt),
    )


def hidden_digests(job: Job, salt: str) -> dict[str, str]:
    """Digest the hidden parts. Credentials in `env` are left out, so that a new token is no change."""
    env = {name: value for name, value in sorted(job.env.items()) if not _is_credential(name, value)}
    parts = msgspec.to_builtins({"command": job.command, "background": job.background, "env": env})
    return {
        key: hashlib.pbkdf2_hmac("sha256", whole, salt.encode(), _HASH_ROUNDS).hex()
        for key, part in parts.items()
        if (whole := json.dumps(part).encode()) != json.dumps(without_secrets(part)).encode()
    }


def _is_credential(name: str, value: str) -> bool:
    is_long_key = len(value) >= _SHORTEST_KEY and without_secrets(value, name) == HIDDEN
    return is_long_key or without_secrets(value) == HIDDEN or bool(_CREDENTIAL.search(f"{name}={value}"))


def images_of(hosts: Iterable[RecordedHost | HostCheck]) -> dict[str, str]:
    """Read the images' ids from a run's hosts, or from their checks."""
    return {host["name"]: image["id"] for host in hosts if (image := host.get("image"))}


def edited_programs(identity: Identity, inputs: JobInputs) -> list[str]:
    """Word the edits that a job on this machine would see. Hosts keep the code that they were sent."""
    programs = {} if inputs.tree else {n: d for n, d in identity.code.items() if n.endswith(_PROGRAMS)}
    edited = [name for name, digest in programs.items() if _digest(inputs.folder / name) != digest]
    return [f"the code has changed ({_some(edited)})"] if edited else []


def _settings_of(host: Host) -> Fields:
    return _as_stored({key: getattr(host, key) for key in _HOST_SETTINGS})


def _hardware_of(host: HostCheck) -> Fields:
    gpus = Counter(gpu["name"] for gpu in host["gpus"])
    parts = [f"{host['cores']} cores of {host['processor']}", *(f"{n} x {name}" for name, n in gpus.items())]
    return {"hardware": " and ".join(parts)}


def _as_stored(value: Fields) -> Fields:
    stored: Fields = without_secrets(msgspec.to_builtins(value))
    return stored


def _code(project: Project, inventory: Inventory, inputs: JobInputs) -> dict[str, str]:
    folder, command = inputs.folder, project.job.command
    if inputs.tree:
        digests = {
            name: entry.get("digest") or entry["link"]
            for name, entry in inputs.tree.entries.items()
            if not name.endswith((*_FOR_PEOPLE, ".gitignore", ".bpfkitignore"))
        }
    else:
        # In place, a job writes beside its code, so only programs and their settings count.
        names = [word.rpartition("=")[2] for word in " ".join(command).split()]
        if project.job.workdir or workdir.names_a_file_in(folder, command):
            found = itertools.islice(workdir.code_files(folder, project.runs_dir), workdir.MOST_FILES)
            names += [path.relative_to(folder).as_posix() for path in found]
        files = (name for name in names if name.endswith(_PROGRAMS + _SETTINGS))
        digests = {name: digest for name in files if (digest := _digest(folder / name))}
    not_code = _files_of_the_sweep(project, inventory)
    return {name: digest for name, digest in digests.items() if not _is_aside(folder / name, not_code)}


def _files_of_the_sweep(project: Project, inventory: Inventory) -> list[os.stat_result]:
    """Find the files that list its levels or take its output. They change between a start and a resume."""
    caller = getattr(sys.modules.get("__main__"), "__file__", None)
    if caller and Path(caller).stem in re.split(r"[\s/.=]", " ".join(project.job.command)):
        caller = None  # it is the job as well
    found = []
    for file in filter(None, (project.path, caller, *inventory.ansible_sources, 1, 2)):
        with suppress(OSError):
            found.append(os.stat(file))
    return found


def _is_aside(path: Path, not_code: list[os.stat_result]) -> bool:
    try:
        status = path.lstat()
    except OSError:
        return True
    awaits_output = not status.st_size and path.suffix not in _PROGRAMS  # as the file of `| tee` does
    return awaits_output or any(os.path.samestat(status, other) for other in not_code)


def _digest(path: Path) -> str | None:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return None
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _some(names: list[str]) -> str:
    return first_few(names, 4)
