"""Reads YAML without guessing types, so `no`, `1e3` and `010` stay the text that was typed."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import yaml

from bpfkit.config.text import NO_BREAK_SPACE, read_text, shown
from bpfkit.config.value import Value
from bpfkit.errors import InputError

MAX_DEPTH = 32
MAX_VALUES = 100_000  # an alias counts as everything that it stands for

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def read_yaml(path: Path) -> Value:
    return parse_yaml(read_text(path), path)


def parse_yaml(text: str, path: Path, *, allow_tags: bool = False) -> Value:
    try:
        return _Reader(yaml.parse(text, _LOADER), path, allow_tags).document()
    except yaml.MarkedYAMLError as error:
        raise InputError(f"{shown(path)}:{_syntax_problem(error, text)}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, text.find(chr(error.character))) + 1
        raise InputError(
            f"{shown(path)}:{line}: remove the control character U+{error.character:04X}"
        ) from None


def _syntax_problem(error: yaml.MarkedYAMLError, text: str) -> str:
    lines = text.split("\n")
    found = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    began = min(error.context_mark.line, found) if error.context_mark else found
    if "\t" in lines[found][: len(lines[found]) - len(lines[found].lstrip(" \t-"))]:
        return f"{found + 1}: YAML does not allow tabs as indentation. Use spaces"
    for line in range(found, -1, -1):
        if re.search("(^ *|[:-])\N{NO-BREAK SPACE}", lines[line].partition("#")[0]):
            return f"{line + 1}: {NO_BREAK_SPACE}"
    # An unclosed quote or bracket, or a missing colon, is noticed long after the line that is at fault.
    line = began if any(word in (error.context or "") for word in ("quoted", "flow", "simple key")) else found
    problem = " ".join(filter(None, (error.problem, error.context)))
    hint = ". Check the indentation, and put quotes around a value that has ': ' or starts with a symbol"
    return f"{line + 1}: not valid YAML: {problem}: {lines[line].strip()[:80]!r}{hint}"


class _Reader:
    """Builds values straight from the parser's events, so a limit is met before the rest is parsed."""

    def __init__(self, events: Iterator[yaml.Event], path: Path, allow_tags: bool) -> None:
        self.events = events
        self.name = shown(path)
        self.base = path.absolute().parent
        self.allow_tags = allow_tags
        self.anchors: dict[str | None, Value] = {}
        self.count = 0

    def document(self) -> Value:
        found = []
        for event in self.events:
            if isinstance(event, yaml.NodeEvent) and not (value := self.value(event, "", 0)).is_null:
                found.append(value)
            if found[1:]:
                found[1].fail("a second YAML document starts here. Remove the '---' above it")
        return found[0] if found else Value("", f"{self.name}:1", base=self.base, bare=True)

    def value(self, event: yaml.Event, key: str, depth: int) -> Value:
        assert isinstance(event, yaml.NodeEvent) and event.start_mark
        here = Value("", f"{self.name}:{event.start_mark.line + 1}", key, self.base)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                here.fail(
                    f"*{event.anchor} names no finished &anchor. Put quotes around text that starts with *"
                )
            self.charge_alias(self.anchors[event.anchor], here, depth)
            return replace(self.anchors[event.anchor], key=key)

        self.charge(here, depth)
        tag = getattr(event, "tag", None)
        if tag not in (None, "tag:yaml.org,2002:str") and not self.allow_tags:
            here.fail(f"YAML tags such as {tag} are not read. Put quotes around text that starts with !")
        if isinstance(event, yaml.ScalarEvent):
            value = replace(here, data=event.value, bare=not event.style and not tag, tag=tag)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = replace(here, data=self.sequence(key, depth + 1), tag=tag)
        else:
            value = replace(here, data=self.mapping(key, depth + 1), tag=tag)
        if event.anchor:
            self.anchors[event.anchor] = value
        return value

    def sequence(self, path: str, depth: int) -> list[Value]:
        items: list[Value] = []
        after_comma = None
        for event in self.children():
            assert event.start_mark and event.end_mark
            item = self.value(event, f"{path}[{len(items)}]", depth)
            items.append(replace(item, follows_comma=item.bare and event.start_mark.index == after_comma))
            after_comma = event.end_mark.index + 1 if item.bare else None
        return items

    def mapping(self, path: str, depth: int) -> dict[str, Value]:
        entries: dict[str, Value] = {}
        for event in self.children():
            key = self.value(event, path, depth)
            if not isinstance(key.data, str):
                key.fail("a key must be text. Put quotes around a value that starts with {{")
            if key.data in entries:
                key.fail(f"{key.data!r} is given twice, first at {entries[key.data].origin}. Keep one")
            value = self.value(next(self.events), f"{path}.{key.data}" if path else key.data, depth)
            entries[key.data] = replace(value, origin=key.origin)
        if merge := entries.pop("<<", None):
            merged = merge.data if isinstance(merge.data, list) else [merge]
            for inherited in merged:
                entries = {**inherited.mapping(), **entries}
        return entries

    def children(self) -> Iterator[yaml.Event]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def charge(self, here: Value, depth: int) -> None:
        self.count += 1
        if depth > MAX_DEPTH:
            raise InputError(f"{here.origin}: nested deeper than the limit of {MAX_DEPTH} levels")
        if self.count > MAX_VALUES:
            raise InputError(f"{here.origin}: over the limit of {MAX_VALUES:,} values, with aliases expanded")

    def charge_alias(self, value: Value, here: Value, depth: int) -> None:
        self.charge(here, depth)
        if isinstance(value.data, str):
            self.count += len(value.data) // 100  # a long text is as costly to repeat as many short ones
        for child in value.children():
            self.charge_alias(child, here, depth + 1)
