"""Start one host's share of a job and see it to its end: `python3 launch.py CONTROL/launch.json`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # Run by path, so the package is not importable yet, and its own folder must not shadow other modules.
    sys.path[0] = str(Path(__file__).resolve().parents[2])
    from bpfkit.job.launcher.supervisor import main

    sys.exit(main(sys.argv[1:]))
