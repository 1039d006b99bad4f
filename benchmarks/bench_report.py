"""`report` beside Holistic Trace Analysis on 430 MB of traces, and alone on ten times as much."""

import compileall
import gzip
import json
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks.places import DATA, ROOT
from benchmarks.timing import side_by_side, verdict

SAMPLE = "traces/kineto/ddp_2020_allreduces/df_index_resolver.json.gz"
HTA_ENV = ROOT / ".envs" / "hta"
RANKS, SAMPLE_STEPS, SAMPLE_US, SAMPLE_IDS = 8, 5, 1_800_000, 1_000_000

HTA = """
import json, sys
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_dir=sys.argv[1], include_last_profiler_step=True)
temporal = analysis.get_temporal_breakdown(visualize=False)
analysis.get_comm_comp_overlap(visualize=False)
analysis.get_gpu_kernel_breakdown(visualize=False)
analysis.get_potential_stragglers()
print(json.dumps({"ranks": [{"compute_us": us} for us in temporal["compute_time(us)"].tolist()]}))
"""
# A child's peak counts its parent's size at the fork, so a small process stands between them.
WITH_PEAK = """
import resource, subprocess, sys
code = subprocess.run(sys.argv[1:]).returncode
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(peak * (1 if sys.platform == "darwin" else 1024), file=sys.stderr)
sys.exit(code)
"""


def main() -> bool:
    sample = DATA / SAMPLE
    if not sample.exists():
        print(f"  skipped: there is no {sample}; docs/testing.md says where it comes from")
        return True
    compileall.compile_dir(ROOT / "bpfkit", quiet=1)  # As pip does for an installed copy, and did for HTA.
    peaks: dict[str, int] = defaultdict(int)
    compute: dict[str, list[float]] = {}

    def contender(name: str, *command: object):
        def work() -> None:
            done = subprocess.run(
                [sys.executable, "-c", WITH_PEAK, *map(str, command)], capture_output=True, text=True
            )
            if done.returncode:
                raise RuntimeError(f"{name} failed:\n{done.stderr[-2000:]}")
            peaks[name] = max(peaks[name], int(done.stderr.split()[-1]))
            compute[name] = [
                rank["compute_us"] for rank in json.loads(done.stdout[done.stdout.index("{") :])["ranks"]
            ]

        return name, work

    hta, base, wide, long = (
        "HTA 0.5.0, 430 MB",
        "bpfkit, 430 MB",
        "bpfkit, 10 x the ranks",
        "bpfkit, 10 x the steps",
    )
    report = (sys.executable, "-m", "bpfkit", "report", "--json")
    with tempfile.TemporaryDirectory() as scratch:
        header, laps, footer = split_sample(sample, 10)
        small = write_job(Path(scratch, "base"), RANKS, header, laps[:1], footer)
        contenders = [
            contender(hta, hta_python(), "-c", HTA, small),
            contender(base, *report, small),
            contender(wide, *report, write_job(Path(scratch, "wide"), 10 * RANKS, header, laps[:1], footer)),
            contender(long, *report, write_job(Path(scratch, "long"), RANKS, header, laps, footer)),
        ]
        seconds = side_by_side(dict(contenders))
    print(f"  {'HTA, largest process (MB)':<52} {peaks[hta] / 1e6:8.2f}")
    difference = max(abs(ours / theirs - 1) for ours, theirs in zip(compute[base], compute[hta], strict=True))
    return all(
        [
            verdict("compute time, difference from HTA's (%)", 100 * difference, at_most=0.1),
            verdict("times faster than HTA", seconds[hta] / seconds[base], at_least=10),
            verdict("largest process (MB)", peaks[base] / 1e6, at_most=150),
            verdict("10 x the ranks: times as long", seconds[wide] / seconds[base], at_most=10),
            verdict("10 x the steps: times as long", seconds[long] / seconds[base], at_most=10),
            verdict(
                "10 x the input: largest process (MB)", max(peaks[wide], peaks[long]) / 1e6, at_most=1000
            ),
        ]
    )


def hta_python() -> Path:
    python = HTA_ENV / "bin" / "python"
    if not (HTA_ENV / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", HTA_ENV], check=True)
        install = [python, "-m", "pip", "install", "--quiet"]
        subprocess.run(
            [*install, "pandas>=2,<3", "plotly", "networkx", "pydot", "psutil", "PyYAML"], check=True
        )
        # Its own requirements would add JupyterLab, which the analyses do not use.
        subprocess.run([*install, "--no-deps", "HolisticTraceAnalysis==0.5.0"], check=True)
        (HTA_ENV / "ready").touch()
    return python


def split_sample(sample: Path, count: int) -> tuple[bytes, list[bytes], bytes]:
    """What precedes the events, the events gzipped `count` times as ever later steps, and what follows."""
    text = gzip.decompress(sample.read_bytes())
    start, end = text.index(b"[", text.index(b'"traceEvents"')) + 1, text.rindex(b"]")
    moving = re.split(rb'("ts": |ProfilerStep#|"correlation": )(\d+)', text[start:end])
    strides = {b'"ts": ': SAMPLE_US, b"ProfilerStep#": SAMPLE_STEPS, b'"correlation": ': SAMPLE_IDS}
    first = [(int(value), strides[key]) for key, value in zip(moving[1::3], moving[2::3], strict=True)]
    laps = []
    for lap in range(count):
        moving[2::3] = [b"%d" % (value + lap * stride) for value, stride in first]
        laps.append(gzip.compress(b"," * (lap > 0) + b"".join(moving), 6))
    return text[:start], laps, text[end:]


def write_job(folder: Path, ranks: int, header: bytes, laps: list[bytes], footer: bytes) -> Path:
    folder.mkdir()
    for rank in range(ranks):
        own = re.sub(
            rb'"rank": \d+, "world_size": \d+', b'"rank": %d, "world_size": %d' % (rank, ranks), header
        )
        (folder / f"rank{rank}.json.gz").write_bytes(
            b"".join([gzip.compress(own), *laps, gzip.compress(footer)])
        )
    return folder
