"""What is declared in two places agrees, and no noun is known by name outside its home."""

import ast
import inspect
from pathlib import Path

import yaml

from bpfkit.common import defaults
from bpfkit.host.conditions.kinds import KINDS
from bpfkit.host.conditions.links import limiters
from bpfkit.host.jobs.spec import HostJob
from bpfkit.host.runtimes import RUNTIMES
from bpfkit.host.serve import OPERATIONS, operation_named
from bpfkit.protocol.jobs import JobSpec
from bpfkit.remote.drivers import DRIVERS

ROOT = Path(__file__).resolve().parent.parent


def role(path):
    return yaml.safe_load((ROOT / "roles" / path).read_text())


def test_the_job_role_has_the_command_lines_defaults():
    given = role("job/defaults/main.yml")
    assert given["job_launch"] == defaults.LAUNCH
    assert given["job_shm_gib"] << 30 == defaults.SHM_BYTES
    assert given["job_profile_steps"] == defaults.PROFILE_STEPS
    assert given["job_warmup"] == defaults.WARMUP
    assert given["job_limiter"] == defaults.LIMITER
    options = role("job/meta/argument_specs.yml")["argument_specs"]["main"]["options"]
    assert options["job_limiter"]["choices"] == limiters()


def test_a_host_reads_every_field_of_a_job():
    assert set(JobSpec.__annotations__) == set(HostJob._fields)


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
