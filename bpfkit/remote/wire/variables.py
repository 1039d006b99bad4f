"""From a playbook's variables, as people write them, to the host program's requests.

They are read by the parsers that read bpfkit.yml and the command line's flags.
"""

import re
import shlex
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple, Self, cast

from bpfkit.common import defaults, image_names
from bpfkit.common.job_settings import SETTINGS
from bpfkit.common.metrics import parse_metric_name, parse_pattern
from bpfkit.common.parse import (
    parse_boolean,
    parse_duration,
    parse_gpus,
    parse_mount,
    parse_ports,
    parse_size,
)
from bpfkit.common.spelling import suggestion
from bpfkit.config.events import read_events
from bpfkit.config.profiler import load_profiler
from bpfkit.config.sites import read_pairs, read_sites
from bpfkit.config.value import Value
from bpfkit.errors import InputError
from bpfkit.host.conditions import later
from bpfkit.host.conditions.kinds import KINDS, AnyKind, kind_for, quantities
from bpfkit.host.conditions.links import limiters
from bpfkit.host.conditions.quantity import Quantity
from bpfkit.host.conditions.sites import Sites, ask_of, members
from bpfkit.host.runtimes import RUNTIMES
from bpfkit.host.timeline.contradictions import refuse_contradictions
from bpfkit.protocol.conditions import Ask
from bpfkit.protocol.hosts import GpuChoice, HostSettings, MountSpec
from bpfkit.protocol.jobs import LauncherSettings
from bpfkit.protocol.timeline import TimelineSettings

Variables = dict[str, Any]  # whatever the user and the roles have written

HOST_SETTINGS = ("interface", "gpus", "nproc", "image", "runtime", "mounts", "env", "dir", "grace_s")
# The role has its own variables for sizes, which are in GiB.
JOB_SETTINGS = {one.key: one for one in SETTINGS if one.parse and one.parse is not parse_size}

_BOOLEANS = {"on": "yes", "1": "yes", "off": "no", "0": "no"}  # as Ansible also spells them


class Seat(NamedTuple):
    """A host's place in its play."""

    host: str
    play_hosts: Sequence[str]
    groups: Mapping[str, Sequence[str]]  # `all` is one of them
    expand: Callable[[str], list[str]]  # lists the names in a range

    def members(self, word: str) -> Iterable[str]:
        return members(word, self.groups["all"], self.groups, self.expand)


_ALONE = Seat("", [], {"all": []}, lambda name: [name])


def read_host(name: str, given: Variables) -> HostSettings:
    """Read a host's `bpfkit_*` variables, which are given without that prefix."""
    return cast(HostSettings, {"name": name, **_read_known(given)})


def read_request(op: str, given: Variables, seat: Seat = _ALONE) -> Variables:
    """Read a task's request. Only an operation that sets conditions reads their values."""
    request = _read_known(given)
    if "job" in request:
        job = request["job"] = _read_known(request["job"]) | _read_settings(request.pop("settings", {}))
        if job.get("profile"):
            job["profiler"] = load_profiler(job["profile"])
        if timeline := {key: job[key] for key in TimelineSettings.__annotations__ if key in job}:
            job["timeline"] = timeline
            refuse_contradictions(job["timeline"], cast(LauncherSettings, job), seat.play_hosts)
        values = _job_values(request.pop("quantities", {}))
        layout = _Layout.of(request, seat)
        limiter = job.get("limiter", defaults.LIMITER)
        asks = (
            layout.ask(kind_for(quantity, limiter), values.get(quantity.key)) for quantity in quantities()
        )
        request["conditions"] = [*request.get("conditions", []), *filter(None, asks)]
        if timeline:
            later.refuse_later_conflicts(job["timeline"], request["conditions"])
            request["later"] = later.later_asks(job["timeline"], seat.host, layout.sites, limiter)
        if layout.sites:
            request["for_the_record"] = {"values": values, "fields": layout.as_stored()}
    elif op in ("apply_conditions", "confirm_conditions") and "conditions" in request:
        layout = _Layout.of(request, seat)
        request["is_empty"] = not request["conditions"]
        request["conditions"] = list(filter(None, (_ask(one, layout) for one in request["conditions"])))
    return request


class _Layout(NamedTuple):
    """A play's sites and its pairs' values, as one host sees them."""

    host: str
    sites: Sites
    by_pair: dict[Quantity, dict[str, float | None]]

    @classmethod
    def of(cls, request: Variables, seat: Seat) -> Self:
        typed = read_sites(Value.of(request.get("sites") or [], "sites"))
        pairs = read_pairs(Value.of(_without_exponents(request.get("between", [])), "between"), typed)
        by_pair = {q: pairs.get(q.key, {}) for q in quantities() if q.is_of_links}
        return cls(seat.host, typed.divide(seat.play_hosts, seat.members) if typed else {}, by_pair)

    def ask(self, kind: AnyKind, value: float | None) -> Ask | None:
        by_pair = self.by_pair.get(kind.quantity, {}) if kind.quantity else {}
        return ask_of(kind, self.host, self.sites, value, {}, by_pair)

    def as_stored(self) -> Variables:
        return {"sites": self.sites, **{q.by_pair_field: values for q, values in self.by_pair.items()}}


def _read_known(given: Variables) -> Variables:
    """Leave out what is None, and read the values that can be spelt in several ways."""
    present = {key: value for key, value in given.items() if value is not None}
    return present | {key: read(present[key]) for key, read in _READERS.items() if key in present}


def _read_settings(given: Variables) -> Variables:
    """Read the role's variables with their flags' parsers. An empty one is unset."""
    fields = {}
    for key, typed in given.items():
        setting, text = JOB_SETTINGS[key], re.sub(r"^(\d+)\.0$", r"\1", _as_text(typed).strip())
        if setting.parse is parse_boolean:
            text = _BOOLEANS.get(text.lower(), text)
        try:
            if setting.parse and typed is not None and text:
                fields[setting.field] = setting.parse(text)
        except InputError as error:
            raise InputError(f"job_{key}: {error}") from None
    return fields


def _job_values(given: Mapping[str, object]) -> dict[str, float | None]:
    known = {quantity.key: quantity for quantity in quantities()}
    for key in given:
        if key not in known:
            raise InputError(f"job_conditions: unknown key {key!r}. {suggestion(key, known)}")
    return {key: known[key].parse(_as_text(typed)) for key, typed in given.items() if typed is not None}


def _ask(given: Variables, layout: _Layout) -> Ask | None:
    """Read one condition. Its `typed` value is as on the command line, and `unlimited` asks for nothing."""
    kind = KINDS[_choice(given["kind"], KINDS.names())]
    parse = kind.quantity.parse if kind.quantity else kind.unit.parse
    value = parse(_as_text(given["typed"])) if "typed" in given else float(given["value"])
    ask = layout.ask(kind, value)
    if value == 0 and not (kind.quantity and kind.quantity.is_added):
        ask = {"kind": kind.name, "value": 0}  # the host says why that cannot be set
    if ask is None:
        return None
    if given.get("all_traffic"):
        ask["all_traffic"] = True
    if given.get("class") not in (None, ""):
        ask["class"] = int(given["class"])
    return ask


def _as_text(typed: object) -> str:
    """Spell a value for a flag's parser. A playbook may write 0.05 as 5e-2, which those do not take."""
    text = str(typed)
    has_exponent = re.fullmatch(r"(\d+\.?\d*|\.\d+)[eE][-+]?\d{1,2}", text)
    return format(Decimal(text), "f") if has_exponent else text


def _without_exponents(typed: object) -> object:
    if isinstance(typed, Mapping):
        return {key: _without_exponents(value) for key, value in typed.items()}
    return list(map(_without_exponents, typed)) if isinstance(typed, list) else _as_text(typed)


def _choice(value: str, choices: Collection[str]) -> str:
    if value not in choices:
        raise InputError(f"unknown value {value!r}. {suggestion(value, choices)}")
    return value


def _items(value: str | list[Any]) -> list[Any]:
    """Take a list, or the text with commas that is all that `-e name=value` can give."""
    return value.split(",") if isinstance(value, str) else value


def _command(value: str | list[object]) -> list[str]:
    return shlex.split(value) if isinstance(value, str) else list(map(str, value))


def _gpus(value: object) -> GpuChoice:
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    chosen = parse_gpus(text or "none")
    return "all" if chosen == "all" else list(chosen)


def _mounts(value: str | list[str | MountSpec]) -> list[MountSpec]:
    return [parse_mount(item) if isinstance(item, str) else item for item in _items(value)]


def _env(value: Mapping[str, object]) -> dict[str, str]:
    return {name: str(text) for name, text in value.items()}


_READERS: dict[str, Callable[[Any], object]] = {
    "command": _command,
    "gpus": _gpus,
    "mounts": _mounts,
    "env": _env,
    "events": lambda given: read_events(Value.of(given, "job_events")),
    "spare_ports": lambda value: parse_ports(
        ",".join(map(str, value if isinstance(value, list) else [value])) or "none"
    ),
    "include": _items,
    "exclude": _items,
    "nproc": int,
    "grace_s": lambda value: parse_duration(_as_text(value)),
    "metrics": lambda given: {parse_metric_name(name): parse_pattern(text) for name, text in given.items()},
    "image": lambda value: image_names.from_folder(_as_text(value), "."),
    "runtime": lambda value: _choice(value, RUNTIMES.names()),
    "limiter": lambda value: _choice(value, limiters()),
}
