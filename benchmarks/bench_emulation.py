"""How closely emulated hosts hold a rate, a latency, a jitter and a loss, and what they add to a run."""

import json
import math
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.timing import busy_cores, percent_off, side_by_side, verdict
from bpfkit.remote.emulation.requirements import why_unavailable

PROBE = Path(__file__).with_name("link_probe.py")
LINKS = ((10, 0), (100, 0), (500, 0), (1000, 0), (10, 20), (100, 40), (200, 1), (500, 10), (1000, 10))


def run(*words: str) -> tuple[dict[str, Any], dict[str, float]]:
    """Give a run's result, and what the probe found."""
    with tempfile.TemporaryDirectory() as folder:
        argv = [sys.executable, "-m", "bpfkit", "run", "--gpus", "none", "--json", *words]
        result = json.loads(subprocess.run(argv, cwd=folder, capture_output=True, text=True).stdout)
        logs = "".join(log.read_text() for log in Path(folder).glob("runs/*/hosts/*/rank*.log"))
    found = [json.loads(line) for line in re.findall(r"found (\{.*\})", logs)]
    return result, {key: value for line in found for key, value in line.items()}


def probe(flags: str, *wanted: str) -> tuple[bool, dict[str, float]]:
    print(f"{flags}, {wanted[-1]}")
    result, found = run("--emulate", "2", *flags.split(), "--", sys.executable, str(PROBE), *wanted)
    for reason in result["reasons"]:
        print(f"  INVALID: {reason}")
    return result["valid"], found


def link_holds(mbit: int, latency_ms: int, load: str) -> bool:
    valid, found = probe(f"--bandwidth {mbit}mbit --latency {latency_ms}ms", "rate", "round_trips", load)
    return all(
        [
            valid,
            verdict("a TCP stream, % off the limit", percent_off(found["rate_bps"], mbit * 1e6), at_most=7),
            verdict("mean round trip, ms off", abs(found["round_trip_ms"] - latency_ms), at_most=1),
        ]
    )


def jitter_holds(load: str) -> bool:
    valid, found = probe("--latency 20ms --jitter 5ms", "round_trips", load)
    expected_ms = 2.5 * math.sqrt(2 / 3)  # of two even draws, each within 2.5 ms
    return all(
        [
            valid,
            verdict("mean round trip, ms off", abs(found["round_trip_ms"] - 20), at_most=1),
            verdict("its standard deviation, ms off", abs(found["deviation_ms"] - expected_ms), at_most=1),
        ]
    )


def loss_holds(load: str) -> bool:
    valid, found = probe("--latency 10ms --loss 5%", "loss", load)
    return verdict("datagrams lost, percentage points off", abs(found["loss_pct"] - 5), at_most=0.7) and valid


def four_hosts_add_little() -> bool:
    print("a run of `true`")
    seconds = side_by_side(
        {
            "four ranks on this machine": lambda: run("--nproc", "4", "--", "true"),
            "four emulated hosts": lambda: run("--emulate", "4", "--", "true"),
        },
        repeats=5,
    )
    added = seconds["four emulated hosts"] - seconds["four ranks on this machine"]
    return verdict("seconds added", added, at_most=1)


def main() -> bool:
    if reason := why_unavailable():
        print(f"  {reason}")
        return False
    met = [four_hosts_add_little()]
    with busy_cores():
        for load in ("idle", "busy"):
            met += [link_holds(mbit, latency_ms, load) for mbit, latency_ms in LINKS]
            met += [jitter_holds(load), loss_holds(load)]
    return all(met)
