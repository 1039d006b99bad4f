"""What all the runs of a sweep start from, and the checks of its levels against the hosts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from bpfkit.common.format import format_size
from bpfkit.config.axes import Point, Variation, axis_of
from bpfkit.config.axes.arguments import Arguments, with_arguments
from bpfkit.config.host import Host
from bpfkit.config.job import Job
from bpfkit.config.project import Project
from bpfkit.errors import BadInput, HostsError, InputError, Problem
from bpfkit.host.conditions import sites
from bpfkit.host.timeline.contradictions import refuse_contradictions
from bpfkit.protocol.jobs import HostCheck
from bpfkit.protocol.record import SweepNote
from bpfkit.records.provenance import code_in
from bpfkit.remote.cluster import Cluster
from bpfkit.remote.transports import loan_of
from bpfkit.runs import conditions, job_spec, permission
from bpfkit.runs.inputs import JobInputs
from bpfkit.runs.listener import Advance, Listener, Task
from bpfkit.runs.start import Start, StartOptions
from bpfkit.sweeps import grid
from bpfkit.sweeps.code import SweepCode
from bpfkit.sweeps.grid import Trial
from bpfkit.sweeps.identity import Identity, identify
from bpfkit.sweeps.journal import Journal
from bpfkit.sweeps.objections import foreign_kinds, refuse_idle_levels
from bpfkit.sweeps.reruns import earlier_inputs
from bpfkit.sweeps.snapshot import MOST_BYTES, Snapshot
from bpfkit.sweeps.upgrade import upgrade

_USUAL_TIMEOUT_S = 3600


class TrialStarter:
    """Making one reads the code and looks at the hosts, and changes nothing."""

    def __init__(self, cluster: Cluster, project: Project, options: StartOptions, listener: Listener) -> None:
        self.axes = grid.axes_of(project.sweep)
        project = replace(project.on(cluster.inventory), sweep=project.sweep.with_traces())
        self.job = replace(
            project.job,
            limiter=project.sweep.limiter or project.job.limiter,
            timeout_s=project.sweep.timeout_s or project.job.timeout_s or _USUAL_TIMEOUT_S,
        )
        self.project = replace(project, job=self.job)
        self.listener = _Discreet(listener)
        self.all_hosts = cluster
        counts = [int(level) for level in self.axes.get(grid.HOSTS, ()) if level]
        self.cluster = cluster.subset(sites.in_turn(cluster.names, self.job.sites, max(counts, default=None)))
        if any(axis_of(column).needs_link and any(levels) for column, levels in self.axes.items()):
            conditions.require_two_hosts(self.cluster)
        # Its runs with no limit take the same way as the others, so that they can be compared.
        self.data_path = self.job.data_path(also_swept=grid.fields_of(self.axes))
        self.options = replace(
            options, sockets_only=self.data_path == "socket", data_adapters_only=self.data_path == "rdma"
        )
        levels = permission.levels_in(self.project, swept=True)
        later = permission.later_flags(self.project, self.cluster.names, swept=True)
        allowed, is_limiter_open = permission.Permission(self.cluster, later), self.job.limiter is None
        self.use_limiter(self.job.limiter or allowed.choose_limiter(levels, listener))
        allowed.require(levels, self.job.limiter, force=options.force)
        self.inputs = read_inputs(self.project, self.cluster.hosts, options)
        # As it is now, when the code is read. By a late run, the checkout may have moved on.
        tree = self.inputs.tree
        self._code = options.code or code_in(
            self.inputs.folder, tree.digest if tree else None, project.runs_dir
        )
        self.survey = self._survey()
        self.code = SweepCode(self.project, self.cluster, self.inputs)
        self._gathered = self.code.gather()
        self.identity = identify(
            self.project,
            self.axes,
            cluster.inventory,
            self.survey,
            self.inputs,
            options.install,
            self.code.digests,
        )
        self.identity.was_limiter_open = is_limiter_open
        self._earlier_inputs: dict[int, JobInputs] = {}  # by the version of the code

    def come_from(self, artifact: str) -> None:
        """Note the artifact whose code this is. A repository around its folder has nothing to do with it."""
        self.identity.artifact = artifact
        self._code = {**self._code, "commit": None, "dirty": None}

    def use_limiter(self, limiter: str) -> None:
        self.job = replace(self.job, limiter=limiter)
        self.project = replace(self.project, job=self.job)

    def changes_since(self, before: Identity) -> list[str]:
        changes = self.changes_beside_the_code(before)
        return self.code.changes_since(before) + changes

    def changes_beside_the_code(self, before: Identity) -> list[str]:
        upgrade(before, self.identity, self.job)
        return self.identity.changes_since(before)

    def keep_code(self, journal: Journal) -> None:
        """Copy the code into the sweep's folder, as its newest version."""
        version, gathered = journal.state.versions[-1], self._gathered
        version.source = version.source or self._code
        version.snapshot = version.snapshot or Snapshot()
        version.snapshot.extend(gathered.snapshot)
        journal.save()  # first, so that the folder is known as a sweep's
        if gathered.size <= MOST_BYTES:
            gathered.store(journal.folder, version.snapshot)
        else:
            self.listener.note(
                f"the code is over {format_size(MOST_BYTES)}, so the sweep keeps no copy: export it before "
                "you edit it, or list what the job does not read in .bpfkitignore"
            )

    def restore_earlier_code(
        self, journal: Journal, points: Sequence[Point], *, dry_run: bool = False
    ) -> None:
        """Put back the code of the points that a rerun has spared."""
        for number, point in {journal.version_of(point): point for point in points}.items():
            if number < len(journal.state.versions):
                inputs = self._earlier_inputs[number] = earlier_inputs(
                    journal, point, self.inputs, dry_run=dry_run
                )
                if inputs.tree and not dry_run:
                    inputs.tree.send(self.cluster, self.listener.outer)

    def vary(self, point: Point) -> Variation:
        return grid.vary(self.job, point, self.survey, self.project.sweep.traces)

    def start_of(self, trial: Trial, journal: Journal, run_id: str) -> Start:
        folder, number = journal.folder, journal.version_of(trial.point)
        inputs = self._earlier_inputs.get(number, self.inputs)
        code = self._code if inputs is self.inputs else journal.state.versions[number - 1].source
        variation = self.vary(trial.point)
        job, hosts = variation.job, variation.hosts
        cluster, gpus = self.cluster.subset(hosts), variation.gpus_by_host
        note: SweepNote = {
            "name": folder.name,
            "point": dict(trial.point),
            "repeat": trial.repeat,
            "conditions": _kinds_by_host(job, cluster),
            # The job's limit, or else its share of the whole host.
            "cores_per_gpu": min((job.cpus_on(name) or hosts[name]["cores"]) / gpus[name] for name in hosts),
            "memory_per_gpu_bytes": min(
                (job.memory_bytes or _memory_of(host, hosts[host.name])) / gpus[host.name]
                for host in cluster.hosts
            ),
        }
        project = replace(self.project, job=self._seeded(job, trial.repeat), runs_dir=folder)
        options = replace(self.options, run_id=run_id, code=code, context={"sweep": note}, says_network=False)
        return Start(cluster, project, options, self.listener, inputs)

    def _seeded(self, job: Job, repeat: int) -> Job:
        """Give a repeat its seeds, which are the same at every point and in every try."""
        name, job = self.project.sweep.seed_arg, replace(job, fail_seed=job.fail_seed + repeat - 1)
        return replace(job, command=with_arguments(job.command, {name: str(repeat)})) if name else job

    def check(self, points: Sequence[Point]) -> None:
        """Try every level on all the hosts and GPUs that it may meet. Levels share their dry runs."""
        for point in points:
            job, hosts, _ = variation = self.vary(point)
            refuse_idle_levels(point, variation)
            first = self.cluster.subset(hosts).hosts[0]
            try:
                job_spec.refuse_conflicting_conditions(job, first)
                refuse_contradictions(job.timeline, job_spec.spec_of(job, first), list(hosts))
            except (BadInput, InputError) as conflict:
                raise InputError(f"at {grid.describe(point)}: {conflict}") from None
        if not points:
            return
        linked = [point for point in points if point.get(grid.HOSTS) != 1] or points
        levels = {
            column: grid.in_order(
                point[column] for point in (linked if axis_of(column).needs_link else points)
            )
            for column in self.axes
        }
        widest = {column: listed[-1] for column, listed in levels.items()}
        to_try = {column: listed for column, listed in levels.items() if axis_of(column).is_tried_first}
        for turn in range(max(map(len, to_try.values()), default=1)):
            self.dry_run(widest | {column: listed[turn % len(listed)] for column, listed in to_try.items()})

    def dry_run(self, point: Point) -> None:
        job, hosts, _ = self.vary(point)
        start = self._dry_start(self._seeded(job, 1), self.cluster.subset(hosts), self.options)
        start.dry_run()
        # A GPU's setting may be on another GPU than the job's, so only the links are judged here.
        if not any(axis_of(column).needs_link for column in point):
            return
        asked, problems = _kinds_by_host(job, start.cluster), {}
        for name, found in start.check().items():
            for kind in foreign_kinds(point, len(hosts), asked[name], found["kinds_in_force"]):
                if kind.scope == "link":
                    problems[name] = Problem(
                        f"a {kind.name} limit is in force, "
                        f"so {grid.describe(point)} would not be what it says",
                        "see `bpfkit status`, and wait for it or remove it with `bpfkit reset`",
                    )
        if problems:
            raise HostsError(problems)

    def prepare(self, points: Sequence[Point]) -> None:
        """Ask for what needs a person while there is one, and send the code before it can be edited."""
        jobs = (self.vary(point).job for point in points)
        if any(job_spec.needs_root(job, self.cluster.hosts) for job in jobs):
            self.cluster.become_root().all()
        if self.inputs.tree:
            self.inputs.tree.send(self.cluster, self.listener.outer)

    def _dry_start(self, job: Job, cluster: Cluster, options: StartOptions) -> Start:
        """Make a start that is only checked. The `before:` tasks have yet to run, and may make a mount."""
        project = replace(self.project, job=replace(job, mounts=()) if job.before else job)
        return Start(cluster, project, options, inputs=self.inputs)

    def _survey(self) -> dict[str, HostCheck]:
        """Look at the hosts. It is forced, since a run of this very sweep may still hold the GPUs."""
        job = replace(self.job.without_link_conditions(), events=(), fail_every_s=None)
        for column in self.axes:
            job = axis_of(column).before_survey(job)
        return self._dry_start(job, self.cluster, replace(self.options, force=True)).check()


def read_inputs(project: Project, hosts: tuple[Host, ...], options: StartOptions) -> JobInputs:
    """Gather the code and the other inputs of a sweep's jobs.

    An argument's level may be the only word that names a file of the code, so those count too.
    """
    axes = project.sweep.axes
    words = [
        str(level) for column in axes if isinstance(axis_of(column), Arguments) for level in axes[column]
    ]
    wide = replace(project, job=replace(project.job, command=(*project.job.command, *words)))
    return JobInputs(wide, hosts, install=options.install, copy=options.code_copy)


def _memory_of(host: Host, check: HostCheck) -> int:
    granted = host.slots.memory_bytes if host.slots and loan_of([host]) else None
    return granted or check["memory_bytes"]


def _kinds_by_host(job: Job, cluster: Cluster) -> dict[str, list[str]]:
    def kinds_on(host: Host) -> list[str]:
        later = (one["kind"] for one in job_spec.later_asks_of(job, host))
        return list(dict.fromkeys([*(ask["kind"] for ask in job_spec.asks_of(job, host)), *later]))

    return {host.name: kinds_on(host) for host in cluster.hosts}


class _Discreet(Listener):
    """A run's own steps would drown the sweep's progress. New notes, long waits and the step count pass."""

    def __init__(self, outer: Listener) -> None:
        self.outer = outer
        self._said: set[str] = set()

    def note(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self.outer.note(text)

    def news(self, line: str) -> None:
        pass

    def step(self, done: int, total: int | None) -> None:
        self.outer.step(done, total)

    @contextmanager
    def progress(self, task: Task) -> Iterator[Advance]:
        if task.may_take_minutes:
            self.note(task.label)
        yield lambda count: None
