"""Examines the hosts, and proves an all-reduce across them."""

import tempfile
from pathlib import Path

from msgspec.structs import replace

from bpfkit.admin.diagnosis import CHECKS, Finding, diagnose, from_error
from bpfkit.common import record
from bpfkit.config.host import Host
from bpfkit.config.job import Job
from bpfkit.config.project import Project
from bpfkit.errors import HostsError
from bpfkit.host.base import Json
from bpfkit.remote import ssh
from bpfkit.remote.cluster import Cluster
from bpfkit.remote.session import HostProblem, Unreachable
from bpfkit.runs import follow, job_spec, provenance
from bpfkit.runs.listener import SILENT, Listener
from bpfkit.runs.logs import Transcript
from bpfkit.runs.run import Run
from bpfkit.runs.start import Start, StartOptions

_ALL_REDUCE = ("python", "-m", "bpfkit.job.workloads.allreduce")
_BY_HAND = f"`bpfkit run -e NCCL_DEBUG=INFO -- {' '.join(_ALL_REDUCE)}`"
_LEASE_SLACK_S = 60


def examine(cluster: Cluster, job: Job, listener: Listener = SILENT) -> list[Finding]:
    """In the order of the checks, and then of the hosts."""
    logins = cluster.each(cluster.session)  # before any spinner, since ssh may have a question
    with listener.progress("examining the hosts"):
        replies = cluster.subset(logins.ok).ask(
            "examine", lambda h: {"job": job_spec.job_for(job, h, cluster.hosts)}
        )
        clocks = provenance.clock_offsets(cluster.subset(replies.ok))
    findings = diagnose({name: found | clocks[name] for name, found in replies.ok.items()}, job)
    for host in cluster.hosts:
        findings += _way_in(host, (logins.failed | replies.failed).get(host.name))
        if "error" in (replies.ok.get(host.name, {}).get("docker") or {}) and not host.local:
            ssh.tell_master(host, "stop")  # joining the docker group counts only from the next login on
    names = [host.name for host in cluster.hosts]
    return sorted(findings, key=lambda finding: (CHECKS.index(finding.check), names.index(finding.host)))


def _way_in(host: Host, problem: HostProblem | None) -> list[Finding]:
    if isinstance(problem, Unreachable):
        found, _, fix = str(problem).partition("; ")
        return [Finding(host.name, "ssh", "problem", found, fix)]
    login = Finding(host.name, "ssh", "ok", "not needed: it is this machine" if host.local else "logged in")
    fix = "set ansible_python_interpreter to a working Python 3.8 or later"
    return [login, from_error(host.name, "python", str(problem), fix)] if problem else [login]


def prove_collective(
    cluster: Cluster, project: Project, so_far: list[Finding], timeout_s: float, listener: Listener = SILENT
) -> list[Finding]:
    """Runs the sample all-reduce as the job would run, without its conditions, and leaves nothing behind."""

    def for_all(found: str, fix: str) -> list[Finding]:
        return [Finding(host.name, "collective", "problem", found, fix) for host in cluster.hosts]

    if any(finding.status == "problem" for finding in so_far):
        return for_all("not tried", "mend the problems above, or leave their hosts out with --limit")
    with tempfile.TemporaryDirectory() as scratch:
        trial = replace(project, job=_as_all_reduce(project.job), runs_dir=Path(scratch))
        # The lease is never renewed, so the ranks end even if this process is killed.
        options = StartOptions(lease_s=timeout_s + _LEASE_SLACK_S)
        try:
            run = Start(cluster, trial, options, listener).go()
        except HostsError as error:
            fix = "see whether `bpfkit start --dry-run` agrees"
            return [from_error(host, "collective", said, fix) for host, said in error.problems.items()]
        transcript = Transcript()
        follower = follow.Follower(cluster, run, transcript, r"rank\d+\.log")
        try:
            with listener.progress("waiting for the all-reduce"):
                in_time = follower.until_it_ends(timeout_s, lambda: follower.has_gone_wrong)
        finally:
            _remove(cluster, run, listener)
    failure = record.first_failure(run.record["hosts"], follower.states)
    if failure:
        said = "\n".join([record.describe_failure(failure), *failure["tail"].splitlines()[-3:]])
        return [Finding(failure["host"], "collective", "problem", said, f"for the whole log, run {_BY_HAND}")]
    if not in_time:
        fix = "let the hosts reach each other on all TCP ports, check bpfkit_interface, or raise --timeout"
        return for_all(f"the all-reduce did not end in {timeout_s:g} s", fix)
    return [_verdict(host, run, transcript.logs()) for host in run.record["hosts"]]


def _as_all_reduce(job: Job) -> Job:
    kept = (
        "runtime",
        "image",
        "mounts",
        "env",
        "install",
        "gpus",
        "gpus_by_host",
        "nproc",
        "port",
        "backend",
    )
    return replace(
        Job(command=_ALL_REDUCE, shm_bytes=job.shm_bytes), **{key: getattr(job, key) for key in kept}
    )


def _remove(cluster: Cluster, run: Run, listener: Listener) -> None:
    stopped = cluster.ask("stop_job", {"run": run.id, "patience_s": 0.1})
    cleaned = cluster.subset(stopped.ok).ask("clean_job", {"run": run.id})
    for name, problem in (stopped.failed | cleaned.failed).items():
        listener.note(f"{name}: run {run.id} could not be removed ({problem}); it ends by itself")


def _verdict(host: Json, run: Run, logs: list[Json]) -> Finding:
    """An exit code of 0 is not enough: every rank must have said that its sum was right."""
    size = sum(len(other["ranks"]) for other in run.record["hosts"])
    text = "".join(log["text"] for log in logs if log["host"] == host["name"])
    sayings = [text.partition(f"rank {rank} of {size}: all-reduce correct (")[2] for rank in host["ranks"]]
    if not all(sayings):
        return Finding(host["name"], "collective", "problem", "a rank gave no result", f"run {_BY_HAND}")
    found = f"all-reduce correct across {size} rank{'s' * (size > 1)} ({sayings[0].partition(',')[0]})"
    return Finding(host["name"], "collective", "ok", found)
