"""A sweep's cost per point beside an empty playbook, and its step time beside the wire's."""

import itertools
import json
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.timing import side_by_side, verdict
from bpfkit.lab import Lab, why_unavailable

FEW, MANY = 1, 7
RATES = "50mbit,200mbit,unlimited"
EMPTY_PLAYBOOK = "- {hosts: all, gather_facts: false, tasks: []}\n"


@contextmanager
def lab_of(hosts: int, folder: Path) -> Iterator[Lab]:
    try:
        yield Lab.up(folder / "lab", hosts)
    finally:
        Lab.remove(folder / "lab")


def sweep(lab: Lab, folder: Path, *words: str) -> dict:
    flags = ["--json", "--gpus=none", "--shared-cores"]  # the lab has more hosts than cores
    command = [sys.executable, "-m", "bpfkit", "sweep", *flags, "-i", lab.inventory, *words]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode or not all(row["valid"] for row in json.loads(done.stdout)["rows"]):
        sys.exit(f"the sweep went wrong:\n{done.stderr}")
    return json.loads(done.stdout)


def cost_of_a_point(folder: Path) -> bool:
    """The difference between a long sweep and a short one, which draw the same figures."""
    (folder / "empty.yml").write_text(EMPTY_PLAYBOOK)
    names = (f"sweep{number}" for number in itertools.count())
    with lab_of(4, folder) as lab:

        def playbook() -> None:
            subprocess.run(
                [Path(sysconfig.get_path("scripts"), "ansible-playbook"), "-i", lab.inventory, "empty.yml"],
                cwd=folder,
                env=os.environ | {"LC_ALL": "C.UTF-8"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                check=True,
            )

        def points(count: int) -> None:
            sweep(lab, folder, "--name", next(names), "--bandwidth=1", f"--repeats={count}", "--", "true")

        points(1)  # opens the connections
        peer, few, many = side_by_side(
            {
                "an empty ansible-playbook, 4 hosts": playbook,
                f"a sweep of {FEW} run: tc, Docker and `true`": lambda: points(FEW),
                f"a sweep of {MANY} such runs": lambda: points(MANY),
            }
        ).values()
    return verdict("a point, in empty playbooks", (many - few) / (MANY - FEW) / peer, at_most=4)


def step_time_on_the_wire(folder: Path) -> bool:
    """In a ring of two, an all-reduce has each host send as many bytes as the gradients have."""
    with lab_of(2, folder) as lab:
        report = sweep(lab, folder, f"--bandwidth={RATES}", "--steps=10", "--warmup=2")
    rows = report["rows"]
    log = Path(report["path"], rows[0]["run"], "hosts/node1/rank0.log").read_text()
    gradient_bytes = int(re.search(r"(\d+) bytes of gradients", log)[1])
    wire_ms = 8000 * gradient_bytes / rows[0]["bandwidth_bps"]
    for rate, row in zip(RATES.split(","), rows, strict=True):
        print(f"  {f'a step of the sample job, {rate}':<52} {row['step_ms']:8.1f} ms")
    print(f"  {'its gradients on the wire at the lowest rate':<52} {wire_ms:8.1f} ms")
    slowdown = min(slower["step_ms"] / faster["step_ms"] for slower, faster in itertools.pairwise(rows))
    rises = verdict("least slowdown from a rate to the next lower", slowdown, at_least=1)
    off_pct = 100 * abs(rows[0]["step_ms"] / wire_ms - 1)
    return verdict("lowest rate: % between step and wire", off_pct, at_most=20) and rises


def main() -> bool:
    if reason := why_unavailable():
        print(f"  skipped: {reason}")
        return True
    met = []
    for measure in (cost_of_a_point, step_time_on_the_wire):
        with tempfile.TemporaryDirectory(prefix="bpfkit-bench-") as folder:
            met.append(measure(Path(folder)))
    return all(met)
