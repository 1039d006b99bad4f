"""What all the runs of a sweep start from, and the checks of its values against the hosts."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from bpfkit.config.job import Job
from bpfkit.config.project import Project
from bpfkit.errors import HostsError, InputError
from bpfkit.host.base import Json
from bpfkit.remote.cluster import Cluster
from bpfkit.runs import conditions, job_spec, provenance
from bpfkit.runs.inputs import Materials
from bpfkit.runs.listener import Listener
from bpfkit.runs.start import Start, StartOptions
from bpfkit.sweeps import grid, objections
from bpfkit.sweeps.grid import Point, Trial
from bpfkit.sweeps.identity import Identity, identify
from bpfkit.sweeps.variation import Variation, vary

_SET_ON_HOSTS = (grid.BANDWIDTH, grid.CLOCK, grid.POWER, grid.CORES, grid.MEMORY)


class Launcher:
    """Making one reads the code and looks at the hosts, and changes nothing."""

    def __init__(self, cluster: Cluster, project: Project, options: StartOptions, listener: Listener) -> None:
        sweep = project.sweep
        self.axes = grid.axes_of(sweep)
        self.job = replace(project.job, limiter=sweep.limiter or project.job.limiter)
        self.project = replace(project, job=self.job)
        self.all_hosts = cluster
        self.cluster = cluster.subset(host.name for host in cluster.hosts[: max(sweep.hosts, default=None)])
        self.listener = _Discreet(listener)
        if any(sweep.bandwidth_bps):
            conditions.require_two_hosts(self.cluster)
        limits = sweep.bandwidth_bps or self.job.bandwidth_bps or any(self.job.bandwidth_by_host.values())
        self.transport = ("rdma" if self.job.limiter == "mlnx" else "socket") if limits else None
        self.options = replace(
            options, sockets_only=self.transport == "socket", data_adapters_only=self.transport == "rdma"
        )

        # An argument's value may be the only word that names a file of the code.
        words = (*self.job.command, *(value for values in sweep.args.values() for value in values))
        wide = replace(self.project, job=replace(self.job, command=words))
        self.materials = Materials(wide, self.cluster.hosts, install=options.install)
        self._code = self._provenance()
        self.survey = self._survey()
        self.identity = identify(
            self.project, self.axes, cluster.inventory, self.survey, self.materials, options.install
        )

    def changes_since(self, before: Identity) -> list[str]:
        return self.identity.changes_since(before, self.materials.folder) or before.hidden_changes(self.job)

    def vary(self, point: Point) -> Variation:
        return vary(self.job, point, self.survey)

    def start_of(self, trial: Trial, folder: Path, run_id: str) -> Start:
        variation = self.vary(trial.point)
        cluster = self.cluster.subset(variation.hosts)
        about = {
            "name": folder.name,
            "point": trial.point,
            "repeat": trial.repeat,
            "conditions": _kinds_by_host(variation.job, cluster),
            "cores_per_gpu": variation.cores_per_gpu,
            "memory_per_gpu_bytes": variation.memory_per_gpu_bytes,
        }
        project = replace(self.project, job=variation.job, runs_dir=folder)
        options = replace(self.options, run_id=run_id, context={"sweep": about, "code": self._code})
        return Start(cluster, project, options, self.listener, self.materials)

    def check(self, points: Sequence[Point]) -> None:
        """Every value, on all the hosts and GPUs that it may meet. Values share their rehearsals."""
        for point in points:
            self.vary(point)
        if not points:
            return
        values = {axis: grid.in_order(point[axis] for point in points) for axis in self.axes}
        widest = {axis: listed[-1] for axis, listed in values.items()}
        settings = {axis: listed for axis, listed in values.items() if axis in _SET_ON_HOSTS}
        for turn in range(max(map(len, settings.values()), default=1)):
            self.rehearse(widest | {axis: listed[turn % len(listed)] for axis, listed in settings.items()})

    def rehearse(self, point: Point) -> None:
        variation = self.vary(point)
        start = self._dry_start(variation.job, self.cluster.subset(variation.hosts), self.options)
        start.rehearse()
        asked, problems = _kinds_by_host(variation.job, start.cluster), {}
        for name, found in start.check().items() if grid.BANDWIDTH in point else ():
            for kind in objections.foreign_kinds(point, len(asked), asked[name], found["limits"]):
                if kind in objections.NETWORK_KINDS:  # a GPU's setting may be on another GPU than the job's
                    problems[name] = (
                        f"a {kind} limit is in force, so {grid.describe(point)} would not be what it says; "
                        "see `bpfkit status`, and wait for it or remove it with `bpfkit reset`"
                    )
        if problems:
            raise HostsError(problems)

    def prepare(self, points: Sequence[Point]) -> None:
        """Asks for what needs a person while there is one, and sends the code before it can be edited."""
        jobs = (self.vary(point).job for point in points)
        if any(job_spec.conditions_for(job, host) for job in jobs for host in self.cluster.hosts):
            self.cluster.become_root().all()
        if self.materials.tree:
            self.materials.tree.send(self.cluster, self.listener.outer)

    def _dry_start(self, job: Job, cluster: Cluster, options: StartOptions) -> Start:
        """One that is only checked. The `before:` tasks, which have yet to run, may be what makes a mount."""
        project = replace(self.project, job=replace(job, mounts=()) if job.before else job)
        return Start(cluster, project, options, materials=self.materials)

    def _provenance(self) -> Json:
        """As it is now, when the code is read. By a late run, the checkout may have moved on."""
        folder, tree = self.materials.folder, self.materials.tree
        commit = provenance.git_state(folder, self.project.runs_dir)
        return {"folder": str(folder), "digest": tree.digest if tree else None, **commit}

    def _survey(self) -> dict[str, Json]:
        """Forced, since a run of this very sweep may still hold the GPUs."""
        job = replace(self.job, bandwidth_bps=None, bandwidth_by_host={})
        if grid.GPUS in self.axes:
            job = replace(job, nproc=None)
        survey = self._dry_start(job, self.cluster, replace(self.options, force=True)).check()
        shares = grid.CORES in self.axes or grid.MEMORY in self.axes
        if shares and any(found["runtime"] != "docker" for found in survey.values()):
            raise InputError("only a container can be held to cores and memory per GPU; use --runtime docker")
        return survey


def _kinds_by_host(job: Job, cluster: Cluster) -> dict[str, list[str]]:
    return {host.name: [ask["kind"] for ask in job_spec.conditions_for(job, host)] for host in cluster.hosts}


class _Discreet(Listener):
    """A run's own steps would drown the sweep's progress. Only new notes and pulls get through."""

    def __init__(self, outer: Listener) -> None:
        self.outer = outer
        self._said: set[str] = set()

    def note(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self.outer.note(text)

    @contextmanager
    def progress(
        self, label: str, total: int | None = None, unit: str = ""
    ) -> Iterator[Callable[[int], None]]:
        if unit == "%":
            self.note(label)
        yield lambda count: None
