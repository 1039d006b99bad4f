import gzip
import json
import random
from collections import Counter, defaultdict
from itertools import combinations

import pytest

from bpfkit import InputError
from bpfkit.traces.analysis import measure
from bpfkit.traces.merge import merge
from tests.traces.synthetic import (
    START_US,
    document,
    gpu_events,
    horovod_text,
    span,
    write,
    write_job,
    write_run,
)


def merged(source, output, **options):
    merge(source, output, **options)
    data = output.read_bytes()
    return json.loads(gzip.decompress(data) if output.suffix == ".gz" else data)["traceEvents"]


def named(events, text):
    return [event for event in events if text in event["name"]]


@pytest.mark.parametrize(("name", "workers"), [("m.json", 1), ("m.json.gz", 2)])
def test_every_event_arrives_on_one_clock_with_ids_of_its_own(tmp_path, name, workers):
    events = gpu_events()
    output = merged(
        write_run(tmp_path / "run", events, offsets=[0.25, -4.0]), tmp_path / name, workers=workers
    )
    assert sum(event["ph"] != "M" for event in output) == len(events[0]) + len(events[1])
    assert Counter(event["ts"] for event in named(output, "nccl")) == dict.fromkeys(
        [5000, 15_000, 25_000, 35_000], 2
    )
    assert named(output, "nccl")[0]["args"]["Collective name"] == "allreduce"
    assert set(Counter(event["id"] for event in named(output, "ac2g")).values()) == {2}
    titles = {event["pid"]: event["args"]["name"] for event in named(output, "process_name")}
    assert sorted(titles[event["pid"]][:14] for event in named(output, "Step#5")) == [
        "rank 0 (node0)",
        "rank 1 (node1)",
    ]
    assert len(titles) == 4
    assert {path.name for path in tmp_path.iterdir()} == {"run", name}


def test_ranks_with_different_base_times(tmp_path):
    first, second = gpu_events()
    write(tmp_path / "job/0.json", document(first))
    rebased = document([event | {"ts": event["ts"] - 10**12} for event in second], rank=1)
    write(tmp_path / "job/1.json", rebased | {"baseTimeNanoseconds": rebased["baseTimeNanoseconds"] + 10**15})
    assert [row.clock_offset_us for row in merge(tmp_path / "job", tmp_path / "m.json").ranks] == [0, 0]


def test_a_step_keeps_the_gpu_work_that_it_launched_however_late(tmp_path):
    lagging = [[e | {"ts": e["ts"] + 25_000} if e["pid"] == 0 else e for e in own] for own in gpu_events(3)]
    lagging[2].append(span("python_function", "train.py(3): step", START_US + 10_050, 5))
    job = write_job(tmp_path / "job", lagging)
    output = merged(job, tmp_path / "m.json", steps={6}, ranks={2}, python_calls=False)
    assert [event["name"] for event in named(output, "ProfilerStep")] == ["ProfilerStep#6"]
    assert [event["ts"] for event in named(output, "gemm")] == [36_000]
    assert (len(named(output, "ac2g")), named(output, "train.py")) == (8, [])
    assert named(merged(job, tmp_path / "m.json", steps={6}), "train.py")


@pytest.mark.parametrize("seed", range(5))
def test_no_two_spans_of_a_thread_partly_overlap(tmp_path, seed):
    rng = random.Random(seed)
    events = [span("cpu_op", "op", rng.randrange(500), rng.randrange(1, 90)) for _ in range(100)]
    threads = defaultdict(list)
    for event in named(merged(write(tmp_path / "t.json", document(events)), tmp_path / "m.json"), "op"):
        threads[event["tid"]].append((event["ts"], event["ts"] + event["dur"]))
    assert sum(map(len, threads.values())) == 100
    assert not any(
        a < c < b < d for spans in threads.values() for (a, b), (c, d) in combinations(sorted(spans), 2)
    )


def test_horovod_tensors_become_threads_and_keep_their_pairs(tmp_path):
    output = merged(write(tmp_path / "h.json", horovod_text()), tmp_path / "m.json", steps={2})
    phases = Counter(event["ph"] for event in output)
    assert phases["B"] == phases["E"] == 6
    assert {event["args"]["name"] for event in output if event.get("name") == "thread_name"} >= {
        "grad1",
        "grad2",
    }


def test_its_output_beside_the_traces_is_not_taken_for_one(tmp_path):
    merge(write_job(tmp_path, gpu_events()), tmp_path / "m.json")
    assert len(merge(tmp_path, tmp_path / "m.json").ranks) == 2
    assert measure(tmp_path).notes == ["m.json: skipped, it is the output of `bpfkit merge`"]


@pytest.mark.parametrize(
    ("output", "options", "message"),
    [
        ("worker0.json", {}, "one of the traces"),
        ("no/m.json", {}, "folder that exists"),
        ("m.json", {"ranks": {1, 9}}, "no trace of rank 9"),
        ("m.json", {"steps": {1}}, "no step 1: the traces have steps 5 to 8"),
    ],
)
def test_bad_requests_change_nothing(tmp_path, output, options, message):
    before = {path: path.read_bytes() for path in write_job(tmp_path, gpu_events()).iterdir()}
    with pytest.raises(InputError, match=message):
        merge(tmp_path, tmp_path / output, **options)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
