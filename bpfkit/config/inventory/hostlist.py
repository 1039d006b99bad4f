"""Hosts typed out: -H, plain lists, MPI and DeepSpeed hostfiles, and a Slurm allocation."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping

from bpfkit.common.spelling import suggestion
from bpfkit.config.inventory.listing import ListedHost, Listing, check_count
from bpfkit.config.ranges import expand, split_list
from bpfkit.config.value import Value

# MPICH and Horovod write host:slots, and everybody else host:port.
_MAX_SLOTS = 128
_SSH_PORT = 22
_SLOT_KEYS = ("slots", "cpu", "count")
HOSTFILE_KEYS = (*_SLOT_KEYS, "max_slots", "max-slots", "port", "username")

_TARGET = re.compile(r"(?:(?P<user>.+)@)?(?:\[(?P<ipv6>.+)\]|(?P<host>[\w./-]+))(?::(?P<number>[0-9]+))?")


def read_hosts(lines: Iterable[Value], shared: Mapping[str, Value] = {}) -> Listing:
    """Read a list of hosts.

    Each line has hosts, then any key=value pairs. Every host gets the `shared` variables.
    """
    entries: list[ListedHost] = []
    for line in lines:
        words = split_list(re.sub(r"\s*=\s*", "=", line.text()))
        variables = {**shared, **_pairs([word for word in words if "=" in word], line)}
        patterns = [word for word in words if "=" not in word]
        if not patterns:
            line.fail(f"{line.text()!r} names no host")
        for pattern in patterns:
            targets = _allocation(line) if pattern == "slurm" else line.holding(pattern).parse(expand)
            entries += [_entry(line.holding(target), variables) for target in targets]
            check_count(len(entries), line.origin)
    _tell_ports_apart(entries)
    return Listing(entries)


def meaningful_lines(text: str, name: str) -> list[Value]:
    lines = (re.sub(r"^\s*(;|//).*|#.*", "", line).strip() for line in text.split("\n"))
    return [Value(line, f"{name}:{number}") for number, line in enumerate(lines, 1) if line]


def _pairs(words: list[str], line: Value) -> dict[str, Value]:
    variables: dict[str, Value] = {}
    for word in words:
        key, _, text = word.partition("=")
        if key not in HOSTFILE_KEYS:
            line.fail(f"unknown key {key!r} in {line.text()!r}. {suggestion(key, HOSTFILE_KEYS)}")
        name = (
            "bpfkit_nproc"
            if key in _SLOT_KEYS
            else {"port": "ansible_port", "username": "ansible_user"}.get(key)
        )
        if name in variables:
            line.fail(f"{key!r} is given twice. Put each host on a line of its own")
        if name:
            variables[name] = Value(text, line.origin, key)
    return variables


def _allocation(line: Value) -> list[str]:
    nodes = os.environ.get("SLURM_JOB_NODELIST") or os.environ.get("SLURM_NODELIST")
    if not nodes:
        line.fail(
            "'slurm' needs an allocation, and SLURM_JOB_NODELIST is not set. Run this under salloc or sbatch"
        )
    return [name for item in split_list(nodes) for name in Value(item, "SLURM_JOB_NODELIST").parse(expand)]


def _entry(target: Value, shared: Mapping[str, Value]) -> ListedHost:
    text = target.text()
    user, at, rest = text.rpartition("@")
    match = _TARGET.fullmatch(f"{user}{at}[{rest}]" if rest.count(":") > 1 and "[" not in rest else text)
    if not match:
        target.fail(f"{text!r} is not a host. Write host, user@host or user@host:port")
    if text.isdigit():
        target.fail(f"{text!r} is a number, not a host. For ranks per host, write slots={text}")
    name, variables = match["ipv6"] or match["host"], dict(shared)
    if match["user"]:
        variables["ansible_user"] = target.holding(match["user"])
    if match["number"]:
        number = target.holding(match["number"]).integer(1, 65535)
        is_slots = number <= _MAX_SLOTS and number != _SSH_PORT
        variables["bpfkit_nproc" if is_slots else "ansible_port"] = target.holding(match["number"])
    if name == "localhost" and not variables.keys() & {"ansible_user", "ansible_port"}:
        variables["ansible_connection"] = target.holding("local")
    return ListedHost(name, target.origin, variables)


def _tell_ports_apart(entries: list[ListedHost]) -> None:
    """Hosts behind one address, as with forwarded ports, are named address-port."""
    uses = Counter(entry.name for entry in entries)
    for entry in entries:
        if uses[entry.name] > 1 and (port := entry.variables.get("ansible_port")):
            entry.variables["ansible_host"] = port.holding(entry.name)
            entry.name = f"{entry.name}-{port.text()}"
