"""Pins a release. Run it with that release's own Python: see README.md."""

import sys
import tempfile
from pathlib import Path

from bpfkit.lab import Lab  # the release's, since this checkout is not on the path yet

ROOT = Path(__file__).resolve().parents[2]
sys.path[0] = str(ROOT)

from tests.contract import in_the_lab, scenarios, stored  # noqa: E402
from tests.contract.witness import CHECKOUT, Witness  # noqa: E402
from tests.harness import Workspace  # noqa: E402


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
        lab = Lab.up(Path(scratch, "lab"), **in_the_lab.LAB)
        try:
            record(scratch, lab, scenarios.IN_THE_LAB, stored.IN_THE_LAB, wanted)
        finally:
            lab.down()


if __name__ == "__main__":
    main(sys.argv[1:])
