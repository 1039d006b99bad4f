"""Runs one of Slurm's commands."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence

from bpfkit.errors import Problem

_ANSWERS_WITHIN_S = 120
# They would filter or reshape what a query prints.
_PREFERENCES = re.compile(r"(SQUEUE|SCONTROL|SACCT|SCANCEL)_")


class Refusal(Problem):
    """A command failed. The text is Slurm's own."""


def is_configured() -> bool:
    """Tell whether this host is part of a cluster, without a word to any other."""
    files = (os.environ.get("SLURM_CONF", ""), "/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf")
    return bool(shutil.which("sbatch")) and any(map(os.path.isfile, files))


def version() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", ask("srun", "--version"))[:2]))


def ask(*argv: str, script: str = "") -> str:
    return run(argv, script=script, time_format="%s").stdout


def run(
    argv: Sequence[str], *, script: str = "", time_format: str | None = None
) -> "subprocess.CompletedProcess[str]":
    env = {name: value for name, value in os.environ.items() if not _PREFERENCES.match(name)}
    if time_format:
        env["SLURM_TIME_FORMAT"] = time_format
    try:
        done = subprocess.run(
            argv,
            input=script,
            env=env,
            capture_output=True,
            text=True,
            errors="surrogateescape",
            timeout=_ANSWERS_WITHIN_S,
        )
    except FileNotFoundError:
        raise Problem(f"{argv[0]} is not installed here", "use a login host of the Slurm cluster") from None
    except subprocess.TimeoutExpired:
        raise Problem(f"{argv[0]} gave no answer in {_ANSWERS_WITHIN_S} s", "see `scontrol ping`") from None
    if done.returncode:
        raise Refusal((done.stderr or done.stdout).strip() or f"{argv[0]} failed with code {done.returncode}")
    return done
