"""Lists of host names with ranges, such as gpu[01-04,7],head."""

import itertools
import math
import re

from bpfkit.errors import InputError

MAX_HOSTS = 4096

_BRACKETS = re.compile(r"\[([^\[\]]*)\]")


def split_list(text: str, separators: str = r",\s") -> list[str]:
    """Splits on the separators that are outside brackets."""
    return [item.strip() for item in re.findall(rf"(?:\[[^\[\]]*\]|[^{separators}])+", text) if item.strip()]


def expand(pattern: str) -> list[str]:
    """List the names in one pattern, in the order typed, which is the order of ranks."""
    parts = _BRACKETS.split(pattern)
    if re.search(r"[\[\]]", "".join(parts[::2])):
        raise InputError(f"the brackets in {pattern!r} do not match")
    choices = [_numbers(part, pattern) if index % 2 else [part] for index, part in enumerate(parts)]
    _check_count(math.prod(map(len, choices)), pattern)
    return ["".join(pieces) for pieces in itertools.product(*choices)]


def _numbers(ranges: str, pattern: str) -> list[str]:
    from ClusterShell.RangeSet import RangeSet, RangeSetParseError

    if ranges.count(":") > 1 and re.fullmatch("[0-9a-fA-F:.]+", ranges) and re.search(r"(^|@)\[", pattern):
        return [f"[{ranges}]"]  # an IPv6 address
    numbers: list[str] = []
    for item in ranges.replace(":", "-").split(","):
        match = re.fullmatch(r"\s*(([0-9]{1,9})(?:-([0-9]{1,9})(?:/[0-9]{1,9})?)?)\s*", item)
        if not match:
            raise InputError(f"{pattern!r} has a bad range. Write one such as gpu[1-4] or gpu[01-04,07]")
        _check_count(len(numbers) + int(match[3] or match[2]) - int(match[2]), pattern)
        try:
            numbers += RangeSet(match[1]).striter()
        except RangeSetParseError:
            raise InputError(
                f"the range in {pattern!r} must count upwards, with both ends padded alike"
            ) from None
    return numbers


def _check_count(count: int, pattern: str) -> None:
    if count > MAX_HOSTS:
        raise InputError(f"{pattern!r} is over the limit of {MAX_HOSTS} hosts")
