"""Checks Ansible's INI and YAML inventories line by line, and resolves the simple ones.

Starting Ansible takes longer than all the rest of `status`, so it is left for the inventories that need it.
"""

import ast
import graphlib
import re
import shlex
import warnings
from collections.abc import Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from bpfkit.config.inventory.listing import Entry, Listing, check_count
from bpfkit.config.inventory.variables import VARIABLES
from bpfkit.config.ranges import expand
from bpfkit.config.text import suggestion
from bpfkit.config.value import Value

_SIMPLE_HOST = re.compile(r"[A-Za-z0-9_](?:[A-Za-z0-9_.-]|\[[0-9]+:[0-9]+\])*")
_SIMPLE_GROUP = re.compile(r"(?!ungrouped$)[A-Za-z_][A-Za-z0-9_]*")
_TEMPLATE = re.compile(r"\{[{%#]|^#jinja2")
_SECTION = re.compile(r"\[([^:\]\s]+)(?::(\w+))?\]\s*(?:#.*)?")


class Group(Struct):
    variables: dict[str, Value] = {}
    hosts: set[str] = set()
    parents: set[str] = set()


class Tree:
    """An inventory's groups and hosts. While `is_simple`, `resolve` gives what Ansible would."""

    def __init__(self) -> None:
        self.groups = {"all": Group()}
        self.hosts: dict[str, Entry] = {}
        self.written: list[tuple[str, Value]] = []
        self.is_simple = True

    def group(self, name: str, parent: str = "all") -> Group:
        self.is_simple &= bool(_SIMPLE_GROUP.fullmatch(name)) and (name != "all" or parent == "all")
        group = self.groups.setdefault(name, Group())
        if name != "all":
            group.parents.add(parent)
        return group

    def add_hosts(self, pattern: Value, group: Group, variables: Mapping[str, Value]) -> None:
        self.note(variables)
        if re.search(r"\[[0-9]+[-,][0-9,-]+\]", pattern.verbatim()):
            pattern.fail("an Ansible inventory writes a range with a colon, as in gpu[1:4]")
        if not _SIMPLE_HOST.fullmatch(pattern.verbatim()):
            self.is_simple = False
            return
        for name in pattern.parse(expand):
            self.hosts.setdefault(name, Entry(name, pattern.origin)).variables.update(variables)
            group.hosts.add(name)
        check_count(len(self.hosts), pattern.origin)

    def note(self, variables: Mapping[str, Value]) -> None:
        self.written += variables.items()
        for name, value in variables.items():
            self.is_simple &= name != "ansible_group_priority"
            if name in VARIABLES:
                self.is_simple &= not any(i.tag or _TEMPLATE.search(str(i.data)) for i in _scalars(value))

    def resolve(self) -> Listing | None:
        """None where only Ansible can say."""
        try:
            downwards = [
                *graphlib.TopologicalSorter({n: g.parents for n, g in self.groups.items()}).static_order()
            ]
        except graphlib.CycleError:
            return None
        if not self.is_simple or self.groups.keys() & self.hosts.keys():
            return None
        depth: dict[str, int] = {}
        for name in downwards:
            depth[name] = max((depth[parent] + 1 for parent in self.groups[name].parents), default=0)
        members = {name: set(group.hosts) for name, group in self.groups.items()}
        for name in reversed(downwards):
            for parent in self.groups[name].parents:
                members[parent] |= members[name]
        grouped = [hosts for name, hosts in members.items() if name != "all"]

        inherited: dict[str, dict[str, Value]] = {name: {} for name in self.hosts}
        for name in sorted(self.groups, key=lambda name: (depth[name], name)):
            for host in members[name]:
                inherited[host] |= self.groups[name].variables
        entries = [replace(e, variables=inherited[e.name] | e.variables) for e in self.hosts.values()]
        return Listing(entries, {**members, "ungrouped": members["all"].difference(*grouped)})


def add_yaml(tree: Tree, groups: Value, parent: str = "all") -> None:
    for name, body in groups.mapping().items():
        group = tree.group(name, parent)
        tree.is_simple &= _is_text(name) and not body.tag
        for section, value in body.fields(("hosts", "vars", "children")).items():
            if isinstance(value.data, list):
                value.fail(
                    f"Ansible needs a mapping here: write 'name:' for each of the {section}, with no '- '"
                )
            if isinstance(value.data, str) or value.tag:
                tree.is_simple = False
            elif section == "vars":
                group.variables |= yaml_variables(value)
                tree.note(value.mapping())
            elif section == "children":
                add_yaml(tree, value, name)
            else:
                for pattern, host in value.mapping().items():
                    tree.is_simple &= _is_text(pattern) and not host.tag
                    tree.add_hosts(host.holding(pattern), group, yaml_variables(host))


def yaml_variables(value: Value) -> dict[str, Value]:
    """Refuses those of our variables that Ansible's YAML would change, such as `no` and `010`."""
    for name, variable in value.mapping().items():
        for item in _scalars(variable) if name in VARIABLES else ():
            text = item.verbatim()
            if item.bare and text not in ("", "null") and not _is_text(text) and not _is_exact_number(text):
                item.fail(_NEEDS_QUOTES)
    return value.mapping()


def add_ini(tree: Tree, text: str, file_name: str, *, alone: bool) -> None:
    """Unless it is `alone`, another source may declare the groups that this one uses."""
    name, kind, declared, needed = "all", "hosts", {"all", "ungrouped"}, {}
    for number, raw in enumerate(text.split("\n"), 1):
        line = Value(raw.strip(), f"{file_name}:{number}")
        if not line.data or line.text()[0] in "#;":
            continue
        if section := _SECTION.fullmatch(line.text()):
            name, kind = section[1], line.holding(section[2] or "hosts").choice(("hosts", "vars", "children"))
            tree.group(name)
            needed[name] = line
            declared |= set() if kind == "vars" else {name}
        elif line.text().startswith("[") and line.text().endswith("]"):
            line.fail(f"{line.text()!r} is not a group's heading. Write [name], with no spaces")
        elif kind == "vars":
            tree.groups[name].variables |= (variables := _ini_variables([line.text()], line))
            tree.note(variables)
        elif kind == "children":
            tree.group(child := line.text().partition("#")[0].strip(), name)
            needed[child] = line
        else:
            _add_ini_hosts(tree, line, tree.groups[name])
    for name, line in needed.items():
        if alone and name not in declared:
            line.fail(f"there is no group {name!r}. {suggestion(name, sorted(declared))}")


def _add_ini_hosts(tree: Tree, line: Value, group: Group) -> None:
    try:
        pattern, *pairs = shlex.split(line.text(), comments=True)
    except ValueError as error:
        line.fail(f"cannot split the line: {str(error).lower()}")
    tree.add_hosts(line.holding(pattern), group, _ini_variables(pairs, line))


def _ini_variables(pairs: list[str], line: Value) -> dict[str, Value]:
    variables = {}
    for pair in pairs:
        name, equals, text = (part.strip() for part in pair.partition("="))
        if not equals or not name:
            line.fail(
                "expected name=value. On a host's line, quote a value with spaces, and put none around '='"
            )
        if name in variables:
            line.fail(f"{name!r} is given twice. Keep one")
        try:
            with warnings.catch_warnings(action="ignore"):
                data = ast.literal_eval(text) if name in VARIABLES else text  # as Ansible reads it
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            data = text
        variables[name] = Value.of(data, line.origin, name)
        uncommented = text.partition("#")[0].strip()
        if isinstance(data, int | float | complex | bytes | set) and not _is_exact_number(uncommented):
            variables[name].fail(f"""{_NEEDS_QUOTES}, as in {name}="'...'" on a host's line""")
    return variables


_NEEDS_QUOTES = "Ansible would not keep this value as it is typed. Put quotes around it"


def _scalars(value: Value) -> Iterator[Value]:
    if isinstance(value.data, str):
        yield value
    else:
        for child in value.data.values() if isinstance(value.data, dict) else value.data:
            yield from _scalars(child)


def _is_text(bare: str) -> bool:
    import yaml

    return not any(
        pattern.match(bare) for _, pattern in yaml.SafeLoader.yaml_implicit_resolvers.get(bare[:1], ())
    )


def _is_exact_number(text: str) -> bool:
    """Whether it prints back as typed."""
    if re.fullmatch(r"0|-?[1-9][0-9]{0,99}", text):
        return True
    return bool(re.fullmatch(r"-?[0-9]+\.[0-9]+", text)) and str(float(text)) == text
