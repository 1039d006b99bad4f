"""Sites: sets of hosts that stand for data centres. The conditions of links apply only between them. Pure."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Dict, Tuple

from bpfkit.common.format import first_few
from bpfkit.common.spelling import suggestion
from bpfkit.errors import InputError
from bpfkit.host.conditions.kinds import AnyKind

if TYPE_CHECKING:
    from bpfkit.protocol.conditions import Ask

Sites = Dict[str, Tuple[str, ...]]  # each site's hosts


def checked_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise InputError(
            f"{name!r} cannot name a site. Write NAME=HOSTS, with up to 64 letters, digits, '_', '.' and '-'"
        )
    return name


def pair_key(names: Sequence[str]) -> str:
    """Name a pair of sites, the same from either end."""
    if len(names) != 2 or names[0] == names[1]:
        raise InputError(f"expected two different sites, found {', '.join(names) or 'none'}")
    return ",".join(sorted(map(checked_name, names)))


def sites_of_pair(key: str) -> list[str]:
    return key.split(",")


def refuse_unknown(pair: str, sites: Collection[str]) -> None:
    for name in sites_of_pair(pair):
        if name not in sites:
            hint = suggestion(name, sites) if sites else "No sites are given; name them first"
            raise InputError(f"{name!r} is not one of the sites. {hint}")


def members(
    word: str,
    hosts: Collection[str],
    groups: Mapping[str, Collection[str]],
    expand: Callable[[str], list[str]],
) -> Iterator[str]:
    """Find the hosts that a name, a range or a group stands for."""
    for name in [word] if word in hosts else expand(word):
        if name in hosts:
            yield name
        elif name in groups:
            yield from sorted(groups[name])
        else:
            known = [*hosts, *(group for group in groups if group not in ("all", "ungrouped"))]
            raise InputError(f"{name!r} is neither a host nor an inventory group. {suggestion(name, known)}")


def divide(hosts: Sequence[str], listed: Mapping[str, Collection[str]]) -> Sites:
    """Put each host into its one site. A site with none of these hosts is left out."""
    if len(listed) == 1:
        raise InputError(
            f"{next(iter(listed))!r} is the only site, and conditions apply between sites. Name a second one"
        )
    homes = {host: [site for site, names in listed.items() if host in names] for host in hosts}
    for host, found in homes.items():
        if len(found) > 1:
            raise InputError(f"{host} is in two sites, {found[0]!r} and {found[1]!r}. Keep it in one")
    if homeless := [host for host, found in homes.items() if not found]:
        raise InputError(
            f"no site has {first_few(homeless, 8)}. Put every host in a site, or leave some out with --limit"
        )
    return among(hosts, listed)


def among(hosts: Collection[str], sites: Mapping[str, Collection[str]]) -> Sites:
    kept = {site: tuple(host for host in hosts if host in names) for site, names in sites.items()}
    return {site: names for site, names in kept.items() if names}


def by_turn(hosts: Sequence[str], sites: Sites) -> list[str]:
    """Order hosts so that they come from each site in turn, and even the first two span a link."""
    turn = {host: place for names in sites.values() for place, host in enumerate(names)}
    return sorted(hosts, key=lambda host: turn.get(host, 0))


def in_turn(hosts: Sequence[str], sites: Sites, count: int | None) -> list[str]:
    """Take some of the hosts by turn. They keep their order, which is that of the ranks."""
    taken = by_turn(hosts, sites)[:count]
    return [host for host in hosts if host in taken]


def ask_of(
    kind: AnyKind,
    host: str,
    sites: Sites,
    common: float | None,
    by_host: Mapping[str, float | None],
    by_pair: Mapping[str, float | None],
) -> Ask | None:
    """Work out what one host is asked of one kind.

    A pair's value replaces the common one, and so does a host's own. Where both are given, the tighter holds.
    """
    own, quantity = by_host.get(host, common), kind.quantity
    if not sites or not quantity or not quantity.is_of_links:
        return {"kind": kind.name, "value": own} if own else None
    if own or any(by_pair.values()):
        _refuse_if_impossible(kind, sites, by_pair)
    site_of = {name: site for site, names in sites.items() for name in names}
    by_site = {}
    for site in sites.keys() - {site_of[host]}:
        pair = pair_key([site_of[host], site])
        values = [by_pair[pair], by_host.get(host)] if pair in by_pair else [own]
        if any(values):
            by_site[site] = quantity.tightest(filter(None, values))
    if not by_site:
        return None
    return {
        "kind": kind.name,
        "value": quantity.tightest(by_site.values()),
        "towards": {name: by_site[site] for name, site in site_of.items() if site in by_site},
        "by_site": dict(sorted(by_site.items())),
    }


def _refuse_if_impossible(kind: AnyKind, sites: Sites, by_pair: Collection[str]) -> None:
    if len(sites) == 1:
        raise InputError(
            f"all of these hosts are in the site {next(iter(sites))!r}, so there is no link between sites "
            f"for {kind.name} to act on. Add a host of another site"
        )
    if not kind.tells_hosts_apart:
        raise InputError(f"{kind.name} limits a whole port, so it cannot tell sites apart. Use tc")
    if by_pair and not kind.has_a_value_per_host:
        raise InputError(f"{kind.name} has one rate for all other sites, and none for a pair. Use tc")
