"""What a start reads from this machine: the code, what to install, the profiler and the environment."""

import getpass
import hashlib
import importlib.util
import itertools
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from bpfkit.common.defaults import SAMPLE_COMMAND
from bpfkit.common.files import read_if_there
from bpfkit.common.format import listed
from bpfkit.config.host import Host
from bpfkit.config.job import Job
from bpfkit.config.profiler import load_profiler
from bpfkit.config.project import Project
from bpfkit.config.text import read_text
from bpfkit.errors import InputError
from bpfkit.host.runtimes import RUNTIMES
from bpfkit.protocol.jobs import InstallSpec, JobSpec
from bpfkit.remote.transports import transport_of
from bpfkit.runs import job_spec, workdir

# Each run has its own copy of the code, so an editable install would point at none of them.
_EDITABLE = re.compile(r"^\s*(-e|--editable)[ =]*(?=\.)", re.M)


class JobInputs:
    """Read once, so that every run of a sweep or a queued job gets the same."""

    def __init__(
        self, project: Project, hosts: tuple[Host, ...], *, install: bool = False, copy: Path | None = None
    ) -> None:
        """`copy` holds the code as it was at some earlier time, and is sent in its place."""
        job = project.job
        self.profiler = load_profiler(job.profile, project.folder) if job.profile else None
        self.project_id = _id_of(project)
        self.folder = _code_folder(project)
        self.install = _install_of(project, self.folder)
        mentions = job.words
        if install and self.install:
            mentions += _words(self.install)
        is_needed = job.workdir or workdir.names_a_file_in(self.folder, mentions)
        if is_needed:
            _refuse_an_unknown_target(project, self.folder)
        travels = is_needed and not all(_runs_in_place(job, host) for host in hosts)
        self.tree = workdir.whole_tree(copy) if copy else None
        if travels and not copy:
            self.tree = workdir.code_tree(self.folder, project.runs_dir, mentions)
        if self.install and self.tree and self.install["requirements_path"] not in self.tree.entries:
            self.install["requirements_path"] = None

    def for_host(self, job: Job, host: Host) -> JobSpec:
        """Give the fields of a host's job that come from this machine."""
        fields: JobSpec = {"profiler": self.profiler, "project": self.project_id, "install": self.install}
        fields |= _from_our_environment(job, host)
        if _runs_in_place(job, host):
            return {**fields, "cwd": str(self.folder)}
        return {**fields, "tree": self.tree.entries if self.tree else None}


def spec_without_files(project: Project, host: Host) -> JobSpec:
    """Describe a host's job with the Python, the install and the GPUs that a start would give it."""
    spec: JobSpec = {**job_spec.spec_of(project.job, host), "project": _id_of(project)}
    return {**spec, **_from_our_environment(project.job, host)}


def _refuse_an_unknown_target(project: Project, folder: Path) -> None:
    """Refuse a target whose metric has no pattern, if none of the job's code can be calling `bpfkit.log`."""
    job = project.job
    if not job.until or job.until["metric"] in job.metrics or "bpfkit" in " ".join(job.command):
        return
    files = itertools.islice(workdir.code_files(folder, project.runs_dir), workdir.MOST_FILES)
    if not any(file.suffix == ".py" and "bpfkit" in read_if_there(str(file)) for file in files):
        name = job.until["metric"]
        raise InputError(
            f"{project.places['until']}: the metric {name!r} is unknown: no --metric has that name "
            f"(there are: {listed(job.metrics) or 'none'}), and no script in {folder} uses bpfkit.log"
        )


def _id_of(project: Project) -> str:
    return hashlib.sha256(f"{getpass.getuser()} {project.folder}".encode()).hexdigest()[:16]


def _from_our_environment(job: Job, host: Host) -> JobSpec:
    """Give plain processes our Python, where they inherit our variables."""
    is_container = RUNTIMES[job_spec.runtime_of(job, host)].is_container
    if is_container or not transport_of(host).passes_on_our_variables:
        return {}
    return {"env": {"PATH": _local_path(job), **job.env}}


def _runs_in_place(job: Job, host: Host) -> bool:
    return host.is_on_this_machine and not RUNTIMES[job_spec.runtime_of(job, host)].is_container


def _code_folder(project: Project) -> Path:
    if project.job.workdir:
        return Path(project.job.workdir)
    if project.path and not workdir.names_a_file_in(Path.cwd(), project.job.words):
        return project.folder
    return Path.cwd()


def _requirements_file(project: Project, folder: Path) -> Path | None:
    if declared := project.job.install:
        return Path(declared.requirements) if declared.requirements else None
    return next(
        filter(Path.is_file, (place / "requirements.txt" for place in (folder, project.folder))), None
    )


def _install_of(project: Project, folder: Path) -> InstallSpec | None:
    declared, file = project.job.install, _requirements_file(project, folder)
    text = _EDITABLE.sub("", read_text(file)) if file else ""
    install: InstallSpec = {
        "pip": [_EDITABLE.sub("", package) for package in declared.pip] if declared else [],
        "shell": list(declared.shell) if declared else [],
        "requirements": text if re.search(r"^\s*[^#\s]", text, re.M) else "",
    }
    if not any(install.values()):
        return None
    digests = (_contents(folder, word, project.runs_dir) for word in _words(install))
    is_inside = file and file.is_relative_to(folder)
    install["files"] = list(filter(None, digests))
    install["requirements_path"] = file.relative_to(folder).as_posix() if file and is_inside else None
    install["implied"] = declared is None
    return install


def _contents(folder: Path, word: str, runs_dir: Path) -> str | None:
    """Digest what a word names. A rebuilt wheel or an edited package keeps its name, and is a change."""
    path = folder / word.partition("[")[0]
    if word.startswith(("/", "..")):  # on the hosts, not here
        return None
    if os.path.isfile(path):
        return hashlib.sha256(path.read_bytes()).hexdigest()
    if (word.startswith(".") or "/" in word) and os.path.isdir(path):
        with suppress(InputError):  # too large to send, which is said if it has to be sent
            return workdir.code_tree(path, runs_dir).digest
    return None


def _words(install: InstallSpec) -> list[str]:
    return " ".join([*install["pip"], *install["shell"], install["requirements"]]).split()


def _local_path(job: Job) -> str:
    """Make a PATH whose `python` is that of the active environment; with none, ours if it can train."""
    ours, users = os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)
    is_active = "VIRTUAL_ENV" in os.environ or "CONDA_PREFIX" in os.environ
    can_train = any(importlib.util.find_spec(framework) for framework in ("torch", "jax"))
    is_sample = job.command[: len(SAMPLE_COMMAND)] == SAMPLE_COMMAND
    return os.pathsep.join([ours, users] if can_train and (is_sample or not is_active) else [users, ours])
