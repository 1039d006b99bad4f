"""What the lab's engines cannot show."""

import os
from types import SimpleNamespace

import pytest

from bpfkit.errors import BadInput
from bpfkit.host import health, queue_ops
from bpfkit.host.runtimes import _container, docker


def test_the_doctor_and_the_queue_refuse_rootless_docker(tmp_path, monkeypatch):
    monkeypatch.setattr(docker, "docker", lambda *words, **options: "[name=rootless]")
    monkeypatch.setattr(docker, "os", SimpleNamespace(geteuid=os.geteuid, path=SimpleNamespace(exists=bool)))
    host = {"name": "here", "runtime": "docker", "dir": str(tmp_path), "gpus": []}
    trouble = health.examine(host, {"job": {}})["troubles"]["runtime"]
    assert "rootless" in trouble["found"] and trouble["bad_input"]
    with pytest.raises(BadInput, match="rootless"):
        queue_ops.survey_host(host, {"thorough": True})


def test_variables_values_stay_off_dockers_command_line():
    env = {"GOOGLE_API_KEY": "s", "LDAP_PASSWORD": "s", "PATH": "/bin"}
    assert _container.env_options(env) == ["--env=GOOGLE_API_KEY", "--env=LDAP_PASSWORD", "--env=PATH=/bin"]
    assert _container.hidden_variables(env) == {"GOOGLE_API_KEY": "s", "LDAP_PASSWORD": "s"}
