"""What a start reads from this machine: the code, what to install, the profiler and the environment."""

import getpass
import hashlib
import importlib.util
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from bpfkit.config.host import Host
from bpfkit.config.job import SAMPLE_COMMAND, Job
from bpfkit.config.profiler import load_profiler
from bpfkit.config.project import Project
from bpfkit.config.text import read_text
from bpfkit.errors import InputError
from bpfkit.host.base import Json
from bpfkit.runs import job_spec, workdir

# Each run has its own copy of the code, so an editable install would point at none of them.
_EDITABLE = re.compile(r"^\s*(-e|--editable)[ =]*(?=\.)", re.M)


class Materials:
    """Read once, so that every run of a sweep or a queued job gets the same."""

    def __init__(self, project: Project, hosts: tuple[Host, ...], *, install: bool = False) -> None:
        job = project.job
        self.profiler = load_profiler(job.profile, project.folder) if job.profile else None
        self.project_id = hashlib.sha256(f"{getpass.getuser()} {project.folder}".encode()).hexdigest()[:16]
        self.folder = Path(job.workdir) if job.workdir else project.folder if project.path else Path.cwd()
        if not job.workdir and workdir.names_a_file_in(Path.cwd(), job.command):
            self.folder = Path.cwd()
        self.install = _install_of(project, self.folder)
        mentions = [*job.command, *job.background, *(_words(self.install) if install else [])]
        is_needed = job.workdir or workdir.names_a_file_in(self.folder, mentions)
        travels = is_needed and not all(_runs_in_place(job, host) for host in hosts)
        self.tree = workdir.code_tree(self.folder, project.runs_dir) if travels else None
        if self.install and self.tree and self.install["requirements_path"] not in self.tree.entries:
            self.install["requirements_path"] = None

    def for_host(self, job: Job, host: Host) -> Json:
        fields: Json = {"profiler": self.profiler, "project": self.project_id, "install": self.install}
        if not _runs_in_place(job, host):
            return {**fields, "tree": self.tree.entries if self.tree else None}
        gpus = job_spec.gpus_for(job, host)
        return {
            **fields,
            "cwd": str(self.folder),
            "env": {"PATH": _local_path(job), **job.env},
            "gpus": _visible_gpus() if gpus is None and host.gpus is None else gpus,
        }


def _runs_in_place(job: Job, host: Host) -> bool:
    return host.local and job_spec.runtime_of(job, host) == "process"


def _install_of(project: Project, folder: Path) -> Json | None:
    declared = project.job.install
    usual = next(
        filter(Path.is_file, (place / "requirements.txt" for place in (folder, project.folder))), None
    )
    file = (Path(declared.requirements) if declared.requirements else None) if declared else usual
    text = _EDITABLE.sub("", read_text(file)) if file else ""
    install = {
        "pip": [_EDITABLE.sub("", package) for package in declared.pip] if declared else [],
        "shell": list(declared.shell) if declared else [],
        "requirements": text if re.search(r"^\s*[^#\s]", text, re.M) else "",
    }
    if not any(install.values()):
        return None
    inside = file and file.is_relative_to(folder)
    digests = (_contents(folder, word, project.runs_dir) for word in _words(install))
    return {
        **install,
        "files": [digest for digest in digests if digest],
        "requirements_path": file.relative_to(folder).as_posix() if file and inside else None,
        "implied": declared is None,
    }


def _contents(folder: Path, word: str, runs_dir: Path) -> str | None:
    """A rebuilt wheel or an edited package keeps its name, and is a change all the same."""
    path = folder / word.partition("[")[0]
    if word.startswith(("/", "..")):  # on the hosts, not here
        return None
    if os.path.isfile(path):
        return hashlib.sha256(path.read_bytes()).hexdigest()
    if (word.startswith(".") or "/" in word) and os.path.isdir(path):
        with suppress(InputError):  # too large to send, which is said if it has to be sent
            return workdir.code_tree(path, runs_dir).digest
    return None


def _words(install: Json | None) -> list[str]:
    return " ".join([*install["pip"], *install["shell"], install["requirements"]]).split() if install else []


def _local_path(job: Job) -> str:
    """`python` is that of the active environment; with none active, ours if it can train."""
    ours, users = os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)
    is_active = "VIRTUAL_ENV" in os.environ or "CONDA_PREFIX" in os.environ
    can_train = any(importlib.util.find_spec(framework) for framework in ("torch", "jax"))
    is_sample = job.command[: len(SAMPLE_COMMAND)] == SAMPLE_COMMAND
    return os.pathsep.join([ours, users] if can_train and (is_sample or not is_active) else [users, ours])


def _visible_gpus() -> list[int] | None:
    """A Slurm allocation, or the user, may have narrowed this machine's GPUs already."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return None
    if not re.fullmatch(r"(\d+(,\d+)*|-1)?", listed):
        raise InputError(
            f"CUDA_VISIBLE_DEVICES={listed} is not a list of indexes; choose the GPUs with --gpus"
        )
    return [int(index) for index in listed.split(",") if index.isdigit()]
