"""A playbook's variables mean what the same words mean on the command line."""

import pytest

from bpfkit.config.profiler import load_profiler
from bpfkit.errors import InputError
from bpfkit.remote.wire.variables import read_host, read_request
from tests.harness import Workspace


def profiler_of(name):
    return read_request("start_job", {"job": {"profile": name}})["job"]["profiler"]


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "collect").mkdir()
    return tmp_path / "collect/own.yml"


@pytest.mark.parametrize("name", ["own", "collect/own.yml"])
def test_a_profiler_of_the_projects_own(own, name):
    own.write_text("env: {DEPTH: 3}\nwrap: perf stat\n")
    expected = {"description": "", "env": {"DEPTH": "3"}, "wrap": ["perf", "stat"], "hook": None}
    assert profiler_of(name) == load_profiler(name) == expected


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("torhc", "", "unknown profiler 'torhc'. Did you mean 'torch'"),
        ("own", "", "own.yml:1: the profiler is empty"),
        ("own", "envs: {}", "own.yml:1: unknown key 'envs'. Did you mean 'env'"),
        ("own", "hook: jaxx", "unknown value 'jaxx'. Did you mean 'jax'"),
    ],
)
def test_a_slip_in_a_profiler_is_named(own, name, text, message):
    own.write_text(text)
    with pytest.raises(InputError, match=message):
        profiler_of(name)


@pytest.mark.parametrize(("typed", "bps"), [("5e-2", 5 * 10**7), ("2.5E1", 25 * 10**9), (0.5, 5 * 10**8)])
def test_a_rate_is_any_number_of_gbits(typed, bps):
    by_hand = read_request("apply_conditions", {"conditions": [{"kind": "tc", "typed": typed}]})
    for_a_job = read_request("check_job", {"job": {}, "quantities": {"bandwidth": typed}})
    assert by_hand["conditions"] == for_a_job["conditions"] == [{"kind": "tc", "value": bps}]


def test_a_jobs_loosely_typed_variables():
    given = {"steps": "1e3", "warmup": 0, "nproc": 2.0, "until": "", "backend": None}
    given |= {"timeout": "2m", "separate_groups": "on", "shared_cores": False}
    assert read_request("check_job", {"job": {}, "settings": given})["job"] == {
        "steps": 1000,
        "warmup": 0,
        "nproc": 2,
        "timeout_s": 120,
        "separate_groups": True,
        "shared_cores": False,
    }
    with pytest.raises(InputError, match="job_launch: unknown value 'mip'"):
        read_request("check_job", {"job": {}, "settings": {"launch": "mip"}})


def test_a_hosts_loosely_typed_variables():
    host = read_host("a", {"gpus": "0,1", "grace_s": "2m"})
    assert host == {"name": "a", "gpus": [0, 1], "grace_s": 120}


@pytest.fixture
def local(here):
    host = f"localhost ansible_connection=local bpfkit_dir={here.folder}"
    return Workspace(here.folder, inventory=here.write("hosts.ini", host))


@pytest.mark.slow
def test_a_reset_does_not_mind_the_rate(local):
    local.playbook("tc", "--check", tc_limit_state="absent", tc_limit_rate=0)
    assert "is outside" in local.playbook("tc", "--check", tc_limit_rate=0, fails=True).stdout
