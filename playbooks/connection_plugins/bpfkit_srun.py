"""Lets the user's `before:` and `after:` tasks reach a host through srun. Each command is one step."""

import shlex
from pathlib import Path

from ansible.errors import AnsibleError
from ansible.plugins.connection.local import Connection as LocalConnection

DOCUMENTATION = """
name: bpfkit_srun
short_description: Run tasks in steps of a Slurm job
description: The command line chooses this connection for the hosts of a Slurm allocation.
author: bpfkit
extends_documentation_fragment:
  - connection_pipelining
options:
  srun_command:
    description: The words that start a step on the host, as shell text.
    type: str
    vars:
      - name: ansible_srun_command
  become_success_timeout:
    description: How many seconds sudo may take, with the start of the step.
    type: int
    default: 60
  become_strip_preamble:
    description: Whether to drop what is printed before sudo has succeeded.
    type: bool
    default: true
"""


class Connection(LocalConnection):  # type: ignore[misc]
    transport = "bpfkit_srun"

    def exec_command(
        self, cmd: str, in_data: bytes | None = None, sudoable: bool = True
    ) -> tuple[int, bytes, bytes]:
        step = f"exec {self.get_option('srun_command')} sh -c {shlex.quote(cmd)}"
        answer: tuple[int, bytes, bytes] = super().exec_command(step, in_data, sudoable)
        return answer

    def put_file(self, in_path: str, out_path: str) -> None:
        self._transfer(f"cat >{shlex.quote(out_path)}", Path(in_path).read_bytes())

    def fetch_file(self, in_path: str, out_path: str) -> None:
        Path(out_path).write_bytes(self._transfer(f"cat {shlex.quote(in_path)}", b""))

    def _transfer(self, command: str, data: bytes) -> bytes:
        code, output, errors = self.exec_command(command, data, sudoable=False)
        if code:
            raise AnsibleError(f"`{command}` failed: {errors.decode(errors='replace')}")
        return output
