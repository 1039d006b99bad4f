"""Turns a host's variables into a Host."""

import functools
import itertools
import os
import re
from collections.abc import Mapping

from msgspec import convert

from bpfkit.common.parse import parse_duration, parse_size
from bpfkit.common.registry import module_names
from bpfkit.common.spelling import closest, suggestion
from bpfkit.config import commands, settings
from bpfkit.config.host import EMULATED, Host, Slots
from bpfkit.config.inventory.listing import ListedHost
from bpfkit.config.value import Value
from bpfkit.errors import InputError

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,252}|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*")
_ALSO_SSH = ("smart", "paramiko", "paramiko_ssh")  # Ansible's other names for it
_NAME_RULE = "Use letters, digits, '_', '.' and '-', and start with a letter or digit"


def host_from(entry: ListedHost) -> Host:
    if not _NAME.fullmatch(entry.name):
        raise InputError(f"{entry.origin}: {entry.name[:80]!r} cannot be a host's name. {_NAME_RULE}")
    if entry.problem:
        raise InputError(f"{entry.origin}: {entry.name}: {entry.problem}")
    for name, value in entry.variables.items():
        if name not in VARIABLES and (advice := _misspelling(name)):
            value.fail(f"unknown variable. {advice}")
    given = {name: value for name, value in entry.variables.items() if not value.is_null}
    fields = settings.read_fields(given, _FIELDS)
    return convert({**fields, "name": entry.name, "ssh_args": _ssh_args(given)}, Host)


@functools.cache
def _misspelling(name: str) -> str | None:
    if name.startswith("bpfkit_"):
        return suggestion(name, (known for known in VARIABLES if known.startswith("bpfkit_")))
    # Inventories hold other tools' variables too, so only a near miss counts.
    near = (
        "ansible_host",
        "ansible_user",
        "ansible_port",
        *(v for v in VARIABLES if v.startswith("bpfkit_")),
    )
    likely = closest(name, near, cutoff=0.9)
    return likely and f"Did you mean {likely!r}?"


def _ssh_args(given: Mapping[str, Value]) -> list[str]:
    args = []
    if key := next((given[name] for name in _KEY_FILES if name in given), None):
        args += ["-i", os.path.abspath(os.path.expanduser(key.text()))]
    for value in (given[name] for name in _SSH_ARGS if name in given):
        words = commands.split_words(value)
        # ssh would take a stray word for the host to connect to.
        for before, word in itertools.pairwise(["", *words]):
            if not word.startswith("-") and not before.startswith("-"):
                value.fail(f"{word!r} follows no option. Put quotes around an option's value that has spaces")
        args += words
    return args


def _word(value: Value) -> str:
    """Read something that goes on a command line, where it must not pass for an option."""
    if not re.fullmatch(r"[\w:][\w.:@%+\\-]*", text := value.text()):
        value.fail(f"{text!r} is not allowed here. {_NAME_RULE}")
    return text


def _transport(value: Value) -> str:
    name = value.holding(value.text().removeprefix("ansible.builtin.").removeprefix("ansible.legacy."))
    to_listed_hosts = (way for way in module_names("bpfkit.remote.transports") if way != EMULATED)
    chosen = name.choice([*to_listed_hosts, *_ALSO_SSH])
    return "ssh" if chosen in _ALSO_SSH else chosen


def _python(value: Value) -> str:
    return "python3" if re.fullmatch("auto(_legacy)?(_silent)?", value.text()) else value.text()


def _folder(value: Value) -> str:
    if not (text := value.text()).startswith(("/", "~/")):
        value.fail(f"{text!r} is a folder on the host, and must start with / or ~/")
    return text


def _slots(value: Value) -> Slots:
    if isinstance(value.data, str):
        return Slots(value.integer(0, 4096))
    keys: settings.Keys = {
        "gpus": ("gpus", lambda gpus: gpus.integer(0, 4096)),
        "cpus": ("cpus", Value.number),
        "memory": ("memory_bytes", lambda memory: memory.parse(parse_size)),
    }
    if "gpus" not in (given := value.fields(keys)):
        value.fail("'gpus' is missing. Write a count, or {gpus: 4, cpus: 32, memory: 256G}")
    return convert(settings.read_fields(given, keys), Slots)


# Of two names for one field the later wins, as it does in Ansible.
_FIELDS: settings.Keys = {
    "ansible_connection": ("transport", _transport),
    "ansible_host": ("address", _word),
    "ansible_ssh_host": ("address", _word),
    "ansible_user": ("user", _word),
    "ansible_ssh_user": ("user", _word),
    "ansible_port": ("port", lambda value: value.integer(1, 65535)),
    "ansible_ssh_port": ("port", lambda value: value.integer(1, 65535)),
    "ansible_python_interpreter": ("python", _python),
    "ansible_become_password": ("sudo_password", Value.verbatim),
    "ansible_become_pass": ("sudo_password", Value.verbatim),
    "ansible_sudo_pass": ("sudo_password", Value.verbatim),
    "bpfkit_interface": ("interface", _word),
    "bpfkit_gpus": ("gpus", settings.read_gpus),
    "bpfkit_nproc": ("nproc", lambda value: value.integer(1, 4096)),
    "bpfkit_image": ("image", settings.read_image),
    "bpfkit_runtime": ("runtime", settings.read_runtime),
    "bpfkit_mounts": ("mounts", lambda value: settings.read_mounts(value, allow_relative=False)),
    "bpfkit_env": ("env", commands.read_env),
    "bpfkit_dir": ("dir", _folder),
    "bpfkit_grace_s": ("grace_s", lambda value: value.parse(parse_duration)),
    "bpfkit_slots": ("slots", _slots),
}
_KEY_FILES = ("ansible_ssh_private_key_file", "ansible_private_key_file")
_SSH_ARGS = ("ansible_ssh_args", "ansible_ssh_common_args", "ansible_ssh_extra_args")
VARIABLES = (*_FIELDS, *_KEY_FILES, *_SSH_ARGS, "ansible_become_method")
