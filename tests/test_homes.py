"""What is declared in two places agrees, and no noun is known by name outside its home."""

import ast
import inspect
import json
from pathlib import Path

import yaml

from bpfkit.common import defaults
from bpfkit.common.job_settings import FOR_LAUNCHER, SETTINGS
from bpfkit.config.job import Job
from bpfkit.host.conditions.kinds import KINDS
from bpfkit.host.conditions.links import limiters
from bpfkit.host.jobs.spec import HostJob
from bpfkit.host.runtimes import RUNTIMES
from bpfkit.host.serve import OPERATIONS, operation_named
from bpfkit.job.launch_spec import Spec
from bpfkit.protocol.jobs import JobSpec, LauncherSettings
from bpfkit.protocol.record import RecordedJob
from bpfkit.records.record import whole_job
from bpfkit.remote.drivers import DRIVERS
from bpfkit.remote.wire.variables import JOB_SETTINGS

ROOT = Path(__file__).resolve().parent.parent


def role(path):
    return yaml.safe_load((ROOT / "roles" / path).read_text())


def test_the_job_role_has_the_declared_settings():
    given = role("job/defaults/main.yml")
    options = role("job/meta/argument_specs.yml")["argument_specs"]["main"]["options"]
    assert given.keys() == options.keys()
    for key, setting in JOB_SETTINGS.items():
        assert given[f"job_{key}"] == setting.default, key
    assert given["job_shm_gib"] << 30 == defaults.SHM_BYTES
    assert given["job_limiter"] == defaults.LIMITER
    assert options["job_limiter"]["choices"] == limiters()


def test_the_typed_jobs_have_the_declared_settings():
    stored, recorded = json.loads(json.dumps(Job().as_stored())), whole_job({})
    assert stored == {key: recorded[key] for key in stored}
    assert recorded.keys() - stored.keys() == {"cwd", "profiler", "sockets_only"}
    assert {setting.field for setting in SETTINGS} <= RecordedJob.__annotations__.keys() <= recorded.keys()


def test_every_setting_is_in_the_manual():
    manual = (ROOT / "docs/reference/configuration.md").read_text()
    assert [setting.key for setting in SETTINGS if f"`{setting.key}" not in manual] == []


def test_a_host_or_its_launcher_reads_every_field_of_a_job():
    launched = {setting.field for setting in FOR_LAUNCHER}
    assert launched == LauncherSettings.__annotations__.keys() <= Spec.__annotations__.keys()
    assert set(JobSpec.__annotations__) == launched | set(HostJob._fields) - {"for_launcher"}


def test_every_operation_takes_the_host_and_a_request():
    for name in (name for names in OPERATIONS.values() for name in names):
        assert list(inspect.signature(operation_named(name)).parameters) == ["host", "request"], name


def compared_literals(file):
    """Each literal that a comparison in the file has as an operand, or in a collection that is one."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Compare):
            for operand in (node.left, *node.comparators):
                members = getattr(operand, "elts", [operand])
                yield from (member for member in members if isinstance(member, ast.Constant))


def test_nothing_is_decided_by_comparing_with_a_name():
    names = {*KINDS.names(), *RUNTIMES.names(), *DRIVERS.names()} - {"ip"}  # that is also a program
    found = [
        f"{file.relative_to(ROOT)}:{literal.lineno}"
        for file in (ROOT / "bpfkit").rglob("*.py")
        for literal in compared_literals(file)
        if literal.value in names
    ]
    assert found == []


ABOVE_REMOTE = ("api.py", "cli", "report", "sched", "sweeps", "admin", "runs")
ABOUT_SLURM = {
    "admin/slurm_findings.py",
    "cli/batch.py",
    "cli/submitted.py",
    "runs/batch.py",
    "runs/submission.py",
    "sweeps/requeue.py",
}


def uses_of_slurm(source):
    """The lines that read a Slurm field, other than to publish it under its name, or that import Slurm."""
    nodes = list(ast.walk(ast.parse(source)))
    published = [
        value
        for node in nodes
        if isinstance(node, ast.Dict)
        for key, value in zip(node.keys, node.values, strict=True)
        if getattr(key, "value", None) == "slurm_job"
    ]
    for node in nodes:
        if isinstance(node, ast.Attribute | ast.Subscript) and node not in published:
            field = node.attr if isinstance(node, ast.Attribute) else getattr(node.slice, "value", None)
            if field in ("slurm", "slurm_job", "SLURM_RUNTIME"):
                yield node.lineno
        elif isinstance(node, ast.Import | ast.ImportFrom):
            paths = (f"{getattr(node, 'module', '')}.{name.name}" for name in node.names)
            if any({"slurm", "srun", "SRUN", "Allotment"} & set(path.split(".")) for path in paths):
                yield node.lineno


def test_above_remote_only_the_files_about_slurm_know_it():
    package = ROOT / "bpfkit"
    files = (file.relative_to(package) for file in package.rglob("*.py"))
    found = {
        str(file)
        for file in files
        if file.parts[0] in ABOVE_REMOTE and any(uses_of_slurm((package / file).read_text()))
    }
    assert found == ABOUT_SLURM | {"cli/lab.py", "cli/setup.py"}  # `lab up --slurm`, and `init`'s advice
