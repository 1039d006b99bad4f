"""Starts a job under its conditions, on all hosts or on none."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import msgspec

from bpfkit.common import record
from bpfkit.config.host import Host
from bpfkit.config.project import Project
from bpfkit.config.text import read_text
from bpfkit.errors import BpfkitError
from bpfkit.host.base import Json
from bpfkit.remote.cluster import Cluster
from bpfkit.runs import conditions, job_spec, provenance, workdir
from bpfkit.runs.inputs import Materials
from bpfkit.runs.listener import SILENT, Listener
from bpfkit.runs.run import Run, connection_of


class StartOptions(msgspec.Struct, frozen=True, kw_only=True):
    install: bool = False
    force: bool = False
    manual: bool = False
    run_id: str | None = None
    sockets_only: bool = False  # also with no limit, so that runs can be compared
    data_adapters_only: bool = False  # the same for RDMA: only the adapters that mlnx would limit
    lease_s: float | None = None  # the job ends unless its lease is renewed this often
    checkpoint: Path | None = None  # a folder that every host gets, to resume from
    context: Json = {}  # further keys for run.json


class Start:
    """One start. `check` and `rehearse` change nothing, `go` does it."""

    def __init__(
        self,
        cluster: Cluster,
        project: Project,
        options: StartOptions,
        listener: Listener = SILENT,
        materials: Materials | None = None,
    ) -> None:
        self.cluster, self.project, self.options, self.listener = cluster, project, options, listener
        self.job = project.job
        self.run_id = options.run_id or record.new_run_id()
        self.materials = materials or Materials(project, cluster.hosts, install=options.install)
        self.checkpoint = workdir.whole_tree(options.checkpoint) if options.checkpoint else None
        self._limited = any(job_spec.conditions_for(self.job, host) for host in cluster.hosts)
        self._checks: dict[str, Json] = {}
        if any(job_spec.bandwidth_of(self.job, host) for host in cluster.hosts):
            conditions.require_two_hosts(cluster)

    def check(self) -> dict[str, Json]:
        """Mounts, images, GPUs and ports, as each host finds them."""
        self._checks = self.cluster.ask("check_job", self._request).all()
        return self._checks

    def rehearse(self) -> dict[str, Json]:
        """Each host's place in the job, and the commands that `go` would run there."""
        self.check()
        hosts: dict[str, Json] = {host.name: {"commands": []} for host in self.cluster.hosts}
        for op in ("pull_image", *self._ops()):
            for name, reply in (
                self.cluster.ask(op, lambda h: {**self._request(h), "dry_run": True}).all().items()
            ):
                hosts[name] |= {**reply, "commands": hosts[name]["commands"] + reply.get("commands", [])}
        return hosts

    def go(self) -> Run:
        with self.cluster.about_to_change("start", self._ops()):
            self._prepare()
            return self._launch()

    def _launch(self) -> Run:
        run = self._new_run()
        undo = conditions.undone_on_failure(self.cluster, self._request, self.listener)
        with self._stopped_on_failure(run), undo if self._limited else nullcontext():
            with self.listener.progress("installing and starting" if self.options.install else "starting"):
                done = {
                    op: r.all() for op, r in self.cluster.change("start", self._ops(), self._request).items()
                }
            started = done["start_job"]
            if self._limited:
                self.cluster.ask(
                    "confirm_conditions",
                    lambda host: {**self._request(host), "process": started[host.name]["process"]},
                ).all()
            run.record = record.with_start(run.record, started)
            run.save()
            self.cluster.ask("confirm_job", {"run": run.id}).all()
        self.listener.relay(done.get("install_job", {}))
        self.listener.relay(done.get("apply_conditions", {}))
        return run

    def _ops(self) -> list[str]:
        installs = self.options.install and self.materials.install
        return [
            *(["install_job"] if installs else []),
            *(["apply_conditions"] if self._limited else []),
            "start_job",
        ]

    def _request(self, host: Host) -> Json:
        job = job_spec.job_for(self.job, host, self.cluster.hosts) | self.materials.for_host(self.job, host)
        job.update(
            manual=self.options.manual,
            lease_s=self.options.lease_s,
            checkpoint=self.checkpoint.entries if self.checkpoint else None,
            sockets_only=job["sockets_only"] or self.options.sockets_only,
            data_adapters_only=job["data_adapters_only"] or self.options.data_adapters_only,
        )
        return {
            "run": self.run_id,
            "job": job,
            "conditions": job_spec.conditions_for(self.job, host),
            "install": self.options.install,
            "force": self.options.force,
            "peers": list(self._checks.values()),
        }

    def _prepare(self) -> None:
        if self.job.before:
            run_users_tasks(self.cluster, "before", self.job.before, self.run_id, self.listener)
        lacking = [name for name, found in self.check().items() if found["missing_image"]]
        if lacking:
            self._pull(lacking)
            self.check()
        self.listener.relay(self._checks)
        if self.options.install and not self.materials.install:
            self.listener.note("nothing to install: there is no `install:` and no requirements.txt")
        if self._limited:
            self.cluster.become_root().all()
        for tree in filter(None, (self.materials.tree, self.checkpoint)):
            tree.send(self.cluster, self.listener)

    def _pull(self, names: list[str]) -> None:
        percent = dict.fromkeys(names, 0)
        label = f"pulling {self._checks[names[0]]['missing_image']} on {', '.join(names)}"
        with self.listener.progress(label, 100 * len(names), "%") as advance:

            def on_layer(host: Host, layers: Json) -> None:
                now = 100 * layers["done"] // layers["total"]
                advance(now - percent[host.name])
                percent[host.name] = now

            self.cluster.subset(names).ask("pull_image", self._request, on_layer).all()

    def _new_run(self) -> Run:
        """Saved before any host starts, so that a job is never running without a record that leads to it."""
        offsets = provenance.clock_offsets(self.cluster)
        hosts = [
            {"name": h.name, "connection": connection_of(h), **offsets[h.name]} for h in self.cluster.hosts
        ]
        tree = self.materials.tree
        code = provenance.git_state(self.materials.folder, self.project.runs_dir)
        contents = {
            **record.new_record(self.run_id, msgspec.to_builtins(self.job), hosts),
            "inventory": list(self.cluster.inventory.ansible_sources),
            "versions": provenance.versions(),
            "code": {"folder": str(self.materials.folder), "digest": tree.digest if tree else None, **code},
            **self.options.context,
        }
        run = Run(self.project.runs_dir / self.run_id, contents)
        run.save()
        return run

    @contextmanager
    def _stopped_on_failure(self, run: Run) -> Iterator[None]:
        try:
            yield
        except BaseException as failure:
            stopped = self.cluster.ask("stop_job", {"run": run.id, "patience_s": 0.1})
            if stopped.failed:
                self.listener.note(
                    f"{', '.join(stopped.failed)} could not be told to stop; the job will end by itself"
                )
                raise
            if isinstance(
                failure, BpfkitError
            ):  # else a start may be on its way, and the run's folder bars it
                self.cluster.ask("clean_job", {"run": run.id})
            shutil.rmtree(run.path)
            raise


def run_users_tasks(cluster: Cluster, when: str, file: str, run_id: str, listener: Listener) -> None:
    """`when` is before or after."""
    if re.search(r"\bbecome\b", read_text(Path(file))):
        cluster.become_root().all()
    cluster.ask("probe", {}).all()  # Ansible's workers have no terminal, so the connections must be open
    with listener.progress(f"running the `{when}:` tasks"):
        cluster.change(
            "start" if when == "before" else "stop", [when], {}, {f"job_{when}": file, "job_run": run_id}
        )
