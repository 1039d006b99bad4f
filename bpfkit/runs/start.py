"""Starts a job under its conditions, on all hosts or on none."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NotRequired

import msgspec

from bpfkit.config.host import Host
from bpfkit.config.project import Project
from bpfkit.errors import BpfkitError, InputError
from bpfkit.host.conditions.changes import apply_conditions, confirm_conditions
from bpfkit.host.conditions.kinds import kind_named
from bpfkit.host.jobs.check import check_job, pull_image
from bpfkit.host.jobs.install import install_job
from bpfkit.host.jobs.start import confirm_job, start_job
from bpfkit.host.jobs.stop import clean_job, stop_job
from bpfkit.host.runtimes import RUNTIMES
from bpfkit.host.timeline.contradictions import refuse_contradictions
from bpfkit.job.launcher.launcher_options import why_hosts_cannot_meet
from bpfkit.protocol.conditions import Held, SetRequest
from bpfkit.protocol.hosts import Outcome
from bpfkit.protocol.jobs import (
    HostCheck,
    HostPart,
    JobRequest,
    PullProgress,
    RunRequest,
    Started,
    StopRequest,
)
from bpfkit.protocol.record import Code, Context
from bpfkit.records import record
from bpfkit.records.provenance import code_in
from bpfkit.records.run import Run
from bpfkit.remote.cluster import Cluster
from bpfkit.remote.drivers import Change, changing
from bpfkit.remote.transports import transport_of
from bpfkit.remote.wire import bundle
from bpfkit.remote.wire.frames import Operation
from bpfkit.runs import conditions, connections, job_spec, network_choice, permission
from bpfkit.runs.follow import AT_ONCE_S
from bpfkit.runs.inputs import JobInputs
from bpfkit.runs.listener import SILENT, Listener, Task
from bpfkit.runs.user_tasks import run_users_tasks


class StartOptions(msgspec.Struct, frozen=True, kw_only=True):
    install: bool = False
    force: bool = False
    manual: bool = False
    run_id: str | None = None
    sockets_only: bool = False  # also with no limit, so that runs can be compared
    data_adapters_only: bool = False  # the same for RDMA: only the adapters that mlnx would limit
    says_network: bool = True  # a sweep says it once for all its runs
    lease_s: float | None = None  # the job ends unless its lease is renewed this often
    code: Code | None = None  # where the code came from, if it was read earlier
    code_copy: Path | None = None  # and the code itself, as it was then
    context: Context | None = None


class PlannedStart(HostPart):
    """A host's place in the job, and what a start would do there."""

    changed: bool
    commands: list[str]
    notes: NotRequired[list[str]]
    conditions: NotRequired[list[Held]]
    in_force: NotRequired[list[Held]]


class Start:
    """One start. `check` and `dry_run` change nothing, `go` does it."""

    def __init__(
        self,
        cluster: Cluster,
        project: Project,
        options: StartOptions,
        listener: Listener = SILENT,
        inputs: JobInputs | None = None,
    ) -> None:
        self.cluster = cluster
        self.project = project = project.on(cluster.inventory)
        self.job = project.job
        self.options = options
        self.listener = listener
        self.run_id = options.run_id or record.new_run_id()
        self.inputs = inputs or JobInputs(
            project, cluster.hosts, install=options.install, copy=options.code_copy
        )
        self._checks: dict[str, HostCheck] = {}
        self._permission = permission.Permission(cluster, permission.later_flags(project, cluster.names))
        self._levels = permission.levels_in(project, swept=False)
        kinds = {ask["kind"] for host in cluster.hosts for ask in job_spec.asks_of(self.job, host)}
        for host in cluster.hosts:
            job_spec.refuse_conflicting_conditions(self.job, host)
            transport_of(host).check_job_command(self.job.command)
            runtime = RUNTIMES[job_spec.runtime_of(self.job, host)]
            transport_of(host).check_setup(runtime, list(map(kind_named, kinds)))
        refuse_contradictions(self.job.timeline, job_spec.spec_of(self.job, cluster.hosts[0]), cluster.names)
        permission.require_lasting_store(cluster)
        if self.job.changes_the_network or any(kind_named(kind).scope == "link" for kind in kinds):
            conditions.require_two_hosts(cluster)
        with_ranks = next((role["hosts"] for role in self.job.roles if role["main"]), cluster.names)
        if objection := why_hosts_cannot_meet(self.job.command, len(with_ranks), self.job.separate_groups):
            raise InputError(objection)

    @property
    def _needs_root(self) -> bool:
        return job_spec.needs_root(self.job, self.cluster.hosts)

    def check(self) -> dict[str, HostCheck]:
        """Have each host check the mounts, the image, the GPUs and the ports."""
        self._checks = self.cluster.ask_each(check_job, self.request).all()
        return self._checks

    def dry_run(self) -> dict[str, PlannedStart]:
        self._settle_limiter()
        self.check()
        cluster = self.cluster
        steps = [cluster.ask_each(pull_image, self._dry_request).all()]
        if self.options.install:
            steps.append(cluster.ask_each(install_job, self._dry_request).all())
        set_up = {}
        if self._needs_root:
            set_up = cluster.ask_each(
                apply_conditions, lambda host: self._set_request(host, dry_run=True)
            ).all()
        starts = cluster.ask_each(start_job, lambda host: self.with_library(self._dry_request(host))).all()
        plans: dict[str, PlannedStart] = {}
        for name, start in starts.items():
            applied = set_up.get(name)
            replies = [*(step[name] for step in steps), *filter(None, [applied]), start]
            plans[name] = {
                **start["share"],
                "changed": True,
                "commands": [command for reply in replies for command in reply.get("commands", [])],
                "notes": [note for reply in replies for note in reply.get("notes", [])],
                "conditions": [*(applied["conditions"] if applied else []), *start.get("conditions", [])],
                "in_force": applied["in_force"] if applied else [],
            }
        return plans

    def go(self) -> Run:
        self._settle_limiter()
        if not self.options.context:  # a sweep has asked once for all its runs
            self._permission.require(self._levels, self.job.limiter, force=self.options.force)
        operations: list[Operation[Any, Any]] = []
        if self.options.install:
            operations.append(install_job)
        if self._needs_root:
            operations.append(apply_conditions)
        with changing(self.cluster, *operations, start_job) as change:
            self._prepare()
            run = self._new_run()
            undone = conditions.undone_on_failure(self.cluster, list(self._checks.values()), self.listener)
            with self._stopped_on_failure(run), undone if self._needs_root else nullcontext():
                self._confirm(run, self._start_provisionally(change))
        return run

    def request(self, host: Host) -> JobRequest:
        return {
            "run": self.run_id,
            "job": {
                **job_spec.spec_of(self.job, host),
                **self.inputs.for_host(self.job, host),
                "manual": self.options.manual,
                "lease_s": self.options.lease_s,
                "sockets_only": self.options.sockets_only or host.is_emulated,
                "data_adapters_only": self.options.data_adapters_only,
            },
            "conditions": job_spec.asks_of(self.job, host),
            "later": job_spec.later_asks_of(self.job, host),
            "install": self.options.install,
            "force": self.options.force,
            "peers": list(self._checks.values()),
        }

    @staticmethod
    def with_library(request: JobRequest) -> JobRequest:
        return {**request, "library": bundle.job_library()}

    def _settle_limiter(self) -> None:
        if self.job.limiter is None:
            limiter = self._permission.choose_limiter(self._levels, self.listener)
            self.job = msgspec.structs.replace(self.job, limiter=limiter)

    def _dry_request(self, host: Host) -> JobRequest:
        return {**self.request(host), "dry_run": True}

    def _set_request(self, host: Host, *, dry_run: bool = False) -> SetRequest:
        return {
            "run": self.run_id,
            "conditions": job_spec.asks_of(self.job, host),
            "later": job_spec.later_asks_of(self.job, host),
            "peers": list(self._checks.values()),
            "force": self.options.force,
            "dry_run": dry_run,
        }

    def _prepare(self) -> None:
        """Do all that can be done before any host starts."""
        if self.job.before:
            run_users_tasks(self.cluster, "before", self.job.before, self.run_id, self.listener)
        if lacking := [name for name, found in self.check().items() if found["missing_image"]]:
            self._pull(lacking)
            self.check()
        self.listener.relay(self._checks)
        if self.options.says_network and not self.cluster.is_this_machine:
            for line in network_choice.notes(list(self._checks.values())):
                self.listener.note(line)
        if self._needs_root:
            self.cluster.become_root().all()
        if self.inputs.tree:
            self.inputs.tree.send(self.cluster, self.listener)

    def _pull(self, names: list[str]) -> None:
        percent = dict.fromkeys(names, 0)
        label = f"pulling {self._checks[names[0]]['missing_image']} on {', '.join(names)}"
        with self.listener.progress(Task(label, 100 * len(names), may_take_minutes=True)) as advance:

            def on_layer(host: Host, layers: PullProgress) -> None:
                now = 100 * layers["done"] // layers["total"]
                advance(now - percent[host.name])
                percent[host.name] = now

            self.cluster.subset(names).ask_each(pull_image, self.request, on_layer).all()

    def _new_run(self) -> Run:
        """Save the record before any host starts, so that no job runs without one that leads to it."""
        tree, runs_dir = self.inputs.tree, self.project.runs_dir
        contents = record.new_record(
            self.run_id,
            {**self.job.as_stored(), "profiler": self.inputs.profiler},
            connections.describe_hosts(self.cluster),
            self.cluster.inventory.ansible_sources,
            self.options.code or code_in(self.inputs.folder, tree.digest if tree else None, runs_dir),
        )
        of_the_loan = loan.for_the_record if (loan := self.cluster.loan) else Context()
        run = Run(runs_dir / self.run_id, {**contents, **of_the_loan, **(self.options.context or Context())})
        if sweep := run.record.get("sweep"):  # an axis is in every result anyway
            run.record["job"]["env"] |= {
                name: value for name, value in self.job.env.items() if f"env:{name}" in sweep["point"]
            }
        run.save()
        return run

    def _start_provisionally(self, change: Change) -> dict[str, Started]:
        installed, applied = {}, {}
        with self.listener.progress(Task("installing and starting" if self.options.install else "starting")):
            if self.options.install:
                installed = self._install(change)
            if self._needs_root:
                applied = change.ask_each(apply_conditions, self._set_request).all()
            replies = change.ask_each(start_job, lambda host: self.with_library(self.request(host))).all()
        self.listener.relay(installed)
        self.listener.relay(applied)
        return {name: reply["started"] for name, reply in replies.items() if reply["started"]}

    def _install(self, change: Change) -> dict[str, Outcome]:
        first = self.cluster.hosts[0]
        if not (first.shares_dir and RUNTIMES[job_spec.runtime_of(self.job, first)].installs_in_store):
            return change.ask_each(install_job, self.request).all()
        # In a shared store, the others then find it done.
        done = self.cluster.subset([first.name]).ask_each(install_job, self.request).all()
        return change.ask_each(install_job, self.request).all() | done

    def _confirm(self, run: Run, starts: dict[str, Started]) -> None:
        def tied_to_the_job(host: Host) -> SetRequest:
            return {**self._set_request(host), "process": starts[host.name]["process"]}

        if self._needs_root:
            self.cluster.ask_each(confirm_conditions, tied_to_the_job).all()
        record.add_start(run.record, starts)
        run.save()
        self.cluster.ask(confirm_job, RunRequest(run=run.id)).all()

    @contextmanager
    def _stopped_on_failure(self, run: Run) -> Iterator[None]:
        try:
            yield
        except BaseException as failure:
            if missed := self.cluster.ask(stop_job, StopRequest(run=run.id, patience_s=AT_ONCE_S)).failed:
                self.listener.note(
                    f"{', '.join(missed)} could not be told to stop; the job will end by itself"
                )
                raise
            # After anything but an error, a start may be on its way, and the run's folder bars it.
            if isinstance(failure, BpfkitError):
                self.cluster.ask(clean_job, RunRequest(run=run.id))
            shutil.rmtree(run.path)
            raise
