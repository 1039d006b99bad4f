"""`roles:`, from what was typed to each role's hosts."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bpfkit.common.format import listed
from bpfkit.common.parse import parse_boolean, parse_duration
from bpfkit.config import commands
from bpfkit.config.host import Inventory
from bpfkit.config.ranges import expand
from bpfkit.config.sites import host_words
from bpfkit.config.value import Value
from bpfkit.errors import InputError
from bpfkit.host.conditions.sites import members
from bpfkit.protocol.roles import Readiness, Role

_MAIN = "main"
_NO_MAIN = "no role is the main one, whose steps count. Mark one with `main: true`"
_KEYS = ("hosts", "command", "env", "nproc", "ready", "main")
_OF_THE_JOB: tuple[str, ...] = ("command", "nproc")
_SIGNS_OF_READINESS = ("port", "log", "command")
_READY_WITHIN_S = 300.0
_MOST_ROLES = 64
# `all` stands for all roles together, and the others name bpfkit's own logs.
_RESERVED = re.compile(r"all|launcher|sshd|nccl|apptainer|(rank|background)\d*")


class TypedRoles(NamedTuple):
    """Roles as they were typed. What the words for their hosts mean is known only with the inventory."""

    roles: tuple[Role, ...]  # with no hosts yet
    words: dict[str, list[Value]]  # by role, if it names any
    of_main: dict[str, Value]  # the main role's keys that are settings of the job
    takes_the_rest: bool  # nobody wrote the main role down
    has_command: bool  # it may come after --, so only a start needs it
    at: Value

    def on(self, inventory: Inventory) -> tuple[Role, ...]:
        if not self.has_command and self.takes_the_rest:
            self.at.fail(f"{_NO_MAIN}, or give the job its own command")
        if not self.has_command:
            self.at.fail("the main role has no command. Give it one here, or after --")
        names = [host.name for host in inventory.hosts]

        def hosts_of(word: str) -> list[str]:
            return list(members(word, inventory.listed or names, inventory.groups, expand))

        named = {
            role: [host for word in words for host in word.parse(hosts_of)]
            for role, words in self.words.items()
        }
        if self.takes_the_rest:
            taken = {host for hosts in named.values() for host in hosts}
            named[_MAIN] = [name for name in names if name not in taken] or names
        try:
            return among(names, [{**role, "hosts": named.get(role["name"], names)} for role in self.roles])
        except InputError as error:
            self.at.fail(str(error))


def among(hosts: Sequence[str], roles: Sequence[Role]) -> tuple[Role, ...]:
    """Keep the roles to some hosts. Each role must still have a host, and each host a role."""
    kept: list[Role] = [
        {**role, "hosts": [host for host in hosts if host in role["hosts"]]} for role in roles
    ]
    for role, before in zip(kept, roles, strict=True):
        if not role["hosts"]:
            raise InputError(
                f"the role {role['name']!r} has no host among {listed(hosts)}; "
                f"it is given {listed(before['hosts']) or 'an empty group'}"
            )
    if kept and (idle := [host for host in hosts if all(host not in role["hosts"] for role in kept)]):
        raise InputError(f"no role runs on {listed(idle)}. Give every host one, or choose hosts with --limit")
    return tuple(kept)


def read_roles(in_file: Mapping[str, Value], in_flags: Mapping[str, Value]) -> TypedRoles | None:
    given = {**in_file, **in_flags}
    if "roles" not in given or not (entries := given["roles"].mapping()):
        return None
    at = given["roles"]
    if len(entries) > _MOST_ROLES:
        at.fail(f"there are over {_MOST_ROLES} roles. Let one role have several hosts, or an `nproc`")
    fields = {_checked_name(name, entry): entry.fields(_KEYS) for name, entry in entries.items()}
    main = _written_main(fields, at)
    takes_the_rest = main is None
    if main is None:
        if _MAIN in fields:
            at.fail(_NO_MAIN)
        main, fields[_MAIN] = _MAIN, {}
    of_main = {key: fields[main].pop(key) for key in _OF_THE_JOB if key in fields[main]}
    for key in of_main.keys() & in_file.keys():
        of_main[key].fail(f"the job's own `{key}` ({in_file[key].origin}) is the main role's too. Keep one")
    for name in fields:
        if name != main and "command" not in fields[name]:
            entries[name].fail(f"the role has no command, and the job's own belongs to {main!r}")
    words = {name: host_words(keys["hosts"]) for name, keys in fields.items() if "hosts" in keys}
    for name in (name for name in words if not words[name]):
        fields[name]["hosts"].fail("no host is listed. List some, or remove the key to take all")
    roles = tuple(_role(name, keys, is_main=name == main) for name, keys in fields.items())
    return TypedRoles(roles, words, of_main, takes_the_rest, "command" in of_main | given, at)


def _checked_name(name: str, at: Value) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,31}", name):
        at.fail(
            f"{name!r} cannot name a role, which also names variables and logs. "
            "Use up to 32 small letters, digits and '_', starting with a letter"
        )
    if _RESERVED.fullmatch(name):
        at.fail(f"bpfkit uses the name {name!r} itself. Choose another")
    return name


def _written_main(fields: Mapping[str, Mapping[str, Value]], at: Value) -> str | None:
    """Find the role that is marked as the main one, or else is named so, or else leaves its command open."""
    marks = {name: keys["main"].parse(parse_boolean) for name, keys in fields.items() if "main" in keys}
    if len(marked := [name for name in marks if marks[name]]) > 1:
        at.fail(f"{listed(marked)} are each marked as main. Only one role's steps can count")
    unmarked = [name for name in fields if name not in marks]
    named = [name for name in unmarked if name == _MAIN]
    if len(found := marked or named or [name for name in unmarked if "command" not in fields[name]]) > 1:
        at.fail(f"{listed(found)} have no command, and the job's own is for one role. Give the others theirs")
    return found[0] if found else None


def _role(name: str, keys: Mapping[str, Value], *, is_main: bool) -> Role:
    return {
        "name": name,
        "main": is_main,
        "hosts": [],
        "command": list(commands.read_command(keys["command"])) if "command" in keys else [],
        "env": commands.read_env(keys["env"]) if "env" in keys else {},
        "nproc": keys["nproc"].integer(most=4096) if "nproc" in keys else 1,
        "ready": _readiness(keys["ready"], name) if "ready" in keys else None,
    }


def _readiness(value: Value, role: str) -> Readiness:
    if isinstance(value.data, dict):
        keys = value.fields((*_SIGNS_OF_READINESS, "timeout"))
    elif value.data == "port":
        keys = {"port": value.holding(f"{{{role}.port}}")}
    else:
        keys = {}
    if sum(key in keys for key in _SIGNS_OF_READINESS) != 1:
        value.fail("write `port` for the role's own, or one of {port: N}, {log: PATTERN} and {command: CMD}")
    timeout_s = keys["timeout"].parse(parse_duration) if "timeout" in keys else _READY_WITHIN_S
    if "command" in keys:
        return {"command": list(commands.read_command(keys["command"])), "timeout_s": timeout_s}
    if "log" in keys:
        return {"log": _pattern(keys["log"]), "timeout_s": timeout_s}
    is_own = keys["port"].text() == f"{{{role}.port}}"
    return {"port": 0 if is_own else keys["port"].integer(most=65535), "timeout_s": timeout_s}


def _pattern(value: Value) -> str:
    try:
        re.compile(value.text())
    except (re.error, OverflowError, RecursionError) as error:
        value.fail(f"{value.text()!r} is not a regular expression: {error}")
    return value.text()
