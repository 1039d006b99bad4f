import pytest

from tests.harness import STANDINS, Workspace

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


@pytest.fixture(autouse=True)
def _job(here):
    here.write("job.py", JOB)


@pytest.fixture(scope="module")
def plain_lab(make_lab):
    lab = make_lab(docker=False, bin=STANDINS)
    yield lab
    lab.down()


@pytest.fixture
def on_plain_lab(tmp_path, plain_lab):
    """A project on two hosts that have the stand-ins and no Docker."""
    return Workspace(tmp_path, plain_lab)
