"""A user's session on the login host of a Slurm lab."""

import os
import shlex
import subprocess
import textwrap

from tests.harness import sharing
from tests.harness.commands import TIMEOUT_S, Background


class Login:
    """The lab's user on node1, through its sshd. Shell text runs in `folder` of the home, which is made.

    `home` and `folder` are paths on this machine, and `remote_folder` is what the hosts call `folder`.
    """

    def __init__(self, lab, folder="."):
        self.lab = lab
        remote_home = "/root" if lab.user == "root" else f"/home/{lab.user}"
        self.home = lab.path("node1", remote_home)
        self.folder = self.home / folder
        self.remote_folder = os.path.normpath(f"{remote_home}/{folder}")
        self.run("true")

    def spawn(self, shell_text, **popen_options):
        """Start shell text. Ending the client does not end it: signal it on the host, or use scancel."""
        folder = shlex.quote(self.remote_folder)
        script = f"mkdir -p {folder} && cd {folder} || exit\n{sharing.in_shell_text(shell_text)}"
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return Background(
            ["ssh", "-F", self.lab.ssh_config, "-o", "BatchMode=yes", "node1", script],
            text=True,
            errors="replace",
            start_new_session=True,
            **streams | popen_options,
        )

    def run(self, shell_text, *, input="", check=True, timeout=TIMEOUT_S):
        """Run shell text to its end. With `check`, any exit code but 0 fails the test."""
        with self.spawn(shell_text, stdin=subprocess.PIPE) as process:
            result = process.finish(input, timeout)
        if check and result.returncode != 0:
            raise AssertionError(f"`{shell_text}` gave {result.returncode}:\n{result.stdout}{result.stderr}")
        return result

    def write(self, name, text):
        """Write a file in the folder that belongs to the user."""
        self.run(f"cat >{shlex.quote(name)}", input=sharing.in_shell_text(textwrap.dedent(text)))
        return self.folder / name
