"""Ranks started by hand, a background job, and BytePS's roles."""

import json

import pexpect
import pytest

from tests.harness import TIMEOUT_S, bpfkit

# The first rank adds up what the others send to the rendezvous address.
MEET = """
    import os, socket, time, bpfkit

    rank, place = int(os.environ["RANK"]), (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    if rank == 0:
        print("heard", socket.create_server(place).accept()[0].recv(99).decode())
    while rank:
        try:
            greeting = f"{rank} on {socket.gethostname()}: {os.environ['ODD']}"
            socket.create_connection(place).sendall(greeting.encode())
            break
        except ConnectionRefusedError:
            time.sleep(0.1)
    for _ in bpfkit.steps(range(7)):
        pass
"""


@pytest.mark.parametrize("runtime", ["docker", "process"])
def test_the_commands_that_manual_prints_run_the_job(job, tmp_path, runtime):
    odd = 'it\'s "$HOME"'
    flags = ["--manual", "--runtime", runtime, "-e", f"ODD={odd}"]
    started = job("start", *flags, "--", "python3", "train.py", script=MEET)
    try:
        terminals = [
            pexpect.spawn("sh", ["-c", rank["command"]], timeout=TIMEOUT_S) for rank in started["ranks"]
        ]
        said = [terminal.read().decode() for terminal in terminals]
        assert [terminal.wait() for terminal in terminals] == [0, 0], said
    finally:
        job("stop", "--now")
    assert f"heard 1 on node2: {odd}" in said[0]
    record = json.loads((tmp_path / "runs" / started["run"] / "run.json").read_text())
    assert [rank["steps"] for rank in record["result"]["ranks"]] == [7, 7]


def test_a_background_job_runs_at_low_priority_and_its_samples_are_in_the_summary(job, collected, tmp_path):
    # In lockstep, so that the figure holds under any load: three background steps to one of the job's.
    (tmp_path / "train.py").write_text("""if True:
        import itertools, os, sys, time, bpfkit

        def wait_for(name):
            while not os.path.exists(name):
                time.sleep(0.005)

        if sys.argv[1] == "back":
            print("nice", os.nice(0))
            for step in bpfkit.steps(itertools.count(), samples=5):
                if step % 3 == 0:
                    open(f"done{step // 3 - 1}", "w").close()
                    wait_for(f"go{step // 3}")
        else:
            for step in bpfkit.steps(range(12), samples=8):
                open(f"go{step}", "w").close()
                wait_for(f"done{step}")
    """)
    done = bpfkit(
        "run", "--background", "python train.py back", "--", "python", "train.py", "fore", cwd=tmp_path
    )
    assert "background  30 samples per step" in done.stdout and "global batch of 16" in done.stdout
    assert collected("background?.log") == {
        "node1/background0.log": "nice 19\n",
        "node2/background1.log": "nice 19\n",
    }


def test_byteps_roles_get_their_variables_across_hosts(job, collected, cluster, tmp_path):
    """BytePS itself is absent. Its server module here records what it was given, as the workers do."""
    record = """if True:
        import glob, json, os, time

        out, role = os.environ["BPFKIT_OUT"], os.environ["DMLC_ROLE"]
        with open(f"{out}/{role}{os.environ.get('BYTEPS_LOCAL_RANK', '')}.env", "w") as file:
            json.dump({k: v for k, v in os.environ.items() if k.startswith(("DMLC", "BYTEPS"))}, file)
        awaited = 4 if os.environ["DMLC_WORKER_ID"] == "0" else 3
        while len([file for file in glob.glob(f"{out}/*.env") if os.path.getsize(file)]) < awaited:
            time.sleep(0.05)
    """
    (tmp_path / "byteps").mkdir()
    (tmp_path / "byteps/server.py").write_text(record)
    with (tmp_path / "bpfkit.yml").open("a") as file:
        file.write("launch: byteps\nservers: 2\nnproc: 2\nport: 29517\n")
    job("run", "--", "python", "train.py", script=record)

    expected = {}
    for number, host in enumerate(cluster.hosts):
        common = {
            "DMLC_PS_ROOT_URI": cluster.hosts[0].address,
            "DMLC_PS_ROOT_PORT": "29517",
            "DMLC_NUM_WORKER": "2",
            "DMLC_NUM_SERVER": "2",
            "DMLC_WORKER_ID": str(number),
            "DMLC_INTERFACE": host.interface,
        }
        for role in ["server", "scheduler"] if number == 0 else ["server"]:
            expected[f"{host.name}/{role}.env"] = {**common, "DMLC_ROLE": role}
        for local in "01":
            own = {"DMLC_ROLE": "worker", "BYTEPS_LOCAL_RANK": local, "BYTEPS_LOCAL_SIZE": "2"}
            expected[f"{host.name}/worker{local}.env"] = {**common, **own}
    assert {name: json.loads(text) for name, text in collected("*.env").items()} == expected
