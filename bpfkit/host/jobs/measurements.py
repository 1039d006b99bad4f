"""What a job measured on this host."""

from __future__ import annotations

import re
import statistics
import time

from bpfkit.host.base import Json, list_folder, read_json, read_json_lines
from bpfkit.host.conditions.ledger import Ledger
from bpfkit.host.jobs import proof
from bpfkit.host.jobs.data_path import transport_of
from bpfkit.host.jobs.folders import RunFolder
from bpfkit.host.jobs.state import is_settled, state_of

_SETTLES_WITHIN_S = 30


def job_result(request: Json) -> Json:
    folder = RunFolder(request)
    state = _state_with_its_proof(folder)
    names = list_folder(folder.out)
    numbers = sorted(
        int(found[1]) for found in (re.fullmatch(r"rank(\d+)\.steps\.jsonl", n) for n in names) if found
    )
    steps = {rank: read_json_lines(f"{folder.out}/rank{rank}.steps.jsonl") for rank in numbers}
    background = [
        step
        for name in names
        if re.fullmatch(r"background\d+\.steps\.jsonl", name)
        for step in read_json_lines(f"{folder.out}/{name}")
    ]
    info = next((read_json(f"{folder.out}/{name}") for name in names if name.endswith(".info.json")), {})
    transport = transport_of(folder)
    # A job may write a samples.jsonl of its own.
    samples = [row for row in read_json_lines(f"{folder.out}/samples.jsonl") if "rdma_bytes" in row]
    hosts = len(read_json(f"{folder.control}/launch.json").get("hosts", []))
    verdict = proof.judge(samples, transport, max(map(len, steps.values()), default=0), hosts)
    if state["state"] == "exited":
        at_start = read_json(f"{folder.control}/conditions.json").get("at_start", [])
        verdict["reasons"] = proof.gaps(samples, at_start, hosts) + verdict["reasons"]
    return {
        **state,
        **verdict,
        "ranks": [{"rank": rank, **summarise_steps(rows)} for rank, rows in steps.items()],
        "background_samples_per_step": background_per_step(next(iter(steps.values()), []), background),
        "transport": transport or (proof.transport_by_counters(samples) if hosts > 1 else None),
        "backend": info.get("backend"),
        "versions": info.get("versions"),
        "still_set": [entry["kind"] for entry in Ledger().entries if entry["run"] == folder.run],
    }


def _state_with_its_proof(folder: RunFolder) -> Json:
    """The result of a job that has exited is final, so it waits for the monitor's last sample."""
    deadline = time.monotonic() + _SETTLES_WITHIN_S
    while True:
        settled, state = is_settled(folder), state_of(folder)
        if settled or state["state"] != "exited" or time.monotonic() > deadline:
            return state
        time.sleep(0.03)


def summarise_steps(rows: list[Json]) -> Json:
    """Warm-up and the profiled window are left out."""
    measured = [row for row in rows if row["phase"] == "measured"]
    times = sorted(row["ms"] for row in measured)
    sizes = [row["samples"] for row in measured or rows if row.get("samples")]
    return {
        "steps": len(rows),
        "measured_steps": len(times),
        "step_ms": round(statistics.median(times), 3) if times else None,
        "step_ms_p10": times[round(0.1 * (len(times) - 1))] if times else None,
        "step_ms_p90": times[round(0.9 * (len(times) - 1))] if times else None,
        "batch_size": statistics.median_low(sizes) if sizes else None,
    }


def background_per_step(foreground: list[Json], background: list[Json]) -> float | None:
    measured = [row for row in foreground if row["phase"] == "measured"]
    if not measured or not any(row.get("samples") for row in background):
        return None
    first, last = measured[0]["end"] - measured[0]["ms"] / 1000, measured[-1]["end"]
    samples = sum(row.get("samples") or 0 for row in background if first <= row["end"] <= last)
    return float(round(samples / (measured[-1]["step"] - measured[0]["step"] + 1), 2))
