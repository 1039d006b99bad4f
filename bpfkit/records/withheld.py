"""Words for the figures that a result withholds."""

import re
from collections import defaultdict
from collections.abc import Mapping


def by_reason(withheld: Mapping[str, str]) -> list[tuple[str, str]]:
    """Give each reason once, after the keys of the figures that it withholds."""
    keys = defaultdict(list)
    for key, why in withheld.items():
        keys[why].append(key)
    return [(", ".join(own), why) for why, own in keys.items()]


def as_cell(withheld: Mapping[str, str]) -> str:
    return "; ".join(f"{keys}: {why}" for keys, why in by_reason(withheld))


def is_withheld(row: Mapping[str, object], key: str) -> bool:
    """Tell from a row of results.csv whether one of its figures is withheld."""
    return bool(re.search(rf"(^|[,;] ){re.escape(key)}[,:] ", str(row["withheld"])))
