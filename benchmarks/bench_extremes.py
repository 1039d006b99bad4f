"""Jobs at the extremes: a million steps, output without end, and a pattern whose search never ends."""

import json
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.timing import verdict

BPFKIT = [sys.executable, "-m", "bpfkit"]
RUN = [*BPFKIT, "run", "--gpus=none", "--shared-cores"]
TIMEOUT_S = 3

MANY_STEPS = """
import sys, bpfkit
for step in bpfkit.steps(range(int(sys.argv[1])), samples=8):
    bpfkit.log(loss=1 / (step + 1))
"""
# It first writes down its process and its start.
ENDLESS_OUTPUT = """
import itertools, os, sys, time, bpfkit
open(sys.argv[1], "w").write(f"{os.getpid()} {time.time()}")
for step in bpfkit.steps(itertools.count()):
    sys.stdout.write(("a" * 40 + "!\\n") * 2000)
    print("loss: 1")
"""
PATTERNS = {"a plain pattern": r"loss: (\S+)", "a pattern that never ends": r"((?:a+)+)$"}


def peak_of_host_program_mb(folder: str, steps: int) -> float:
    command = [*RUN, "--json", "--", sys.executable, "-c", MANY_STEPS, str(steps)]
    peak_kb = 0
    with psutil.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as running:
        while running.poll() is None:
            with suppress(psutil.Error, OSError, IndexError):
                for child in running.children():
                    if "-IS" in child.cmdline():
                        status = Path(f"/proc/{child.pid}/status").read_text()
                        peak_kb = max(peak_kb, int(status.split("VmHWM:")[1].split()[0]))
            time.sleep(0.05)
        result = json.load(running.stdout)
    assert peak_kb and result["steps"] == result["metrics"]["loss"]["count"] == steps, result
    return peak_kb / 1000


def seconds_to_end(folder: str, pattern: str, way: str) -> float:
    """Time a rank that prints as fast as it can, from the moment when it is to end until it has."""
    told = Path(folder, "started")
    told.unlink(missing_ok=True)
    limit = [f"--timeout={TIMEOUT_S}s"] if way == "--timeout" else []
    command = [*RUN, f"--metric=loss={pattern}", *limit, "--", sys.executable, "-c", ENDLESS_OUTPUT, told]
    quiet = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **quiet) as running:
        while not told.exists() or not told.read_text():
            time.sleep(0.01)
        pid, started = told.read_text().split()
        rank, due = psutil.Process(int(pid)), float(started) + TIMEOUT_S
        time.sleep(max(due - time.time(), 0))
        if way == "Ctrl-C":
            running.send_signal(signal.SIGINT)
        with subprocess.Popen([*BPFKIT, "stop"] if way == "stop" else ["true"], **quiet):
            rank.wait()
            took_s = time.time() - due
    print(f"    the command returned after {time.time() - due:.1f} s, with the log collected")
    subprocess.run([*BPFKIT, "clean", "--force"], check=True, **quiet)
    return took_s


def main() -> bool:
    met = []
    for name, pattern in PATTERNS.items():
        for way in ("--timeout", "Ctrl-C", "stop"):
            with tempfile.TemporaryDirectory() as folder:
                met.append(
                    verdict(f"{way}, with {name}, in s", seconds_to_end(folder, pattern, way), at_most=2)
                )
    with tempfile.TemporaryDirectory() as folder:
        print(f"  the host program after 1,000 steps: {peak_of_host_program_mb(folder, 1000):.0f} MB")
        met.append(verdict("after a million, in MB", peak_of_host_program_mb(folder, 10**6), at_most=100))
        subprocess.run([*BPFKIT, "clean", "--force"], cwd=folder, check=True, capture_output=True)
    return all(met)
