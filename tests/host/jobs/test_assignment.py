import random

import pytest

from bpfkit.errors import BadInput
from bpfkit.host.jobs import assignment
from bpfkit.host.jobs.spec import HostJob
from tests.harness.shapes import gpu_identity
from tests.harness.shapes import host_check as peer


@pytest.mark.parametrize("seed", range(20))
def test_the_plan_has_every_rank_once_and_ports_that_are_free_everywhere(seed):
    chance = random.Random(seed)
    peers = [
        peer(
            number, nproc=chance.randint(1, 8), free_ports=[p for p in range(1, 40) if chance.random() < 0.95]
        )
        for number in range(1, chance.randint(3, 9))
    ]
    shares = assignment.roster(peers)
    port, spare_ports = assignment.ports(None, peers)

    assert [share["name"] for share in shares] == [found["name"] for found in peers]
    assert [rank for share in shares for rank in share["ranks"]] == list(
        range(sum(p["nproc"] for p in peers))
    )
    assert [share["interface"] for share in shares] == [f"ens{n + 1}" for n in range(len(peers))]
    ports = {port, *spare_ports}
    assert len(ports) == 4
    assert all(ports <= set(found["free_ports"]) for found in peers)


def test_only_plain_processes_get_the_hosts_gpu_numbers_in_cuda():
    plain = assignment.environment(HostJob(), [peer(1)], [2, 3], [], in_container=False)
    assert plain["CUDA_VISIBLE_DEVICES"] == "2,3"
    in_container = assignment.environment(HostJob(), [peer(1)], [2, 3], [], in_container=True)
    assert (in_container["NVIDIA_VISIBLE_DEVICES"], "CUDA_VISIBLE_DEVICES" in in_container) == ("2,3", False)


@pytest.mark.parametrize(
    ("kinds", "given", "threads"),
    [(["tc"], {}, "4"), ([], {}, None), (["tc"], {"NCCL_NSOCKS_PERTHREAD": "32"}, None)],
)
def test_forced_sockets_get_threads_unless_the_user_has_tuned_them(kinds, given, threads):
    peers = [peer(1), peer(2, kinds_asked=kinds, job={"gpus": [], "nccl_variables": given})]
    env = assignment.environment(HostJob(), peers, [], [], in_container=True)
    assert env.get("NCCL_SOCKET_NTHREADS") == threads


@pytest.mark.parametrize(
    ("kinds", "allowed"), [(["tc"], "0"), (["latency"], "0"), (["mlnx"], "0"), ([], None)]
)
def test_a_network_condition_keeps_the_job_off_nvlink_between_hosts(kinds, allowed):
    env = assignment.environment(HostJob(), [peer(1), peer(2, kinds_asked=kinds)], [], [], in_container=True)
    assert env.get("NCCL_MNNVL_ENABLE") == allowed


def test_a_host_that_lost_its_gpus_does_not_join_on_the_cpu():
    with pytest.raises(BadInput, match="gpu2 found none"):
        assignment.roster([peer(1, gpus=[gpu_identity()]), peer(2, found_no_gpu=True)])


def test_a_port_that_is_taken_is_bad_input():
    with pytest.raises(BadInput, match="port 9 is in use on gpu1"):
        assignment.ports(9, [peer(1)])


def test_a_hosts_own_name_no_longer_maps_to_loopback():
    peers = [peer(1), peer(2)]
    text = assignment.hosts_file("127.0.0.1 localhost\n127.0.1.1 machine1.lab machine1 # own\n", peers)
    assert text.splitlines() == [
        "198.18.0.1 gpu1 machine1.lab machine1",
        "198.18.0.2 gpu2 machine2.lab machine2",
        "127.0.0.1 localhost",
    ]
