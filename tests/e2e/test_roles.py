"""Roles on emulated hosts, run by a user who has no root. Their jobs need no torch."""

import json

import pytest

from bpfkit.remote.emulation import requirements
from tests.harness.emulation import live_processes_with, rootless_project

pytestmark = pytest.mark.skipif(bool(_why := requirements.why_unavailable()), reason=str(_why))

SERVER = """
import os, socketserver, sys, time, bpfkit
time.sleep(0.5)
class Answer(socketserver.BaseRequestHandler):
    def handle(self):
        if self.request.recv(1):
            for _ in bpfkit.steps([0]):
                bpfkit.log(loss=99)
            self.request.send(os.environ["BPFKIT_RESTARTS"].encode())
socketserver.TCPServer.allow_reuse_address = True
server = socketserver.TCPServer((sys.argv[1], int(sys.argv[2])), Answer)
print("listening")
server.serve_forever()
"""

# It fails unless the server listens at its very first try.
CLIENT = """
import os, socket, sys, time, bpfkit
names = "BPFKIT_ROLE RANK WORLD_SIZE BPFKIT_ROLE_ALL_RANK BPFKIT_ROLE_ALL_SIZE".split()
print("I am", *map(os.environ.get, names), *sys.argv[1:])
address, port = os.environ["SERVER"].split(":")
for step in bpfkit.steps(range(1, 41), samples=8):
    with socket.create_connection((address, port)) as server:
        server.send(b"?")
        print("the server's life is", server.recv(1).decode())
    time.sleep(0.02)
    bpfkit.log(loss=1 / step, step=step)
"""


@pytest.fixture
def project():
    with rootless_project() as project:
        (project.folder / "server.py").write_text(SERVER)
        (project.folder / "client.py").write_text(CLIENT)
        yield project
        assert live_processes_with(f"HOME={project.folder}") == []


def configure(project, server=(), **keys):
    role = {"hosts": "node1", "command": "python server.py {server.address} {server.port}", "ready": "port"}
    job = {
        "command": "python client.py {server.size} {other.port} {server}",
        "env": {"SERVER": "{server.endpoint}"},
        "shared_cores": True,
        "roles": {"server": role | dict(server)},
    }
    (project.folder / "bpfkit.yml").write_text(json.dumps(job | keys))


def log_of(project, host, name):
    return (project.latest / "hosts" / host / f"{name}.log").read_text()


@pytest.mark.parametrize(
    "ready",
    ["port", {"log": "^listen"}, {"command": ["bash", "-c", ": </dev/tcp/{server.address}/{server.port}"]}],
    ids=["port", "log", "command"],
)
def test_the_main_role_waits_for_a_server_and_alone_counts(project, ready):
    configure(project, {"ready": ready})
    result = project("run", "--emulate", "3", "--json").json
    assert (result["state"], result["valid"], result["steps"]) == ("finished", True, 40)
    assert [(rank["rank"], rank["host"]) for rank in result["ranks"]] == [(0, "node2"), (1, "node3")]
    assert result["global_batch_size"] == 16
    assert "I am main 1 2 2 3 1 {other.port} {server}\n" in log_of(project, "node3", "rank1")
    assert "listening" in log_of(project, "node1", "server")
    assert not list(project.latest.glob("hosts/node1/rank*"))


def test_a_server_beside_a_rank_outlasts_it_for_the_other_hosts(project):
    late = 'if [ "$RANK" = 1 ]; then sleep 4; fi; exec python client.py'
    configure(project)
    job = json.loads((project.folder / "bpfkit.yml").read_text())
    job["roles"] |= {"once": {"command": "true", "nproc": 2}, "main": {}}
    (project.folder / "bpfkit.yml").write_text(json.dumps(job))
    assert project("run", "--emulate", "2", "--json", "--", "sh", "-c", late).json["state"] == "finished"
    assert "once.3 finished before the job" in log_of(project, "node2", "launcher")


def test_a_role_that_is_not_ready_in_time_fails_the_run_with_its_log(project):
    configure(project, {"command": "sh -c 'echo loading; sleep 600'", "ready": {"port": 9, "timeout": "1s"}})
    said = project("run", "--emulate", "2", check=False)
    assert said.returncode
    for words in ("server failed on node1", "loading", "was not ready within 1 s: port 9 accepts no"):
        assert words in said.stdout + said.stderr
    assert not list(project.latest.glob("hosts/node2/rank*"))


def test_a_role_that_fails_is_named_as_the_cause(project):
    configure(project, {"command": "timeout 3 python server.py {server.address} {server.port}"})
    again = "while python client.py; do :; done; exit 1"
    result = project("run", "--emulate", "2", "--json", "--", "sh", "-c", again, check=False).json
    assert result["reasons"][0] == "server failed on node1 with exit code 124"


def test_a_role_may_fail_once_the_ranks_have_had_their_steps(project):
    serve = (
        "import socket; socket.create_server(('{server.address}', {server.port})).accept()[0].recv(1); 1 / 0"
    )
    configure(project, {"command": ["python", "-c", serve], "ready": None})
    (project.folder / "client.py").write_text(
        "import os, socket, time, bpfkit\n"
        "server = socket.socket()\n"
        "address, port = os.environ['SERVER'].split(':')\n"
        "while server.connect_ex((address, int(port))): time.sleep(0.1)\n"
        "try:\n"
        "    for _ in bpfkit.steps(range(99)): time.sleep(0.02)\n"
        "finally:\n"
        "    server.close(); time.sleep(1.5)\n"
    )
    assert project("run", "--emulate", "2", "--json", "--steps", "20").json["state"] == "finished"
    assert "ZeroDivisionError" in log_of(project, "node1", "server")


def test_after_a_restart_the_ranks_wait_for_the_new_server(project):
    configure(project, {"ready": {"log": "listening"}}, restart="job", events=["step 10 kill node2"])
    result = project("run", "--emulate", "2", "--json").json
    assert (result["valid"], result["restarts"]) == (True, 1)
    assert "the server's life is 1" in log_of(project, "node2", "rank0")


@pytest.mark.full
def test_a_sweep_and_its_artifact_carry_roles_but_not_their_secrets(project):
    secret = "hf_" + "a1B2" * 8
    configure(project, {"env": {"HF_TOKEN": secret, "PEER": "{main.address}"}})
    project(
        "sweep", "--emulate", "2", "--name", "s", "--arg", "lr=1,2", "--seed-arg", "seed", "--repeats", "1"
    )
    logs = [log.read_text() for log in project.folder.glob("runs/s/*/hosts/node2/rank0.log")]
    assert sorted(log.splitlines()[0].partition("{server} ")[2] for log in logs) == [
        "--lr 1 --seed 1",
        "--lr 2 --seed 1",
    ]
    project("export", "s", "artifact")
    files = (file for name in ("runs", "artifact") for file in (project.folder / name).rglob("*"))
    assert [file for file in files if file.is_file() and secret.encode() in file.read_bytes()] == []

    configure(project, {"ready": {"log": "listening"}})
    resumed = project(
        "sweep", "--emulate", "2", "--name", "s", "--arg", "lr=1,2", "--seed-arg", "seed", check=False
    )
    assert "`roles` has changed" in resumed.stderr

    (project.folder / "bpfkit.yml").unlink()
    again = ("sweep", "--emulate", "2", "--from", "artifact", "--name", "again", "--arg", "lr=1")
    assert "give your own: -e HF_TOKEN" in project(*again, check=False).stderr
    project(*again, "-e", "HF_TOKEN=mine", check=False)
    (log,) = project.folder.glob("runs/again/*/hosts/node2/rank0.log")
    assert log.read_text().count("the server's life is 0") == 40
