"""The `metrics` key."""

from bpfkit.common.metrics import parse_metric_name, parse_pattern
from bpfkit.config.value import Value


def read_metrics(value: Value) -> dict[str, str]:
    """Read {NAME: REGEX}, or NAME=REGEX texts."""
    pairs = list(value.data.items()) if isinstance(value.data, dict) else list(map(_pair, value.items()))
    patterns: dict[str, str] = {}
    for typed, pattern in pairs:
        name = pattern.holding(typed).parse(parse_metric_name)
        if name in patterns:
            pattern.fail(f"{name!r} is given twice")
        patterns[name] = pattern.parse(parse_pattern)
    return patterns


def _pair(item: Value) -> tuple[str, Value]:
    name, equals, pattern = item.verbatim().partition("=")
    if not equals:
        item.fail(f"{name!r} has no pattern. Write NAME=REGEX, as in 'loss=loss: (\\S+)'")
    return name, item.holding(pattern)
