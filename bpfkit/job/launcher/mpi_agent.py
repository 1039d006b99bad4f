"""What `mpi.plan` starts: `serve FOLDER`, `lead FOLDER ADDRESSES COMMAND...` and `follow FOLDER`."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import Sequence

from bpfkit.job.launcher.children import explain_start_failure
from bpfkit.job.launcher.mpi import TETHER
from bpfkit.job.writing import say


def serve(folder: Path) -> int:
    """Become the job's sshd."""
    sshd = shutil.which("sshd") or shutil.which("sshd", path="/usr/sbin:/usr/local/sbin:/sbin")
    if sshd is None:
        say("`launch: mpi` needs sshd where the job runs: install openssh-server in the image")
        return 127
    with contextlib.suppress(OSError):
        os.makedirs("/run/sshd", mode=0o755, exist_ok=True)  # only root's sshd needs it
    (folder / "workdir").write_bytes(os.getcwdb())
    return _become([sshd, "-D", "-e", "-f", str(folder / "sshd_config")])


def lead(folder: Path, addresses: Sequence[str], command: Sequence[str]) -> int:
    """Open a tether to each of the other hosts, then become the user's command."""
    # A pipe that is open at both ends never runs dry, so each ssh lasts until the launcher ends it.
    silence = os.open(folder / "tether", os.O_RDWR)
    tethers = [
        subprocess.Popen(["ssh", address, TETHER], stdin=silence, stdout=subprocess.PIPE)
        for address in addresses
    ]
    for address, tether in zip(addresses, tethers):
        # A login shell may print lines of its own first.
        assert tether.stdout is not None
        if not any(line.endswith(b"ready\n") for line in tether.stdout):
            say(f"cannot reach the job's sshd on {address}: see sshd.log of that host")
            return 1
    return _become(command)


def follow(folder: Path) -> int:
    """Wait until the first host closes its tether."""
    say("the first host starts this host's ranks, and their output is in rank0.log")
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    (folder / "tether").read_bytes()
    return 0


def _become(command: Sequence[str]) -> int:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that would be inherited
    try:
        os.execvp(command[0], list(command))
    except OSError as error:
        code, message = explain_start_failure(command[0], error)
        say(message)
        return code


if __name__ == "__main__":
    verb, folder, *rest = sys.argv[1:]
    if verb == "lead":
        sys.exit(lead(Path(folder), rest[0].split(","), rest[1:]))
    elif verb == "serve":
        sys.exit(serve(Path(folder)))
    elif verb == "follow":
        sys.exit(follow(Path(folder)))
    sys.exit(__doc__)
