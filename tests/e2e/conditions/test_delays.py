"""Latency, jitter and loss in the lab, by whichever method this kernel has."""

import json
import signal

import pytest

from bpfkit.errors import InputError
from bpfkit.host.conditions.changes import apply_conditions
from tests.harness import MBIT, STANDINS, Workspace, eventually


def least_ms(site, *ends, **options):
    return min(site.direct.wire(*ends, **options).round_trips_ms())


def leftovers(site):
    files = "".join(site.hosts.everywhere("ls /run/bpfkit/delay* 2>/dev/null; true"))
    return files or any(site.hosts.ledger(name) or site.hosts.watchers(name) for name in site.hosts.names)


def line_pid(site):
    file = site.lab.path("node1", "/run/bpfkit/delay-line.json")
    if not file.exists():
        pytest.skip("this kernel has netem, so there is no delay line")
    return json.loads(file.read_text())["pid"]


def test_a_latency_is_added_to_the_round_trip(site, record_property):
    bare = least_ms(site)
    for latency in (10, 40, 100):
        site.direct.add(latency=latency)
        added = least_ms(site) - bare
        record_property(f"added at {latency} ms", added)
        assert added == pytest.approx(latency, abs=1)
    assert least_ms(site, address="address6") == pytest.approx(100, abs=2)
    assert site.direct.wire().least_over_tcp_ms(2049) < 5


def test_a_loss_hits_single_packets(site, record_property):
    site.direct.add(loss=2)
    percent, whole_bursts = site.direct.wire().loss()
    record_property("lost", percent)
    assert 1.5 < percent < 2.5 and whole_bursts == 0


def test_a_jitter_spreads_the_round_trip_and_keeps_the_order(site):
    site.direct.add(latency=20, jitter=16)
    times, arrived = site.direct.wire().round_trips_ms(60), site.direct.wire().arrivals(50)
    assert 4 < min(times) < 16 and max(times) > 24
    assert len(arrived) == 1000 and arrived == sorted(arrived)
    with pytest.raises(InputError, match="jitter of 16 ms is above the latency of 5 ms"):
        site.direct.start(latency="5ms")


@pytest.mark.parametrize("limiter", ["tc", "ip"])
def test_acknowledgements_are_delayed_beside_a_limit_and_the_firewall_still_holds(site, limiter):
    site.direct.set(limiter, 100 * MBIT)
    site.direct.add(latency=30)
    assert max(site.direct.wire().handshake_ms() for _ in range(3)) > 14
    assert 30 < site.direct.wire().least_over_tcp_ms(0) < 32
    address = site.lab.hosts[1].address
    send = f"python3 -c \"import socket; socket.socket(type=2).sendto(b'.', ('{address}', 7))\""
    site.lab.run("node2", "iptables -Z ADMIN")
    site.lab.run("node1", send)
    eventually(lambda: "-c 1 " in site.lab.run("node2", "iptables -v -S ADMIN").stdout)


def test_each_peer_has_its_own_value_and_a_site_is_left_free(make_lab, tmp_path):
    site = Workspace(tmp_path, make_lab(hosts=4, docker=False, bin=STANDINS))
    bare = least_ms(site)
    far = {"node3": 20, "node4": 60}
    towards = {"node1": far, "node2": far, **{name: {"node1": ms, "node2": ms} for name, ms in far.items()}}
    with site.direct.cluster as cluster:
        peers = list(cluster.probe().all().values())

        def request(host):
            own = towards[host.name]
            return {
                "conditions": [{"kind": "latency", "value": max(own.values()), "towards": own}],
                "peers": peers,
            }

        cluster.ask_each(apply_conditions, request).all()
        added = [least_ms(site, "node1", peer) - bare for peer in ("node2", "node3", "node4")]
    site.lab.down()
    assert added == pytest.approx([0, 20, 60], abs=1)


def test_a_run_covers_what_was_set_by_hand_and_gives_it_back(site):
    site.direct.add(latency=10)
    run = site.direct.start(latency="40ms", jitter="2ms", loss="5%", bandwidth="100mbit")
    site.direct.await_samples(run, 3)
    record = site.direct.finish(run)
    assert record["result"]["reasons"] == []
    proven = {one["kind"]: one for one in record["conditions"] if one["host"] == "node1"}
    assert proven["latency"]["read_back"] == 40 and proven["latency"]["delayed_by"] in ("netem", "nfqueue")
    assert 3 < proven["loss"]["measured"] < 7
    heading = (site.folder / "runs/results.csv").read_text().splitlines()[0]
    assert heading.index("latency_ms") > heading.index("gpu_power_w") and run.row()["latency_ms"] == 40
    eventually(lambda: [len(site.hosts.ledger(name)) for name in site.hosts.names] == [1, 1])
    assert least_ms(site) == pytest.approx(10, abs=1)
    site.direct.reset("tc")
    eventually(lambda: not leftovers(site))


def test_a_run_whose_delay_line_is_killed_is_invalid(site):
    run = site.direct.start(latency="20ms", loss="1%")
    site.direct.await_samples(run)
    site.lab.run("node1", f"kill -9 {line_pid(site)}")
    result = site.direct.finish(run)["result"]
    assert not result["valid"] and any("the delay line has ended" in why for why in result["reasons"])
    eventually(lambda: not leftovers(site))


def test_a_run_whose_delay_line_falls_behind_is_invalid(site):
    run = site.direct.start(latency="100ms")
    site.direct.await_samples(run)
    site.lab.run("node1", "kill -STOP {0}; sleep 1.5; kill -CONT {0}".format(line_pid(site)))
    result = site.direct.finish(run)["result"]
    assert any("the delay line fell behind" in why for why in result["reasons"])


def test_the_hosts_are_left_as_found_when_the_controller_is_killed(site):
    before = site.hosts.network_state()
    job = ("sh", "-c", "until [ -e /tmp/finish ]; do sleep 0.1; done")
    with site.spawn("run", "--latency", "20ms", "--jitter", "2ms", "--loss", "1%", "--", *job) as run:
        eventually(lambda: all(any(e["confirmed"] for e in site.hosts.ledger(n)) for n in site.hosts.names))
        run.signal_group(signal.SIGKILL)
    assert site.hosts.network_state() != before
    site.hosts.everywhere("touch /tmp/finish")
    eventually(lambda: not leftovers(site))
    assert site.hosts.network_state() == before


def test_the_commands(site):
    said = site("tc", "add", 100, "--latency", "40ms", "--jitter", "1ms").stderr
    assert "TCP's buffers" in said and "too small for 100 Gbit/s at 40 ms" in said
    site("tc", "add", "50mbit", "--latency", 20)
    info = json.loads(site("tc", "info", "--json").stdout)["hosts"][0]
    assert (info["rate_bps"], info["latency_ms"], info["jitter_ms"]) == (50 * MBIT, 20, None)
    links = json.loads(site("net", "check", "--seconds", 0.2, "--json").stdout)["links"]
    assert [link["rtt_ms"] for link in links] == pytest.approx([20, 20], abs=1.5)
    site.playbook("tc", tc_limit_latency="none", tc_limit_loss="0.5%")
    assert [entry["kind"] for entry in site.hosts.ledger()] == ["tc", "loss"]


def test_a_sweep_has_no_latency_as_a_level(site):
    site.write(
        "job.py",
        """
        import os, socket, time, bpfkit
        peer = os.environ["HOST_LIST"].split(",")[1 - int(os.environ["RANK"])].rpartition(":")[0]
        for step in bpfkit.steps(range(30)):
            socket.socket(type=socket.SOCK_DGRAM).sendto(b".", (peer, 9))
            time.sleep(0.02)
        """,
    )
    refused = site.sweep("--latency", "none,20ms", "--jitter", "2ms", check=False)
    assert refused.returncode == 2 and "has no latency to vary" in refused.stderr
    site.sweep("--latency", "none,20ms")
    rows = site.sweep.rows()
    assert [(row["latency_ms"], row["reason"]) for row in rows] == [("0", ""), ("20", "")]
    assert list(rows[0]).index("loss_pct") > list(rows[0]).index("run")
    site.sweep("--latency", "0,20")
    assert len(site.sweep.attempts()) == 2
