"""`sweep --from`: an artifact's sweep, as a project on the reviewer's hosts."""

import csv
import io
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from bpfkit.artifacts import manifest, settings
from bpfkit.artifacts.anonymous import renamed_column
from bpfkit.artifacts.markers import filled
from bpfkit.artifacts.settings import CodeVersion, HostSettings, Settings, with_files
from bpfkit.common import defaults
from bpfkit.common.format import counted, first_few
from bpfkit.common.job_settings import SETTINGS
from bpfkit.config.axes import Level, axis_of
from bpfkit.config.host import Host, Inventory
from bpfkit.config.job import Job
from bpfkit.config.project import Project, SavedFile, load_project
from bpfkit.config.roles import among
from bpfkit.config.sweep import Sweep
from bpfkit.errors import InputError
from bpfkit.host.conditions import sites
from bpfkit.protocol.roles import Role
from bpfkit.protocol.timeline import Event
from bpfkit.records.redaction import HIDDEN
from bpfkit.records.run import Row
from bpfkit.runs.listener import Listener
from bpfkit.storage import csv_cell
from bpfkit.sweeps import grid
from bpfkit.sweeps.choices import is_named, level_named, name_of
from bpfkit.sweeps.original import Origin, Original
from bpfkit.sweeps.results import CSV_NAME
from bpfkit.sweeps.snapshot import ATTACHED, File, Gathered, digest_of, write_code
from bpfkit.sweeps.upgrade import fits_hidden
from bpfkit.sweeps.versions import Levels

T = TypeVar("T")

# A flag for one of these makes it no other experiment.
_HARMLESS = ("name", "port", "timeout", "collect")


class Replay:
    """Reads an artifact, and the flags that override it. Of a bpfkit.yml, only the hosts count."""

    def __init__(self, folder: Path, own: Project, overrides: Mapping[str, object]) -> None:
        self._folder = folder.expanduser().resolve()
        self._files = manifest.read_whole(self._folder)
        try:
            self._settings = msgspec.json.decode(self._files[settings.FILE_NAME], type=Settings)
        except (KeyError, msgspec.MsgspecError) as error:
            raise InputError(
                f"{folder / settings.FILE_NAME} cannot be read ({error}); upgrade bpfkit"
            ) from None
        self._flags = load_project(SavedFile(None, Path()), overrides)
        if "workdir" in self._flags.places:
            raise InputError("--workdir: with --from, the code is the artifact's; leave one of them out")
        self._own_roles = {role["name"]: role for role in own.job.roles}
        is_within = own.runs_dir.resolve().is_relative_to(self._folder)
        # The project as far as the hosts go.
        self.place = replace(
            own,
            job=self._flags.job,
            sweep=self._flags.sweep,
            sites=self._flags.sites,
            roles=None,
            runs_dir=self._folder.parent / "runs" if is_within else own.runs_dir,
            places=own.places | self._flags.places,
        )

    def on(self, inventory: Inventory, listener: Listener) -> tuple[Project, Inventory, Origin]:
        """Unpack the code beside the results, and give each of the original's hosts one of these."""
        hosts = self._hosts_by_position(inventory, listener)
        names = {old: host.name for old, host in hosts.items()}
        stored, flags = self._settings, self._flags
        versions = {number: self._code(version, names) for number, version in stored.code.items()}
        newest = versions[max(versions)]
        digest = digest_of(manifest.as_json([newest.snapshot.files, self._id]))
        unpacked = self.place.runs_dir / f"{stored.name}-code-{digest[:8]}"

        original_job = _on_hosts(_filled(stored.job, names), names)
        is_emulated = any(host.is_emulated for host in hosts.values())
        job = self._with_flags(_as_processes(original_job, flags, listener) if is_emulated else original_job)
        own = [_filled(host, names) for host in stored.hosts if host.name in hosts]
        given = [_with_settings(hosts[one.name], one) for one in own]
        if hidden := what_is_hidden(job, given):
            raise InputError(
                f"the artifact does not hold all that its job needs; give your own: {' '.join(hidden)}"
            )
        axes = _levels_on(stored.axes, names)
        traces = {filled(name, names): trace for name, trace in stored.traces.items()}
        sweep = replace(self._sweep(axes), traces=traces, trace_files=None)

        to_fill = stored.code[max(versions)].without_credentials
        _unpack(newest, unpacked, to_fill)
        if unfilled := [name for name in to_fill if HIDDEN.encode() in (unpacked / name).read_bytes()]:
            listener.note(
                f"{HIDDEN} stands for a credential in {first_few(unfilled, 8)}; "
                f"if the job needs it, put in your own in {unpacked}"
            )
        has_code = any(not name.startswith(f"{ATTACHED}/") for name in newest.snapshot.files)
        job = replace(_in_folder(job, unpacked), workdir=str(unpacked) if has_code or not job.image else None)
        wanted = sorted({name for version in stored.code.values() for name in version.left_out})
        if absent := [name for name in wanted if not (unpacked / filled(name, names)).exists()]:
            listener.note(
                f"the artifact lacks {first_few(absent, 8)}; what the job needs of it goes into {unpacked}"
            )
        changed = [
            setting.key
            for setting in SETTINGS
            if setting.key not in _HARMLESS
            and _is_overridden(original_job, self._with_flags(original_job), setting.field)
        ]
        if sweep.seed_arg != stored.seed_arg:
            changed.append("seed_arg")
        original = Original(
            name=stored.name,
            rows=self._rows(axes),
            setup=stored.setup,
            until=stored.timed_to,
            changed=changed,
        )
        reruns = [
            replace(one, chosen=_levels_on(one.chosen, names), spared=_levels_on(one.spared, names))
            for one in stored.reruns
        ]
        project = replace(
            flags,
            job=job,
            sweep=sweep,
            runs_dir=self.place.runs_dir,
            folder=unpacked,
            places=_Places(flags.places),
        )
        origin = Origin(self._id, original, versions, reruns)
        return project, replace(inventory, hosts=tuple(given)), origin

    @property
    def _id(self) -> str:
        return digest_of(manifest.as_json({name: digest_of(data) for name, data in self._files.items()}))

    def _hosts_by_position(self, inventory: Inventory, listener: Listener) -> dict[str, Host]:
        stored = self._settings
        counts = self._flags.sweep.axes.get(grid.HOSTS) if grid.HOSTS in stored.axes else None
        most = max((int(count or 0) for count in counts or ()), default=None)
        needed = sites.in_turn([host.name for host in stored.hosts], stored.job.sites, most)
        if len(inventory.hosts) < len(needed):
            raise InputError(
                f"the sweep needs {counted(len(needed), 'host')}, and has {len(inventory.hosts)}; "
                f"list them with -H or -i, or give --emulate {len(needed)}"
            )
        if len(inventory.hosts) > len(needed):
            listener.note(f"the sweep takes the first {len(needed)} of the {len(inventory.hosts)} hosts")
        return dict(zip(needed, inventory.hosts, strict=False))

    def _code(self, version: CodeVersion, names: Mapping[str, str]) -> Gathered:
        found = Gathered(self._folder)
        found.snapshot.data = list(version.left_out)
        for path, contents in self._files.items():
            if (name := path.removeprefix(f"{version.folder}/")) != path:
                text = os.fsdecode(contents)
                copy = os.fsencode(filled(text, names)) if name in version.with_markers else contents
                found.contents[digest_of(copy)] = copy
                found.snapshot.files[name] = File(digest_of(copy), name in version.executable)
        return found

    def _with_flags(self, job: Job) -> Job:
        """Flags replace values, but add to the variables and the mounts, as they do with a bpfkit.yml."""
        flags, places = self._flags.job, self._flags.places
        fields = [setting.field for setting in SETTINGS if setting.key in places]
        fields += (name for field in list(fields) if (name := f"{field}_by_host") in Job.__struct_fields__)
        mounts = {mount.target: mount for mount in (*job.mounts, *flags.mounts)}
        given = {field: getattr(flags, field) for field in fields}
        given["roles"] = tuple(map(self._with_own_secrets, job.roles))
        return replace(job, **given | {"env": job.env | flags.env, "mounts": tuple(mounts.values())})

    def _with_own_secrets(self, role: Role) -> Role:
        """Fill in a role's variables from --env, and its hidden commands from the user's bpfkit.yml."""
        given, own = self._flags.job.env, self._own_roles.get(role["name"], role)
        return {
            **role,
            "env": {name: given.get(name, text) for name, text in role["env"].items()},
            "command": (own if HIDDEN in repr(role["command"]) else role)["command"],
            "ready": (own if HIDDEN in repr(role["ready"]) else role)["ready"],
        }

    def _sweep(self, axes: Levels) -> Sweep:
        stored, flags = self._settings, self._flags
        narrowed = {axis: tuple(levels) for axis, levels in axes.items()}
        for axis, levels in flags.sweep.axes.items():
            if axis not in axes:
                known = ", ".join(map(name_of, axes)) or "none"
                raise InputError(f"{name_of(axis)} is no axis of the artifact, whose axes are: {known}")
            narrowed[axis] = tuple(
                level if level in axes[axis] else level_named(axis, _typed(axis, level), axes, "flag")[1]
                for level in levels
            )
        if narrowed.get(grid.HOSTS) == (1,):  # which has no link
            narrowed |= {axis: (None,) for axis in narrowed if axis_of(axis).needs_link}
        kept: dict[str, Any] = {key: getattr(stored, key) for key in ("repeats", "seed", "seed_arg")}
        kept = {key: value for key, value in kept.items() if f"sweep.{key}" not in flags.places}
        return replace(flags.sweep, axes=narrowed, **kept)

    def _rows(self, axes: Levels) -> list[Row]:
        """Read results.csv, with the axes and the levels as they are here."""
        by_cell = {
            old: (new, dict(zip(map(_as_cell, levels), axes[new], strict=True)))
            for (old, levels), new in zip(self._settings.axes.items(), axes, strict=True)
        }
        csv.field_size_limit(len(self._files[CSV_NAME]))
        return [
            {column: _typed_cell(text) for column, text in row.items() if column not in by_cell}
            | {"withheld": row["withheld"]}
            | {new: levels.get(row[old]) for old, (new, levels) in by_cell.items()}
            for row in csv.DictReader(io.StringIO(self._files[CSV_NAME].decode(), newline=""))
        ]


class _Places(dict[str, str]):
    """Says where a setting was given, for errors."""

    def __missing__(self, key: str) -> str:
        return f"{settings.FILE_NAME}: {key}"


def what_is_hidden(job: Job, hosts: Sequence[Host | HostSettings]) -> list[str]:
    """List the flags that have to give what an artifact leaves out."""
    env = [pair for host in hosts for pair in (host.env | job.env).items()]
    env += (pair for role in job.roles for pair in role["env"].items())
    flags = [f"-e {name}" for name in dict.fromkeys(name for name, value in env if HIDDEN in value)]
    for setting in sorted(SETTINGS, key=lambda setting: setting.key == "command"):
        if setting.key not in ("env", "install", "roles") and HIDDEN in repr(getattr(job, setting.field)):
            flags.append("-- COMMAND" if setting.key == "command" else f"{setting.flag} {setting.metavar}")
    hidden = (role["name"] for role in job.roles if HIDDEN in repr([role["command"], role["ready"]]))
    return [*flags, *(f"(roles.{name} in a bpfkit.yml)" for name in hidden)]


def _is_overridden(original: Job, job: Job, field: str) -> bool:
    """To give what was hidden changes nothing, as far as anyone can tell."""
    was, now = (msgspec.to_builtins(getattr(one, field)) for one in (original, job))
    return not fits_hidden(was, now)


def _filled(value: T, names: Mapping[str, str]) -> T:
    escaped = filled(
        msgspec.json.encode(value).decode(), {old: json.dumps(new)[1:-1] for old, new in names.items()}
    )
    return msgspec.json.decode(escaped, type=type(value))


def _on_hosts(job: Job, names: Mapping[str, str]) -> Job:
    def renamed(by_host: Mapping[str, T]) -> dict[str, T]:
        return {names[host]: value for host, value in by_host.items() if host in names}

    placed = sites.among(names, job.sites)
    kept = among(list(names), job.roles)
    roles: list[Role] = [{**role, "hosts": [names[host] for host in role["hosts"]]} for role in kept]
    return replace(
        job,
        roles=tuple(roles),
        gpus_by_host=renamed(job.gpus_by_host),
        cpus_by_host=renamed(job.cpus_by_host),
        wishes={key: replace(wish, by_host=renamed(wish.by_host)) for key, wish in job.wishes.items()},
        events=tuple(_event_on(event, names) for event in job.events),
        sites={site: tuple(names[host] for host in hosts) for site, hosts in placed.items()},
    )


def _event_on(event: Event, names: Mapping[str, str]) -> Event:
    old = event["host"]
    if old is None or old not in names:
        return event
    return {**event, "host": names[old], "what": event["what"].replace(f" {old}", f" {names[old]}", 1)}


def _levels_on(axes: Levels, names: Mapping[str, str]) -> Levels:
    return {
        renamed_column(axis, dict(names)): [
            filled(one, names) if isinstance(one, str) else one for one in levels
        ]
        for axis, levels in axes.items()
    }


def _with_settings(host: Host, stored: HostSettings) -> Host:
    mounts = {mount.target: mount for mount in (*stored.mounts, *host.mounts)}
    kept = () if host.is_emulated else tuple(mounts.values())
    return replace(host, nproc=stored.nproc or host.nproc, env=stored.env | host.env, mounts=kept)


def _as_processes(job: Job, flags: Project, listener: Listener) -> Job:
    """An engine would start its containers outside the emulated hosts."""
    if not job.image or flags.places.keys() & {"runtime", "image"}:
        return job
    listener.note(
        f"the original ran in the image {job.image}; on emulated hosts it runs in your own environment"
    )
    return replace(
        job,
        runtime=defaults.LOCAL_RUNTIME,
        image=None,
        mounts=(),
        cpus=None,
        cpus_by_host={},
        memory_bytes=None,
    )


def _in_folder(job: Job, folder: Path) -> Job:
    """Make the paths absolute that start from the code's folder. A shipped profiler has only a name."""
    named = {"before": job.before, "after": job.after, "profile": job.profile}
    named["requirements"] = job.install.requirements if job.install else None
    files = {key: str(folder / name) for key, name in named.items() if name and (folder / name).is_file()}
    mounts = tuple(
        replace(
            mount,
            source=os.path.normpath(folder / mount.source),
            target=os.path.normpath(folder / mount.target),
        )
        if mount.source.startswith(".")
        else mount
        for mount in job.mounts
    )
    return replace(with_files(job, files), mounts=mounts)


def _unpack(code: Gathered, folder: Path, to_fill: Sequence[str]) -> None:
    """The folder stays, for the reviewer's data and for what the job writes beside its code."""
    for name, file in code.snapshot.files.items():
        path = folder / name
        if name in to_fill and path.is_file():
            continue
        if path.is_file() and digest_of(path.read_bytes()) != file.digest:
            raise InputError(f"{path} is no longer the artifact's; move it away, and it is unpacked again")
        write_code(path, code.contents[file.digest], is_executable=file.is_executable)
    # Whatever a repository around the results ignores, all of this is sent to the hosts.
    write_code(folder / ".bpfkitignore", b"!*\n", is_executable=False)


def _typed(axis: str, level: Level) -> str:
    return str(level) if is_named(axis) else axis_of(axis).amount(level)


def _as_cell(level: Level) -> str:
    return "" if level is None else str(csv_cell(level))


def _typed_cell(text: str) -> object:
    with suppress(ValueError):
        return float(text)
    return {"": None, "true": True, "false": False}.get(text, text)
