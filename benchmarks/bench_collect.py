"""`collect` from 4 hosts with 400 MB of traces each on 1 Gbit/s links, beside scp with tar, and rsync."""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import side_by_side, verdict
from bpfkit.lab import Lab

HOSTS, RANKS, TRACE_BYTES = 4, 8, 50 * 10**6
BPFKIT = Path(sys.executable).with_name("bpfkit")
OPERATORS = [
    "mm",
    "addmm",
    "relu",
    "layer_norm",
    "softmax",
    "copy_",
    "empty",
    "view",
    "transpose",
    "mul_",
    "sum",
]


def write_trace(path: Path) -> None:
    """Events laid out as torch.profiler writes them. They compress about tenfold, as real ones do."""
    chance, now, number = random.Random(0), 1e12, 0
    with path.open("w") as trace:
        trace.write('{"traceEvents": [\n')
        while trace.tell() < TRACE_BYTES:
            now, number, which = now + chance.expovariate(0.02), number + 1, chance.randrange(len(OPERATORS))
            shapes = [[64 << which % 4, 1024], [1024, 256 << which % 3]]
            arguments = {
                "External id": number,
                "Record function id": 0,
                "Input Dims": shapes,
                "Ev Idx": number,
            }
            trace.write(
                f'  {{\n    "ph": "X", "cat": "cpu_op", "name": "aten::{OPERATORS[which]}", '
                '"pid": 7, "tid": 7,\n'
                f'    "ts": {now:.3f}, "dur": {chance.expovariate(0.05):.3f},\n'
                f'    "args": {json.dumps(arguments)}\n  }},\n'
            )
        trace.write("{}]}\n")


def main() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab.up(Path(folder, "lab"), HOSTS, docker=False, link_bps=10**9)
        try:
            return measure(lab, Path(folder))
        finally:
            lab.down()


def measure(lab: Lab, folder: Path) -> bool:
    peaks_kib = []

    def bpfkit(*arguments: str) -> None:
        quiet = subprocess.DEVNULL
        with subprocess.Popen(
            [BPFKIT, "-i", lab.inventory, *arguments], cwd=folder, stdout=quiet, stderr=quiet
        ) as tool:
            _, status, usage = os.wait4(tool.pid, 0)
        assert status == 0, arguments
        peaks_kib.append(usage.ru_maxrss)

    def shell(script: str) -> None:
        subprocess.run(["sh", "-ec", script], cwd=folder, check=True)

    bpfkit("run", "--", "true")
    (run,) = (folder / "runs").glob("*/")
    outs = {host["name"]: host["out"] for host in json.loads((run / "run.json").read_text())["hosts"]}
    write_trace(folder / "trace.json")
    for name, out in outs.items():
        for rank in range(RANKS):
            shutil.copy(folder / "trace.json", lab.path(name, out) / f"rank{rank}.pt.trace.json")

    def forget() -> None:
        shell(f"rm -rf {run}/hosts copy copy.tar; mkdir copy; sync")

    scp = "; ".join(f"scp -q -F {lab.ssh_config} -r {name}:{out} copy/{name}" for name, out in outs.items())
    rsyncs = [
        f"rsync -az -e 'ssh -F {lab.ssh_config}' {name}:{out}/ copy/{name}" for name, out in outs.items()
    ]
    peaks_kib.clear()
    ours, by_scp, by_rsync = side_by_side(
        {
            "bpfkit collect": lambda: bpfkit("collect"),
            "scp -r, then tar": lambda: shell(f"{scp}; tar cf copy.tar copy"),
            "parallel rsync -z": lambda: shell(
                "".join(f'{command} & pids="$pids $!"; ' for command in rsyncs)
                + "for p in $pids; do wait $p; done"
            ),
        },
        repeats=5,
        reset=forget,
    ).values()
    return all(
        [
            verdict("scp and tar / collect", by_scp / ours, at_least=3),
            verdict("collect / rsync", ours / by_rsync, at_most=1),
            verdict("collect's peak memory, MB", max(peaks_kib) * 1024 / 1e6, at_most=150),
        ]
    )
