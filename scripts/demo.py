"""`make demo`: a bandwidth sweep of real training, measured and predicted, on two hosts made here."""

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

from bpfkit.lab import why_unavailable

INTERRUPTED = 130
SHORT_AND_PROFILED = "--steps 12 --warmup 2 --profile torch --profile-steps 4 --gpus none --patience 1m"
IN_THE_LAB = f"--bandwidth 100mbit,200mbit,400mbit,unlimited --repeats 3 {SHORT_AND_PROFILED}"
ON_THIS_MACHINE = f"--arg batch-size=64,256,1024 --repeats 3 {SHORT_AND_PROFILED}"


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
    return bpfkit("sweep", *hosts, *config, "--name", name, *flags.split()), runs / name


def in_the_lab(scratch: Path) -> tuple[int, Path]:
    lab = scratch / "lab"
    try:
        explain("Two hosts, each with its own address, sshd and Docker engine.")
        if code := bpfkit("lab", "up", "-n", "2", "--dir", lab, quietly=True):
            return code, Path()
        explain("Train the sample model across them, while tc limits their links. This takes three minutes.")
        explain("One run with no limit then predicts the others, and the figure shows both.")
        return sweep(IN_THE_LAB, scratch, "-i", lab / "inventory.yml")
    finally:
        click.echo()
        bpfkit("lab", "down", "--dir", lab, quietly=True)


def main() -> int:
    with tempfile.TemporaryDirectory(prefix="bpfkit-demo-") as scratch:
        if reason := why_unavailable():
            explain(f"The two-host lab cannot run here: {reason}")
            explain(
                "So this sweeps the sample job's batch size on this machine, with no SSH, Docker or root."
            )
            code, folder = sweep(ON_THIS_MACHINE, Path(scratch))
        else:
            code, folder = in_the_lab(Path(scratch))
    if code == 1 and (folder / "sweep.json").exists():
        explain("The demo ended early, for the reason above. It does not resume: run `make demo` again.")
    if code == 0:
        click.echo(f"\nEach run in {folder} has its traces; `bpfkit report RUN --what-if` explains one,")
        click.echo("and `bpfkit predict RUN` predicts its step under other conditions.")
        click.secho(f"The figure: {next(folder.glob('figures/step_time_vs_*.png'))}", bold=True)
    return code


if __name__ == "__main__":
    sys.exit(main())
