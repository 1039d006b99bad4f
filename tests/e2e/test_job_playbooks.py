"""The playbooks under plain ansible-playbook, taking turns with the command line on the same run."""

import json

import pytest

from tests.harness import SLEEP

VARYING = {"created", "connection", "clock_offset_s", "clock_error_s", "measured", "bytes"}


def test_start_status_collect_and_stop(on_lab):
    assert "docker run" in on_lab.playbook("start", "--check", "-v", job_command=SLEEP[1:]).stdout
    assert on_lab.hosts.containers("node1") == []

    on_lab.playbook("start", job_command=SLEEP[1:], job_nproc=2)
    assert [host["state"] for host in on_lab("status", "--json").json["hosts"]] == ["running", "running"]
    assert on_lab.playbook("status").stdout.count('"state": "running"') == 2
    on_lab.await_logs("up", 4)

    on_lab.playbook("stop")
    assert on_lab.hosts.containers("node1") == on_lab.hosts.containers("node2") == []
    on_lab.playbook("collect")
    assert on_lab.collected("node2", "rank3.log").startswith("up\n")
    assert on_lab.record()["result"]["state"] == "stopped"
    assert [host["files"] for host in on_lab("collect", "--json").json["hosts"]] == [0, 0]


def comparable(record):
    """A record without what differs between any two runs, and without the way to its hosts."""
    text = json.dumps(record).replace(record["run"], "RUN")
    return json.loads(text, object_hook=lambda part: {k: k in VARYING or v for k, v in part.items()})


@pytest.mark.parametrize("slow_rate", ["200mbit", "unlimited"])
def test_a_playbook_and_the_command_line_give_the_same_record_and_variables(on_lab, slow_rate):
    command = ["python", "-c", "import json, os; print(json.dumps(dict(os.environ)))"]
    on_lab.write("host_vars/node1.yml", "job_bandwidth: 0.5")
    on_lab.write("host_vars/node2.yml", f"job_bandwidth: {slow_rate}")
    on_lab.inventory = on_lab.write("hosts.yml", on_lab.lab.inventory.read_text())

    def what_it_left():
        record = on_lab.record()
        logs = (on_lab.collected(f"node{rank + 1}", f"rank{rank}.log") for rank in (0, 1))
        return comparable(record), [json.loads(log.replace(record["run"], "RUN")) for log in logs]

    job = {
        "job_command": command,
        "job_env": {"N": 1},
        "job_mounts": ["/etc:/mnt:ro"],
        "job_profile": "torch",
    }
    on_lab.playbook("run", job_port=29517, **job)
    playbook_record, playbook_variables = what_it_left()
    flags = ["--bandwidth", f"node1=0.5,node2={slow_rate}", "-e", "N=1", "-v", "/etc:/mnt:ro"]
    on_lab("run", "-i", "hosts.yml", *flags, "--profile", "torch", "--port", "29517", "--", *command)
    record, variables = what_it_left()

    assert playbook_record == record
    rates = [("node1", 5 * 10**8), ("node2", 2 * 10**8)] if slow_rate == "200mbit" else [("node1", 5 * 10**8)]
    assert [(seen["host"], seen["asked"]) for seen in record["conditions"]] == rates
    for ours, theirs in zip(variables, playbook_variables, strict=True):
        assert ours["NCCL_NET"] == "Socket"
        assert ours == theirs
    assert "htb" not in on_lab.lab.run("node1", "tc qdisc").stdout


def test_collect_adds_the_breakdown_to_a_playbooks_profiled_run(on_lab):
    on_lab.playbook("run", job_profile="torch", job_steps=20, job_warmup=3, job_profile_steps=6)
    on_lab("collect")
    assert on_lab.record()["result"]["compute_ms"] > 0


def test_a_role_names_what_is_wrong_with_a_rate(on_lab):
    refused = on_lab.playbook("tc", tc_limit_rate="100MB", fails=True)
    assert "'100MB' is in bytes, and rates are in bits. Write 800 Mbit/s" in refused.stdout


def test_run_fails_as_its_job_does_and_stops_the_rest(on_lab):
    command = ["sh", "-c", "[ $RANK = 0 ] && exec sleep 600; echo diverged; exit 3"]
    done = on_lab.playbook("run", "--forks=1", job_command=command, fails=True)
    assert done.returncode != 0
    assert "rank 1 failed on node2 with exit code 3" in done.stdout
    assert (on_lab.hosts.containers("node1"), on_lab.record()["result"]["exit_code"]) == ([], 3)


def test_a_start_that_fails_on_one_host_is_taken_back(on_lab):
    on_lab.lab.run("node1", "cp /etc/hosts /tmp/unlike")
    on_lab.lab.run("node2", "mkdir -p /tmp/unlike")
    mounts = ["/tmp/unlike:/etc/hostname"]
    done = on_lab.playbook("start", job_command=SLEEP[1:], job_mounts=mounts, job_bandwidth=1, fails=True)
    assert "so none did" in done.stdout
    assert on_lab.hosts.containers("node1") == []
    assert "htb" not in on_lab.lab.run("node1", "tc qdisc").stdout
