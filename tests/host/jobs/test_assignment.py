import random

import pytest
from bpfkit.host.base import BadInput

from bpfkit.common import record
from bpfkit.host.jobs import assignment, containers, measurements
from bpfkit.host.jobs.spec import job_of


def peer(number, **fields):
    return {
        "name": f"gpu{number}",
        "hostname": f"machine{number}.lab",
        "interface": None,
        "login_address": f"198.18.0.{number}",
        "addresses": {"docker0": ["172.17.0.1"], f"ens{number}": [f"198.18.0.{number}"]},
        "routes": [["172.17.0.0/16", "docker0", 0], ["198.18.0.0/24", f"ens{number}", 0]],
        "nproc": 1,
        "gpus": [],
        "limits": [],
        "free_ports": [1, 2, 3],
        "mpi_key": None,
        "loopback": "lo",
        **fields,
    }


def job(**fields):
    return job_of({"host": {"name": "gpu1"}, "job": fields})


@pytest.mark.parametrize("seed", range(20))
def test_all_hosts_come_to_one_plan_with_every_rank_once(seed):
    chance = random.Random(seed)
    peers = [
        peer(
            number, nproc=chance.randint(1, 8), free_ports=[p for p in range(1, 40) if chance.random() < 0.95]
        )
        for number in range(1, chance.randint(3, 9))
    ]
    plans = [assignment.launch_document(job(), peers, found["name"]) for found in peers]

    assert [document.pop("host_index") for document in plans] == list(range(len(peers)))
    assert all(document == plans[0] for document in plans)
    assert [rank for host in plans[0]["hosts"] for rank in host["ranks"]] == list(
        range(sum(p["nproc"] for p in peers))
    )
    assert [host["interface"] for host in plans[0]["hosts"]] == [f"ens{n + 1}" for n in range(len(peers))]
    ports = {plans[0]["port"], *plans[0]["spare_ports"]}
    assert len(ports) == 3
    assert all(ports <= set(found["free_ports"]) for found in peers)


def test_a_host_that_lost_its_gpus_does_not_join_on_the_cpu():
    with pytest.raises(BadInput, match="gpu2 found none"):
        assignment.roster([peer(1, gpus=[{"index": 0}]), peer(2, found_no_gpu=True)])


def test_variables_values_stay_off_dockers_command_line():
    options, hidden = containers.env_options({"GOOGLE_API_KEY": "s", "LDAP_PASSWORD": "s", "PATH": "/bin"})
    assert (options, len(hidden)) == (["--env=GOOGLE_API_KEY", "--env=LDAP_PASSWORD", "--env=PATH=/bin"], 2)


def test_a_port_that_is_taken_is_bad_input():
    with pytest.raises(BadInput, match="port 9 is in use on gpu1"):
        assignment.ports(job(port=9), [peer(1)])


def test_the_job_wins_over_the_host_and_the_host_over_the_default():
    host = {"name": "a", "image": "hosts", "nproc": 2, "env": {"A": 1, "B": 1}, "mounts": ["/a:/m:ro", "/k"]}
    merged = job_of(
        {"host": host, "job": {"image": None, "nproc": 4, "env": {"B": "2"}, "mounts": ["/b:/m"]}}
    )
    assert (merged["image"], merged["nproc"], merged["env"]) == ("hosts", 4, {"A": "1", "B": "2"})
    assert [(mount["source"], mount["target"]) for mount in merged["mounts"]] == [("/b", "/m"), ("/k", "/k")]
    assert job()["image"].startswith("pytorch/pytorch:")


def test_only_plain_processes_get_the_hosts_gpu_numbers_in_cuda():
    assert (
        assignment.environment(job(runtime="process"), [peer(1)], [2, 3], [])["CUDA_VISIBLE_DEVICES"] == "2,3"
    )
    in_container = assignment.environment(job(), [peer(1)], [2, 3], [])
    assert (in_container["NVIDIA_VISIBLE_DEVICES"], "CUDA_VISIBLE_DEVICES" in in_container) == ("2,3", False)


def test_a_hosts_own_name_no_longer_maps_to_loopback():
    peers = [peer(1), peer(2)]
    text = assignment.hosts_file(
        "127.0.0.1 localhost\n127.0.1.1 machine1.lab machine1 # own\n", assignment.roster(peers), peers
    )
    assert text.splitlines() == [
        "198.18.0.1 gpu1 machine1.lab machine1",
        "198.18.0.2 gpu2 machine2.lab machine2",
        "127.0.0.1 localhost",
    ]


def test_the_median_leaves_out_warm_up_and_the_profiled_window():
    steps = [
        ("warmup", 900),
        ("profiled", 500),
        ("profiled", 400),
        ("measured", 12),
        ("measured", 10),
        ("measured", 11),
    ]
    summary = measurements.summarise_steps([{"phase": phase, "ms": ms, "samples": 4} for phase, ms in steps])
    assert (summary["steps"], summary["measured_steps"], summary["step_ms"]) == (6, 3, 11)


def test_the_first_failure_is_found_on_a_common_clock():
    hosts = [{"name": "ahead", "clock_offset_s": 60}, {"name": "right", "clock_offset_s": 0}]
    states = {"ahead": {"failure": {"time": 159}}, "right": {"failure": {"time": 100}}}
    assert record.first_failure(hosts, states)["host"] == "ahead"


def test_secrets_are_left_out_and_settings_are_not():
    secret = {
        "HF_TOKEN": "a",
        "WANDB_API_KEY": "b",
        "DB_PASSWORD": "c",
        "INDEX": "https://me:d@localhost/simple",
    }
    plain = {"TOKENIZERS_PARALLELISM": "false", "MAX_TOKENS": "512", "NCCL_DEBUG": "INFO"}
    command = ["train", "--hub-token", "e", "--api_key=f", "--max-tokens", "9", "--tokenizer", "gpt2"]
    cleaned = record.without_secrets({"env": secret | plain, "command": command})
    assert cleaned["env"] == dict.fromkeys(secret, "<hidden>") | plain
    assert cleaned["command"] == [*command[:2], "<hidden>", "--api_key=<hidden>", *command[4:]]
    line = "export WANDB_API_KEY='a b'; train logger.api_key=c --token d --max_token_len 512"
    assert record.without_secrets(line) == (
        "export WANDB_API_KEY=<hidden>; train logger.api_key=<hidden> --token <hidden> --max_token_len 512"
    )
