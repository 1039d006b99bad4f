"""What must stay the same for two runs to belong in one figure: code, job, hosts and images."""

import itertools
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec

from bpfkit.common.format import counted, first_few, listed
from bpfkit.config.axes import axis_of
from bpfkit.config.host import Host, Inventory
from bpfkit.config.job import Job
from bpfkit.config.project import Project
from bpfkit.host.conditions import sites
from bpfkit.host.conditions.links import BANDWIDTH
from bpfkit.protocol.jobs import HostCheck
from bpfkit.protocol.record import RecordedHost
from bpfkit.protocol.timeline import BandwidthTrace
from bpfkit.records.redaction import HIDDEN, digests_in, without_digests, without_secrets
from bpfkit.remote.transports import loan_of
from bpfkit.runs.inputs import JobInputs
from bpfkit.runs.permission import WITHOUT_ROOT
from bpfkit.sweeps import grid
from bpfkit.sweeps.digests import have_one_key, key_file, seal

Fields = dict[str, Any]  # as some release stored them, to be compared one by one

NO_CODE = ""  # in place of the digest of a file that the job or the sweep writes

_HOST_SETTINGS = ("interface", "gpus", "nproc", "runtime", "mounts", "env")
# These change no measurement, or are compared in a better form.
NOT_COMPARED = ("name", "port", "collect", "workdir", "image", "timeout_s")


class Identity(msgspec.Struct, kw_only=True):
    axes: list[str]
    job: Fields
    hosts: dict[str, Fields]  # the inventory's settings, in the order in which points take the hosts
    images: dict[str, str]  # by host; a host that has yet to pull it is absent
    code: dict[str, str]  # each file's digest, by its path from the code's folder
    seed_arg: str | None = None
    traces: dict[str, BandwidthTrace] = {}  # of an axis, by their level
    artifact: str | None = None  # the digest of the one that it runs again
    sealed: Fields = {}  # what `job` shows only in part, with digests in place of the hidden settings
    is_job_writing: bool = False  # a run has begun whose files are not in `code` yet
    salt: str = ""  # this and `hidden` are of earlier releases
    hidden: dict[str, str] = {}
    is_on_lent_hosts: bool = False  # Slurm gives others each time, so `hosts` has their hardware by position
    limits_small_messages: bool = False  # an earlier release's limits let up to 64 kB pass at once
    was_limiter_open: bool = False  # the user named none, so the hosts decided

    @property
    def settings(self) -> Fields:
        return self.job | self.sealed

    @property
    def command_line(self) -> str:
        return shlex.join(without_secrets(self.job["command"]))  # an earlier release recognised fewer

    def set_settings(self, settings: Fields) -> None:
        self.job = without_digests(settings)
        self.sealed = {key: value for key, value in settings.items() if value != self.job[key]}

    def extend(self, now: "Identity") -> None:
        """Add what a resume may bring: more hosts, files and traces, and `--shared-cores`."""
        self.hosts |= now.hosts
        self.images |= now.images
        self.traces |= now.traces
        self.code = now.code | self.code
        self.job["shared_cores"] = now.job["shared_cores"]

    def goes_on_pacing(self, before: "Identity") -> bool:
        """Tell whether to keep to the limiter that was chosen for lack of root, though hosts now give it."""
        was_paced = before.job.get("limiter") == WITHOUT_ROOT
        return was_paced and before.was_limiter_open and self.was_limiter_open

    def changes_since(self, before: "Identity") -> list[str]:
        """Word the changes in all but the code."""
        if not have_one_key(digests_in([self.sealed, self.hosts, before.sealed, before.hosts])):
            return [f"the key that compares its hidden settings has changed (copy its {key_file()} here)"]
        changes = []
        if self.limits_small_messages and not before.limits_small_messages and before._has_a_limit():
            changes.append("bpfkit's limits have changed, and now hold small messages back too")
        changes += self._design_changes(before)
        changes += self._setting_changes(before)
        changes += self._host_changes(before)
        return changes + before.image_changes(self.images)

    def image_changes(self, images: Mapping[str, str]) -> list[str]:
        usual = next(iter(self.images.values()), None) if self.is_on_lent_hosts else None
        hosts = [name for name, image in images.items() if self.images.get(name, usual or image) != image]
        return [f"the image has changed on {_some(hosts)}"] if hosts else []

    def _has_a_limit(self) -> bool:
        fields = BANDWIDTH.field, BANDWIDTH.by_host_field, BANDWIDTH.by_pair_field
        return BANDWIDTH.field in grid.fields_of(self.axes) or any(map(self.job.get, fields))

    def _design_changes(self, before: "Identity") -> Iterator[str]:
        if set(self.axes) != set(before.axes):
            yield f"its axes were {', '.join(map(grid.title, before.axes)) or 'none'}"
        if self.artifact != before.artifact:
            yield "its --from has changed"
        if self.seed_arg != before.seed_arg:
            yield f"its --seed-arg was {before.seed_arg or 'not given'}"
        for name, trace in self.traces.items():
            if not _have_same_rates(trace, before.traces.get(name, trace)):
                yield f"the bandwidth trace {name} has changed"

    def _setting_changes(self, before: "Identity") -> Iterator[str]:
        now = self.settings
        # A setting that its release did not know had the default.
        for key, was in (_as_stored(Job().as_stored()) | before.settings).items():
            if now.get(key, was) == was:
                continue
            if key == "bandwidth_trace" and was and now[key] and _have_same_rates(was, now[key]):
                continue
            if key == "sites" and was and grid.HOSTS in self.axes and _have_only_grown(was, self.job[key]):
                continue
            if key == "shared_cores" and not was:  # the runs so far would be valid with it too
                continue
            if key == "limiter" and self.goes_on_pacing(before):
                continue
            if key in before.job and self.job[key] == before.job[key]:
                yield f"`{key}` has changed in a part that is stored as {HIDDEN}"
            elif key == "command":
                yield f"the command has changed (it was {before.command_line})"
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
            elif before.hosts[hosts[0]].get("emulated"):
                yield f"it ran on emulated hosts, each with {before.hosts[hosts[0]]['hardware']}"
            else:
                yield f"the inventory's settings have changed for {_some(hosts)}"


def _have_same_rates(first: BandwidthTrace, second: BandwidthTrace) -> bool:
    """The file may have moved."""
    return (first["parts"], first["period_s"]) == (second["parts"], second["period_s"])


def _have_only_grown(before: Fields, now: Fields) -> bool:
    """Tell whether each host that both have is in the same site. Other hosts are compared as hosts."""
    was_in = {host: site for site, hosts in before.items() for host in hosts}
    return bool(now) and all(was_in.get(host, site) == site for site, hosts in now.items() for host in hosts)


def identify(
    project: Project,
    axes: grid.Axes,
    inventory: Inventory,
    survey: Mapping[str, HostCheck],
    inputs: JobInputs,
    install: bool,
    code: dict[str, str],
) -> Identity:
    job = project.job.as_stored()
    swept = (axis_of(column).job_field for column in axes if not axis_of(column).hosts_of(column))
    for key in (*NOT_COMPARED, *filter(None, swept)):
        job.pop(key, None)
    job.update(profile=inputs.profiler, install=inputs.install if install else None)
    hosts = {host.name: host for host in inventory.hosts}
    taken = sites.by_turn(list(hosts), project.job.sites) if grid.HOSTS in axes else list(hosts)
    settings = {name: _settings_of(hosts[name]) for name in taken if name in survey}
    for name in (name for name in settings if hosts[name].is_emulated):
        share = _share_of(hosts[name], inventory, survey[name])
        settings[name] |= {"gpus": None, "emulated": True, "hardware": share}
    is_on_lent_hosts = loan_of(inventory.hosts) is not None
    if is_on_lent_hosts:
        settings = {
            f"host {number} of a Slurm job": fields | _hardware_of(survey[name])
            for number, (name, fields) in enumerate(settings.items(), 1)
        }
    identity = Identity(
        axes=list(axes),
        job={},
        seed_arg=project.sweep.seed_arg,
        traces=dict(project.sweep.traces),
        hosts=settings,
        limits_small_messages=True,
        is_on_lent_hosts=is_on_lent_hosts,
        images=images_of(survey.values()),
        code=dict(code),
    )
    identity.set_settings(_as_stored(job))
    return identity


def images_of(hosts: Iterable[RecordedHost | HostCheck]) -> dict[str, str]:
    """Read the images' ids from a run's hosts, or from their checks."""
    return {host["name"]: image["id"] for host in hosts if (image := host.get("image"))}


def _settings_of(host: Host) -> Fields:
    return _as_stored({key: getattr(host, key) for key in _HOST_SETTINGS})


def _hardware_of(host: HostCheck) -> Fields:
    gpus = Counter(gpu["name"] for gpu in host["gpus"])
    parts = [f"{host['cores']} cores of {host['processor']}", *(f"{n} x {name}" for name, n in gpus.items())]
    return {"hardware": " and ".join(parts)}


def _share_of(host: Host, inventory: Inventory, found: HostCheck) -> str:
    """Word what an emulated host has of the machine, which depends on how many there are."""
    others = [other for other in inventory.hosts if other != host]
    on_its_cores = sum(other.cores == host.cores for other in others)
    on_its_gpus = sum(bool(host.gpus) and other.gpus == host.gpus for other in others)
    sharing = [
        f"its {what} with {counted(count, 'other')}"
        for what, count in (("cores", on_its_cores), ("GPUs", on_its_gpus))
        if count
    ]
    hardware: str = _hardware_of(found)["hardware"]
    return f"{hardware}, sharing {listed(sharing)}" if sharing else hardware


def _as_stored(value: Fields) -> Fields:
    stored: Fields = without_secrets(msgspec.to_builtins(value), seal=seal)
    return stored


def _some(names: list[str]) -> str:
    return first_few(names, 4)
