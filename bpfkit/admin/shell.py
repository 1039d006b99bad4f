"""The user's own commands and shells on the hosts."""

import secrets
import shlex
import subprocess
from collections.abc import Callable, Sequence
from typing import IO

from bpfkit.common.format import format_size
from bpfkit.config.host import Host
from bpfkit.config.project import Project
from bpfkit.config.text import suggestion
from bpfkit.errors import InputError
from bpfkit.host.base import Json
from bpfkit.remote import ssh
from bpfkit.remote.cluster import Cluster, request_for
from bpfkit.remote.replies import Replies
from bpfkit.remote.session import HostProblem
from bpfkit.remote.wire import bundle
from bpfkit.runs import job_spec
from bpfkit.runs.inputs import Materials
from bpfkit.runs.listener import Listener
from bpfkit.runs.run import Run

# Takes a host's name, "stdout" or "stderr", and whole lines.
LinePrinter = Callable[[str, str, str], None]

_MOST_KEPT = 16 << 20  # characters from one host


class _Output:
    """One host's output: kept for folding, or passed on line by line."""

    def __init__(self, host: str, on_lines: LinePrinter | None) -> None:
        self._host, self._on_lines = host, on_lines
        self._kept = {"stdout": "", "stderr": ""}

    def add(self, event: Json) -> None:
        stream = event["stream"]
        text = self._kept[stream] + event["text"]
        if self._on_lines:
            cut = len(text) if len(text) > _MOST_KEPT else max(text.rfind("\n"), text.rfind("\r")) + 1
            self._on_lines(self._host, stream, text[:cut])
            text = text[cut:]
        elif len(text) > _MOST_KEPT:
            raise HostProblem(f"killed after {format_size(_MOST_KEPT)} of output; use --stream for more")
        self._kept[stream] = text

    def finish(self) -> dict[str, str]:
        if not self._on_lines:
            return self._kept
        for stream, rest in self._kept.items():
            self._on_lines(self._host, stream, rest)
        return dict.fromkeys(self._kept, "")


def execute(
    cluster: Cluster, command: Sequence[str], request: Json, on_lines: LinePrinter | None = None
) -> Replies[Json]:
    """`request` has `run`, `sudo`, `timeout_s` and `dry_run`; a reply has `exit_code` and the output."""
    argv = ["sh", "-c", *command] if len(command) == 1 else list(command)
    as_root = request["sudo"] and not request["dry_run"]
    refused = cluster.become_root().failed if as_root else {}

    def run_on(host: Host) -> Json:
        if host.name in refused:
            raise refused[host.name]
        output = _Output(host.name, on_lines)
        session = cluster.session(host, as_root=as_root)
        reply = session.call("execute", request_for(host, {**request, "command": argv}), output.add)
        return {**reply, **output.finish()}

    return cluster.each(run_on)


def one_host(cluster: Cluster, name: str | None) -> Cluster:
    """The host of that name, or the first."""
    names = [host.name for host in cluster.hosts]
    if name is not None and name not in names:
        raise InputError(f"{name!r} is not one of the hosts. {suggestion(name, names)}")
    return cluster.subset([name or names[0]])


class Shell:
    """`in_job` or `in_run` prepares the host, and `enter` hands this terminal over."""

    def __init__(self, cluster: Cluster, *, has_terminal: bool, dry_run: bool) -> None:
        self.cluster, (self.host,) = cluster, cluster.hosts
        self._request: Json = {
            "session": f"shell-{secrets.token_hex(4)}",
            "has_terminal": has_terminal,
            "dry_run": dry_run,
        }

    def in_run(self, run: Run) -> Json:
        return self._ask("prepare_shell", run=run.id)

    def in_job(self, project: Project, listener: Listener, *, force: bool) -> Json:
        materials = Materials(project, self.cluster.hosts)
        job = job_spec.job_for(project.job, self.host, self.cluster.hosts)
        job |= materials.for_host(project.job, self.host)
        checked = self._ask("check_job", run=self._request["session"], job=job, force=force)
        listener.relay({self.host.name: checked})
        if materials.tree and not self._request["dry_run"]:
            materials.tree.send(self.cluster, listener)
        return self._ask("prepare_shell", run=None, job=job, peers=[checked], library=bundle.job_library())

    def enter(self, prepared: Json, output: IO[str] | None = None) -> int:
        """Returns the shell's exit code."""
        argv = ["sh", prepared["script"]]
        if not self.host.local:
            argv = ssh.command(self.host, f"exec {shlex.join(argv)}", terminal=self._request["has_terminal"])
        with subprocess.Popen(argv, stdout=output) as shell:
            try:
                return shell.wait()
            except KeyboardInterrupt:
                shell.terminate()
                raise

    def _ask(self, op: str, **request: object) -> Json:
        return self.cluster.ask(op, {**self._request, **request}).all()[self.host.name]
