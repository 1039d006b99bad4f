"""`sites:` and `between:`, from what was typed to each site's hosts. Playbooks share this."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from bpfkit.config.ranges import split_list
from bpfkit.config.value import Value
from bpfkit.errors import InputError
from bpfkit.host.conditions import sites
from bpfkit.host.conditions.kinds import quantities


class TypedSites(NamedTuple):
    """Sites as they were typed. What their words mean is known only with the inventory."""

    words: dict[str, list[Value]]  # by site: names, ranges and groups
    at: Value

    def divide(self, hosts: Sequence[str], hosts_of: Callable[[str], Iterable[str]]) -> sites.Sites:
        """Put each host into its site, given what each word stands for."""
        listed = {
            site: {host for word in words for host in word.parse(lambda text: list(hosts_of(text)))}
            for site, words in self.words.items()
        }
        try:
            return sites.divide(hosts, listed)
        except InputError as error:
            self.at.fail(str(error))


def read_sites(value: Value) -> TypedSites | None:
    """Read a mapping or NAME=HOSTS texts. A NAME alone is the inventory's group, and `none` is no sites."""
    if isinstance(value.data, dict):
        pairs = [(name, item.holding(name) if item.is_null else item) for name, item in value.data.items()]
    elif [text.lower() for text in value.texts()] == ["none"]:
        return None
    else:
        pairs = [pair for item in value.items() for pair in _named(item)]
    words: dict[str, list[Value]] = {}
    for name, hosts in pairs:
        if hosts.holding(name).parse(sites.checked_name) in words:
            hosts.fail(f"the site {name!r} is given twice. List its hosts once, with commas between them")
        words[name] = host_words(hosts)
        if not words[name]:
            hosts.fail(f"the site {name!r} has no hosts")
    return TypedSites(words, value) if words else None


def _named(item: Value) -> list[tuple[str, Value]]:
    name, equals, hosts = item.text().partition("=")
    if not equals:
        return [(word.text(), word) for word in host_words(item)]
    if "=" in hosts:
        item.fail(
            f"{item.text()!r} has several sites. Give each by itself, as in --site a=gpu1 --site b=gpu2"
        )
    return [(name.strip(), item.holding(hosts))]


def host_words(value: Value) -> list[Value]:
    return [item.holding(word) for item in value.items() for word in split_list(item.verbatim())]


def read_pairs(between: Value, typed: TypedSites | None) -> dict[str, dict[str, float | None]]:
    """Read the pairs of sites with their conditions, by the quantity's key and then by the pair's."""
    of_links = {quantity.key: quantity for quantity in quantities() if quantity.is_of_links}
    example = "- {sites: [east, west], bandwidth: 1}"
    if not isinstance(between.data, list):
        between.fail(f"expected a list, with a line for each pair such as: {example}")
    result: dict[str, dict[str, float | None]] = {}
    for entry in between.items():
        given = entry.fields(("sites", *of_links))
        if "sites" not in given or len(given) == 1:
            entry.fail(f"give a pair its sites and a condition, as in: {example}")
        names = given.pop("sites")
        pair = _pair(names, typed)
        for key, amount in given.items():
            if pair in result.setdefault(key, {}):
                amount.fail(f"{' and '.join(sites.sites_of_pair(pair))} are given a {key} twice")
            result[key][pair] = amount.parse(of_links[key].parse)
    return result


def _pair(names: Value, typed: TypedSites | None) -> str:
    listed = [word.text() for word in host_words(names)]
    try:
        pair = sites.pair_key(listed)
        sites.refuse_unknown(pair, typed.words if typed else ())
    except InputError as error:
        names.fail(str(error))
    return pair
