"""Lets the user's `before:` and `after:` tasks reach a host through a command such as srun or nsenter."""

import re
import shlex
import time
from pathlib import Path

from ansible.errors import AnsibleError
from ansible.plugins.connection.local import Connection as LocalConnection

DOCUMENTATION = """
name: bpfkit_prefix
short_description: Run each task behind the words that lead to its host
description: The command line chooses this connection for emulated hosts and those of a Slurm allocation.
author: bpfkit
extends_documentation_fragment:
  - connection_pipelining
options:
  prefix_command:
    description: The words that run a command on the host, as shell text.
    type: str
    vars:
      - name: ansible_prefix_command
  repeat_on:
    description: A pattern for what srun says when it has started no step, because Slurm's controller is away.
    type: str
    vars:
      - name: ansible_prefix_repeat_on
  patience_s:
    description: For how many seconds such a step is tried again.
    type: int
    default: 0
    vars:
      - name: ansible_prefix_patience_s
  become_success_timeout:
    description: How many seconds sudo may take, with the start of the step.
    type: int
    default: 60
  become_strip_preamble:
    description: Whether to drop what is printed before sudo has succeeded.
    type: bool
    default: true
"""
_PAUSE_S = 2


class Connection(LocalConnection):  # type: ignore[misc]
    transport = "bpfkit_prefix"

    def exec_command(
        self, cmd: str, in_data: bytes | None = None, sudoable: bool = True
    ) -> tuple[int, bytes, bytes]:
        step = f"exec {self.get_option('prefix_command')} /bin/sh -c {shlex.quote(cmd)}"
        deadline = time.monotonic() + self.get_option("patience_s")

        def is_worth_repeating(said: str) -> bool:
            return time.monotonic() < deadline and bool(re.search(self.get_option("repeat_on"), said))

        while True:
            try:
                code, output, errors = super().exec_command(step, in_data, sudoable)
                if not code or not is_worth_repeating(errors.decode(errors="replace")):
                    return code, output, errors
            except AnsibleError as error:  # under `become`, a step that ends before sudo has spoken
                if not is_worth_repeating(str(error)):
                    raise
            time.sleep(_PAUSE_S)

    def put_file(self, in_path: str, out_path: str) -> None:
        self._transfer(f"cat >{shlex.quote(out_path)}", Path(in_path).read_bytes())

    def fetch_file(self, in_path: str, out_path: str) -> None:
        Path(out_path).write_bytes(self._transfer(f"cat {shlex.quote(in_path)}", b""))

    def _transfer(self, command: str, data: bytes) -> bytes:
        code, output, errors = self.exec_command(command, data, sudoable=False)
        if code:
            raise AnsibleError(f"`{command}` failed: {errors.decode(errors='replace')}")
        return output
