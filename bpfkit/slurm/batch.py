"""Hands a script to sbatch."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bpfkit.errors import BpfkitError, InputError
from bpfkit.slurm.commands import Refusal, run

_WOULD_NOT_WORK = {
    r"--array(=.*)?|-a\d*(\d[-,:%\d]*)?": "each task would make the same run; use `bpfkit sweep`",
    r"--wait|-W": "use `bpfkit wait` afterwards",
    r"--wrap(=.*)?": "the command goes after --",
    r"--test-only": "use --dry-run",
    r"--clusters?(=.*)?|-M.*": "bpfkit follows jobs on one cluster, so export SLURM_CLUSTERS",
}


class Accepted(NamedTuple):
    job: int
    remarks: str  # Slurm's own, such as a site's warnings


def check_options(options: Sequence[str]) -> None:
    if options and not options[0].startswith("-"):
        raise InputError(f"--sbatch: {options[0]!r} is not an option. Write some, as in '-N 2 -t 30'")
    if re.search(r"--export[= ]\S*=", " ".join(options)):
        raise InputError("--sbatch: Slurm shows the values in --export to other users; give them with -e")
    for word in options:
        for pattern, advice in _WOULD_NOT_WORK.items():
            if re.fullmatch(pattern, word):
                raise InputError(f"--sbatch: {word} cannot be used; {advice}")


def output_option(folder: Path, name: str) -> str:
    """Name the job's log. Only in `name` does %j stand for the job's number."""
    return f"--output={str(folder).replace('%', '%%')}/{name}"


def submit(options: Sequence[str], script: str) -> Accepted:
    printed, remarks = _sbatch(["--parsable", *options], script)
    if not (found := re.search(r"^(\d+)(;.*)?$", printed, re.M)):
        raise BpfkitError(f"sbatch gave no job's number:\n{printed}{remarks}")
    return Accepted(int(found[1]), remarks)


def try_out(options: Sequence[str], script: str) -> str:
    """Ask whether Slurm would take the job, and when it would start."""
    return "".join(_sbatch(["--test-only", *options], script))


def _sbatch(options: Sequence[str], script: str) -> tuple[str, str]:
    try:
        done = run(["sbatch", *options], script=script)
    except Refusal as refusal:
        raise InputError(f"Slurm refused the job:\n{refusal}") from None
    return done.stdout, done.stderr.strip()
