"""Runs one operation of bpfkit's host program on a host, by piping the program to the host's Python.

Under the command line, the request comes from a private file that Ansible never templates, and the reply goes
back the same way. Under plain `ansible-playbook` it is the task's `request`.
"""

import gc
import importlib.util
import json
import os
import re
import sys
import time
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.errors import AnsibleError
from ansible.plugins.action import ActionBase
from ansible.plugins.inventory import expand_hostname_range

_ROOT = Path(__file__).resolve().parents[2]  # the package in a wheel, its parent in a checkout


def _load_bpfkit() -> None:
    """Load the bpfkit beside this plugin by its path, so that it need not be installed."""
    file = next(filter(Path.exists, (_ROOT / "__init__.py", _ROOT / "bpfkit/__init__.py")))
    spec = importlib.util.spec_from_file_location("bpfkit", file)
    assert spec and spec.loader
    sys.modules["bpfkit"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["bpfkit"])


if "bpfkit" not in sys.modules:
    _load_bpfkit()

from bpfkit.common.files import write_json
from bpfkit.errors import BpfkitError, InputError, Problem
from bpfkit.protocol.frames import Call, Frame, Handover
from bpfkit.remote.wire import bundle, frames
from bpfkit.remote.wire.plays import Play
from bpfkit.remote.wire.variables import HOST_SETTINGS, JOB_SETTINGS, Seat, Variables, read_host, read_request

# Ansible forks a worker for each host, and none of them should do this again.
bundle.host_program(compiled=True)
bundle.host_program(compiled=False)
gc.freeze()  # or each worker's first collection would copy all of Ansible's memory


class ActionModule(ActionBase):  # type: ignore[misc]
    _VALID_ARGS = frozenset({"op", "request"})
    _supports_check_mode = True

    def run(self, tmp: None = None, task_vars: Variables | None = None) -> Variables:
        super().run(tmp, task_vars)
        variables = task_vars or {}
        if self._connection.become and self._connection.become.name == "sudo":
            _also_answer_sudo_rs(self._connection.become)
        op, name = str(self._task.args["op"]), str(variables["inventory_hostname"])
        try:
            if "bpfkit_exchange" in variables:
                stem = Path(variables["bpfkit_exchange"], f"{op}.{name}")
                return self._for_command_line(stem, variables["bpfkit_controller_pid"])
            return self._for_playbook(op, name, variables)
        except (BpfkitError, AnsibleError, OSError) as error:
            # An unreachable host fails like any other, because only a failure makes the others roll back.
            return {"failed": True, "msg": str(error)}

    def _for_command_line(self, stem: Path, controller_pid: int) -> Variables:
        """Wait for the request, which may be on its way: Ansible starts while the hosts are still asked."""
        request_file = Path(f"{stem}.request")
        while True:
            # Either raises once nobody wants this change any more.
            os.kill(controller_pid, 0)
            stem.parent.stat()
            if request_file.exists():
                break
            time.sleep(0.03)
        given: Handover = json.loads(request_file.read_text())
        frame = self._send(given["call"], given["python"], given["is_root"], given["python_tag"])
        write_json(f"{stem}.reply", frame)
        return {"failed": "error" in frame, "changed": bool(frame.get("reply", {}).get("changed"))}

    def _for_playbook(self, op: str, name: str, variables: Variables) -> Variables:
        def variable(key: str) -> Any:
            return _plain(self._templar.template(variables.get(key)))

        python = variable("ansible_python_interpreter")
        if not python or python.startswith("auto"):
            python = "python3"

        def send(call: Call) -> Any:
            return frames.reply_in(self._send(call, python, play.logs_in_as_root), call["op"])

        host = read_host(name, {key: variable(f"bpfkit_{key}") for key in HOST_SETTINGS})
        all_hosts = list(map(str, variables["ansible_play_hosts_all"]))
        given = {**_plain(self._task.args.get("request", {})), "dry_run": self._task.check_mode}
        if prefix := given.pop("settings_prefix", None):
            given["settings"] = {key: variable(prefix + key) for key in JOB_SETTINGS}
        request = read_request(op, given, Seat(name, all_hosts, _plain(variables["groups"]), _expand))
        folder = Path(constants.DEFAULT_LOCAL_TMP, "bpfkit")
        play = Play(host, all_hosts, folder, send, self._connection.fetch_file)
        return play.perform(op, request)

    def _send(self, call: Call, python: str, is_root: bool, python_tag: str | None = None) -> Frame:
        """Run one call. A job runs as the login user, whatever the inventory's `become` says."""
        done = self._low_level_execute_command(
            frames.shell_command(python),
            sudoable=frames.needs_root(call) and not is_root,
            in_data=frames.program_for(python_tag) + frames.encode(call),
            executable="",  # any login shell can run it, so a second one around it would only take time
        )
        output = done["stdout"].encode(errors="surrogateescape")
        if bundle.runs_our_bytecode(python_tag) and frames.python_tag_in(output) not in (None, python_tag):
            return self._send(call, python, is_root)  # `become` led to another Python, which refused bytecode
        for frame in map(frames.decode, output.splitlines()):
            if frame and "event" not in frame:
                return frame
        said = (done["stderr"] or done["stdout"]).strip() or "the connection was lost"
        return {"error": Problem(f"the host program did not answer: {said}").as_trouble()}


def _also_answer_sudo_rs(become: Any) -> None:
    """sudo-rs asks `[sudo: PROMPT] Password:`, and Ansible before 2.21 waits for the bare prompt."""
    is_asked = become.check_password_prompt

    def is_asked_by_either(output: bytes) -> bool:
        return bool(is_asked(output) or (become.prompt and f"[sudo: {become.prompt}]".encode() in output))

    become.check_password_prompt = is_asked_by_either


def _expand(pattern: str) -> list[str]:
    """List the names in a range, which Ansible writes as gpu[1:4] and bpfkit also as gpu[1-4]."""
    if "[" not in pattern:
        return [pattern]
    try:
        return list(expand_hostname_range(re.sub(r"\[(\d+)-(\d+)\]", r"[\1:\2]", pattern)))
    except (AnsibleError, ValueError):
        raise InputError(f"{pattern!r} has a bad range. Write one such as gpu[1-4]") from None


def _plain(value: object) -> Any:
    """Copy a value without Ansible's own types."""
    return json.loads(json.dumps(value, default=str))
