"""tc and iptables, on real hosts."""

import json
import random
import re

import pytest

from bpfkit.admin.net_check import measure_links
from bpfkit.errors import BpfkitError, InputError
from tests.harness import GBIT, MBIT, STANDINS, Workspace, eventually
from tests.harness.wire import on_the_wire_ms

# Prints how many of argv[2] connections to a closed port were answered at once.
KNOCK = """
import socket, sys
answered = 0
for _ in range(int(sys.argv[2])):
    with socket.socket() as caller:
        caller.settimeout(0.02)
        answered += caller.connect_ex((sys.argv[1], int(sys.argv[3]))) == 111
print(answered)
"""
# Prints a port, where it then sends 20 MB to the first caller.
SOURCE = """
import os, socket, sys
family, *_ = socket.getaddrinfo(sys.argv[1], 0)[0]
server = socket.create_server((sys.argv[1], 0), family=family)
print(server.getsockname()[1], flush=True)
if not os.fork():
    os.closerange(0, 3)
    server.accept()[0].sendall(bytes(20_000_000))
"""


def goes_through_the_limit(site, address):
    def counted():
        return site.direct.info("tc")["bytes"]

    before = counted()
    site.lab.run("node1", f"bash -c 'head -c 30000 /dev/zero >/dev/udp/{address}/9'", check=False)
    return counted() - before > 1000


@pytest.mark.parametrize("user", ["site", "me"])
def test_any_sequence_leaves_the_hosts_as_found(request, root_lab, shared_lab, user):
    site, chance = request.getfixturevalue(user), random.Random(user)
    before, expected = site.hosts.network_state(), {}
    for _ in range(30):
        kind = chance.choice(["tc", "tc", "ip", "ip_connections", "reset", "reset"])
        if kind == "reset":
            family = chance.choice(["tc", "ip", None])
            site.direct.reset(family)
            expected = {kind: value for kind, value in expected.items() if family and family not in kind}
        else:
            most = {"tc": 400_000, "ip": 10_000, "ip_connections": 10_000}[kind]
            expected[kind] = round(most ** chance.random()) * (1 if kind == "ip_connections" else MBIT)
            site.direct.set(kind, expected[kind], {"all_traffic": chance.random() < 0.3})
        read_back = {entry["kind"]: entry["read_back"] for entry in site.hosts.ledger("node2")}
        assert read_back == pytest.approx(expected, rel=0.03)
        assert (site.hosts.network_state() == before) == (not expected)
    site.direct.reset()
    assert site.hosts.network_state() == before


def test_add_replace_and_reset_as_typed(site):
    before = site.hosts.network_state()
    added = site("tc", "add", "100", "node2=500mbit")
    assert "node1: tc at 100 Gbit/s on eth0, until 20" in added.stdout
    assert "Other people's traffic" in added.stderr
    shown = site("tc", "info", "--json").json["hosts"]
    assert [(host["interface"], host["rate_bps"]) for host in shown] == [
        ("eth0", 100 * GBIT),
        ("eth0", 500 * MBIT),
    ]
    assert "node1: still at 100 Gbit/s" in site("tc", "add", "node2=400").stdout
    assert re.search(r"node2 +tc at 400 Gbit/s on eth0 +root +20\S+ \S+ +verified", site("status").stdout)
    gone = site("tc", "reset", "--json").json["hosts"]
    assert [(host["interface"], host["rate_bps"], host["changed"]) for host in gone] == [
        ("eth0", None, True)
    ] * 2
    assert not site.direct.reset("tc")["node1"]["changed"]
    assert site.hosts.network_state() == before


@pytest.mark.parametrize("kind", ["tc", "ip", "ip_connections"])
def test_a_dry_run_needs_no_root_and_a_repeat_changes_nothing(me, kind):
    before = me.hosts.network_state()
    planned = me.direct.set(kind, MBIT, dry_run=True)["node1"]["commands"]
    assert me.hosts.network_state() == before
    assert me.direct.set(kind, MBIT)["node1"]["commands"] == planned != []
    assert not me.direct.set(kind, MBIT)["node1"]["changed"]
    assert me.direct.reset(dry_run=True)["node1"]["commands"] == me.direct.reset()["node1"]["commands"] != []


def test_only_traffic_to_the_other_hosts_is_limited(site):
    peer = site.lab.host("node2")
    switch = site.lab.run("node1", "ip route show default").stdout.split()[2]
    site.direct.set("tc", GBIT)
    assert goes_through_the_limit(site, peer.address)
    assert goes_through_the_limit(site, peer.address6)
    assert not goes_through_the_limit(site, switch)
    site.direct.set("tc", GBIT, {"all_traffic": True})
    assert goes_through_the_limit(site, switch)


@pytest.fixture(params=[1, 0], ids=["with timestamps", "without"])
def tcp_timestamps(request, site):
    site.hosts.everywhere(f"echo {request.param} >/proc/sys/net/ipv4/tcp_timestamps")
    yield
    site.hosts.everywhere("echo 1 >/proc/sys/net/ipv4/tcp_timestamps")


@pytest.mark.parametrize("family", ["address", "address6"])
def test_acknowledgements_go_round_the_limit(site, family, tcp_timestamps):
    site.direct.set("tc", GBIT)
    address = getattr(site.lab.host("node2"), family)
    port = site.lab.run("node2", f"python3 - {address}", input=SOURCE).stdout.strip()
    received = site.lab.run("node1", f"bash -c 'wc -c </dev/tcp/{address}/{port}'").stdout
    assert int(received) == 20_000_000 < site.direct.info("tc", "node2")["bytes"]
    assert site.direct.info("tc")["bytes"] < 3000


def test_throughput_follows_each_hosts_rate(site):
    """Loosely, as a busy machine can slow a link. benchmarks/bench_limits.py holds it to 7%."""
    site("tc", "add", "200mbit", "node2=20mbit")
    fast, slow = site("net", "check", "--seconds", 1, "--json").json["links"]
    assert [(link["from"], link["limit_bps"]) for link in (fast, slow)] == [
        ("node1", 200 * MBIT),
        ("node2", 20 * MBIT),
    ]
    assert 0 < slow["measured_bps"] < 25 * MBIT < fast["measured_bps"] < 220 * MBIT


@pytest.mark.parametrize(
    ("rate", "sizes", "latency_ms"),
    [
        (10 * MBIT, (1000, 4000, 40_000), 0),
        (100 * MBIT, (40_000, 250_000), 0),
        (400 * MBIT, (250_000,), 0),
        (2 * MBIT, (1000, 4000), 10),
    ],
)
def test_no_message_is_faster_than_on_a_link(site, rate, sizes, latency_ms):
    """A lower bound only, which load cannot break. benchmarks/bench_limits.py has both."""
    site.direct.add(tc=rate, **({"latency": latency_ms} if latency_ms else {}))
    for address, header_bytes in (("address", 66), ("address6", 86)):
        for size in sizes:
            least = min(site.direct.wire(address=address).exchanges_ms(size, 3))
            assert least > latency_ms + 2 * on_the_wire_ms(size, rate, header_bytes) - 1
    assert site.direct.wire().least_over_tcp_ms(2049) < 5


def test_a_dead_serializer_voids_the_run_and_leaves_nothing_behind(site):
    before = site.hosts.network_state()
    run = site.direct.start(bandwidth="20mbit")
    site.direct.await_samples(run)
    pid = json.loads(site.lab.path("node1", "/run/bpfkit/serializer-eth0.json").read_text())["pid"]
    site.lab.run("node1", f"kill -9 {pid}")
    assert any("the serializer has ended" in why for why in site.direct.finish(run)["result"]["reasons"])
    eventually(lambda: not any(map(site.hosts.ledger, site.hosts.names)))
    assert site.hosts.network_state() == before
    assert "eth0" not in "".join(site.hosts.everywhere("ls /run/bpfkit"))


def test_iptables_polices_bytes_and_says_what_it_rounded(site):
    assert re.search("rounded 50,000,000 to [0-9,]+ bit/s", site("ip", "add", "50mbit").stderr)
    assert all(0 < link["measured_bps"] < 110 * MBIT for link in measure_links(site.direct.cluster, 1, False))
    for rules in site.hosts.everywhere("ip6tables -S; iptables -S"):
        assert rules.count("-A INPUT -j BPFKIT-BYTES") == 2
        assert "-A INPUT -j ADMIN" in rules


def test_ip_rate_limits_new_connections_but_not_to_nfs(site):
    def answered(port):
        command = f"python3 - {site.lab.host('node2').address} 30 {port}"
        return int(site.lab.run("node1", command, input=KNOCK).stdout)

    assert "iptables at 2 new connections/s" in site("ip", "rate", 2).stdout
    assert 1 <= answered(9) < 20 < answered(2049)
    assert site.direct.info("ip")["connections_per_s"] == 2


def test_somebody_elses_qdisc_is_refused_and_no_host_changes(site):
    site.lab.run("node2", "tc qdisc add dev eth0 root handle 35: tbf rate 1gbit burst 500000 latency 70ms")
    before = site.hosts.network_state()
    refused = site("tc", "add", 10, "--force", check=False)
    after = site.hosts.network_state()
    site.lab.run("node2", "tc qdisc del dev eth0 root")
    assert (refused.returncode, after) == (1, before)
    assert "node2: eth0 has a qdisc that bpfkit did not make (tbf 35:)" in refused.stderr


def test_a_rate_above_a_physical_links_speed_is_refused(site):
    with site.hosts.hardware({"net/eth0/speed": 100_000, "net/eth0/device/vendor": ""}):
        site.direct.set("tc", 100 * GBIT)
        assert site.direct.rates() == [100 * GBIT] * 2
        site.direct.reset()
        site.hosts.write_sysfs("node2", "net/eth0/speed", 25_000)
        with pytest.raises(
            InputError, match="node2: eth0 runs at 25 Gbit/s, so 100 Gbit/s would limit nothing"
        ):
            site.direct.set("tc", 100 * GBIT)
        assert site.direct.rates() == [None] * 2


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["tc", "add", "fast"], "fast"),
        (["tc", "add", "10", "nod2=1"], "node2"),
        (["tc", "add", "10", "--for", "0s"], "0s"),
        (["tc", "add", "10", "-l", "node1"], "two hosts or more"),
        (["tc", "add", "500", "--dry-run"], "400 Gbit/s"),
        (["ip", "add", "40", "--dry-run"], "use `bpfkit tc add`"),
    ],
)
def test_bad_input(site, words, complaint):
    refused = site(*words, check=False)
    assert (refused.returncode, site.hosts.ledger()) == (2, [])
    assert complaint in refused.stderr


def test_the_lowest_rate_spares_ssh_through_a_jump_host_that_also_works(make_lab, tmp_path):
    lab = make_lab(hosts=1, docker=False, bin=STANDINS, jump=True, port=2200)
    inventory = tmp_path / "inventory.yml"
    inventory.write_text(lab.inventory.read_text().replace("node1: {}", "node1: {}\n    jump: {}"))
    site = Workspace(tmp_path, lab, inventory)
    with site.direct.cluster:
        site.direct.set("tc", MBIT, {"all_traffic": True})
        site.direct.set("ip", MBIT)
        said = site("exec", "-l", "node1", "--", "sh", "-c", "head -c 3000000 /dev/urandom | base64").stdout
        assert len(said) > 4_000_000
        assert all(site.direct.info("tc", name)["bytes"] < 20_000 for name in ("node1", "jump"))
    lab.down()


def test_net_check_names_a_blocked_link(site):
    rule = f"INPUT -p tcp -s {site.lab.host('node1').address} -j REJECT"
    site.lab.run("node2", f"iptables -A {rule}")
    try:
        with pytest.raises(BpfkitError, match="node1: cannot connect to node2"):
            measure_links(site.direct.cluster, 0.1, False)
    finally:
        site.lab.run("node2", f"iptables -D {rule}")


@pytest.mark.parametrize("limiter", ["tc", "ip"])
def test_net_check_shows_the_links_that_a_limit_does_not_cover(make_lab, tmp_path, limiter):
    site = Workspace(tmp_path, make_lab(hosts=3, docker=False, bin=STANDINS))
    site(limiter, "add", "20mbit", "-l", "node1,node2")
    done = site("net", "check", "--seconds", 0.5, "--json")
    site.lab.down()
    covered, *others = ((link["limit_state"], link["limit_bps"]) for link in done.json["links"])
    assert covered == ("held", 20 * MBIT)
    # Of node2 to node3 and node3 to node1, tc is at the sender of one, and iptables at the other's receiver.
    free = [("uncovered", None), ("none", None)]
    assert others == (free if limiter == "tc" else free[::-1])
    assert "only some of these hosts" in done.stderr


def test_net_check_flags_a_link_that_passes_its_limit(site):
    """A rule ahead of bpfkit's lets node1's traffic by, and leaves the limit itself as it was."""
    site("ip", "add", "5mbit")
    rule = f"INPUT -s {site.lab.host('node1').address} -j ACCEPT"
    site.lab.run("node2", f"iptables -I {rule}")
    try:
        done = site("net", "check", "--seconds", 1)
    finally:
        site.lab.run("node2", f"iptables -D {rule}")
    _, passing, held = done.stdout.splitlines()
    assert passing.endswith("above the limit") and "the limit" not in held
    assert "more than its limit allows" in done.stderr
