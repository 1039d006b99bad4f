"""The pace limiter, over real sshd."""

import csv
import json
import subprocess
from contextlib import contextmanager

import pytest

from tests.harness import eventually
from tests.harness.pacing import (
    MBIT,
    SOURCE,
    WIRE_MS,
    assert_held_to_the_rate,
    ms_per_message,
    run_senders,
)

PACE = ("--limiter", "pace")
COLLEAGUE = """
import os, socket, time
if socket.gethostname() == "node2":
    connection = socket.create_server(("", 7001)).accept()[0]
    while connection.recv(1 << 20):
        pass
else:
    while (connection := socket.socket()).connect_ex(("{address}", 7001)):
        time.sleep(0.1)
    open("/tmp/sending", "w").close()
    began, sent = time.time(), 0
    while os.path.exists("/tmp/sending"):
        sent += connection.send(bytes(200_000))
        time.sleep(0.005)
    print(8e-6 * sent / (time.time() - began))
"""


def bypasses(done):
    return [reason for reason in done.json["reasons"] if "pace limit" in reason]


@contextmanager
def without_sudo(site, host="node2"):
    """Take the user's sudo away on one host."""
    site.lab.run(host, "sed -i 's/^researcher/#&/' /etc/sudoers")
    try:
        yield
    finally:
        site.lab.run(host, "sed -i 's/^#researcher/researcher/' /etc/sudoers")


def test_one_host_without_root_makes_all_pace_and_ranks_share_one_budget(me):
    with without_sudo(me):
        done = run_senders(me, "--nproc", "2", job=["--sockets", "3", "--hold-gil"], check=False)
    assert "you have no sudo on node2, so the job's own sockets are paced" in done.stderr
    assert (done.json["limiter"], me.record()["job"]["limiter"], bypasses(done)) == ("pace", "pace", [])
    assert_held_to_the_rate(me)


def test_it_works_in_docker_and_in_a_forked_process(on_lab):
    done = run_senders(on_lab, *PACE, job=["--way", "fork"], check=False)
    assert (on_lab.record()["hosts"][0]["runtime"], bypasses(done)) == ("docker", [])
    (held,) = (one for one in on_lab.record()["conditions"] if one["host"] == "node1")
    assert held["bytes"] > 3_000_000 and held["measured"] < 1.3e6 * MBIT


def test_traffic_inside_a_host_is_not_paced(me):
    run_senders(me, *PACE, "--nproc", "2", job=["--way", "inside"], check=False)
    assert ms_per_message(me) < WIRE_MS / 2


@pytest.mark.parametrize(("way", "said"), [("udp", "by UDP"), ("child", "a program that is not Python")])
def test_traffic_that_it_cannot_reach_makes_the_run_invalid(me, way, said):
    done = run_senders(me, *PACE, job=["--way", way], check=False)
    (reason,) = bypasses(done)
    assert said in reason and reason.startswith("node1") and not done.json["valid"]


def test_a_colleagues_traffic_is_neither_slowed_nor_held_against_the_run(me, colleague):
    code = COLLEAGUE.format(address=me.lab.host("node2").address)
    with colleague.spawn("exec", "--json", "--", "python3", "-c", code, stdout=subprocess.PIPE) as theirs:
        try:
            eventually(lambda: me.lab.path("node1", "/tmp/sending").exists())
            done = run_senders(me, *PACE, check=False)
        finally:
            me.lab.run("node1", "rm -f /tmp/sending")
        mbit = float(json.load(theirs.stdout)["hosts"][0]["stdout"])
    assert mbit > 2 * MBIT and bypasses(done) == []
    assert_held_to_the_rate(me)


def test_a_host_has_its_own_rate(me):
    run_senders(me, *PACE, "--bandwidth", f"1gbit,node1={MBIT // 2}mbit", check=False)
    assert_held_to_the_rate(me, 2 * WIRE_MS)


def test_what_needs_root_is_refused_with_the_commands_that_need_none(me):
    with without_sudo(me):
        delayed = me("run", "--bandwidth", "50mbit", "--latency", "20ms", "--", "true", check=False)
        by_hand = me("tc", "add", "50mbit", check=False)
    assert "  bpfkit run --emulate 2 --bandwidth 50mbit --latency 20ms\n" in delayed.stderr
    assert "  bpfkit predict --bandwidth 50mbit --latency 20ms\n" in delayed.stderr
    assert "  bpfkit run --limiter pace --bandwidth 50mbit\n" in by_hand.stderr
    assert not (me.folder / "runs").exists()


def test_it_is_not_added_to_a_tc_limit(me):
    me("tc", "add", "50mbit")
    assert "tc limit is in force" in run_senders(me, *PACE, check=False).stderr


def test_a_sweep_keeps_to_one_limiter_when_root_comes_or_goes(me):
    def sweep(name, rates):
        flags = ("--name", name, "--repeats", "1", "--bandwidth", rates)
        return me("sweep", *flags, "--", "true", check=False)

    with without_sudo(me):
        sweep("paced", "10mbit")
    assert "goes on pacing" in sweep("paced", "10mbit,20mbit").stderr
    with (me.folder / "runs/paced/results.csv").open() as table:
        assert [row["limiter"] for row in csv.DictReader(table)] == ["pace", "pace"]
    sweep("shaped", "10mbit")
    with without_sudo(me):
        assert "`limiter` has changed (it was tc)" in sweep("shaped", "10mbit,20mbit").stderr
    assert "differ in their limiter: pace in paced; tc in shaped" in me("report", "paced", "shaped").stdout


def test_a_plain_playbook_paces_without_root(me):
    with without_sudo(me):
        variables = {"job_bandwidth": f"{MBIT}mbit", "job_limiter": "pace", "job_runtime": "process"}
        me.playbook("run", job_command=["python", "-c", SOURCE], **variables)
    assert me.record()["result"]["limiter"] == "pace"
    assert_held_to_the_rate(me)
