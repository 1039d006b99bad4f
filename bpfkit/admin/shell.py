"""`shell`: this terminal, in the job's surroundings on one host."""

import secrets
import shlex
import subprocess
from typing import IO

from msgspec.structs import replace

from bpfkit.config.project import Project
from bpfkit.host.jobs.shell import prepare_shell
from bpfkit.protocol.admin import PreparedShell, ShellRequest
from bpfkit.records.run import Run
from bpfkit.remote.cluster import Cluster
from bpfkit.remote.transports import transport_of
from bpfkit.runs.listener import Listener
from bpfkit.runs.start import Start, StartOptions


class Shell:
    """`in_job` or `in_run` prepares the host, and `enter` hands this terminal over."""

    def __init__(self, cluster: Cluster, *, has_terminal: bool, dry_run: bool) -> None:
        self.cluster = cluster
        (self.host,) = cluster.hosts
        session = f"shell-{secrets.token_hex(4)}"
        self._request = ShellRequest(session=session, has_terminal=has_terminal, dry_run=dry_run)

    def in_run(self, run: Run) -> PreparedShell:
        return self._prepare({**self._request, "run": run.id})

    def in_job(self, project: Project, listener: Listener, *, force: bool) -> PreparedShell:
        """Prepare what a start would, apart from the conditions. The data path is still the job's."""
        job = project.job
        options = StartOptions(
            run_id=self._request["session"],
            force=force,
            sockets_only=job.data_path() == "socket",
            data_adapters_only=job.data_path() == "rdma",
        )
        start = Start(
            self.cluster, replace(project, job=replace(job, wishes={}, roles=()), sites=None), options
        )
        listener.relay(start.check())
        if start.inputs.tree and not self._request["dry_run"]:
            start.inputs.tree.send(self.cluster, listener)
        return self._prepare({**self._request, "like": start.with_library(start.request(self.host))})

    def enter(self, prepared: PreparedShell, output: IO[str] | None = None) -> int:
        """Run the shell, and return its exit code."""
        line, terminal = f"exec sh {shlex.quote(prepared['script'])}", self._request["has_terminal"]
        argv = transport_of(self.host).command(self.host, line, terminal=terminal)
        with subprocess.Popen(argv, stdout=output) as shell:
            try:
                return shell.wait()
            except KeyboardInterrupt:
                shell.terminate()
                raise

    def _prepare(self, request: ShellRequest) -> PreparedShell:
        return self.cluster.ask(prepare_shell, request).all()[self.host.name]
