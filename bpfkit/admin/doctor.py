"""Examines the hosts, and proves an all-reduce across them."""

import tempfile
from pathlib import Path

from msgspec.structs import replace

from bpfkit.admin import emulation_findings, slurm_findings
from bpfkit.admin.diagnosis import diagnose
from bpfkit.admin.findings import Finding, from_problem
from bpfkit.common.excerpt import excerpt
from bpfkit.common.format import counted
from bpfkit.config.host import Host
from bpfkit.config.job import Job
from bpfkit.config.project import Project
from bpfkit.errors import HostsError, Problem
from bpfkit.host import health
from bpfkit.host.jobs.stop import clean_job, stop_job
from bpfkit.protocol.admin import ExamineRequest
from bpfkit.protocol.jobs import RunRequest, StopRequest
from bpfkit.protocol.record import RecordedHost
from bpfkit.records.results import describe_failure, first_failure
from bpfkit.records.run import Run
from bpfkit.remote.cluster import Cluster
from bpfkit.remote.transports import Unreachable, transport_of
from bpfkit.runs.connections import clock_offsets
from bpfkit.runs.follow import AT_ONCE_S, Follower
from bpfkit.runs.inputs import spec_without_files
from bpfkit.runs.listener import SILENT, Listener, Task
from bpfkit.runs.logs import Log, Transcript
from bpfkit.runs.start import Start, StartOptions

_ALL_REDUCE = ("python", "-m", "bpfkit.job.workloads.allreduce")
_BY_HAND = f"`bpfkit run -e NCCL_DEBUG=INFO -- {' '.join(_ALL_REDUCE)}`"
_LEASE_SLACK_S = 60


def examine(cluster: Cluster, project: Project, listener: Listener = SILENT) -> list[Finding]:
    """List the findings in the order of the checks, and then of the hosts."""
    logins = cluster.each(cluster.session)  # before any spinner, since ssh may have a question
    with listener.progress(Task("examining the hosts")):
        healths = cluster.subset(logins.ok).ask_each(
            health.examine, lambda host: ExamineRequest(job=spec_without_files(project, host))
        )
        clocks = clock_offsets(cluster.subset(healths.ok))
    findings = diagnose(healths.ok, clocks, project.job, are_lent=cluster.loan is not None)
    findings += slurm_findings.diagnose(cluster, healths.ok, project.job)
    for host in cluster.hosts:
        findings += _way_in(host, (logins.failed | healths.failed).get(host.name))
        if host.name in healths.ok and "runtime" in healths.ok[host.name]["troubles"]:
            transport_of(host).log_out(host)  # joining the docker group counts only from the next login on
    findings += emulation_findings.diagnose(cluster, healths.ok)
    places = [*cluster.names, emulation_findings.THIS_MACHINE]
    return sorted(findings, key=lambda finding: (finding.position, places.index(finding.host)))


def _way_in(host: Host, problem: Problem | None) -> list[Finding]:
    if isinstance(problem, Unreachable):
        return [from_problem(host.name, "ssh", problem, "try again")]
    login = Finding(host.name, "ssh", "ok", transport_of(host).logged_in)
    fix = "set ansible_python_interpreter to a working Python 3.8 or later"
    return [login, from_problem(host.name, "python", problem, fix)] if problem else [login]


def prove_collective(
    cluster: Cluster, project: Project, so_far: list[Finding], timeout_s: float, listener: Listener = SILENT
) -> list[Finding]:
    """Run the sample all-reduce as the job would run, without its conditions, and leave nothing behind."""

    def for_all(found: str, fix: str) -> list[Finding]:
        return [Finding(name, "collective", "problem", found, fix) for name in cluster.names]

    if any(finding.status == "problem" for finding in so_far):
        return for_all("not tried", "mend the problems above, or leave their hosts out with --limit")
    with tempfile.TemporaryDirectory() as scratch:
        all_reduce = replace(project, job=_as_all_reduce(project.job), runs_dir=Path(scratch), sites=None)
        # The lease is never renewed, so the ranks end even if this process is killed.
        options = StartOptions(lease_s=timeout_s + _LEASE_SLACK_S)
        try:
            run = Start(cluster, all_reduce, options, listener).go()
        except HostsError as error:
            fix = "see whether `bpfkit start --dry-run` agrees"
            return [
                from_problem(host, "collective", problem, fix) for host, problem in error.problems.items()
            ]
        transcript = Transcript()
        follower = Follower(cluster, run, transcript, r"rank\d+\.log")
        try:
            with listener.progress(Task("waiting for the all-reduce")):
                in_time = follower.until_it_ends(timeout_s, lambda: follower.has_gone_wrong)
        finally:
            _remove(cluster, run, listener)
    if failure := first_failure(follower.states, run.hosts):
        said = "\n".join([describe_failure(failure), *excerpt(failure["tail"], 3)])
        return [Finding(failure["host"], "collective", "problem", said, f"for the whole log, run {_BY_HAND}")]
    if not in_time:
        fix = "let the hosts reach each other on all TCP ports, try another --interface, or raise --timeout"
        return for_all(f"the all-reduce did not end in {timeout_s:g} s", fix)
    return [_verdict(host, run.rank_count, transcript.logs()) for host in run.hosts]


def _as_all_reduce(job: Job) -> Job:
    return Job(
        command=_ALL_REDUCE,
        runtime=job.runtime,
        image=job.image,
        mounts=job.mounts,
        env=job.env,
        install=job.install,
        gpus=job.gpus,
        gpus_by_host=job.gpus_by_host,
        nproc=job.nproc,
        shm_bytes=job.shm_bytes,
        port=job.port,
        backend=job.backend,
    )


def _remove(cluster: Cluster, run: Run, listener: Listener) -> None:
    stopped = cluster.ask(stop_job, StopRequest(run=run.id, patience_s=AT_ONCE_S))
    cleaned = cluster.subset(stopped.ok).ask(clean_job, RunRequest(run=run.id))
    for name, problem in (stopped.failed | cleaned.failed).items():
        listener.note(f"{name}: run {run.id} could not be removed ({problem}); it ends by itself")


def _verdict(host: RecordedHost, rank_count: int, logs: list[Log]) -> Finding:
    """Demand that every rank has printed that its sum was right. An exit code of 0 is not enough."""
    text = "".join(log["text"] for log in logs if log["host"] == host["name"])
    sayings = [
        text.partition(f"rank {rank} of {rank_count}: all-reduce correct (")[2] for rank in host["ranks"]
    ]
    if not all(sayings):
        return Finding(host["name"], "collective", "problem", "a rank gave no result", f"run {_BY_HAND}")
    found = f"all-reduce correct across {counted(rank_count, 'rank')} ({sayings[0].partition(',')[0]})"
    return Finding(host["name"], "collective", "ok", found)
