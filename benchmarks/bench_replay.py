"""Predictions beside `report`, and the critical path beside Holistic Trace Analysis's, on 430 MB."""

import compileall
import gzip
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.bench_report import RANKS, SAMPLE, WITH_PEAK, hta_python, split_sample, write_job
from benchmarks.places import DATA, ROOT
from benchmarks.timing import side_by_side, verdict

POINTS = """
import sys
from bpfkit.traces.analysis import read_model
from bpfkit.traces.replay.prediction import Condition, Predictor, refuse_if_unfit
model = read_model(sys.argv[1])
refuse_if_unfit(model)
predictor = Predictor([model])
for step in range(20):
    print(predictor.point(Condition(1e9 * 1.3**step, None, None, None)))
"""
PATH = """
import sys
from bpfkit.traces.analysis import read_model
print(read_model(sys.argv[1]).critical_path())
"""
# It follows one step of one rank, where bpfkit follows several steps through all ranks.
HTA_PATH = """
import sys
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_dir=sys.argv[1], include_last_profiler_step=True)
graph, found = analysis.critical_path_analysis(rank=0, annotation="ProfilerStep", instance_id=1)
sys.exit(not found)
"""


def main() -> bool:
    sample = DATA / SAMPLE
    if not sample.exists():
        print(f"  skipped: there is no {sample}; docs/testing.md says where it comes from")
        return True
    compileall.compile_dir(ROOT / "bpfkit", quiet=1)
    report, points, path, hta = "report", "20 points", "critical path", "critical path, HTA 0.5.0"
    commands = {
        report: (sys.executable, "-m", "bpfkit", "report", "--json"),
        points: (sys.executable, "-c", POINTS),
        path: (sys.executable, "-c", PATH),
        hta: (hta_python(), "-c", HTA_PATH),
    }
    peaks = dict.fromkeys(commands, 0)

    def run(name: str, job: Path) -> None:
        command = [sys.executable, "-c", WITH_PEAK, *commands[name], job]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{name} failed:\n{done.stderr[-2000:]}")
        peaks[name] = max(peaks[name], int(done.stderr.split()[-1]))

    with tempfile.TemporaryDirectory() as scratch:
        job = write_job(Path(scratch, "job"), RANKS, *split_sample(with_sizes(sample, Path(scratch)), 1))
        seconds = side_by_side({name: lambda name=name: run(name, job) for name in commands})
    return all(
        [
            verdict("20 points: times as long as `report`", seconds[points] / seconds[report], at_most=3),
            verdict("20 points: largest process (MB)", peaks[points] / 1e6, at_most=500),
            verdict("critical path: times faster than HTA", seconds[hta] / seconds[path], at_least=10),
        ]
    )


def with_sizes(sample: Path, folder: Path) -> Path:
    """The sample states no sizes, without which no bandwidth is predicted. Give each all-reduce 1 MB."""
    text = gzip.decompress(sample.read_bytes())
    sizes = rb'\g<0>"Input Dims": [[250000]], "Input type": ["float"], '
    sized = folder / sample.name
    sized.write_bytes(gzip.compress(re.sub(rb'"nccl:all_reduce",[^{]*\{', sizes, text), 1))
    return sized
