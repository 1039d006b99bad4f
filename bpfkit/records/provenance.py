"""Where a run's code came from, for a paper's methods."""

import subprocess
from pathlib import Path

from bpfkit.protocol.record import Code, GitState


def code_in(folder: Path, digest: str | None, runs_dir: Path) -> Code:
    return {"folder": str(folder), "digest": digest, **git_state(folder, runs_dir)}


def git_state(folder: Path, runs_dir: Path) -> GitState:
    """Find the commit. Untracked files count as dirty, since they are sent with the code. Results do not."""
    top, _, commit = _git(folder, "rev-parse", "--show-toplevel", "HEAD").partition("\n")
    if not commit:
        return {"commit": None, "dirty": None}
    paths = [":/"]
    if runs_dir.resolve().is_relative_to(top):
        paths.append(f":(exclude){runs_dir.resolve()}")
    return {"commit": commit, "dirty": bool(_git(folder, "status", "--porcelain", "--", *paths))}


def _git(folder: Path, *arguments: str) -> str:
    try:
        done = subprocess.run(
            ["git", "-C", folder, *arguments], capture_output=True, text=True, errors="replace"
        )
    except FileNotFoundError:
        return ""
    return done.stdout.strip() if done.returncode == 0 else ""
