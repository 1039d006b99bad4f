"""`--emulate`, as a user with no root."""

import csv
import http.server
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import uuid
from pathlib import Path

import pytest

import bpfkit
from bpfkit.remote.emulation import requirements, route_out
from bpfkit.report.sweep.figures import figures_of
from tests.harness import eventually
from tests.harness.emulation import live_processes_with, namespaces_in_use, rootless_project
from tests.harness.hosts import STANDINS

pytestmark = pytest.mark.skipif(bool(_why := requirements.why_unavailable()), reason=str(_why))

# Each rank tells what it sees in a file of the user's own folder.
LOOK = """
    import json, os, socket, sys
    seen = {
        "ids": [os.getuid(), os.getgid()], "python": sys.prefix, "name": socket.gethostname(),
        "cores": sorted(os.sched_getaffinity(0)), "env": dict(os.environ),
        "first": socket.gethostbyname("node1"), "interfaces": sorted(os.listdir("/sys/class/net")),
        "boot": open("/proc/sys/kernel/random/boot_id").read(),
    }
    json.dump(seen, open(f"seen{os.environ['RANK']}.json", "w"))
"""
# Rank 0 times a byte's round trip to the last rank, and then how long that takes to receive `size` bytes.
EXCHANGE = """
    import json, os, socket, sys, time
    size, rank, last = int(sys.argv[1]), int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]) - 1
    def receive(line, count):
        while count:
            count -= len(line.recv(count))
    if rank == 0:
        line, _ = socket.create_server(("", 5000)).accept()
        def timed(count):
            began = time.monotonic()
            line.sendall(bytes(count))
            receive(line, 1)
            return time.monotonic() - began
        seen = {"trip_s": min(timed(1) for _ in range(5)), "bps": 8 * size / timed(size)}
        json.dump(seen, open(sys.argv[2], "w"))
    elif rank == last:
        while (line := socket.socket()).connect_ex((os.environ["MASTER_ADDR"], 5000)):
            time.sleep(0.05)
        for count in [1] * 5 + [size]:
            receive(line, count)
            line.sendall(b".")
"""
STEPS = """
    import time, bpfkit
    for _ in bpfkit.steps(range(8)):
        time.sleep(0.15)
"""


@pytest.fixture
def project():
    with rootless_project() as workspace:
        yield workspace


def read(project, name):
    return json.loads((project.folder / name).read_text())


def marked(project):
    """Give all that the project's commands start a variable by which it can be found."""
    project.env["MARK"] = uuid.uuid4()
    return f"MARK={project.env['MARK']}"


def give_gpus(project, *gpus):
    state = project.write("gpus.json", json.dumps({"gpus": gpus}))
    state.chmod(0o666)
    project.env |= {"PATH": f"{STANDINS}:{os.environ['PATH']}", "NVIDIA_SMI_STATE": state}


def test_the_job_is_the_users_own_on_hosts_of_its_own(project):
    project.write("look.py", LOOK)
    result = project("run", "--emulate", 2, "--json", "--", "python", "look.py").json
    first, second = read(project, "seen0.json"), read(project, "seen1.json")

    assert result["emulated"] is True
    assert (first["name"], second["name"]) == ("node1", "node2")
    assert first["ids"][0] == (project.folder / "seen0.json").stat().st_uid == project.uid
    assert first["python"] == sys.prefix
    assert first["boot"] != second["boot"]
    assert second["first"] == second["env"]["MASTER_ADDR"]
    assert {"eth0", "lo"} <= set(first["interfaces"]) <= {"eth0", "lo", route_out.INTERFACE}
    have_own_cores = set(first["cores"]).isdisjoint(second["cores"])
    assert result["ranks_share"] == ([] if have_own_cores else ["cores"])


def test_the_job_cannot_lift_its_limit(project):
    lift = [shutil.which("tc", path="/usr/sbin:/sbin:/usr/bin"), "qdisc", "del", "dev", "eth0", "root"]
    if project.uid == 0:
        pytest.skip("root's job is root on an emulated host, as on a real one")
    done = project("run", "--emulate", 2, "--bandwidth", "10mbit", "--", *lift, check=False)
    assert "not permitted" in done.stdout + done.stderr


def test_two_emulations_at_once_each_have_their_own_network(project):
    """They use the same names, addresses and port, under different conditions."""
    project.write("exchange.py", EXCHANGE)
    slow = ("--bandwidth", "10mbit", "--", "python", "exchange.py", 2_000_000, "slow.json")
    sites = ("--site", "a=node1,node2", "--site", "b=node3")
    far = (*sites, "--latency", "40ms", "--", "python", "exchange.py", 10, "far.json")
    with (
        project.spawn("run", "--emulate", 2, *slow) as one,
        project.spawn("run", "--emulate", 3, *far) as two,
    ):
        for done in (one.finish(), two.finish()):
            assert done.returncode == 0, done.stderr

    slow, far = read(project, "slow.json"), read(project, "far.json")
    assert slow["bps"] < 10e6 and slow["trip_s"] < 0.04
    assert 0.04 <= far["trip_s"] < 0.12


def test_nothing_is_left_after_sigkill_and_the_run_can_be_collected(project):
    mark = marked(project)
    project.write(
        "stubborn.py",
        """
        import os, signal, subprocess, time
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        subprocess.run(["setsid", "--fork", "unshare", "--user", "sleep", "600"])
        print("up")
        open(f"ns{os.environ['RANK']}", "w").write(os.readlink("/proc/self/ns/net"))
        time.sleep(600)
        """,
    )
    flags = ("--bandwidth", "20mbit", "--latency", "5ms", "-e", "API_TOKEN=s3cr3t-value")
    with project.spawn("run", "--emulate", 2, *flags, "--", "python", "stubborn.py") as command:
        files = [project.folder / "ns0", project.folder / "ns1"]
        eventually(lambda: all(file.exists() and file.read_text() for file in files))
        assert "running" in project("status").stdout  # from another terminal
        networks = {file.read_text() for file in files}
        assert networks <= namespaces_in_use()
        command.signal_group(signal.SIGKILL)

    eventually(lambda: not live_processes_with(mark), timeout=20)
    assert networks.isdisjoint(namespaces_in_use())
    stores = [os.path.dirname(host["out"]) for host in project.record()["hosts"]]
    assert subprocess.run(["grep", "-rq", "s3cr3t-value", *stores]).returncode == 1
    project("collect")
    assert project.collected("node2", "rank1.log").strip() == "up"
    assert project.record()["result"]["valid"] is False
    project("clean")
    assert not any(map(os.path.exists, stores))


def test_the_job_ends_even_if_the_keeper_is_killed_too(project):
    mark = marked(project)
    with project.spawn("run", "--emulate", 2, "--", "sh", "-c", "touch up$RANK; exec sleep 600") as command:
        eventually(lambda: len(list(project.folder.glob("up?"))) == 2)
        commands = {pid: Path(f"/proc/{pid}/cmdline").read_text() for pid in live_processes_with(mark)}
        (keeper,) = (pid for pid, words in commands.items() if "emulation.keeper" in words)
        os.kill(keeper, signal.SIGKILL)
        command.signal_group(signal.SIGKILL)
    eventually(lambda: not live_processes_with(mark), timeout=20)


def test_a_killed_sweep_resumes_without_counting_a_failure(project):
    project.write("steps.py", STEPS)
    words = ("sweep", "--emulate", 2, "--name", "s", "--arg", "x=1", "--warmup", 1, "--separate-groups")
    words += ("--retries", 0, "--", "python", "steps.py")
    with project.spawn(*words) as command:
        records = lambda: project.folder.glob("runs/s/*/run.json")  # noqa: E731
        eventually(lambda: any('"ranks"' in file.read_text() for file in records()), interval=0.02)
        command.signal_group(signal.SIGKILL)
    (row,) = project(*words[:1], "--json", *words[1:]).json["rows"]
    assert (row["valid"], row["tries"]) == (True, 1)


def test_gpus_are_dealt_out_and_nccl_sees_separate_hosts(project):
    give_gpus(project, {}, {}, {}, {}, {})
    project.write("look.py", LOOK)
    project.env |= {
        "NCCL_HOSTID": "all-alike",
        "GLOO_SOCKET_IFNAME": "ib0",
        "CUDA_VISIBLE_DEVICES": "1,2,3,4",
    }
    result = project("run", "--emulate", 2, "--json", "--", "python", "look.py").json
    envs = [read(project, f"seen{rank}.json")["env"] for rank in range(4)]

    assert [env["CUDA_VISIBLE_DEVICES"] for env in envs] == ["1,2", "1,2", "3,4", "3,4"]
    assert [env["NCCL_HOSTID"] for env in envs] == ["node1", "node1", "node2", "node2"]
    assert (envs[0]["NCCL_NET"], envs[0]["GLOO_SOCKET_IFNAME"]) == ("Socket", "eth0")
    assert envs[0].keys().isdisjoint(["NCCL_P2P_DISABLE", "NCCL_SHM_DISABLE"])
    assert result["gpus_used"] == 4 and "GPUs" not in result["ranks_share"]

    project("run", "--emulate", 2, "--gpus", "0,4", "--", "python", "look.py")
    assert [[gpu["index"] for gpu in host["gpus"]] for host in project.record()["hosts"]] == [[0], [4]]

    project.write("bpfkit.yml", "gpus: {node1: [3, 4]}\n")
    project("run", "--emulate", 2, "--", "python", "look.py")
    assert [[gpu["index"] for gpu in host["gpus"]] for host in project.record()["hosts"]] == [[3, 4], [1, 2]]


def test_a_shared_gpu_counts_once_and_is_told_of_everywhere(project):
    give_gpus(project, {})
    project.write("steps.py", STEPS)
    flags = ("--name", "s", "--arg", "x=1,2", "--warmup", 1, "--separate-groups")
    printed = project("sweep", "--emulate", 2, *flags, "--", "python", "steps.py").stdout
    folder = project.folder / "runs/s"
    record = json.loads(min(folder.glob("*/run.json")).read_text())

    assert record["result"]["gpus_used"] == 1
    assert record["result"]["energy_j"] in [host["energy_j"] for host in record["hosts"]]
    for row in csv.DictReader((folder / "results.csv").open()):
        assert row["emulated"].lower() == "true" and "GPUs" in row["ranks_share"]
    assert "emulated on one machine" in " ".join(printed.split())
    report = bpfkit.load(folder)
    assert "2 ranks shared" in report.methods and "1 GPU" in report.methods
    figures = [figure for _, _, figure in figures_of(report._study)]
    assert figures
    for figure in figures:
        assert "emulated" in figure.get_supxlabel() and "GPUs" in figure.get_supxlabel()

    resumed = project("sweep", "--emulate", 3, *flags, "--", "python", "steps.py", check=False)
    assert resumed.returncode == 2 and "hosts have changed" in resumed.stderr
    give_gpus(project, {}, {})
    resumed = project("sweep", "--emulate", 2, *flags, "--", "python", "steps.py", check=False)
    assert resumed.returncode == 2 and "GPUs with 1 other" in resumed.stderr


def test_somebody_elses_process_on_a_gpu_is_seen(project):
    give_gpus(project, {}, {"pids": [os.getpid()]})
    refused = project("run", "--emulate", 2, "--", "true", check=False)
    assert refused.returncode and "node2: GPU 1 is in use" in refused.stderr


def test_the_users_tasks_run_on_the_emulated_hosts(project):
    project.write("bpfkit.yml", "before: before.yml\n")
    project.write("before.yml", f"- ansible.builtin.shell: touch {project.folder}/on-$(hostname)\n")
    project.env["LC_ALL"] = "C.UTF-8"
    project("run", "--emulate", 2, "--", "true")
    assert sorted(file.name for file in project.folder.glob("on-*")) == ["on-node1", "on-node2"]


@pytest.mark.parametrize("program", ["pasta", "slirp4netns"])
def test_the_route_out_reaches_a_server_on_this_machine(here, tmp_path, program):
    if not shutil.which(program) or not os.access("/dev/net/tun", os.W_OK):
        pytest.skip(f"needs {program} and /dev/net/tun")
    other = "slirp4netns" if program == "pasta" else "pasta"
    here.write(f"bin/{other}", "#!/bin/sh\nexit 1\n").chmod(0o755)
    here.env["PATH"] = f"{tmp_path}/bin:{os.environ['PATH']}"
    mark = marked(here)

    class Hello(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nhello from outside")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hello) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        fetch = (
            "import http.client as h;"
            f"c = h.HTTPConnection('{route_out.GATEWAY}', {server.server_port}, timeout=20);"
            "c.request('GET', '/'); print(c.getresponse().read())"
        )
        done = here("run", "--emulate", 2, "--bandwidth", "10mbit", "--", "python", "-c", fetch)
        server.shutdown()

    assert "no route out" not in done.stderr
    assert "hello from outside" in here.collected("node2", "rank1.log")
    assert not live_processes_with(mark)


def test_a_job_without_a_route_out_is_told_so(here, tmp_path):
    for program in ("pasta", "slirp4netns"):
        here.write(f"bin/{program}", "#!/bin/sh\nexit 1\n").chmod(0o755)
    here.env["PATH"] = f"{tmp_path}/bin:{os.environ['PATH']}"
    assert "have no route out" in here("run", "--emulate", 2, "--", "true").stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("--emulate", "0"), "--emulate: must be at least 1"),
        (("--emulate", "1000"), "--emulate: must be at most"),
        (("--emulate", "two"), "--emulate: expected a whole number"),
        (("--emulate", "2", "-H", "node1"), "leave -H out"),
        (("--emulate", "2", "--sbatch", "-N 1"), "not with --sbatch"),
        (("--emulate", "2", "--bandwidth", "node3=1"), "'node3' is not one of the hosts"),
        (("--emulate", "2", "--runtime", "docker"), "docker would start the job outside"),
        (("--emulate", "2", "--gpu-clock", "900"), "cannot set the GPU clock"),
        (("--emulate", "2", "--bandwidth", "1", "--limiter", "mlnx"), "cannot set the bandwidth with mlnx"),
        (("--emulate", "2", "-e", "NCCL_HOSTID=x"), "its own NCCL_HOSTID"),
        (("--emulate", "2", "--connection", "srun"), "leave --connection out"),
        (("--emulate", "1", "--bandwidth", "1"), "two hosts"),
    ],
)
def test_what_cannot_work_is_refused(here, words, cause):
    refused = here.in_process("run", *words, "--", "true")
    assert refused.returncode == 2 and cause in refused.stderr
    assert not (here.folder / "runs").exists()


@pytest.mark.parametrize(
    ("limit", "kind"), [("max_user_namespaces", "user"), ("max_net_namespaces", "network")]
)
def test_doctor_and_run_name_the_setting_that_forbids_it(tmp_path, limit, kind):
    """A user namespace has limits of its own, so the machine's stay as they are."""

    def forbidden(*words):
        script = f'echo 0 >/proc/sys/user/{limit}; exec "$@"'
        command = ["unshare", "-Ur", "sh", "-ec", script, "sh", sys.executable, "-m", "bpfkit", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)

    cause = f"{kind} namespaces are turned off here (user.{limit} is 0)"
    findings = json.loads(forbidden("doctor", "--json").stdout)["findings"]
    assert [cause in one["found"] for one in findings if one["check"] == "emulate"] == [True]
    refused = forbidden("run", "--emulate", "2", "--", "true")
    assert refused.returncode == 2 and cause in refused.stderr


def test_doctor_proves_emulated_hosts(project):
    found = project("doctor", "--emulate", 2, "--collective", "--gpus", "none", "--json").json
    assert found["ok"]
    assert [one["status"] for one in found["findings"] if one["check"] == "collective"] == ["ok", "ok"]


def test_python_programs_can_emulate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("BPFKIT_INVENTORY", raising=False)
    monkeypatch.setattr("warnings.warn", lambda text: None)
    run = bpfkit.run(["true"], emulate=len(os.sched_getaffinity(0)) + 1)
    assert run.valid and run.result["ranks_share"] == ["cores"]
