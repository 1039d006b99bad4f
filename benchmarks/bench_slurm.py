"""A job's start under Slurm beside bare srun, and the cost of a sweep's point."""

import itertools
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

from benchmarks.places import ROOT
from benchmarks.timing import side_by_side, verdict
from bpfkit.lab import Lab, why_unavailable

IMAGE = "/opt/lab/bpfkit-lab.sif"
NOW = "date +%s.%N"
FEW, MANY = 1, 7
ROUNDS = 5


def on_login_host(lab: Lab, shell_text: str) -> str:
    command = ["ssh", "-F", str(lab.ssh_config), "node1", shell_text]
    return subprocess.check_output(command, text=True, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def seconds_to_start(lab: Lab, shell_text: str) -> float:
    """Measure from the command until its last rank runs. Each rank prints the time, on the one clock."""
    typed, *began = map(float, on_login_host(lab, f"{NOW}; {shell_text}").split())
    assert len(began) == 2
    return max(began) - typed


def later_start(lab: Lab, inside: str, title: str, bare: str, flags: str) -> bool:
    ours = f"{inside} bpfkit run {flags} -- {NOW} >/dev/null; cat runs/*/hosts/*/rank*.log; rm -r runs/2*"
    contenders = {f"srun, {title}": f"{inside} srun -N2 {bare} {NOW}", f"bpfkit run, {title}": ours}
    rounds = [[seconds_to_start(lab, text) for text in contenders.values()] for _ in range(ROUNDS)]
    peer, own = medians = [statistics.median(seconds) for seconds in zip(*rounds, strict=True)]
    for name, median in zip(contenders, medians, strict=True):
        print(f"  {name:<52} {median:8.2f} s", flush=True)
    return verdict(f"seconds later ({own / peer:.1f} times as long)", own - peer, at_most=3)


def cost_of_a_point(lab: Lab, inside: str, title: str, flags: str) -> bool:
    names = (f"{title.split()[0]}{number}" for number in itertools.count())

    def points(count: int) -> None:
        on_login_host(lab, f"{inside} bpfkit sweep --name {next(names)} {flags} --repeats {count} -- true")

    peer, few, many = side_by_side(
        {
            "srun of `true` in Apptainer": lambda: on_login_host(
                lab, f"{inside} srun -N2 apptainer exec {IMAGE} true"
            ),
            f"a sweep of {FEW} run, {title}": lambda: points(FEW),
            f"a sweep of {MANY} such runs": lambda: points(MANY),
        }
    ).values()
    point = (many - few) / (MANY - FEW)
    return verdict(f"seconds for a point ({point / peer:.1f} times srun's)", point, at_most=5)


def main() -> bool:
    if reason := why_unavailable(docker=False, slurm=True):
        print(f"  skipped: {reason}")
        return True
    os.environ["PATH"] += f":{ROOT}/.envs/apptainer/bin"
    with tempfile.TemporaryDirectory(prefix="bpfkit-bench-") as folder:
        try:
            lab = Lab.up(
                Path(folder), 3, slurm=True, apptainer=True, docker=False, user="researcher", sudo="free"
            )
            on_login_host(lab, "salloc --no-shell --nodes 2 --exclusive")
            inside = f"SLURM_JOB_ID={on_login_host(lab, 'squeue --noheader --format %i').strip()}"
            met = [
                later_start(lab, inside, "plain processes", "", ""),
                later_start(lab, inside, "Apptainer", f"apptainer exec {IMAGE}", f"--image {IMAGE}"),
                cost_of_a_point(lab, inside, "Apptainer", f"--image {IMAGE} --var X=1"),
                cost_of_a_point(lab, inside, "tc and Apptainer", f"--image {IMAGE} --bandwidth 1"),
            ]
        finally:
            Lab.remove(Path(folder))
    return all(met)
