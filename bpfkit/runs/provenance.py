"""What a paper's methods section needs beside the job itself."""

import platform
import subprocess
import time
from pathlib import Path

from bpfkit import __version__
from bpfkit.config.host import Host
from bpfkit.host.base import Json
from bpfkit.remote.cluster import Cluster, request_for

_CLOCK_READINGS = 5


def versions() -> Json:
    return {"bpfkit": __version__, "python": platform.python_version()}


def git_state(folder: Path, runs_dir: Path) -> Json:
    """Untracked files count as dirty, since they are sent with the code. Results do not."""

    def git(*arguments: str) -> str | None:
        try:
            done = subprocess.run(
                ["git", "-C", folder, *arguments], capture_output=True, text=True, errors="replace"
            )
        except FileNotFoundError:
            return None
        return done.stdout.strip() if done.returncode == 0 else None

    top, _, commit = (git("rev-parse", "--show-toplevel", "HEAD") or "").partition("\n")
    if not commit:
        return {"commit": None, "dirty": None}
    results = [f":(exclude){runs_dir.resolve()}"] if runs_dir.resolve().is_relative_to(top) else []
    return {"commit": commit, "dirty": bool(git("status", "--porcelain", "--", ":/", *results))}


def clock_offsets(cluster: Cluster) -> dict[str, Json]:
    """Each host's clock minus ours, from the quickest of a few round trips; half of it bounds the error."""

    def measure(host: Host) -> Json:
        session, readings = cluster.session(host), []
        for _ in range(_CLOCK_READINGS):
            asked = time.time()
            theirs = session.call("read_clock", request_for(host, {}))["time"]
            half_trip = (time.time() - asked) / 2
            readings.append((half_trip, theirs - asked - half_trip))
        error, offset = min(readings)
        return {"clock_offset_s": round(offset, 6), "clock_error_s": round(error, 6)}

    return cluster.each(measure).all()
