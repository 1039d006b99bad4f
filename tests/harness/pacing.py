"""Running tests/harness/senders.py under the pace limiter."""

import json
from pathlib import Path

from tests.harness.senders import BYTES

MBIT = 20
WIRE_MS = 8 * BYTES * 1514 / 1448 / MBIT / 1000  # of one rank's message, in Ethernet frames
SOURCE = Path(__file__).with_name("senders.py").read_text()


def run_senders(project, *flags, job=(), check=True):
    project.write("senders.py", SOURCE)
    flags = ("--bandwidth", f"{MBIT}mbit", "--warmup", "2", "--gpus", "none", "--timeout", "60", *flags)
    return project("run", "--json", *flags, "--", "python", "senders.py", *job, check=check)


def ms_per_message(project):
    """The first host's time for one rank's step, over all of its ranks' measured steps."""
    logs = project.latest.glob("hosts/node1/rank*.steps.jsonl")
    lines = (json.loads(line) for log in logs for line in log.read_text().splitlines())
    steps = [line for line in lines if line["phase"] == "measured"]
    began = min(1000 * step["end"] - step["ms"] for step in steps)
    return (max(1000 * step["end"] for step in steps) - began) / len(steps)


def assert_held_to_the_rate(project, wire_ms=WIRE_MS):
    """The upper bound leaves room for a busy machine, and none for a budget that is split in two."""
    ratio = ms_per_message(project) / wire_ms
    assert 0.95 < ratio < 1.7, ratio
