"""Events and traces that change the network, with real tc and iptables. Bounds are wide, for busy cores."""

import json
import re
import shlex
from pathlib import Path

import pytest

from bpfkit.remote.emulation import requirements
from tests.harness import MBIT, Workspace, eventually
from tests.harness.emulation import rootless_project

JOB = Path(__file__).parents[2] / "harness/stream_job.py"
WAIT = """
    import os, time, bpfkit
    for _ in bpfkit.steps(range(10**6)):
        time.sleep(0.05)
        if os.path.exists("/tmp/finish"):
            break
"""


def streaming(site, seconds, port=5000):
    site.write("stream.py", JOB.read_text())
    return "--shared-cores", "--", "python", "stream.py", seconds, port


def waiting(site):
    site.write("wait.py", WAIT)
    return "--", "python", "wait.py"


def events(*typed):
    return [word for event in typed for word in ("--event", event)]


class Seen:
    """What the job itself saw, between times of the timeline."""

    def __init__(self, site):
        self.result = site.record()["result"]
        self.origin = self.result["origins"]["node1"]
        self.first, self.last = (json.loads(site.collected(host, "seen.json")) for host in ("node1", "node2"))

    def during(self, event):
        return event["happened_s"] + 0.3, event["ended_s"] - 0.3

    def rate(self, start, stop):
        arrived = sum(size for at, size in self.first["arrivals"] if start <= at - self.origin < stop)
        return 8 * arrived / (stop - start)

    def round_trips(self, port, start, stop):
        return [took for at, took in self.last[str(port)] if start <= at - self.origin < stop - took]

    def objections(self):
        """A busy machine makes the serializer and the delay line late, which is rightly noticed."""
        return [reason for reason in self.result["reasons"] if not re.search("fell behind|s late", reason)]


@pytest.fixture
def project():
    if why := requirements.why_unavailable():
        pytest.skip(str(why))
    with rootless_project() as workspace:
        yield workspace


def test_a_trace_is_followed_through_an_outage_and_gives_no_single_bandwidth(project):
    project.write("link.csv", "time_s,mbit\n0,0\n1.5,8\n3.5,0\n5.5,2\n")
    project("run", "--emulate", 2, "--bandwidth-trace", "link.csv", *streaming(project, 7.5), check=False)
    seen = Seen(project)
    assert seen.objections() == []
    _, fast, outage, slow = (seen.rate(*seen.during(part)) for part in seen.result["events"])
    assert outage < 0.1 * MBIT < slow < 3 * MBIT < fast < 10 * MBIT
    assert all(condition["changed"] for condition in project.record()["conditions"])
    header, row = (project.folder / "runs/results.csv").read_text().splitlines()
    assert "followed the trace link.csv" in row
    assert row.split(",")[header.split(",").index("bandwidth_bps")] == ""


def test_events_overlap_and_give_way_to_the_runs_own_and_a_spared_port_meets_only_the_cut(project):
    timeline = events(
        "0.2s latency none for 2s",
        "0.5s bandwidth unlimited for 1.5s",
        "3s loss 10% for 1.5s",
        "5s cut node2 for 1.5s",
    )
    flags = "--bandwidth", "5mbit", "--latency", "100ms", "--spare-port", "5002-5003"
    project("run", "--emulate", 2, *flags, *timeline, *streaming(project, 10), check=False)
    seen = Seen(project)
    assert seen.objections() == []
    no_latency, unlimited, loss, cut = seen.result["events"]
    back = seen.during(loss)
    assert min(seen.round_trips(5001, *seen.during(no_latency))) < 0.09
    assert seen.rate(*seen.during(unlimited)) > 10 * MBIT > seen.rate(*back)
    assert min(seen.round_trips(5002, *back)) < 0.09 < min(seen.round_trips(5001, no_latency["ended_s"], 10))
    assert 0 < loss["measured"] < 40
    assert cut["measured"] > 0 == seen.rate(*seen.during(cut))
    assert seen.round_trips(5002, *seen.during(cut)) == [] != seen.round_trips(5002, cut["ended_s"], 99)


@pytest.mark.parametrize("limiter", ["tc", "pace"])
def test_data_on_a_spared_port_does_not_pass_as_limited(project, limiter):
    flags = "--bandwidth", "5mbit", "--limiter", limiter, "--spare-port", 5000
    project("run", "--emulate", 2, *flags, *streaming(project, 2), check=False)
    result = project.record()["result"]
    assert not result["valid"] and any("over a spared port" in reason for reason in result["reasons"])


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--bandwidth", "1", "--bandwidth-trace", "link.csv"], "leave --bandwidth out"),
        (["--limiter", "pace", "--bandwidth-trace", "link.csv"], "pace limiter cannot change"),
        (["--limiter", "mlnx", "--bandwidth", "1", *events("1s cut node1 for 1s")], "RDMA"),
        (["--latency", "9ms", "--jitter", "5ms", *events("1s latency 2ms for 1s")], "above the latency"),
        (events("1s latency 9ms for 2s", "2s jitter 5ms for 2s"), "above the latency"),
        (events("1s latency 9ms", "step 500 jitter 5ms"), "above the latency"),
        (["--spare-port", "1-999"], "the most is 64"),
    ],
)
def test_what_could_not_hold_is_refused_before_any_host_is_asked(site, flags, said):
    site.write("link.csv", "0,5mbit\n1,9mbit\n")
    done = site.in_process("run", *flags, "--", "true")
    assert done.returncode == 2 and said in done.stderr
    assert not (site.folder / "runs").exists()


def test_a_cut_spares_ssh_and_third_parties_and_ends_without_its_controller(make_lab, tmp_path):
    site = Workspace(tmp_path, make_lab(3, docker=False, ipv6=True))
    node1, _, node3 = (host.address for host in site.lab.hosts)
    found = site.hosts.network_state()

    def answer_of(address, port):
        knock = f"import socket; print(socket.socket().connect_ex(('{address}', {port})))"
        return site.lab.run("node2", f'timeout 3 python3 -c "{knock}" || echo silence').stdout.strip()

    words = "--limit", "node1,node2", *events("0s cut node2 for 1h"), *waiting(site)
    with site.spawn("run", *words) as controller:
        eventually(lambda: any(entry["turn"] for entry in site.hosts.ledger("node2")))
        controller.kill()
    refused = "111"
    assert [answer_of(node1, 9), answer_of(node1, 22), answer_of(node3, 9)] == ["silence", "0", refused]
    assert "cut off" in site("status").stdout
    assert "-j DROP" in site.lab.run("node2", "ip6tables -t mangle -S").stdout
    site.hosts.everywhere("touch /tmp/finish")
    eventually(lambda: not site.hosts.ledger("node2") and not site.hosts.processes("pytho[n]", "node2"))
    assert site.hosts.network_state() == found
    assert answer_of(node1, 9) == refused


def test_a_later_limit_keeps_its_place_and_a_change_by_hand_is_still_caught(me):
    with me.spawn("run", *events("0s latency 1ms", "1h bandwidth 70mbit"), *waiting(me)) as run:
        eventually(lambda: any(entry["turn"] for entry in me.hosts.ledger("node2")))
        assert [entry["kind"] for entry in me.hosts.ledger("node2") if entry["lifted"]] == ["tc"]
        assert "htb" not in me.lab.run("node2", "sudo tc qdisc show dev eth0").stdout
        me.lab.run("node2", "sudo iptables -t mangle -F BPFKIT-DELAY || sudo tc qdisc del dev eth0 ingress")
        me.hosts.everywhere("touch /tmp/finish")
        run.finish()
    assert any("the latency was changed mid-run" in reason for reason in me.record()["result"]["reasons"])


def test_a_colleagues_limit_refuses_a_later_one_before_the_job_starts(me, colleague):
    colleague("tc", "add", "1")
    done = me("run", *events("1h bandwidth 60mbit"), "--", "true", check=False)
    assert done.returncode and "has set tc" in done.stderr
    assert [entry["run"] for entry in me.hosts.ledger()] == [None]


@pytest.mark.full
def test_a_playbooks_event_covers_a_limit_that_was_set_by_hand(site):
    site("tc", "add", "80mbit")
    job = "import time, bpfkit\nfor _ in bpfkit.steps(range(60)): time.sleep(0.05)"
    site.playbook("run", job_command=["python", "-c", job], job_events=["0.2s bandwidth 60mbit for 0.5s"])
    [event] = site.record()["result"]["events"]
    assert event["happened_s"] < event["ended_s"]
    assert "rate 80Mbit" in site.lab.run("node1", "tc qdisc show dev eth0").stdout


def test_without_root_the_refusal_has_a_command_that_works(make_lab, tmp_path, project):
    site = Workspace(tmp_path, make_lab(docker=False, user="researcher", sudo="none"))
    done = site("run", *events("0.1s cut node2 for 0.2s"), "--", "true", check=False)
    assert done.returncode and "needs root" in done.stderr
    _, *words = shlex.split(done.stderr.strip().splitlines()[-1])
    project(*words, *streaming(project, 2))
    assert project.record()["result"]["events"][0]["ended_s"]
