"""Many hosts under the low limit on open files that a Mac has."""

import resource
import subprocess

import pytest

from tests.harness import Workspace


def under_limit(project, limits, *args, typed=None):
    def lower():
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)

    with project.spawn("--json", *args, preexec_fn=lower, stdin=subprocess.PIPE) as process:
        done = process.finish(typed)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.json


@pytest.mark.parametrize("hard", [256, 4096])
def test_status_asks_128_hosts(here, hard):
    here.write("hosts.ini", "gpu[001:128] ansible_connection=local\n")
    hosts = under_limit(here, (256, hard), "status", "-i", "hosts.ini")["hosts"]
    assert {host["host"]: host["state"] for host in hosts} == {f"gpu{n:03}": "absent" for n in range(1, 129)}


def test_hosts_that_take_turns_still_get_a_limit_by_sudo_and_a_job(make_lab, tmp_path):
    lab = make_lab(4, docker=False, user="ada", sudo="password")
    project, room_for_two = Workspace(tmp_path, lab), (80, 80)
    under_limit(project, room_for_two, "tc", "add", "50mbit", typed=f"{lab.password}\n")
    assert ["50Mbit" in state for state in project.hosts.network_state()] == [True] * 4
    assert len(under_limit(project, room_for_two, "net", "check", "--seconds", "0.5")["links"]) == 4
    assert under_limit(project, room_for_two, "run", "--", "echo", "hello")["state"] == "finished"
    assert project.collected("node4", "rank3.log") == "hello\n"
    lab.down()
