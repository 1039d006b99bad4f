"""Odd and broken files are read as far as they go, with a line that says what was lost."""

import gzip
import json
import random
import re

import pytest
import zstandard

from bpfkit import InputError, analyze
from bpfkit.traces.analysis import measure
from bpfkit.traces.decoding import chunks, stream
from bpfkit.traces.merge import merge
from tests.traces import synthetic
from tests.traces.synthetic import document, gpu_events, span, write

EVENTS = gpu_events(steps=30)[0]
WHOLE = json.dumps(document(EVENTS, world_size=1), indent=1).encode()


@pytest.fixture(autouse=True, params=[chunks.CHUNK, 1 << 10], ids=["one piece", "many pieces"])
def piece_size(request, monkeypatch):
    for module in (chunks, stream):
        monkeypatch.setattr(module, "CHUNK", request.param)
    monkeypatch.setattr(stream, "LOOKAHEAD", request.param // 2)


def read(tmp_path, data):
    analysis = measure(write(tmp_path / "trace", data))
    return analysis, " ".join(analysis.notes)


def events_first():
    fields = document(EVENTS, world_size=1, deviceProperties=[{"id": number} for number in range(8)])
    return json.dumps({"traceEvents": fields.pop("traceEvents")} | fields).encode()


@pytest.mark.parametrize(
    "data",
    [
        json.dumps(document(EVENTS, world_size=1), separators=(",", ":")).encode(),
        b"\xef\xbb\xbf" + WHOLE.replace(b"\n", b"\r\n"),
        events_first(),
        WHOLE.replace(b'"stream": 7', b'"nested": [{"name": "a},{"}, {"ph": [{}, {}]}], "stream": 7'),
        WHOLE.replace(b'"tid": 7', b'"tid": "stream 7"').replace(b'"pid": 100', b'"pid": ""'),
        WHOLE.replace(b'"schemaVersion": 1', b'"traceName": "C:\\users\\x.json"'),
        WHOLE.replace(b"gemm", "gémm矩阵".encode() * 40),
        gzip.compress(WHOLE[:999]) + gzip.compress(WHOLE[999:]),
        zstandard.compress(WHOLE),
    ],
    ids=[
        "one line",
        "windows",
        "header last",
        "nested",
        "string ids",
        "bad header",
        "unicode",
        "members",
        "zstd",
    ],
)
def test_layout_changes_nothing(tmp_path, data):
    analysis, notes = read(tmp_path, data)
    rank = analysis.ranks[0]
    assert (rank.steps, rank.compute_ms, rank.exposed_comm_ms, rank.clock_offset_us, notes) == (
        30,
        5,
        2,
        0,
        "",
    )


@pytest.mark.parametrize(
    ("old", "new", "name", "note"),
    [
        (b"gemm", b"ge\xff\xfemm", "ge\ufffd\ufffdmm", "not UTF-8"),
        (b"gemm", b"ge\x01\nmm", "ge\x01\nmm", "repaired: 30"),
        (b"gemm", b'say "gemm", twice', 'say "gemm", twice', "repaired: 30"),
        (b"gemm", b"C:\\train\\gemm.py", "C:\\train\\gemm.py", "repaired: 30"),
        (b'"dtype"', b'"Process Group Description": , "dtype"', "gemm", "repaired: 30"),
        (b'"dtype"', b'"Call stack": "f("x")", "dtype"', "gemm", "repaired: 30"),
        (b'"dtype"', b'"occupancy": inf, "dtype"', "gemm", "repaired: 30"),
    ],
)
def test_malformed_events_are_repaired(tmp_path, old, new, name, note):
    analysis, notes = read(tmp_path, WHOLE.replace(old, new))
    assert (analysis.kernels[0].name, analysis.mean.compute_ms, analysis.collectives[0].size_bytes) == (
        name,
        5,
        3e6,
    )
    assert note in notes


def test_only_the_hopeless_event_is_lost(tmp_path):
    analysis, notes = read(tmp_path, WHOLE.replace(b'"name": "relu"', b"\x00\x00 ]:", 1))
    assert [row.compute_ms for row in analysis.steps] == [5] * 28
    assert "step 5 is left out, as the profiler lost kernels" in notes
    assert "left out: 1" in notes


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_cut_short(tmp_path, pack):
    data = pack(WHOLE)
    analysis, notes = read(tmp_path, data[: len(data) * 3 // 4])
    assert 15 <= len(analysis.steps) < 30
    assert analysis.steps[10].compute_ms == 5
    assert "cut short" in notes


def test_a_gzip_that_two_ranks_wrote(tmp_path):
    analysis, notes = read(
        tmp_path, gzip.compress(WHOLE[: len(WHOLE) // 2])[:-8] + b"another rank's bytes" * 9
    )
    assert 13 <= len(analysis.steps) <= 16
    assert "compressed data is damaged" in notes


def test_faulty_kernels(tmp_path):
    events = [event for event in EVENTS if event.get("args", {}).get("correlation", 3) > 2]
    events += [
        span("kernel", "untimed", 0, 5, 0, 7, stream=7),
        span("kernel", "long", synthetic.START_US + 14_000, 1500, 0, 7),
    ]
    analysis, notes = read(tmp_path, document(events))
    assert analysis.ranks[0].kernel_us == 293_000
    assert re.search("impossible time.*: 1 .*overrun.*: 2", notes)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (gzip.compress(b""), "empty"),
        (b'{"traceEvents": []}', "no events"),
        (b'{"schema": "1.0.1", "nodes": [{"id": 1}]}', "no trace events"),
        (b'[{"ph": "X", "name": "paint", "cat": "blink", "ts": 1, "dur": 1}]', "not from torch.profiler"),
        (random.Random(0).randbytes(5000), "no trace events"),
    ],
    ids=range(6),
)
def test_an_empty_or_foreign_file_is_named_and_skipped(tmp_path, data, reason):
    write(tmp_path / "odd.json", data)
    with pytest.raises(InputError, match=f"odd.json: skipped, .*{reason}"):
        measure(tmp_path)
    analysis = measure(write(tmp_path / "good.json", WHOLE).parent)
    assert analysis.mean.compute_ms == 5
    assert re.match(f"odd.json: skipped, .*{reason}", analysis.notes[0])


SAMPLES = [
    json.dumps(document(gpu_events(steps=3)[0])).encode(),
    json.dumps(document(synthetic.cpu_events()[0])).encode(),
    synthetic.horovod_text(steps=4),
    json.dumps(synthetic.byteps_document()).encode(),
    json.dumps(synthetic.jax_gpu_document()).encode(),
]
ODD_VALUES = [
    *(b"-1", b"0", b"1e308", b"-1e308", b"1e-320", b"NaN", b"9" * 23, b"9" * 15),
    *(b"null", b"true", b"[]", b"{}", b"[[1],[2]]", b'""', b'"nan"'),
    b'"\\ud800"',
    b'"ProfilerStep#0"',
    b"[" * 3000,
]


def damaged(data, rng):
    for _ in range(rng.choice([1, 1, 3, 12])):
        at, length = rng.randrange(len(data) + 1), rng.choice([1, 4, 60, 900])
        values = list(re.finditer(rb'(?<=": )(-?[\d.]+|"[^"]*")', data))
        if values and rng.random() < 0.6:
            value = rng.choice(values)
            data = data[: value.start()] + rng.choice(ODD_VALUES) + data[value.end() :]
        else:
            filler = rng.choice([b"", rng.randbytes(length), bytes(length), data[at // 2 : at]])
            data = data[:at] + filler + data[at + length :]
    return data[: rng.randrange(len(data) + 1)] if rng.random() < 0.25 else data


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(60))
def test_any_damage_gives_a_result_or_a_clear_message(tmp_path, seed):
    rng, job = random.Random(seed), tmp_path / "job"
    sample = SAMPLES[seed % len(SAMPLES)]
    write(job / "a", damaged(gzip.compress(sample, mtime=0) if rng.random() < 0.15 else sample, rng))
    if rng.random() < 0.7:
        write(job / "b", sample.replace(b'"rank": 0', b'"rank": 1'))
    try:
        report = analyze(job)
    except InputError as error:
        assert "a: skipped, " in str(error)
        return
    json.dumps(report.to_dict(), allow_nan=False)
    report.write_html(tmp_path / "page.html")
    assert report.verdict[0] in repr(report).replace("\n  ", " ")
    for row in report.steps:
        parts = [row.compute_ms, row.exposed_comm_ms, row.memory_ms, row.idle_ms]
        assert None in parts or (min(parts) >= 0 and sum(parts) == pytest.approx(row.step_ms))
    merge(job, tmp_path / "merged.json")
    assert json.loads((tmp_path / "merged.json").read_bytes())["traceEvents"]
