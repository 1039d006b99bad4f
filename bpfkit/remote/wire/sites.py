"""A playbook's sites and pairs, which are written as in bpfkit.yml."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from bpfkit.common.spelling import suggestion
from bpfkit.errors import InputError
from bpfkit.host.conditions import sites
from bpfkit.host.conditions.kinds import quantities


class Seat(NamedTuple):
    """A host's place in its play."""

    host: str
    play_hosts: Sequence[str]
    groups: Mapping[str, Sequence[str]]  # `all` is one of them
    expand: Callable[[str], list[str]]  # lists the names in a range


def read_sites(given: object, seat: Seat) -> sites.Sites:
    """Read a mapping of sites to their hosts, or a list of groups."""
    if not isinstance(given, Mapping):
        given = {group: group for group in _words(given)}
    listed = {
        sites.checked_name(site): {
            host
            for word in _words(site if hosts is None else hosts)
            for host in sites.members(word, seat.groups["all"], seat.groups, seat.expand)
        }
        for site, hosts in given.items()
    }
    return sites.divide(seat.play_hosts, listed) if listed else {}


def read_pairs(between: object, given_sites: object) -> dict[str, dict[str, Any]]:
    """Find the pairs' values as they were typed, by the quantity's key and then by the pair's."""
    if not isinstance(between, list) or not all(isinstance(entry, Mapping) for entry in between):
        raise InputError("expected a list of pairs, such as [{sites: [east, west], bandwidth: 1}]")
    names = list(given_sites) if isinstance(given_sites, Mapping) else _words(given_sites)
    pairs: dict[str, dict[str, Any]] = {q.key: {} for q in quantities() if q.is_of_links}
    for entry in between:
        pair = sites.pair_key(_words(entry.get("sites", [])))
        sites.refuse_unknown(pair, names)
        for key in entry.keys() - {"sites"}:
            if key not in pairs:
                raise InputError(f"a pair of sites has the unknown key {key!r}. {suggestion(key, pairs)}")
            if pair in pairs[key]:
                raise InputError(f"{' and '.join(sites.sites_of_pair(pair))} are given a {key} twice")
            pairs[key][pair] = entry[key]
    return pairs


def _words(given: object) -> list[str]:
    texts = given if isinstance(given, list) else [given]
    return [word for text in texts for word in re.findall(r"(?:\[[^\[\]]*\]|[^,\s])+", str(text))]
