"""Checks stored JSON against its declared type, so that a slip in an edited file is named as it is read.

msgspec would do this, but the Ansible plugin reads records too, and may not have it.
"""

import functools
from collections.abc import Iterator
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

_WORDS = {
    NoneType: "null",
    bool: "true or false",
    int: "a number",
    float: "a number",
    str: "a text",
    list: "a list",
    dict: "a mapping",
}

_fields_of = functools.cache(get_type_hints)


def misfits(value: object, declared: Any, place: str) -> Iterator[str]:
    """Word each part of `value` that is missing or of the wrong type. Keys that are not declared may be."""
    is_union = get_origin(declared) in (Union, UnionType)
    choices = {_WORDS[_json_type(one)]: one for one in (get_args(declared) if is_union else [declared])}
    found = _WORDS[type(value)]
    if found not in choices:
        yield f"{place} is {found}, and should be {' or '.join(choices)}"
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from misfits(item, get_args(choices[found])[0], f"{place}[{index}]")
    elif isinstance(value, dict):
        yield from _misfits_in_mapping(value, choices[found], place)


def _misfits_in_mapping(value: dict[str, object], declared: Any, place: str) -> Iterator[str]:
    if is_typeddict(declared):
        fields, required = _fields_of(declared), declared.__required_keys__
    else:
        fields, required = dict.fromkeys(value, get_args(declared)[1]), ()
    for key, field in fields.items():
        if key in value:
            yield from misfits(value[key], field, f"{place}.{key}")
        elif key in required:
            yield f"{place}.{key} is missing"


def _json_type(declared: Any) -> Any:
    if is_typeddict(declared):
        return dict
    if get_origin(declared) is Literal:  # any text will do, since a later release may know more words
        return str
    return get_origin(declared) or declared
