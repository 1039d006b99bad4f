"""Running tests/harness/senders.py under the pace limiter."""

import json
import statistics
from pathlib import Path

from tests.harness.senders import BYTES

MBIT = 20
WIRE_MS = 8 * BYTES * 1514 / 1448 / MBIT / 1000  # of one rank's message, in Ethernet frames
SOURCE = Path(__file__).with_name("senders.py").read_text()


def run_senders(project, *flags, job=(), check=True):
    project.write("senders.py", SOURCE)
    flags = ("--bandwidth", f"{MBIT}mbit", "--warmup", "2", "--gpus", "none", "--timeout", "60", *flags)
    return project("run", "--json", *flags, "--", "python", "senders.py", *job, check=check)


def senders_step_ms(project):
    lines = map(json.loads, project.collected("node1", "rank0.steps.jsonl").splitlines())
    return statistics.fmean(line["ms"] for line in lines if line.get("step", 0) > 2)


def assert_held_to_the_rate(project, senders=1):
    """The upper bound leaves room for a busy machine, and none for a budget that is split in two."""
    assert 0.95 < senders_step_ms(project) / (senders * WIRE_MS) < 1.7
