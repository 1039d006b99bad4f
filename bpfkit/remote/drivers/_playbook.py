"""The one wrapper around ansible-runner. Each call has a private folder of its own, which is then deleted."""

import math
import os
import re
import shlex
import shutil
import sys
import sysconfig
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from bpfkit.assets import asset
from bpfkit.common.files import read_json, write_json
from bpfkit.config.host import Inventory
from bpfkit.errors import BpfkitError, HostsError, Problem
from bpfkit.protocol.frames import Frame, Handover
from bpfkit.remote.open_files import hosts_at_once
from bpfkit.remote.openssh import private_folder
from bpfkit.remote.transports import transport_of

_GROUP = "bpfkit_chosen"
_ENDS_WITHIN_S = 20


class Playbook:
    """A run of command_line.yml, which starts at once. `tags` picks its tasks."""

    def __init__(
        self,
        tags: Sequence[str],
        inventory: Inventory,
        variables: Mapping[str, str],
        sudo_password: str | None,
    ) -> None:
        _drop_abandoned_folders()
        self.sudo_password = sudo_password
        self._unfinished = set(tags)
        self._folder = Path(tempfile.mkdtemp(prefix=f"play.{os.getpid()}.", dir=private_folder()))
        self._failures: dict[str, str] = {}
        self._cancel_at = math.inf
        self._news = threading.Event()
        arguments = [*_write_inputs(self._folder, inventory, variables), f"--tags={','.join(tags)}"]
        if sudo_password:
            arguments.append("--ask-become-pass")
        arguments.append(str(asset("playbooks") / "command_line.yml"))
        self._background = ThreadPoolExecutor(1)
        self._running = self._background.submit(self._run, arguments, len(inventory.hosts))
        self._running.add_done_callback(lambda _: self._news.set())

    def exchange(self, op: str, requests: Mapping[str, Handover], within_s: float) -> dict[str, Frame]:
        """Hand each host's task its request, and wait for the last frame of each."""
        for host, request in requests.items():
            write_json(f"{self._folder}/{op}.{host}.request", request)
        files = {host: self._folder / f"{op}.{host}.reply" for host in requests}
        deadline = time.monotonic() + within_s
        while not self._running.done():
            if all(host in self._failures or file.exists() for host, file in files.items()):
                break
            if not self._news.wait(deadline - time.monotonic()):
                self._cancel_at = 0
                for host in files:
                    self._failures.setdefault(host, f"Ansible brought no answer to {op} in {within_s:g} s")
            self._news.clear()
        ending = self._running.result() if self._running.done() else ""
        if not self._failures and not any(map(Path.exists, files.values())):
            # An exit code of 0 proves nothing: no host may have matched.
            raise BpfkitError(f"Ansible did not run {op} on any host:\n{ending or 'it gave no reason'}")
        self._unfinished.discard(op)
        answers: dict[str, Frame] = {}
        for host, file in files.items():
            silence = Problem(self._failures.get(host) or ending or "Ansible passed over this host")
            answers[host] = read_json(str(file)) if file.exists() else Frame(error=silence.as_trouble())
        return answers

    def wait(self) -> None:
        """Wait until Ansible has ended, and raise an error unless all tasks went well."""
        ending = self._running.result()
        if ending and self._failures:
            raise HostsError({host: Problem(said) for host, said in self._failures.items()})
        if ending:
            raise BpfkitError(f"Ansible failed:\n{ending}")

    def close(self) -> None:
        """Cancel what has not been played. If all has been, Ansible may take its time to end."""
        self._cancel_at = min(self._cancel_at, 0 if self._unfinished else time.monotonic() + _ENDS_WITHIN_S)
        # A worker may outlive the cancel and write there. That goes with the abandoned folders.
        self._running.add_done_callback(lambda _: shutil.rmtree(self._folder, ignore_errors=True))
        self._background.shutdown(wait=self._is_cancelled())

    def _is_cancelled(self) -> bool:
        return time.monotonic() >= self._cancel_at

    def _run(self, arguments: list[str], host_count: int) -> str:
        """Run Ansible, and return its last words if it did not end well."""
        import ansible_runner

        # Suppressing the runner's own files keeps the password off the disk, but drops `settings=` too.
        settings = {"pexpect_timeout": 0.1, "suppress_output_file": False}
        (self._folder / "env").mkdir()
        write_json(f"{self._folder}/env/settings", settings)
        runner = ansible_runner.run(
            private_data_dir=str(self._folder),
            project_dir=os.getcwd(),  # where the user's ansible.cfg is
            binary="ansible-playbook",
            cmdline=shlex.join(arguments),
            envvars=_environment(self._folder, host_count),
            passwords={r"BECOME password.*:\s*$": self.sudo_password} if self.sudo_password else None,
            suppress_env_files=True,
            event_handler=self._note,
            cancel_callback=self._is_cancelled,  # without one, the runner takes over SIGINT for good
            quiet=True,
        )
        if runner.rc == 0:
            return ""
        with runner.stdout as output:
            return "\n".join(output.read().strip().splitlines()[-15:]) or f"exit code {runner.rc}"

    def _note(self, event: dict[str, Any]) -> bool:
        data = event.get("event_data", {})
        if event["event"] in ("runner_on_failed", "runner_on_unreachable") and not data.get("ignore_errors"):
            said = " ".join(str(data["res"].get(key) or "") for key in ("msg", "stderr")).strip()
            if data.get("task_action") != "bpfkit_op":
                said = f"the task {data.get('task')!r} failed: {said}"
            self._failures.setdefault(data["host"], said)
        self._news.set()
        return False  # and keep no event on disk


def _literal(variables: Mapping[str, str | int]) -> dict[str, object]:
    """Mark the texts that Ansible would take for templates."""
    return {
        name: {"__ansible_unsafe": value} if re.search(r"\{[{%#]", str(value)) else value
        for name, value in variables.items()
    }


def _write_inputs(folder: Path, inventory: Inventory, variables: Mapping[str, str]) -> list[str]:
    hosts = {}
    for host in inventory.hosts:
        way = transport_of(host).ansible_variables(host)
        if way is None:
            raise BpfkitError(f"{host.name}: Ansible cannot reach a host over {host.transport}")
        hosts[host.name] = _literal(way)
    write_json(f"{folder}/hosts.json", {_GROUP: {"hosts": hosts}})
    extra = {
        **_literal(variables),
        "bpfkit_exchange": str(folder),
        "bpfkit_controller_pid": os.getpid(),
        # Not --limit: templating this warms Jinja up once, where each host's worker would do so again.
        "bpfkit_hosts": _GROUP,
    }
    write_json(f"{folder}/variables.json", extra)
    sources = [*inventory.ansible_sources, str(folder / "hosts.json")]
    return [*(f"--inventory={source}" for source in sources), f"-e@{folder}/variables.json"]


def _forks(host_count: int) -> int:
    """Give each host a worker of its own, as far as the limit on open files allows."""
    return min(host_count, hosts_at_once(host_count))


def _environment(folder: Path, host_count: int) -> dict[str, str]:
    return {
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]),
        "LC_ALL": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
        "ANSIBLE_HOST_KEY_CHECKING": "True",  # the runner would turn it off
        "ANSIBLE_PIPELINING": "True",
        "ANSIBLE_FORKS": str(_forks(host_count)),
        "ANSIBLE_STRATEGY": "linear",
        "ANSIBLE_LOCAL_TEMP": str(folder / "tmp"),
        "ANSIBLE_REMOTE_TMP": "/tmp/.ansible-$USER",  # root cannot enter a squashed NFS home
        "ANSIBLE_INVENTORY_UNPARSED_FAILED": "True",
        "ANSIBLE_NOCOLOR": "True",
        "OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES",
    }


def _drop_abandoned_folders() -> None:
    """Remove what killed controllers have left. Their requests hold the jobs' variables."""
    for folder in private_folder().glob("play.*.*"):
        try:
            os.kill(int(folder.name.split(".")[1]), 0)
        except OSError:
            shutil.rmtree(folder, ignore_errors=True)
