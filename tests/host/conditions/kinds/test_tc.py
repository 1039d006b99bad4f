import pytest

from bpfkit.errors import Problem
from bpfkit.host.conditions.bucket import Bucket
from bpfkit.host.conditions.kinds import KINDS, tc
from tests.harness import GBIT, MBIT

TC = KINDS["tc"]
SETTING = {
    "value": GBIT,
    "interface": "eth0",
    "peers": ["198.18.0.2"],
    "spared_ports": [22],
    "all_traffic": False,
    "ack_sizes": [32],
    "mtu": None,
    "index": None,
}

# States, as `tc -s` shows them.
FRESH = "qdisc fq_codel 0: root refcnt 2 limit 10240p\n"
OWN_MQ = "qdisc mq 1: root \nqdisc fq_codel 0: parent 1:1 limit 10240p\n"
SOMEBODYS = "qdisc tbf 35: root refcnt 2 rate 1Gbit burst 5000b lat 70ms \n"
SET = """\
qdisc htb b9f: root refcnt 2 r2q 10 default 0 direct_packets_stat 0 direct_qlen 10000
qdisc tbf b9e: parent b9f:1 rate 1Gbit burst 103250b lat 49.2ms
 Sent 0 bytes 0 pkt (dropped 0, overlimits 0 requeues 0)
class htb b9f:1 root leaf b9e: prio 0 rate 1Gbit ceil 1Gbit burst 250000b cburst 250000b
 Sent 0 bytes 0 pkt (dropped 0, overlimits 0 requeues 0)
filter parent b9f: protocol ip pref 1 u32 chain 0 fh 800: ht divisor 1
filter parent b9f: protocol ip pref 1 u32 chain 0 fh 800::800 order 2048 key ht 800 bkt 0 flowid b9f:
  match 00160000/ffff0000 at 20
filter parent b9f: protocol ip pref 1 u32 chain 0 fh 800::801 order 2049 key ht 800 bkt 0 flowid b9f:
  match 00000016/0000ffff at 20
filter parent b9f: protocol ip pref 1 u32 chain 0 fh 800::802 order 2050 key ht 800 bkt 0 flowid b9f:
  match 00000034/0000ffff at 0
  match 00060000/00ff0000 at 8
  match 80100000/ffff0000 at 32
filter parent b9f: protocol ip pref 2 u32 chain 0 fh 801::800 order 2048 key ht 801 bkt 0 flowid b9f:1
  match c6120002/ffffffff at 16
filter parent b9f: protocol ipv6 pref 3 u32 chain 0 fh 802::800 order 2048 key ht 802 bkt 0 flowid b9f:
  match 00160000/ffff0000 at 40
filter parent b9f: protocol ipv6 pref 3 u32 chain 0 fh 802::801 order 2049 key ht 802 bkt 0 flowid b9f:
  match 00000016/0000ffff at 40
filter parent b9f: protocol ipv6 pref 3 u32 chain 0 fh 802::802 order 2050 key ht 802 bkt 0 flowid b9f:
  match 00200600/ffffff00 at 4
  match 80100000/ffff0000 at 52
"""
OTHER_RATE = SET.replace("1Gbit", "2Gbit")
OTHER_BURST = SET.replace("burst 103250b", "burst 5Mb")
LAST_RELEASES = SET.replace(
    "tbf b9e: parent b9f:1 rate 1Gbit burst 103250b lat 49.2ms", "bfifo b9e: parent b9f:1"
)
OTHER_PEER = SET.replace("c6120002", "c6120003")

# At 1 Gbit/s, the bucket is a merged packet and 0.25 ms, and the queue is 50 ms.
SHAPE = [
    "class replace dev eth0 parent b9f: classid b9f:1 htb "
    "rate 1000000000bit ceil 1000000000bit burst 206500 cburst 206500 quantum 60000",
    "qdisc replace dev eth0 parent b9f:1 handle b9e: tbf rate 1000000000bit burst 103250 limit 6250000",
]
BUILD = [
    "qdisc add dev eth0 root handle b9f: htb default 0 direct_qlen 10000",
    *SHAPE,
    "filter add dev eth0 parent b9f: protocol ip prio 1 u32 match ip sport 22 0xffff flowid b9f:",
    "filter add dev eth0 parent b9f: protocol ip prio 1 u32 match ip dport 22 0xffff flowid b9f:",
    "filter add dev eth0 parent b9f: protocol ip prio 1 u32 match u32 0x00000034 0x0000ffff at 0 "
    "match u32 0x00060000 0x00ff0000 at 8 match u32 0x80100000 0xffff0000 at 32 flowid b9f:",
    "filter add dev eth0 parent b9f: protocol ip prio 2 u32 match ip dst 198.18.0.2 flowid b9f:1",
    "filter add dev eth0 parent b9f: protocol ipv6 prio 3 u32 match ip6 sport 22 0xffff flowid b9f:",
    "filter add dev eth0 parent b9f: protocol ipv6 prio 3 u32 match ip6 dport 22 0xffff flowid b9f:",
    "filter add dev eth0 parent b9f: protocol ipv6 prio 3 u32 match u32 0x00200600 0xffffff00 at 4 "
    "match u32 0x80100000 0xffff0000 at 52 flowid b9f:",
]
REMOVE = "qdisc del dev eth0 root handle b9f:"
RESTORE_MQ = "qdisc add dev eth0 root handle 1: mq"


def batch_of(commands):
    """The lines of the one `tc -batch` that a plan is."""
    if not commands:
        return []
    [command] = commands
    assert command.argv == ["tc", "-batch", "-"]
    return command.stdin.splitlines()


@pytest.mark.parametrize(
    ("state", "lines"),
    [
        pytest.param(FRESH, BUILD, id="fresh"),
        pytest.param(OWN_MQ, ["qdisc del dev eth0 root", *BUILD], id="an mq added by hand"),
        pytest.param(SET, [], id="already set"),
        pytest.param(OTHER_RATE, SHAPE, id="somebody changed the rate"),
        pytest.param(OTHER_BURST, SHAPE, id="somebody changed the burst"),
        pytest.param(LAST_RELEASES, ["qdisc del dev eth0 root", *BUILD], id="set by the last release"),
        pytest.param(OTHER_PEER, ["qdisc del dev eth0 root", *BUILD], id="somebody changed a filter"),
    ],
)
def test_plan(state, lines):
    assert batch_of(TC.plan("eth0", tc.parse_queues(state), SETTING)) == lines


def test_an_older_limit_holds_as_it_was_set_and_gains_the_short_acknowledgement_when_set_again():
    older, now = tc.parse_queues(LAST_RELEASES), SETTING | {"ack_sizes": [32, 20]}
    assert TC.mismatch(older, SETTING) is None
    assert [line for line in batch_of(TC.plan("eth0", older, now)) if line not in BUILD] == [
        "qdisc del dev eth0 root",
        "filter add dev eth0 parent b9f: protocol ip prio 1 u32 match u32 0x00000028 0x0000ffff at 0 "
        "match u32 0x00060000 0x00ff0000 at 8 match u32 0x50100000 0xffff0000 at 32 flowid b9f:",
        "filter add dev eth0 parent b9f: protocol ipv6 prio 3 u32 match u32 0x00140600 0xffffff00 at 4 "
        "match u32 0x50100000 0xffff0000 at 52 flowid b9f:",
    ]


def test_an_older_limit_that_comes_back_gets_nothing_that_its_watcher_could_not_undo():
    def tools(setting):
        return {
            command.argv[0] for command in TC.plan("eth0", tc.parse_queues(SET), setting | {"value": MBIT})
        }

    assert tools(SETTING) == {"tc"}
    assert "iptables-restore" in tools(SETTING | {"ack_sizes": [32, 20], "mtu": 1500, "index": 2})


def test_all_traffic_takes_the_place_of_the_peers():
    lines = batch_of(TC.plan("eth0", tc.parse_queues(FRESH), SETTING | {"all_traffic": True}))
    assert [line for line in lines if line.endswith("flowid b9f:1")] == [
        "filter add dev eth0 parent b9f: protocol ip prio 2 u32 match u32 0 0 flowid b9f:1",
        "filter add dev eth0 parent b9f: protocol ipv6 prio 4 u32 match u32 0 0 flowid b9f:1",
    ]


@pytest.mark.parametrize(
    ("before", "now", "lines"),
    [
        pytest.param(FRESH, FRESH, [], id="fresh"),
        pytest.param(FRESH, SET, [REMOVE], id="set"),
        pytest.param(FRESH, LAST_RELEASES, [REMOVE], id="set by the last release"),
        pytest.param(FRESH, OTHER_RATE, [REMOVE], id="somebody changed the rate"),
        pytest.param(FRESH, SOMEBODYS, [], id="somebody replaced it"),
        pytest.param(OWN_MQ, SET, [REMOVE, RESTORE_MQ], id="set over an mq"),
        pytest.param(OWN_MQ, FRESH, [RESTORE_MQ], id="somebody removed it, and the mq is still gone"),
        pytest.param(OWN_MQ, OWN_MQ, [], id="the mq is back"),
        pytest.param(OWN_MQ, SOMEBODYS, [], id="somebody's is in the mq's place"),
    ],
)
def test_plan_undo(before, now, lines):
    original = TC.way_back("eth0", tc.parse_queues(before))
    assert batch_of(TC.plan_undo("eth0", tc.parse_queues(now), SETTING, original)) == lines


def test_somebodys_qdisc_is_refused_before_anything_is_planned():
    with pytest.raises(Problem, match=r"did not make \(tbf 35:\)"):
        TC.way_back("eth0", tc.parse_queues(SOMEBODYS))


def test_recorded_qdiscs(recorded):
    assert TC.way_back("eth0", tc.parse_queues(recorded("tc/mq_16_queues.txt"))) == {"mq": None}
    assert tc.parse_queues(recorded("tc/tbf_with_child.txt")).foreign == ["tbf 35:", "pfifo 37:"]


def test_a_multiqueue_root_with_somebodys_child_is_foreign():
    assert tc.parse_queues("qdisc mq 1: root \nqdisc fq 8001: parent 1:1 limit 10000p\n").foreign


def test_a_changed_bucket_or_a_raised_mtu_is_a_drift():
    setting = SETTING | {"mtu": 1500}
    assert TC.mismatch(tc.parse_queues(SET)._replace(mtu=1450), setting) is None
    assert "MTU was raised" in TC.mismatch(tc.parse_queues(SET)._replace(mtu=9000), setting)
    assert "tbf" in TC.mismatch(tc.parse_queues(OTHER_BURST), setting)


@pytest.mark.parametrize("mtu", [1280, 1500, 9000])
def test_the_bucket_suits_every_rate(mtu):
    for rate in (round(MBIT * 400_000 ** (n / 200)) for n in range(201)):
        bucket = Bucket(rate, mtu)
        assert mtu + 18 <= bucket.packet_bytes < bucket.size_bytes < bucket.queue_bytes < 2**32
        assert bucket.head_start_s < (0.51e-3 if rate < GBIT else 0.83e-3)
    assert rate == 400 * GBIT
