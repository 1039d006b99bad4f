"""Traces whose right answers can be worked out by hand."""

import gzip
import json
import random
from itertools import count

from tests.harness.shapes import recorded_host, run_record, run_result

BASE_NS = 1_790_857_026_000_000_000
START_US = 7_000_000_000_000
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"


def span(cat, name, ts, dur, pid=100, tid=100, **args):
    return {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args}


def document(events, rank=0, world_size=2, **fields):
    info = {"backend": "nccl", "rank": rank, "world_size": world_size}
    head = {"schemaVersion": 1} | ({} if rank is None else {"distributedInfo": info})
    return head | {"baseTimeNanoseconds": BASE_NS} | fields | {"traceEvents": events}


def write(path, content, **style):
    data = content if isinstance(content, bytes) else json.dumps(content, **style).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


def gpu_events(ranks=2, steps=4, delay=lambda rank, step: 0, first_step=5, comm_name=ALL_REDUCE):
    """Each rank's events. Undelayed, a step is 10 ms:

        0.5-1  copy     1-5  gemm     5-8  all-reduce of 3 MB     5-6  relu, beside it

    `delay` lengthens a rank's gemm by that many microseconds, and the others wait in the all-reduce.
    """
    events, ids, now = [[] for _ in range(ranks)], count(1), START_US
    message = {"Collective name": "allreduce", "In msg nelems": 750_000, "Out msg nelems": 750_000}
    message |= {"dtype": "Float", "Group size": ranks, "Process Group Name": "0"}
    for step in range(first_step, first_step + steps):
        delays = [delay(rank, step) for rank in range(ranks)]
        for own, late in zip(events, delays, strict=True):
            own.append(span("user_annotation", f"ProfilerStep#{step}", now, 10_000 + max(delays)))
            own.append(span("cpu_op", "aten::linear", now + 100, 300))
            own.append(span("cpu_op", "aten::addmm", now + 150, 200))
            work = [
                ("gpu_memcpy", "Memcpy HtoD (Pinned -> Device)", 7, 500, 500, {}),
                ("kernel", "gemm", 7, 1000, 4000 + late, {}),
                ("kernel", comm_name, 20, 5000 + late, 3000 + max(delays) - late, message),
                ("kernel", "relu", 7, 5000 + late, 1000, {}),
            ]
            for order, (cat, name, stream, at, dur, args) in enumerate(work):
                link, launched = next(ids), now + 160 + 20 * order
                own.append(span("cuda_runtime", "cudaLaunchKernel", launched, 10, correlation=link))
                own.append(span(cat, name, now + at, dur, 0, stream, stream=stream, correlation=link, **args))
                arrow = {"cat": "ac2g", "name": "ac2g", "id": link % 4 + 4 * step}
                own.append({"ph": "s", "pid": 100, "tid": 100, "ts": launched, **arrow})
                own.append({"ph": "f", "pid": 0, "tid": stream, "ts": now + at, "bp": "e", **arrow})
        now += 10_000 + max(delays)
    return events


def cpu_events(ranks=2, steps=4, scatter_us=0):
    """Each rank's events. A step is 10 ms: operators from 1 to 6, and gloo from 5 to 9."""
    events, rng = [[] for _ in range(ranks)], random.Random(0)
    shapes = {"Input Dims": [[250_000]], "Input type": ["float"]}
    for step in range(steps):
        now = START_US + 10_000 * step
        for own in events:
            own.append(span("user_annotation", f"ProfilerStep#{step}", now, 10_000))
            own.append(span("cpu_op", "aten::mm", now + 1000, 5000))
            end = rng.uniform(-scatter_us, scatter_us)
            own.append(span("user_annotation", "gloo:all_reduce", now + 5000, 4000 + end, tid=101, **shapes))
    return events


def shifted(events, us):
    return [event | {"ts": event["ts"] + us} if "ts" in event else event for event in events]


def write_job(folder, events, suffix=".json"):
    for rank, own in enumerate(events):
        write(folder / f"worker{rank}{suffix}", document(own, rank, len(events)))
    return folder


def timed_rank(rank, step_ms):
    times = dict.fromkeys(("step_ms", "step_ms_p10", "step_ms_p90"), step_ms)
    return {
        "rank": rank,
        "host": f"node{rank}",
        "steps": 12,
        "measured_steps": 6,
        "batch_size": None,
        **times,
    }


def write_run(folder, events=None, offsets=(0.0, 0.0), step_ms=9.0, error_s=0.001, **record):
    """A run of one rank on each host, with that host's clock ahead by its offset in seconds."""
    hosts = []
    for rank, offset in enumerate(offsets):
        hosts.append(recorded_host(f"node{rank}", clock_offset_s=offset, clock_error_s=error_s, ranks=[rank]))
        out = folder / "hosts" / f"node{rank}"
        phases = ["warmup"] * 2 + ["profiled"] * 4 + ["measured"] * 6
        lines = [
            {"step": n, "ms": 90 if n < 2 else step_ms, "phase": phase} for n, phase in enumerate(phases)
        ]
        write(out / f"rank{rank}.steps.jsonl", "".join(f"{json.dumps(line)}\n" for line in lines).encode())
        logs = f"rank{rank}.log", "launcher.log", "sshd.log"
        for name in (*logs, f"rank{rank}.info.json", "exit.json", ".lock"):
            write(out / name, b"{}")
        if events:
            own = shifted(events[rank], offset * 1e6)
            write(out / f"rank{rank}.pt.trace.json", document(own, rank, len(offsets)))
    result = run_result(step_ms=step_ms, ranks=[timed_rank(rank, step_ms) for rank in range(len(offsets))])
    write(folder / "run.json", run_record(folder.name, hosts, result=result) | record)
    return folder


def horovod_text(ranks=3, steps=6, slow=None):
    """The unclosed form. Two tensors of 4,000 bytes share one 1 ms transfer in each 10 ms step."""
    events = [
        {"name": "process_name", "ph": "M", "pid": pid, "args": {"name": f"grad{pid}"}} for pid in (1, 2)
    ]
    for step in range(steps):
        now = 10_000 * step
        for pid in (1, 2):
            events.append({"ph": "B", "name": "NEGOTIATE_ALLREDUCE", "ts": now, "pid": pid})
            for rank in range(ranks):
                ready = now + (4000 if rank == slow else 10 * ((rank + step) % ranks))
                events.append({"ph": "X", "name": str(rank), "ts": ready, "pid": pid, "dur": 0})
            events.append({"ph": "E", "ts": now + 4500, "pid": pid})
            events.append({"ph": "B", "name": "ALLREDUCE", "ts": now + 4600, "pid": pid})
            events.append({"ph": "B", "name": "NCCL_ALLREDUCE", "ts": now + 5000, "pid": pid})
            events.append({"ph": "E", "ts": now + 6000, "pid": pid})
            events.append(
                {"ph": "E", "ts": now + 6100, "pid": pid, "args": {"dtype": "float32", "shape": "[10, 100]"}}
            )
        events.append({"ph": "i", "name": "CYCLE_START", "ts": now + 7000, "s": "g"})
    return ("[\n" + "".join(f"{json.dumps(event)},\n" for event in events)).encode()


def byteps_document(steps=6, late_us=0):
    events = []
    for step in range(steps):
        now, name = 1_600_000_000_000_000 + 10_000 * step, "Comm.byteps.Gradient.fc.weight"
        events.append(span("Comm", name, now + late_us, 6000 - late_us, name, "total"))
        for stage, at in (("COPYD2H", 3500), ("PUSH", 4000), ("PULL", 5000)):
            events.append(span("Comm", f"{name}.{stage}", now + at, 500, name, "65536"))
    return {"traceEvents": events, "displayTimeUnit": "ms"}


def jax_gpu_document(start_us=0):
    """Three 10 ms steps: a fusion from 1 to 5, and an all-reduce from 5 to 8."""
    names = [
        (701, None, "/host:CPU"),
        (1, None, "/device:GPU:0"),
        (1, 13, "Stream #13(Compute)"),
        (1, 90, "XLA Modules"),
    ]
    events = [
        {"ph": "M", "pid": pid, "name": "thread_name" if tid else "process_name", "args": {"name": name}}
        | ({"tid": tid} if tid else {})
        for pid, tid, name in names
    ]
    for step in range(3):
        now = start_us + 10_000 * step
        events += [
            span("", "train", now, 10_000, 701, 1, step_num=str(step)),
            span("", "$train.py:12 step", now + 10, 900, 701, 1),
            span("", "jit_step(1)", now + 1000, 8500, 1, 90),
            span("", "fusion_3", now + 1000, 4000, 1, 13, hlo_op="fusion.3"),
            span("", ALL_REDUCE, now + 5000, 3000, 1, 13, hlo_op="all-reduce-start.1"),
        ]
    return {
        "displayTimeUnit": "ns",
        "traceEvents": [*({k: v for k, v in e.items() if k != "cat"} for e in events), {}],
    }
