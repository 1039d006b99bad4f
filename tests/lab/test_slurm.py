"""A Slurm lab, as a user with Podman and Apptainer finds it."""

import json

import pytest

from tests.harness import eventually
from tests.harness.hosts import Hosts
from tests.harness.slurm import Login

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def cluster(make_lab):
    runtimes = {"docker": False, "podman": True, "apptainer": True}
    lab = make_lab(slurm=True, user="researcher", sudo="free", gpus=2, management_bps=10**9, **runtimes)
    yield lab
    lab.down()


@pytest.fixture
def login(cluster, request):
    session = Login(cluster, request.node.originalname)
    yield session
    session.run("scancel --me")
    eventually(lambda: not session.run("squeue --noheader").stdout)


def test_the_login_host_has_bpfkit_and_the_others_compute(login):
    assert login.run("bpfkit --version").stdout.startswith("bpfkit")
    nodes = login.run("sinfo --noheader --Node --partition batch --format '%N %c %m %G'").stdout
    assert nodes.splitlines() == ["node2 8 4000 gpu:2", "node3 8 4000 gpu:2"]
    said = login.run("salloc --nodes 2 --gres gpu:2 srun sh -c 'echo $(hostname) $CUDA_VISIBLE_DEVICES'")
    assert sorted(said.stdout.splitlines()) == ["node2 0,1", "node3 0,1"]


def test_a_task_shares_the_home_alone_and_root_stays_out(login):
    login.run("touch /tmp/mine /var/tmp/mine; srun touch made")
    assert (login.folder / "made").exists()
    assert login.run("srun find /tmp /var/tmp -maxdepth 1 -name mine").stdout == ""
    assert "Permission denied" in login.run("srun sudo ls ~", check=False).stderr


def test_a_detached_process_dies_with_its_step(cluster, login):
    def sleepers():
        return Hosts(cluster).processes("^sleep.98765", "node2")

    login.write("step", "setsid --fork sleep 98765 >&- 2>&-; until [ -e end ]; do sleep 0.1; done")
    job = login.run("sbatch --parsable --nodelist node2 --wrap 'srun sh step; sleep 600'").stdout.strip()
    eventually(sleepers)
    login.run("touch end")
    eventually(lambda: not sleepers())
    assert login.run(f"squeue --noheader --jobs {job} --format %T").stdout == "RUNNING\n"


def test_compute_hosts_refuse_the_login_hosts_ssh_even_with_the_key(cluster, login, ssh):
    login.write("key", cluster.key.read_text()).chmod(0o600)
    connect = "ssh -i key -o BatchMode=yes -o StrictHostKeyChecking=no"
    assert login.run(f"{connect} node1 hostname").stdout == "node1\n"
    for name in ["node2", cluster.host("node3").address]:
        assert "Permission denied" in login.run(f"{connect} {name} true", check=False).stderr
    assert ssh(cluster.ssh_config, "node2", "hostname").stdout == "node2\n"


def test_an_urgent_job_sends_another_back_to_the_queue(login):
    starts = login.folder / "starts"
    login.run("sbatch --nodes 2 --exclusive --wrap 'echo ${SLURM_RESTART_COUNT:-0} >>starts; sleep 600'")
    eventually(starts.exists)
    login.run("srun --partition urgent true")
    eventually(lambda: starts.read_text() == "0\n1\n")


@pytest.mark.parametrize(
    "enter",
    [
        "apptainer exec /opt/lab/bpfkit-lab.sif",
        "apptainer exec docker-archive:/opt/lab/bpfkit-lab.tar",
        'podman run --rm --network host --ipc host --init -v "$PWD:/out" -w /out bpfkit-lab',
    ],
)
def test_a_users_container_in_a_step_has_this_python(login, enter):
    script = "import json, os, yaml; json.dump(os.listdir('/sys/class/net'), open('nics', 'w'))"
    login.run(f'rm -f nics; srun {enter} python -c "{script}"')
    assert sorted(json.loads((login.folder / "nics").read_text())) == ["eth0", "lo", "mgmt0"]
    assert login.run("stat --format %U nics").stdout == "researcher\n"
