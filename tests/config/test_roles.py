import random
import re

import pytest

from bpfkit.config.host import Host, Inventory
from bpfkit.config.project import load_project
from bpfkit.errors import InputError

NODES = ["node1", "node2", "node3"]


@pytest.fixture
def job_of(tmp_path):
    def job_of(text, taken=NODES, **flags):
        (tmp_path / "bpfkit.yml").write_text(text)
        hosts = tuple(Host(name=name) for name in taken)
        inventory = Inventory(hosts=hosts, listed=tuple(NODES), groups={"big": ("node3", "node2")})
        return load_project(tmp_path / "bpfkit.yml", flags).on(inventory).job

    return job_of


def places(job):
    return [(role["name"], role["main"], list(role["hosts"])) for role in job.roles]


@pytest.mark.parametrize(
    ("hosts", "of_side", "of_main"),
    [
        ("hosts: node1,", ["node1"], ["node2", "node3"]),
        ("hosts: big,", ["node2", "node3"], ["node1"]),
        ("hosts: 'node[1-3]',", NODES, NODES),
        ("", NODES, NODES),
    ],
)
def test_the_jobs_command_is_the_main_role_on_the_hosts_that_are_left(job_of, hosts, of_side, of_main):
    job = job_of(f"roles: {{side: {{{hosts} command: serve}}}}", command=["train"])
    assert places(job) == [("side", False, of_side), ("main", True, of_main)]
    assert job.command == ("train",)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("roles: {a: {main: true, command: train, nproc: 2}, b: {command: serve}}", "a"),
        ("roles: {main: {command: train, nproc: 2}, b: {command: serve}}", "main"),
        ("command: train\nroles: {a: {nproc: 2}, b: {command: serve}}", "a"),
    ],
)
def test_the_main_roles_command_and_ranks_are_the_jobs_and_flags_replace_them(job_of, text, name):
    job = job_of(text)
    assert places(job) == [(name, True, NODES), ("b", False, NODES)]
    assert (job.command, job.nproc, job.words) == (("train",), 2, ["train", "serve"])
    job = job_of(text, command=["other"], nproc="3")
    assert (job.command, job.nproc) == (("other",), 3)


@pytest.mark.parametrize(
    ("typed", "ready"),
    [
        ("port", {"port": 0, "timeout_s": 300}),
        ("{port: '{a.port}', timeout: 1m}", {"port": 0, "timeout_s": 60}),
        ("{port: 29510}", {"port": 29510, "timeout_s": 300}),
        ("{log: 'up.*'}", {"log": "up.*", "timeout_s": 300}),
        ("{command: test -e 'a b'}", {"command": ["test", "-e", "a b"], "timeout_s": 300}),
    ],
)
def test_readiness(job_of, typed, ready):
    assert job_of(f"command: x\nroles: {{a: {{command: y, ready: {typed}}}}}").roles[0]["ready"] == ready


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("roles: {a: {command: x}}", "no role is the main one"),
        ("roles: {a: {command: x, main: yes}, b: {command: x, main: yes}}", "a and b are each marked"),
        ("roles: {a: {main: yes}}", "the main role has no command"),
        ("command: x\nroles: {a: {main: yes}, b: {}}", "roles.b: the role has no command"),
        ("command: x\nroles: {a: {}, b: {}}", "a and b have no command"),
        ("command: x\nroles: {a: {command: y, main: yes}}", "is the main role's too"),
        ("command: x\nroles: {a: {command: y, host: node1}}", "unknown key 'host'"),
        ("command: x\nroles: {a: {command: y, hosts: nod1}}", "'nod1' is neither a host nor"),
        ("command: x\nroles: {a: {command: y, hosts: []}}", "no host is listed"),
        ("command: x\nroles: {a: {hosts: node1}}", "no role runs on node2 and node3"),
        ("command: x\nroles: {../a: {command: y}}", "cannot name a role"),
        ("command: x\nroles: {rank0: {command: y}}", "uses the name 'rank0' itself"),
        ("command: x\nroles: [a]", "expected 'key: value' lines"),
        ("command: x\nroles: {a: {command: y, ready: soon}}", "write `port`"),
        ("command: x\nroles: {a: {command: y, ready: {port: 1, log: x}}}", "or one of"),
        ("command: x\nroles: {a: {command: y, ready: {log: '('}}}", "not a regular expression"),
    ],
)
def test_bad_roles_are_refused_with_their_cause(job_of, text, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        job_of(text)


def test_commands_that_start_nothing_need_no_command(tmp_path):
    (tmp_path / "bpfkit.yml").write_text("runs: kept\nroles: {a: {command: y}}")
    assert load_project(tmp_path / "bpfkit.yml").runs_dir == tmp_path / "kept"


def test_under_any_limit_every_role_has_a_host_and_every_host_a_role(job_of):
    dice, refused = random.Random(0), 0
    for _ in range(60):
        side, main, taken = (sorted(dice.sample(NODES, dice.randint(1, 3))) for _ in range(3))
        text = f"command: x\nroles: {{a: {{command: y, hosts: {side}}}, b: {{hosts: {main}}}}}"
        kept = [[host for host in taken if host in hosts] for hosts in (side, main)]
        if all(kept) and set(taken) <= {*side, *main}:
            assert [role["hosts"] for role in job_of(text, taken).roles] == kept
        else:
            refused += 1
            with pytest.raises(InputError, match=r"has no host among|no role runs on"):
                job_of(text, taken)
    assert 0 < refused < 60
