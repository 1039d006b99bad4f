"""`events:` and `--event`."""

from bpfkit.config.value import Value
from bpfkit.host.timeline.parsing import parse_event
from bpfkit.protocol.timeline import Event

MOST_EVENTS = 10_000


def read_events(value: Value) -> list[Event]:
    """Read a list of `WHEN WHAT`. YAML makes a mapping of `20s: kill node2`, which means the same."""
    typed = [line for item in _entries(value) for line in _entries(item) if not line.is_null]
    if len(typed) > MOST_EVENTS:
        value.fail(f"there are {len(typed)} events, and the most is {MOST_EVENTS}")
    if [line.text().lower() for line in typed] == ["none"]:
        return []
    return [line.parse(parse_event) for line in typed]


def _entries(value: Value) -> list[Value]:
    if isinstance(value.data, dict):
        return [what.holding(f"{when} {what.text()}") for when, what in value.data.items()]
    return value.items()
