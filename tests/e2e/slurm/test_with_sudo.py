"""Conditions under Slurm. However the allocation ends, the hosts are left as they were found."""

import pytest
import yaml

from tests.harness import eventually

pytestmark = pytest.mark.full

COMPUTE = ("node2", "node3")
TASKS = """
    - ansible.builtin.copy: {content: sent, dest: /tmp/sent, mode: "644"}
    - {ansible.builtin.command: cp /tmp/sent /tmp/by-root, become: true}
"""


def assert_left_as_found(owner, network):
    eventually(lambda: not owner.leftovers())
    assert owner.hosts.network_state() == network
    assert [owner.hosts.ledger(name) for name in COMPUTE] == [[], []]


def test_a_limit_holds_and_the_users_tasks_reach_the_hosts(owner):
    network = owner.hosts.network_state()
    owner.write("bpfkit.yml", "before: before.yml")
    owner.write("before.yml", TASKS)
    result = owner.json("salloc --nodes 2 bpfkit run --json --bandwidth 20mbit --steps 12 -- python train.py")
    assert result["reasons"] == []
    assert result["mean_step_ms"] > 1000 * 32 * 500 * 500 / (20 * 10**6)
    assert [owner.lab.run(name, "stat -c %U /tmp/by-root").stdout for name in COMPUTE] == ["root\n"] * 2
    assert_left_as_found(owner, network)


def test_a_cancelled_batch_job_leaves_nothing_and_says_so_in_its_record(owner):
    network = owner.hosts.network_state()
    submit = "bpfkit run --json --sbatch '--nodes 2' --bandwidth 200mbit --latency 2ms -- python train.py"
    job = owner.json(submit)["slurm_job"]
    owner.wait_until_it_trains()
    assert owner.hosts.network_state() != network
    owner.run(f"scancel {job}")
    assert_left_as_found(owner, network)
    result = owner.records()[0]["result"]  # no command has run since the cancel
    assert (result["state"], result["valid"]) == ("cancelled", False)
    assert result["reasons"][0] == f"Slurm job {job} was cancelled" and result["steps"] > 5


def test_a_container_and_its_limit_outlive_the_controller_but_not_a_killed_allocation(owner):
    network = owner.hosts.network_state()
    job, inside = owner.allocate()
    variables = yaml.safe_load(owner.lab.inventory.read_text())["all"]["vars"]
    mounts = " ".join(f"--mount {mount}" for mount in variables["bpfkit_mounts"])
    run = f"bpfkit run --runtime docker --image bpfkit-lab {mounts} --bandwidth 200mbit -- python train.py"
    controller = owner.run(f"{inside} {run} >/dev/null 2>&1 & echo $!").stdout
    owner.wait_until_it_trains()
    owner.run(f"kill -KILL {controller}")
    step = owner.json("bpfkit status --json")["hosts"][0]["step"]
    eventually(lambda: owner.json("bpfkit status --json")["hosts"][0]["step"] > step + 40)
    owner.run(f"scancel --signal KILL {job}")
    assert_left_as_found(owner, network)
    assert [host["reason"] for host in owner.json("bpfkit status --json")["hosts"]] == ["cancelled"] * 2
    assert owner.records()[0]["result"]["state"] == "cancelled"


def test_a_limit_that_was_set_by_hand_ends_with_the_allocation(owner):
    network = owner.hosts.network_state()
    job, inside = owner.allocate()
    owner.run(f"{inside} bpfkit tc add 100mbit")
    assert "100 Mbit/s" in owner.run(f"{inside} bpfkit tc info").stdout
    owner.run(f"scancel {job}")
    assert_left_as_found(owner, network)


def test_a_limit_that_would_slow_another_job_is_refused(owner):
    other, _ = owner.allocate("--nodelist node3")
    refused = owner.run("salloc --nodes 2 bpfkit run --bandwidth 1 -- true", check=False)
    assert f"job {other} of researcher" in refused.stderr and "--exclusive" in refused.stderr
    assert owner.records() == []


def test_a_batch_job_outlasts_a_cut_between_its_own_hosts(owner):
    network = owner.hosts.network_state()
    events = "--event '0.5s cut node3 for 15s' --event '0.5s bandwidth 200mbit for 1s'"
    owner.json(
        f"bpfkit run --json --sbatch '--nodes 2' --shared-cores {events} --steps 60 -- python train.py"
    )
    eventually(lambda: not owner.run("squeue --noheader").stdout, 180)
    result = owner.records()[0]["result"]
    assert result["reasons"] == []
    assert next(event["stall_s"] for event in result["events"] if event["name"] == "cut") > 14
    assert_left_as_found(owner, network)


def test_a_launcher_in_a_container_reaches_roots_changer(owner):
    variables = yaml.safe_load(owner.lab.inventory.read_text())["all"]["vars"]
    mounts = " ".join(f"--mount {mount}" for mount in variables["bpfkit_mounts"])
    run = f"bpfkit run --json --shared-cores --runtime docker --image bpfkit-lab {mounts} --steps 30"
    result = owner.json(f"salloc --nodes 2 {run} --event 'step 5 bandwidth 200mbit' -- python train.py")
    assert result["reasons"] == []
    assert 0 < result["events"][0]["measured"] < 220 * 10**6
