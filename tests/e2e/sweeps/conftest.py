import csv
import json

import pytest

from tests.harness.workspace import Workspace

# Steps of --ms. Two hosts swap --kb in each. While the file $HOLD exists, it waits before its last step.
JOB = """
    import argparse, os, socket, sys, time
    import bpfkit

    parser = argparse.ArgumentParser()
    parser.add_argument("--ms", type=float, default=2)
    parser.add_argument("--kb", type=int, default=64)
    options, rest = parser.parse_known_args()
    print("got", rest, os.environ.get("NCCL_IB_DISABLE"), flush=True)
    if os.environ.get("MODE") == "crash":
        sys.exit("it broke")

    link, address = None, (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    if os.environ["WORLD_SIZE"] != os.environ["LOCAL_WORLD_SIZE"] and os.environ["LOCAL_RANK"] == "0":
        if os.environ["RANK"] == "0":
            link = socket.create_server(address).accept()[0]
        while link is None:
            try:
                link = socket.create_connection(address)
            except OSError:
                time.sleep(0.05)
    for step in bpfkit.steps(range(8), samples=4):
        time.sleep(options.ms / 1000)
        if link:
            link.sendall(bytes(options.kb << 10))
            link.recv(options.kb << 10, socket.MSG_WAITALL)
        while step == 7 and (os.environ.get("MODE") == "hang" or os.path.exists(os.environ.get("HOLD", ""))):
            open(os.environ["BPFKIT_OUT"] + "/held", "w").close()
            time.sleep(0.05)
"""


class Sweeps(Workspace):
    """A folder with job.py in it. Its sweeps are named `s`."""

    def __init__(self, folder, lab=None):
        super().__init__(folder, lab)
        self.write("job.py", JOB)
        self.path = folder / "runs/s"

    def words(self, *flags):
        return ("sweep", "--name=s", "--warmup=1", *flags, "--", "python", "job.py")

    def sweep(self, *flags, **options):
        return self(*self.words(*flags), **options)

    def rows(self, name="results.csv"):
        with (self.path / name).open(newline="") as file:
            return list(csv.DictReader(file))

    def attempts(self):
        file = self.path / "sweep.json"
        return json.loads(file.read_text())["attempts"] if file.exists() else []

    def log(self, row, host="node1"):
        return (self.path / row["run"] / "hosts" / host / "rank0.log").read_text()

    def assert_hosts_are_clean(self):
        for host in self.lab.hosts:
            left = self.lab.run(host.name, "tc qdisc show dev eth0; ls /var/tmp/bpfkit-0/runs").stdout
            assert "noqueue" in left and left.count("qdisc") == 1
            assert not any(attempt["run"] in left for attempt in self.attempts())


@pytest.fixture
def here(tmp_path):
    return Sweeps(tmp_path)


@pytest.fixture
def in_docker(tmp_path, lab):
    return Sweeps(tmp_path, lab)


@pytest.fixture(scope="module")
def plain_lab(make_lab, pytestconfig):
    lab = make_lab(docker=False, bin=str(pytestconfig.rootpath / "tests/standins"))
    yield lab
    lab.down()


@pytest.fixture
def on_hosts(tmp_path, plain_lab):
    return Sweeps(tmp_path, plain_lab)
