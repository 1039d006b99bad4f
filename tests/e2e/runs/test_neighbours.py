"""A run among other runs, other hosts and other people."""

import os

import pytest

from tests.harness import Workspace, eventually

# Holds its rendezvous port until the file argv[1] is deleted, which it makes to say that it is up.
LISTENER = """
    import os, socket, sys, time
    server = socket.create_server(("127.0.0.1", int(os.environ["MASTER_PORT"])))
    with open(sys.argv[1], "w") as file:
        file.write(os.environ["MASTER_PORT"])
    while os.path.exists(sys.argv[1]):
        time.sleep(0.05)
"""


@pytest.fixture(scope="module")
def shared_lab(make_lab):
    lab = make_lab(docker=False, user="ada", sudo="free", colleague=True)
    yield lab
    lab.down()


def test_two_runs_of_one_user_have_their_own_ports_and_ctrl_c_spares_the_other(here):
    here.write("job.py", LISTENER)
    files = first_up, second_up = here.folder / "first", here.folder / "second"
    with (
        here.spawn("run", "--name=one", "--", "python", "job.py", first_up) as first,
        here.spawn("run", "--name=two", "--json", "--", "python", "job.py", second_up) as second,
    ):
        eventually(lambda: all(file.exists() and file.read_text() for file in files))
        assert first_up.read_text() != second_up.read_text()
        next(line for line in first.stderr if "started run" in line)
        first.signal_group()
        assert first.finish().returncode == 130
        states = [here("status", name, "--json").json["hosts"][0]["state"] for name in ("one", "two")]
        assert states == ["exited", "running"]
        os.unlink(second_up)
        assert second.finish().json["state"] == "finished"


def test_a_colleague_is_told_whose_run_it_is_and_changes_nothing(shared_lab, tmp_path):
    project = Workspace(tmp_path, shared_lab)
    run = project("start", "--json", "--", "sleep", 600).json["run"]
    before = project.record()
    for verb in ("stop", "wait", "collect", "clean", "status"):
        done = project(verb, "-i", shared_lab.colleague_inventory, check=False)
        assert f"node1, node2: run {run} is ada's, and you log in as " in done.stderr, verb
        assert done.returncode == int(verb != "status")
        assert project.record() == before
    assert f"stopped run {run}" in project("stop", "--now").stdout


def test_status_shows_limits_on_hosts_that_the_latest_run_did_not_use(shared_lab, tmp_path):
    project = Workspace(tmp_path, shared_lab)
    project("run", "--limit", "node1", "--", "true")
    project("tc", "add", "100mbit")
    status = project("status", "--json").json
    project("reset")
    assert [host["host"] for host in status["hosts"]] == ["node1"]
    assert [held["host"] for held in status["conditions"]] == ["node1", "node2"]

    project.env["BPFKIT_INVENTORY"] = "gone.yml"
    assert "other hosts were not asked" in project("status").stderr
