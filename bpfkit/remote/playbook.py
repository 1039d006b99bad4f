"""The one wrapper around ansible-runner. Each call has a private folder of its own, which is then deleted."""

import json
import os
import re
import shlex
import shutil
import sys
import sysconfig
import tempfile
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from bpfkit.assets import asset
from bpfkit.config.host import Host, Inventory
from bpfkit.errors import BpfkitError, HostsError
from bpfkit.host.base import Json, write_file
from bpfkit.remote import ssh
from bpfkit.remote.gate import Gate
from bpfkit.remote.replies import Replies
from bpfkit.remote.session import HostProblem, reply_of

_GROUP = "bpfkit_chosen"
_USERS_TASKS = ("before", "after")
_QUICK_SESSION_S = 0.2
_FOR_OUR_TASKS_ALONE = [
    *(sys.executable, "-P", str(Path(__file__).with_name("lean_ansible.py"))),
    "--skip-tags=always",  # the roles' checks of variables that we do not use
]


class Playbook:
    """A playbook that starts at once, and whose tasks wait for their requests.

    Our tasks are tagged with their operations, so `ops` picks them.
    """

    def __init__(
        self,
        name: str,
        ops: Sequence[str],
        inventory: Inventory,
        variables: Mapping[str, str],
        sudo_password: str | None,
    ) -> None:
        _drop_abandoned_folders()
        self._ops = ops
        self._folder = Path(tempfile.mkdtemp(prefix=f"play.{os.getpid()}.", dir=ssh.private_folder()))
        self._cancelled = threading.Event()
        self._failures: dict[str, str] = {}
        # A change waits for Ansible's start, and dozens of sessions opening at once would starve that.
        self.beside_its_start = Gate(os.cpu_count() or 1, _QUICK_SESSION_S)
        self._played = threading.Event()  # all tasks went well, or Ansible has ended
        command = [
            *(["ansible-playbook"] if set(ops) & set(_USERS_TASKS) else _FOR_OUR_TASKS_ALONE),
            *_write_inputs(self._folder, inventory, variables),
            f"--tags={','.join(ops)}",
            *(["--ask-become-pass"] if sudo_password else []),
            str(asset("playbooks") / f"{name}.yml"),
        ]
        self._background = ThreadPoolExecutor(1)
        self._running = self._background.submit(self._run, command, len(inventory.hosts), sudo_password)
        self._running.add_done_callback(lambda _: self._played.set())

    def close(self) -> None:
        """Cancels what has not been played. After that, Ansible may take its time to end."""
        if not self._played.is_set():
            self._cancelled.set()
        # A worker may outlive the cancel and write there. That goes with the abandoned folders.
        self._running.add_done_callback(lambda _: shutil.rmtree(self._folder, ignore_errors=True))
        self._background.shutdown(wait=self._cancelled.is_set())

    def finish(self, requests: Mapping[str, Json]) -> dict[str, Replies[Json]]:
        """Hand each host's request over, and return the replies by operation."""
        for host, request in requests.items():
            write_file(f"{self._folder}/request.{host}.json", json.dumps(request))
        self._played.wait()
        failures, ending = self._failures, self._running.result() if self._running.done() else ""
        done = {}
        for op in (op for op in self._ops if op not in _USERS_TASKS):
            files = {host: self._folder / f"{op}.{host}.json" for host in requests}
            if not failures and not any(map(Path.exists, files.values())):
                # An exit code of 0 proves nothing: no host may have matched.
                raise BpfkitError(f"Ansible did not run {op} on any host:\n{ending or 'it gave no reason'}")
            heard = [
                host for host, file in files.items() if file.exists() or host in failures or not failures
            ]
            done[op] = Replies({host: _outcome(files[host], failures.get(host, ending)) for host in heard})
            if done[op].failed:
                return done
        if failures:
            raise HostsError(failures)
        if ending:
            raise BpfkitError(f"Ansible failed:\n{ending}")
        return done

    def _run(self, command: list[str], hosts: int, sudo_password: str | None) -> str:
        """Returns Ansible's last words if it did not end well."""
        import ansible_runner

        # Suppressing the runner's own files keeps the password off the disk, but drops `settings=` too.
        settings = {"pexpect_timeout": 0.1, "suppress_output_file": False}
        (self._folder / "env").mkdir()
        (self._folder / "env/settings").write_text(json.dumps(settings))
        runner = ansible_runner.run(
            private_data_dir=str(self._folder),
            project_dir=os.getcwd(),  # where the user's ansible.cfg is
            binary=command[0],
            cmdline=shlex.join(command[1:]),
            envvars=_environment(self._folder, hosts),
            passwords={r"BECOME password.*:\s*$": sudo_password} if sudo_password else None,
            suppress_env_files=True,
            event_handler=self._note,
            cancel_callback=self._cancelled.is_set,  # without one, the runner takes over SIGINT for good
            quiet=True,
        )
        if runner.rc == 0:
            self._failures.clear()  # the user's tasks rescued themselves
            return ""
        with runner.stdout as output:
            return "\n".join(output.read().strip().splitlines()[-15:]) or f"exit code {runner.rc}"

    def _note(self, event: dict[str, Any]) -> bool:
        data = event.get("event_data", {})
        if event["event"] == "playbook_on_start":
            self.beside_its_start.lift()
        if event["event"] in ("runner_on_failed", "runner_on_unreachable") and not data.get("ignore_errors"):
            said = " ".join(str(data["res"].get(key) or "") for key in ("msg", "stderr")).strip()
            ours = data.get("task_action") == "bpfkit_op"
            self._failures.setdefault(
                data["host"], said if ours else f"the task {data.get('task')!r} failed: {said}"
            )
        if event["event"] == "playbook_on_stats" and not (self._failures or data["failures"] or data["dark"]):
            self._played.set()
        return False  # and keep no event on disk


def _outcome(file: Path, failure: str) -> Json | HostProblem:
    if not file.exists():
        return HostProblem(failure or "Ansible passed over this host")
    try:
        return reply_of(json.loads(file.read_text()))
    except HostProblem as problem:
        return problem


def _literal(text: str) -> object:
    """Text that Ansible must not take for a template."""
    return {"__ansible_unsafe": text} if re.search(r"\{[{%#]", text) else text


def _write_inputs(folder: Path, inventory: Inventory, variables: Mapping[str, str]) -> list[str]:
    hosts = {host.name: _host_variables(host) for host in inventory.hosts}
    (folder / "hosts.json").write_text(json.dumps({_GROUP: {"hosts": hosts}}))
    extra = {
        **{name: _literal(value) for name, value in variables.items()},
        "bpfkit_exchange": str(folder),
        "bpfkit_controller_pid": os.getpid(),
        # Not --limit: templating this warms Jinja up once, where each host's worker would do so again.
        "bpfkit_hosts": _GROUP,
        **{request: {} for request in ("job_request", "conditions_request")},  # unused, and slow to template
    }
    (folder / "variables.json").write_text(json.dumps(extra))
    sources = [*inventory.ansible_sources, str(folder / "hosts.json")]
    return [
        *(f"--inventory={source}" for source in sources),
        f"-e@{folder}/variables.json",
    ]


def _host_variables(host: Host) -> dict[str, object]:
    if host.local:
        return {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}
    options = ["-o", "BatchMode=yes", "-o", "RequestTTY=no", *ssh.shared_options(host), *host.ssh_args]
    found = {
        "ansible_connection": "ssh",
        "ansible_host": ssh.destination(host),
        "ansible_user": host.user,
        "ansible_port": host.port,
        "ansible_python_interpreter": host.python,
        "ansible_ssh_args": _literal(shlex.join(options)),  # so that it rides on the master that is open
    }
    return {name: value for name, value in found.items() if value is not None}


def _environment(folder: Path, hosts: int) -> dict[str, str]:
    return {
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]),
        "LC_ALL": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
        "ANSIBLE_HOST_KEY_CHECKING": "True",  # the runner would turn it off
        "ANSIBLE_PIPELINING": "True",
        "ANSIBLE_FORKS": str(hosts),
        "ANSIBLE_STRATEGY": "linear",
        "ANSIBLE_LOCAL_TEMP": str(folder / "tmp"),
        "ANSIBLE_REMOTE_TMP": "/tmp/.ansible-$USER",  # root cannot enter a squashed NFS home
        "ANSIBLE_INVENTORY_UNPARSED_FAILED": "True",
        "ANSIBLE_NOCOLOR": "True",
        "OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES",
    }


def _drop_abandoned_folders() -> None:
    """A controller that was killed leaves its requests behind, and they hold the job's variables."""
    for folder in ssh.private_folder().glob("play.*.*"):
        try:
            os.kill(int(folder.name.split(".")[1]), 0)
        except OSError:
            shutil.rmtree(folder, ignore_errors=True)
