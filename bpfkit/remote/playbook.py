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
from bpfkit.remote.replies import Replies
from bpfkit.remote.session import HostProblem, reply_of

_GROUP = "bpfkit_chosen"
_USERS_TASKS = ("before", "after")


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
        arguments = [*_write_inputs(self._folder, inventory, variables), f"--tags={','.join(ops)}"]
        if not set(ops) & set(_USERS_TASKS):
            arguments.append("--skip-tags=always")  # the roles' checks of variables that we do not use
        self._background = ThreadPoolExecutor(1)
        self._running = self._background.submit(
            _run, self._folder, name, arguments, len(inventory.hosts), sudo_password, self._cancelled
        )

    def close(self) -> None:
        self._cancelled.set()
        self._background.shutdown()
        # A worker may outlive the cancel and write there. That goes with the abandoned folders.
        shutil.rmtree(self._folder, ignore_errors=True)

    def finish(self, requests: Mapping[str, Json]) -> dict[str, Replies[Json]]:
        """Hand each host's request over, and return the replies by operation."""
        for host, request in requests.items():
            write_file(f"{self._folder}/request.{host}.json", json.dumps(request))
        failures, ending = self._running.result()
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


def _run(
    folder: Path,
    name: str,
    arguments: list[str],
    hosts: int,
    sudo_password: str | None,
    cancelled: threading.Event,
) -> tuple[dict[str, str], str]:
    """Returns why each failed host failed, and Ansible's last words if it did not end well."""
    import ansible_runner

    failures: dict[str, str] = {}

    def note_failure(event: dict[str, Any]) -> bool:
        data = event.get("event_data", {})
        if event["event"] in ("runner_on_failed", "runner_on_unreachable") and not data.get("ignore_errors"):
            said = " ".join(str(data["res"].get(key) or "") for key in ("msg", "stderr")).strip()
            ours = data.get("task_action") == "bpfkit_op"
            failures.setdefault(
                data["host"], said if ours else f"the task {data.get('task')!r} failed: {said}"
            )
        return False  # and keep no event on disk

    # Suppressing the runner's own files keeps the password off the disk, but drops `settings=` too.
    (folder / "env").mkdir()
    (folder / "env/settings").write_text(json.dumps({"pexpect_timeout": 0.1, "suppress_output_file": False}))
    asking = ["--ask-become-pass"] if sudo_password else []
    runner = ansible_runner.run(
        private_data_dir=str(folder),
        project_dir=os.getcwd(),  # where the user's ansible.cfg is
        playbook=str(asset("playbooks") / f"{name}.yml"),
        cmdline=shlex.join([*arguments, *asking]),
        envvars=_environment(folder, hosts),
        passwords={r"BECOME password.*:\s*$": sudo_password} if sudo_password else None,
        suppress_env_files=True,
        event_handler=note_failure,
        cancel_callback=cancelled.is_set,  # without one, the runner takes over SIGINT for good
        quiet=True,
    )
    if runner.rc == 0:
        return {}, ""
    with runner.stdout as output:
        return failures, "\n".join(output.read().strip().splitlines()[-15:]) or f"exit code {runner.rc}"


def _drop_abandoned_folders() -> None:
    """A controller that was killed leaves its requests behind, and they hold the job's variables."""
    for folder in ssh.private_folder().glob("play.*.*"):
        try:
            os.kill(int(folder.name.split(".")[1]), 0)
        except OSError:
            shutil.rmtree(folder, ignore_errors=True)
