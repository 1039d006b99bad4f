"""--limit: Ansible's host patterns, and ranges, for every kind of inventory."""

import fnmatch
import re
from pathlib import Path

from bpfkit.common.spelling import suggestion
from bpfkit.config.inventory.listing import ListedHost, Listing
from bpfkit.config.ranges import expand, split_list
from bpfkit.config.text import read_text
from bpfkit.errors import InputError


def select(listing: Listing, limit: str) -> list[ListedHost]:
    """Choose the hosts that a pattern names, in the inventory's order."""
    names = [entry.name for entry in listing.entries]
    known = {**{name: {name} for name in names}, **listing.groups, "all": set(names)}
    try:
        terms = _terms(limit)
        wanted = [_matches(term, known, names) for term in terms if term[0] not in "!&"]
        chosen: set[str] = set().union(*wanted) if wanted else set(names)
        for term in terms:
            if term[0] == "!":
                chosen -= _matches(term[1:], known, names)
            elif term[0] == "&":
                chosen &= _matches(term[1:], known, names)
        if not chosen or not terms:
            raise InputError("it leaves no host")
    except InputError as error:
        raise InputError(f"limit {limit!r}: {error}") from None
    return [entry for entry in listing.entries if entry.name in chosen]


def _terms(limit: str) -> list[str]:
    terms = []
    for term in split_list(limit):
        if term.startswith("@"):
            terms += re.sub("#.*", "", read_text(Path(term[1:]).expanduser())).split()
        else:
            terms += [term] if "::" in term or term.startswith("~") else split_list(term, ":")
    return terms


def _matches(term: str, known: dict[str, set[str]], order: list[str]) -> set[str]:
    if term in known:
        return known[term]
    part = re.fullmatch(r"(.+)\[(-?[0-9]{1,9})(:([0-9]{0,9}))?\]", term)
    if part and part[1] in known:
        members = [name for name in order if name in known[part[1]]]
        last = int(part[4] or -1) if part[3] else int(part[2])
        labels = members[int(part[2]) : last + 1 or None]
    elif term.startswith("~"):
        try:
            labels = list(filter(re.compile(term[1:]).match, known))
        except re.error as error:
            raise InputError(f"{term[1:]!r} is not a regular expression: {error}") from None
    elif "*" in term or "?" in term:
        labels = fnmatch.filter(known, term)
    else:
        labels = expand(term)
    for label in labels or [term]:
        if label not in known:
            raise InputError(f"no host or group matches {label!r}. {suggestion(label, known)}")
    return set().union(*(known[label] for label in labels))
