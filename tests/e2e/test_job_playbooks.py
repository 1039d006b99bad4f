"""The playbooks under plain ansible-playbook, taking turns with the command line on the same run."""

from tests.harness import SLEEP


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


def test_run_gives_what_the_command_gives(on_lab):
    command = ["python", "-c", "import os; print(os.environ['NCCL_NET'], os.environ['WORLD_SIZE'])"]
    on_lab.playbook("run", job_command=command, job_bandwidth=0.5)
    by_playbook, log = on_lab.record(), on_lab.collected("node2", "rank1.log")
    on_lab("run", "--bandwidth", "0.5", "--", *command)
    by_command = on_lab.record()

    def essence(record):
        limits = [(seen["host"], seen["kind"], seen["asked"]) for seen in record["conditions"]]
        return (
            limits,
            [host["ranks"] for host in record["hosts"]],
            record["result"]["state"],
            record["result"]["valid"],
        )

    assert essence(by_playbook) == essence(by_command)
    assert essence(by_command)[0] == [("node1", "tc", 5 * 10**8), ("node2", "tc", 5 * 10**8)]
    assert log == on_lab.collected("node2", "rank1.log") == "Socket 2\n"
    assert "htb" not in on_lab.lab.run("node1", "tc qdisc").stdout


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
