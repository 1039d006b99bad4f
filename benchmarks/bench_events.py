"""How close to its time or its step an event happens, by the job's own log."""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.timing import busy_cores, percent_off, verdict
from bpfkit.remote.emulation.requirements import why_unavailable

# It prints the time every 2 ms, with the steps that it has finished. A silence is an event.
TICKING = """
import os, time, bpfkit
if os.environ["BPFKIT_RESTARTS"] == "0":
    for done in bpfkit.steps(range(10**6)):
        for _ in range(10):
            print("tick", done, time.time())
            time.sleep(0.002)
"""
PAUSE_S = 0.3
STREAM = Path(__file__).parents[1] / "tests/harness/stream_job.py"
TRACE_MBIT = 100, 40, 80, 20, 10, 60, 150, 50
FRAME_PER_PAYLOAD = 1514 / 1448  # a limit counts whole frames


def silences(*events: str) -> tuple[float, list[tuple[int, float, float]]]:
    """Give the end of the job's first step, and the step, start and end of each of node2's silences."""
    flags = ["--emulate=2", "--gpus=none", "--restart=job", *(f"--event={event}" for event in events)]
    with tempfile.TemporaryDirectory() as folder:
        argv = [sys.executable, "-m", "bpfkit", "run", *flags, "--", sys.executable, "-c", TICKING]
        subprocess.run(argv, cwd=folder, capture_output=True, timeout=60)
        logs = [log.read_text() for log in sorted(Path(folder).glob("runs/2*/hosts/*/rank*.log"))]
    ticks = [[(int(done), float(at)) for done, at in re.findall(r"tick (\d+) (\S+)", log)] for log in logs]
    origin = min(at for host in ticks for done, at in host if done)

    def steps_by(at: float) -> int:
        return max(done for host in ticks for done, then in host if then <= at)

    times = [at for _, at in ticks[1]]
    gaps = zip(times, [*times[1:], float("inf")], strict=True)
    return origin, [(steps_by(start), start, end) for start, end in gaps if end - start > 0.8 * PAUSE_S]


def events_come_on_time() -> bool:
    times, steps = range(1, 7), range(40, 280, 40)
    print("five pauses and a kill, at times")
    origin, seen = silences(*(f"{at}s pause node2 for {PAUSE_S}s" for at in times[:-1]), "6s kill node2")
    met = [verdict("events that the job did not feel", abs(len(seen) - len(times)), at_most=0)]
    starts = [abs(start - origin - at) for (_, start, _), at in zip(seen, times, strict=False)]
    ends = [abs(end - origin - at - PAUSE_S) for (_, _, end), at in zip(seen, times[:-1], strict=False)]
    met.append(verdict("the worst start, ms off", 1000 * max(starts), at_most=100))
    met.append(verdict("the worst end of a pause, ms off", 1000 * max(ends), at_most=100))

    print("five pauses and a kill, at steps of 21 ms")
    pauses = (f"step {step} pause node2 for {PAUSE_S}s" for step in steps[:-1])
    _, seen = silences(*pauses, f"step {steps[-1]} kill node2")
    met.append(verdict("events that the job did not feel", abs(len(seen) - len(steps)), at_most=0))
    off = [abs(done - step) for (done, _, _), step in zip(seen, steps, strict=False)]
    return verdict("the worst, steps off", max(off), at_most=1) and all(met)


def streamed(trace: str, seconds: int, *flags: str) -> tuple[dict[str, Any], list[tuple[float, int]]]:
    """Run a TCP stream. Give the result, and what its receiver got at each time since its first step."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "link.csv").write_text(trace)
        argv = [
            sys.executable,
            "-m",
            "bpfkit",
            "run",
            "--emulate=2",
            "--gpus=none",
            "--shared-cores",
            "--json",
        ]
        argv += [*flags, "--", sys.executable, str(STREAM), str(seconds), "5000"]
        result = json.loads(subprocess.run(argv, cwd=folder, capture_output=True, timeout=90).stdout)
        seen = json.loads(next(Path(folder).glob("runs/2*/hosts/node1/seen.json")).read_text())
    for reason in result["reasons"]:
        print(f"  INVALID: {reason}")
    return result, [(at - seen["origin"], size) for at, size in seen["arrivals"]]


def latest_ms(result: dict[str, Any]) -> float:
    return 1000 * float(max(event["happened_s"] - event["asked_s"] for event in result["events"]))


def a_trace_is_followed() -> bool:
    print(f"a trace that changes every 2 s, through {', '.join(map(str, TRACE_MBIT))} Mbit/s")
    trace = "".join(f"{2 * part},{mbit}mbit\n" for part, mbit in enumerate(TRACE_MBIT))
    result, arrivals = streamed(trace, 2 * len(TRACE_MBIT) + 1, "--bandwidth-trace=link.csv")
    off = []
    for part, mbit in enumerate(TRACE_MBIT):
        payload = sum(size for at, size in arrivals if 2 * part <= at < 2 * part + 2)
        off.append(percent_off(8 * payload / 2 * FRAME_PER_PAYLOAD, mbit * 1e6))
    met = verdict("the worst part at the receiver, % off", max(off), at_most=10)
    return verdict("the latest change, ms late", latest_ms(result), at_most=100) and met and result["valid"]


def the_network_changes_on_time() -> bool:
    print("a limit, a latency, a loss and a cut, each on a link that had none")
    whats = "bandwidth 20mbit", "latency 20ms", "loss 1%", "cut node2"
    flags = (f"--event={2 * turn + 1}s {what} for 1s" for turn, what in enumerate(whats))
    result, arrivals = streamed("", 9, *flags)
    cut_at = max(at for at, _ in arrivals if at < 7.9)
    met = verdict("the cut at the receiver, ms off", 1000 * abs(cut_at - 7), at_most=100)
    return verdict("the latest change, ms late", latest_ms(result), at_most=100) and met and result["valid"]


def main() -> bool:
    if reason := why_unavailable():
        print(f"  {reason}")
        return False
    with busy_cores():
        met = [events_come_on_time(), a_trace_is_followed(), the_network_changes_on_time()]
    return all(met)
