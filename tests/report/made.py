"""Sweeps whose records are made here, with no job run."""

import json
import math

from bpfkit.config.job import Job
from bpfkit.records.record import new_record
from bpfkit.sweeps import grid
from bpfkit.sweeps.identity import Identity
from bpfkit.sweeps.journal import Attempt, Journal, State
from bpfkit.sweeps.results import Results
from tests.harness import shapes

G = 10**9
BANDWIDTH, CLOCK, CORES = "bandwidth_bps", "gpu_clock_mhz", "cpus_per_gpu"
HOST = {
    "gpus": [shapes.gpu_identity(name="NVIDIA A100", driver="570.86")],
    "runtime": "docker",
    "image": {"name": "lab/torch:2", "id": "sha256:1", "digest": None, "workdir": None},
    "versions": {"torch": "2.7.1", "nccl": "2.26"},
}
UNTIL = {"until": {"metric": "loss", "relation": "<=", "bound": 2.5}}
CODE = {"commit": "abcdef0123456789", "dirty": False, "folder": "/code", "digest": None}


def made_sweep(
    folder, axes, repeats, step_ms, is_valid=lambda *_: True, losses=None, job=(), edit=None, **more
):
    """Store a sweep. `losses` gives a run's loss after each of its steps, and `job` has further settings.

    `edit` may change each record before it is stored.
    """
    job = Job(command=("python", "train.py")).as_stored() | dict(job)
    identity = Identity(axes=list(axes), job=job, hosts={}, images={}, code={})
    journal = Journal(folder, State(identity=identity, model="net", axes=axes, repeats=repeats, seed=7))
    for number, (point, repeat) in enumerate(grid.schedule(grid.points_of(axes), repeats, 7)):
        names = [f"gpu{n}" for n in range(point.get("hosts", 2))]
        ms, valid = step_ms(point, repeat), is_valid(point, repeat)
        hosts = [shapes.recorded_host(name, **HOST) for name in names]
        record = new_record(f"{folder.name}-{number}", job, hosts, [], CODE)
        record["conditions"] = [shapes.recorded_condition("tc", names[0])]
        record["sweep"] = {
            "name": "s",
            "point": point,
            "repeat": repeat,
            "conditions": {name: ["tc"] for name in names},
            "cores_per_gpu": point.get(CORES, 8),
            "memory_per_gpu_bytes": 2**36,
        }
        record["result"] = shapes.run_result(
            state="finished" if ms else "failed",
            valid=bool(ms and valid),
            reasons=[] if ms and valid else ["gpu0: the tc limit ended mid-run"],
            step_ms=ms,
            samples_per_s=ms and 32_000 * len(names) / ms,
            measured_steps=55,
            transport="socket",
            backend="nccl",
            **more,
        )
        (folder / record["run"]).mkdir(parents=True)
        if losses:
            _log_losses(folder / record["run"], record, losses(point, repeat))
        if edit:
            edit(record, point, repeat)
        (folder / record["run"] / "run.json").write_text(json.dumps(record))
        attempt = {
            "point": point,
            "repeat": repeat,
            "hosts": names,
            "outcome": "finished" if ms else "failed",
        }
        journal.state.attempts.append(Attempt(run=record["run"], **attempt))
    journal.save()
    return Results(journal)


def _log_losses(folder, record, losses):
    result, until = record["result"], record["job"]["until"]
    lines = []
    for step, loss in enumerate(losses, 1):
        value = loss if math.isfinite(loss) else str(loss)
        lines.append({"name": "loss", "value": value, "step": step, "time": step * result["step_ms"] / 1000})
        if until and loss <= until["bound"]:
            result.update(target="reached", time_to_target_s=lines[-1]["time"], steps_to_target=step)
            break
        if until:
            result["target"] = "not reached" if math.isfinite(loss) else "diverged"
    result["metrics"] = {"loss": {"host": "gpu0", "rank": 0, "last": value, "count": step, "origin": 0}}
    (folder / "hosts/gpu0").mkdir(parents=True)
    (folder / "hosts/gpu0/rank0.metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    steps = (
        {"step": line["step"], "ms": result["step_ms"], "end": line["time"], "phase": "measured"}
        for line in lines
    )
    (folder / "hosts/gpu0/rank0.steps.jsonl").write_text("".join(json.dumps(step) + "\n" for step in steps))
