"""`make demo`: a bandwidth sweep of real training, measured and predicted, on two hosts made here.

The hosts are emulated, which needs no root. With --lab, as in `make demo-lab`, they are the lab's.
"""

import itertools
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from bpfkit import lab
from bpfkit.host.tools import which
from bpfkit.remote.emulation import requirements

INTERRUPTED = 130
SHORT_AND_PROFILED = (
    "--repeats 3 --steps 12 --warmup 2 --profile torch --profile-steps 4 --gpus none --patience 1m"
)
RATES = "100mbit,200mbit,400mbit,unlimited"
RATES_WITHOUT_IPTABLES = "50mbit,100mbit,200mbit,unlimited"


def explain(text: str) -> None:
    click.secho(f"\n# {text}", dim=True)


def bpfkit(*words: str | Path, quietly: bool = False) -> int:
    """Type a command, and run it. It handles Ctrl-C itself, and we wait while it cleans up."""
    click.secho(f"$ {shlex.join(['bpfkit', *map(str, words)])}", bold=True)
    environment = {name: value for name, value in os.environ.items() if name != "BPFKIT_INVENTORY"}
    with subprocess.Popen(
        [sys.executable, "-m", "bpfkit", *words],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL if quietly else None,
        start_new_session=True,
    ) as command:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: None if "down" in words else command.terminate())
        return command.wait() if command.wait() >= 0 else INTERRUPTED


def sweep(flags: str, scratch: Path, *hosts: str | Path) -> tuple[int, Path]:
    """Returns the exit code and the sweep's folder, which is new each time."""
    runs = Path("runs")
    names = itertools.chain(["demo"], (f"demo-{number}" for number in itertools.count(2)))
    name = next(name for name in names if not (runs / name).exists())
    config: list[str | Path] = []
    if any(Path().glob("bpfkit.y*ml")):  # it may name real hosts, or set a GPU's clock
        config = ["-c", scratch / "bpfkit.yml"]
        (scratch / "bpfkit.yml").write_text(f"runs: {json.dumps(str(runs.resolve()))}\n")
    words = [*flags.split(), *SHORT_AND_PROFILED.split()]
    return bpfkit("sweep", *hosts, *config, "--name", name, *words), runs / name


def sweep_bandwidth(rates: str, scratch: Path, *hosts: str | Path) -> tuple[int, Path]:
    explain("Train the sample model across them, while tc limits their links. This takes three minutes.")
    explain("One run with no limit then predicts the others, and the figure shows both.")
    return sweep(f"--bandwidth {rates}", scratch, *hosts)


def on_emulated_hosts(scratch: Path) -> tuple[int, Path]:
    reason = requirements.why_unavailable() or (None if which("tc") else "tc is not installed")
    if reason:
        explain(f"No bandwidth can be limited here: {reason}")
        explain("So this sweeps the sample job's batch size on this machine alone.")
        return sweep("--arg batch-size=64,256,1024", scratch)
    rates = RATES
    if not which("iptables"):
        explain("iptables is not installed, so this keeps to rates that tc holds without it.")
        rates = RATES_WITHOUT_IPTABLES
    explain("Two emulated hosts, each with its own address and its share of the cores.")
    return sweep_bandwidth(rates, scratch, "--emulate", "2")


def in_the_lab(scratch: Path) -> tuple[int, Path]:
    if reason := lab.why_unavailable():
        sys.exit(f"error: {reason}; `make demo` draws the same figure without the lab")
    folder = scratch / "lab"
    try:
        explain("Two hosts, each with its own address, sshd and Docker engine.")
        if code := bpfkit("lab", "up", "-n", "2", "--dir", folder, quietly=True):
            return code, Path()
        return sweep_bandwidth(RATES, scratch, "-i", folder / "inventory.yml")
    finally:
        click.echo()
        bpfkit("lab", "down", "--dir", folder, quietly=True)


def main() -> int:
    demo = in_the_lab if "--lab" in sys.argv else on_emulated_hosts
    with tempfile.TemporaryDirectory(prefix="bpfkit-demo-") as scratch:
        code, folder = demo(Path(scratch))
    if code == 1 and (folder / "sweep.json").exists():
        explain("The demo ended early, for the reason above. It does not resume: start it again.")
    if code == 0:
        click.echo(f"\nEach run in {folder} has its traces; `bpfkit report RUN --what-if` explains one,")
        click.echo("and `bpfkit predict RUN` predicts its step under other conditions.")
        click.secho(f"The figure: {next(folder.glob('figures/step_time_vs_*.png'))}", bold=True)
    return code


if __name__ == "__main__":
    sys.exit(main())
