"""Checks Ansible's INI and YAML inventories line by line, since Ansible's own messages name no line.

Only Ansible says what an inventory means.
"""

import ast
import re
import shlex
import warnings
from collections.abc import Iterator, Mapping

from bpfkit.common.spelling import suggestion
from bpfkit.config.inventory.listing import check_count
from bpfkit.config.inventory.variables import VARIABLES
from bpfkit.config.ranges import expand
from bpfkit.config.value import Value

_NUMBERED_HOSTS = re.compile(r"[A-Za-z0-9_](?:[A-Za-z0-9_.-]|\[[0-9]+:[0-9]+\])*")
_SECTION = re.compile(r"\[([^:\]\s]+)(?::(\w+))?\]\s*(?:#.*)?")
_QUOTED = re.compile(r"""(?<!\w)("[^"]*"|'[^']*')|\{#.*?#\}""")  # or in a template's own comment
_COMMENT = re.compile(r"\s[#;]|#\s")
_SHELL_PIECE = r"""(?:[^\s#'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")"""  # a character, an escape or a quoted text
# Whole words, and then name=value with an unquoted # in the value. A line that starts with `key:` is YAML.
_CUT_VALUE = re.compile(rf"(?!\S*:\s)(?:{_SHELL_PIECE}+\s+)+(?P<name>\w+)={_SHELL_PIECE}*#")
_NEEDS_QUOTES = "Ansible would not keep this value as it is typed. Put quotes around it"


class Origins:
    """Where an inventory's hosts and variables were written, for messages."""

    def __init__(self) -> None:
        self.hosts: dict[str, str] = {}
        self.variables: list[tuple[str, Value]] = []

    def add_hosts(self, pattern: Value) -> None:
        if re.search(r"\[[0-9]+[-,][0-9,-]+\]", pattern.verbatim()):
            pattern.fail("an Ansible inventory writes a range with a colon, as in gpu[1:4]")
        if _NUMBERED_HOSTS.fullmatch(pattern.verbatim()):
            for name in pattern.parse(expand):
                self.hosts.setdefault(name, pattern.origin)
            check_count(len(self.hosts), pattern.origin)

    def add_variables(self, variables: Mapping[str, Value]) -> None:
        self.variables += variables.items()


def check_yaml(written: Origins, groups: Value) -> None:
    for body in groups.mapping().values():
        for section, value in body.fields(("hosts", "vars", "children")).items():
            if isinstance(value.data, list):
                value.fail(
                    f"Ansible needs a mapping here: write 'name:' for each of the {section}, with no '- '"
                )
            if isinstance(value.data, str) or value.tag:
                continue
            if section == "vars":
                written.add_variables(yaml_variables(value))
            elif section == "children":
                check_yaml(written, value)
            else:
                for pattern, host in value.mapping().items():
                    written.add_variables(yaml_variables(host))
                    written.add_hosts(host.holding(pattern))


def yaml_variables(value: Value) -> dict[str, Value]:
    """Take a mapping of variables. Refuse those of ours that Ansible's YAML would change, such as `no`."""
    ours = (variable for name, variable in value.mapping().items() if name in VARIABLES)
    for item in (scalar for variable in ours for scalar in _scalars(variable)):
        text = item.verbatim()
        if item.bare and text not in ("", "null") and not _is_text(text) and not _is_exact_number(text):
            item.fail(_NEEDS_QUOTES)
    return value.mapping()


def check_ini(written: Origins, text: str, file_name: str, *, alone: bool) -> None:
    """Check an INI inventory. Unless it is `alone`, another source may declare the groups that it uses."""
    check_ini_comments(text, file_name)
    section = "hosts"
    declared = {"all", "ungrouped"}
    used: dict[str, Value] = {}
    for line in _ini_lines(text, file_name):
        if heading := _SECTION.fullmatch(line.text()):
            section = line.holding(heading[2] or "hosts").choice(("hosts", "vars", "children"))
            used[heading[1]] = line
            if section != "vars":
                declared.add(heading[1])
        elif line.text().startswith("[") and line.text().endswith("]"):
            line.fail(f"{line.text()!r} is not a group's heading. Write [name], with no spaces")
        elif section == "vars":
            written.add_variables(_ini_variables([line.text()], line))
        elif section == "children":
            used[line.text().partition("#")[0].strip()] = line
        else:
            _check_ini_hosts(written, line)
    for name, line in used.items():
        if alone and name not in declared:
            line.fail(f"there is no group {name!r}. {suggestion(name, sorted(declared))}")


def check_ini_comments(text: str, file_name: str) -> None:
    """Refuse a # that Ansible would misread. No value is shown, since it may be a password."""
    section = "hosts"
    for line in _ini_lines(text, file_name):
        if heading := _SECTION.fullmatch(line.text()):
            section = heading[2] or "hosts"
        elif section == "vars":
            name, _, value = line.text().partition("=")
            if name.strip() in VARIABLES and _keeps_a_comment(value):
                Value.of("", line.origin, name.strip()).fail(
                    "Ansible would take the comment for part of the value. "
                    "Move it to a line of its own, or put quotes around a value that holds # or ;"
                )
        elif section == "hosts" and (cut := _CUT_VALUE.match(line.text())):
            Value.of("", line.origin, cut["name"]).fail(
                "Ansible would end this value at its #, and drop the rest of the line. "
                "Put quotes around the value, or a space before a comment"
            )


def _keeps_a_comment(value: str) -> bool:
    """Ansible drops a comment only after a Python literal, such as a number or a quoted text."""
    is_literal = _as_ansible_reads(value.strip()) != value.strip()
    return not is_literal and bool(_COMMENT.search(_QUOTED.sub("''", value)))


def _as_ansible_reads(text: str) -> object:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text


def _ini_lines(text: str, file_name: str) -> Iterator[Value]:
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line and line[0] not in "#;":
            yield Value(line, f"{file_name}:{number}")


def _check_ini_hosts(written: Origins, line: Value) -> None:
    try:
        pattern, *pairs = shlex.split(line.text(), comments=True)
    except ValueError as error:
        line.fail(f"cannot split the line: {str(error).lower()}")
    written.add_variables(_ini_variables(pairs, line))
    written.add_hosts(line.holding(pattern))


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
        data = _as_ansible_reads(text) if name in VARIABLES else text
        variables[name] = Value.of(data, line.origin, name)
        uncommented = text.partition("#")[0].strip()
        if isinstance(data, int | float | complex | bytes | set) and not _is_exact_number(uncommented):
            variables[name].fail(f"""{_NEEDS_QUOTES}, as in {name}="'...'" on a host's line""")
    return variables


def _scalars(value: Value) -> Iterator[Value]:
    if isinstance(value.data, str):
        yield value
    for child in value.children():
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
