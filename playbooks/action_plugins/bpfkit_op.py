"""Runs one operation of bpfkit's host program on a host, by piping the program to the host's Python.

Under the command line, the request comes from a private file that Ansible never templates, and the reply goes
back the same way. Under plain `ansible-playbook` it is the task's `request`.
"""

import gc
import importlib
import importlib.util
import json
import os
import shlex
import sys
import time
from pathlib import Path
from typing import Any

import yaml
from ansible import constants
from ansible.errors import AnsibleError
from ansible.plugins.action import ActionBase

Json = dict[str, Any]

_ROOT = Path(__file__).resolve().parents[2]  # the package in a wheel, its parent in a checkout
_HOST_SETTINGS = ("interface", "gpus", "nproc", "image", "runtime", "mounts", "env", "dir", "grace_s")


def _load_bpfkit() -> None:
    """Load the bpfkit beside this plugin by its path, so that it need not be installed."""
    file = next(filter(Path.exists, (_ROOT / "__init__.py", _ROOT / "bpfkit/__init__.py")))
    spec = importlib.util.spec_from_file_location("bpfkit", file)
    assert spec and spec.loader
    sys.modules["bpfkit"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["bpfkit"])


if "bpfkit" not in sys.modules:
    _load_bpfkit()

from bpfkit.host import base
from bpfkit.remote.wire import (
    bundle,
    frames,
    plays,
)

for compiled in (False, True):  # once, before Ansible forks a worker for each host
    bundle.host_program(compiled=compiled)
gc.freeze()  # or each worker's first collection would copy all of Ansible's memory


class ActionModule(ActionBase):  # type: ignore[misc]
    _VALID_ARGS = frozenset({"op", "request"})
    _supports_check_mode = True

    def run(self, tmp: None = None, task_vars: Json | None = None) -> Json:
        super().run(tmp, task_vars)
        variables = task_vars or {}
        op, self._name = str(self._task.args["op"]), str(variables["inventory_hostname"])
        try:
            if "bpfkit_exchange" in variables:
                return self._for_command_line(
                    op, Path(variables["bpfkit_exchange"]), variables["bpfkit_controller_pid"]
                )
            return self._for_playbook(op, variables)
        except (base.Problem, AnsibleError, OSError) as error:
            # An unreachable host fails like any other, because only a failure makes the others roll back.
            return {"failed": True, "msg": str(error)}

    def _for_command_line(self, op: str, exchange: Path, controller_pid: int) -> Json:
        """Ansible starts while the command line still asks the hosts, so the request may be on its way."""
        file = exchange / f"request.{self._name}.json"
        while True:
            # Either raises once nobody wants this change any more.
            os.kill(controller_pid, 0)
            exchange.stat()
            if file.exists():
                break
            time.sleep(0.03)
        request = json.loads(file.read_text())
        login = request.pop("login")
        self._python, self._is_root = request["host"]["python"], login["is_root"]
        answer = self._send(op, request, login["python_tag"])
        base.write_json(str(exchange / f"{op}.{self._name}.json"), answer)
        return {"failed": "error" in answer, "changed": bool(answer.get("reply", {}).get("changed"))}

    def _for_playbook(self, op: str, variables: Json) -> Json:
        def variable(name: str) -> Any:
            return self._templar.template(variables.get(name))

        given = {key: variable(f"bpfkit_{key}") for key in _HOST_SETTINGS if f"bpfkit_{key}" in variables}
        host = {"name": self._name, **given}
        request = json.loads(json.dumps({**self._task.args.get("request", {}), "host": host}, default=str))
        request["dry_run"] = self._task.check_mode
        for part in (request, request["host"], request.get("job", {})):
            part["gpus"] = _gpu_list(part.get("gpus"))
            for key in ("command", "mounts", "include", "exclude"):
                if isinstance(part.get(key), str):  # all that `-e name=value` can give
                    part[key] = shlex.split(part[key]) if key == "command" else part[key].split(",")
        if request.get("job", {}).get("profiler"):
            request["job"]["profiler"] = _read_profiler(request["job"]["profiler"])
        python = variable("ansible_python_interpreter") or "auto"
        folder = Path(constants.DEFAULT_LOCAL_TMP, "bpfkit")
        hosts = list(map(str, variables["ansible_play_hosts_all"]))
        play = plays.Play(folder, hosts, self._call, self._connection.fetch_file)
        self._python = "python3" if python.startswith("auto") else python
        self._is_root = play.logs_in_as_root(self._name)
        return dict(play.perform(op, request))

    def _call(self, op: str, request: Json) -> Any:
        answer = self._send(op, request)
        if "error" in answer:
            raise base.Problem(answer["error"])
        return answer["reply"]

    def _send(self, op: str, request: Json, python_tag: str | None = None) -> Json:
        """Only conditions take root. A job runs as the login user, whatever the inventory's `become` says."""
        as_root = op in frames.NEEDS_ROOT and not self._is_root and not request.get("dry_run")
        data = frames.program_for(python_tag) + frames.request_frame(op, request)
        done = self._low_level_execute_command(
            frames.shell_command(self._python),
            sudoable=as_root,
            in_data=data,
            executable="",  # any login shell can run it, so a second one around it would only take time
        )
        output = done["stdout"].encode(errors="surrogateescape")
        if bundle.runs_our_bytecode(python_tag) and frames.python_tag_in(output) not in (None, python_tag):
            return self._send(op, request)  # `become` led to another Python, which refused the bytecode
        heard = map(frames.decode, output.splitlines())
        said = (done["stderr"] or done["stdout"]).strip()
        answers = (frame for frame in heard if frame and "event" not in frame)
        return next(
            answers, {"error": f"the host program did not answer: {said or 'the connection was lost'}"}
        )


def _gpu_list(value: object) -> object:
    """An inventory may spell GPUs as a list, 0,1 or 0-3, all or none."""
    if value is None or value == "all":
        return value
    words = map(str, value) if isinstance(value, list) else str(value).replace("none", "").split(",")
    spans = [word.split("-") for word in words if word.strip()]
    try:
        return [index for span in spans for index in range(int(span[0]), int(span[-1]) + 1)]
    except ValueError:
        raise base.BadInput(f"{value!r} is not a list of GPUs; write 0,1 or 0-3, all or none") from None


def _read_profiler(name: str) -> Any:
    file = Path(name) if name.endswith((".yml", ".yaml")) else _ROOT / "collect" / f"{name}.yml"
    return yaml.safe_load(file.read_text())
