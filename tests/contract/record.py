"""Pins a release. Run it with that release's own Python: see README.md."""

import sys
import tempfile
from pathlib import Path

import bpfkit
from bpfkit.lab import Lab

# The harness is the release's, which knows the release's flags. The scenarios are this checkout's.
sys.path[0] = str(Path(bpfkit.__file__).parents[1])
import tests  # noqa: E402
from tests.harness import Workspace  # noqa: E402

ROOT = Path(__file__).resolve().parents[2]
tests.__path__[:] = [str(ROOT / "tests")]

from tests.contract import in_the_lab, scenarios, stored  # noqa: E402
from tests.contract.witness import CHECKOUT, Witness  # noqa: E402


def record(scratch, lab, plays, samples, wanted):
    for sample in samples:
        name = f"samples/{sample.__name__}"
        if not wanted or name in wanted:
            print(name, flush=True)
            sample(Workspace(Path(tempfile.mkdtemp(dir=scratch)), lab))
    for scenario in plays:
        name = f"pinned/{scenario.__name__}"
        if not wanted or name in wanted:
            print(name, flush=True)
            witness = Witness(Workspace(Path(tempfile.mkdtemp(dir=scratch)), lab))
            scenario(witness)
            witness.pin(scenario.__name__)


def main(wanted):
    if CHECKOUT == ROOT:
        sys.exit("this is the Python of the checkout under test; use that of a release's checkout")
    with tempfile.TemporaryDirectory() as scratch:
        record(scratch, None, scenarios.QUICK + scenarios.SLOW, stored.ON_THIS_MACHINE, wanted)
        for options, plays, samples in [
            (in_the_lab.LAB, scenarios.IN_THE_LAB, stored.IN_THE_LAB),
            (stored.SLURM_LAB, [], stored.UNDER_SLURM),
        ]:
            lab = Lab.up(Path(scratch, "lab"), **options)
            try:
                record(scratch, lab, plays, samples, wanted)
            finally:
                lab.down()


if __name__ == "__main__":
    main(sys.argv[1:])
