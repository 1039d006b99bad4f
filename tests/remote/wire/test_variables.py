"""A playbook's variables mean what the same words mean on the command line."""

import pytest

from bpfkit.config.profiler import load_profiler
from bpfkit.errors import InputError
from bpfkit.remote.wire.variables import read_request


def profiler_of(name):
    return read_request({"job": {"profile": name}})["job"]["profiler"]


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
        ("own", "", "own.yml: this is not a profiler"),
        ("own", "envs: {}", "own.yml: unknown key 'envs'. Did you mean 'env'"),
        ("own", "hook: jaxx", "unknown value 'jaxx'. Did you mean 'jax'"),
    ],
)
def test_a_slip_in_a_profiler_is_named(own, name, text, message):
    own.write_text(text)
    with pytest.raises(InputError, match=message):
        profiler_of(name)
