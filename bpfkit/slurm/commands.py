"""Runs one of Slurm's commands."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Sequence

from bpfkit.errors import Problem
from bpfkit.outages import Away, ride_out

_ANSWERS_WITHIN_S = 120
_HEARS_FROM_ITS_HOSTS_WITHIN_S = 120
# They would filter or reshape what a query prints.
_PREFERENCES = re.compile(r"(SQUEUE|SCONTROL|SACCT|SCANCEL)_")
# From Slurm's table of errors. After the first kind, the controller has certainly not acted on the request.
_NOT_HEARD = r"Unable to contact slurm controller \(connect failure\)|controller in standby mode"
NO_ANSWER = (
    rf"{_NOT_HEARD}|Unable to contact slurm controller|Socket timed out on send/recv|Rate limit exceeded"
    r"|Zero Bytes were transmitted|Unexpected message received"
)


class Refusal(Problem):
    """A command failed. The text is Slurm's own."""


def away(words: str) -> Away:
    return Away(f"Slurm's controller does not answer ({words})")


def is_configured() -> bool:
    """Tell whether this host is part of a cluster, without a word to any other."""
    files = (os.environ.get("SLURM_CONF", ""), "/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf")
    return bool(shutil.which("sbatch")) and any(map(os.path.isfile, files))


def version() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", ask("srun", "--version"))[:2]))


def has_just_started() -> bool:
    """Tell whether the controller may not yet have heard from its hosts. It then refuses their steps."""
    found = re.search(r"^BOOT_TIME += (\d+)$", ask("scontrol", "show", "config"), re.M)
    return bool(found and time.time() < int(found[1]) + _HEARS_FROM_ITS_HOSTS_WITHIN_S)


def ask(*argv: str, script: str = "") -> str:
    return run(argv, script=script, time_format="%s").stdout


def run(
    argv: Sequence[str], *, script: str = "", time_format: str | None = None
) -> "subprocess.CompletedProcess[str]":
    """Run a command, and repeat it while the controller is away."""
    return ride_out(lambda: _run_once(argv, script, time_format))


def _run_once(
    argv: Sequence[str], script: str, time_format: str | None
) -> "subprocess.CompletedProcess[str]":
    may_repeat = argv[0] != "sbatch"  # a submission whose answer was lost may have made a job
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
        silence = f"{argv[0]} gave no answer in {_ANSWERS_WITHIN_S} s"
        raise away(silence) if may_repeat else Problem(silence, "see `squeue --me`") from None
    if done.returncode:
        if found := re.search(NO_ANSWER if may_repeat else _NOT_HEARD, done.stderr):
            raise away(f"{argv[0]}: {found[0]}")
        raise Refusal((done.stderr or done.stdout).strip() or f"{argv[0]} failed with code {done.returncode}")
    return done
