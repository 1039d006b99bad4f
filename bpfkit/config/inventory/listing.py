"""Hosts as a source lists them, before any is chosen or checked."""

from collections.abc import Iterable

from msgspec import Struct

from bpfkit.config.ranges import MAX_HOSTS
from bpfkit.config.value import Value
from bpfkit.errors import InputError


class ListedHost(Struct):
    name: str
    origin: str
    variables: dict[str, Value] = {}
    problem: str | None = None  # counts only if the host is chosen


class Listing(Struct):
    entries: list[ListedHost]
    groups: dict[str, set[str]] = {}
    ansible_sources: tuple[str, ...] = ()


def combine(listings: Iterable[Listing]) -> Listing:
    whole = Listing([])
    for listing in listings:
        whole.entries += listing.entries
        whole.ansible_sources += listing.ansible_sources
        for group, names in listing.groups.items():
            whole.groups.setdefault(group, set()).update(names)
    seen: dict[str, ListedHost] = {}
    for entry in whole.entries:
        # Case is ignored, as it is by DNS and by a Mac's folders.
        if (first := seen.setdefault(entry.name.lower(), entry)) is not entry:
            where = "" if first.origin == entry.origin else f", first at {first.origin}"
            raise InputError(
                f"{entry.origin}: {entry.name!r} is listed twice{where}. "
                "List each host once; slots=N in a hostfile, or --nproc, gives it several ranks"
            )
    return whole


def check_count(count: int, origin: str) -> None:
    if count > MAX_HOSTS:
        raise InputError(f"{origin}: over the limit of {MAX_HOSTS} hosts")
