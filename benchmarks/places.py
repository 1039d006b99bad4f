"""Where the checkout and the recorded data are."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("BPFKIT_TEST_DATA") or ROOT / "../shared/data")
