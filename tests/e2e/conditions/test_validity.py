"""Each reason for `valid: false`, from the hosts to run.json."""

import json
import re

import pytest

from bpfkit.errors import InputError
from tests.harness import GBIT, MBIT, STANDINS, Workspace, eventually, mellanox

COUNTER = "infiniband/{}/ports/1/counters/port_xmit_data".format


def reasons(site, run):
    result = site.direct.finish(run)["result"]
    assert result["valid"] == (not result["reasons"])
    return "\n".join(result["reasons"])


def nccl_variables(run):
    return json.loads((run.path / "hosts/node2/nccl.json").read_text())


def await_reading(site, run, is_it):
    eventually(
        lambda: any(is_it(seen) for sample in site.direct.samples(run) for seen in sample["conditions"])
    )


def test_an_undisturbed_run_is_valid_and_has_asked_beside_measured(me):
    me.hosts.give("nvidia-smi", {"gpus": [{}, {"pids": [1]}]})
    run = me.direct.start(bandwidth="5mbit", gpu_clock=900, gpu_power=300, gpus="0")
    await_reading(me, run, lambda seen: (seen["bytes"] or 0) > 1_500_000)
    me.direct.await_samples(run)
    record = me.direct.finish(run)
    assert (record["result"]["valid"], record["result"]["reasons"]) == (True, [])
    found = {seen["kind"]: seen for seen in record["conditions"] if seen["host"] == "node1"}
    assert found["tc"]["asked"] == found["tc"]["read_back"] == 5 * MBIT
    assert MBIT < found["tc"]["measured"] < 5.75 * MBIT
    assert [found["gpu_clock"][key] for key in ("asked", "measured", "verified")] == [900, 900, True]
    assert found["gpu_power"]["measured"] < found["gpu_power"]["read_back"] == 300
    assert record["result"]["energy_j"] > 0
    assert {"NCCL_IB_DISABLE": "1", "NCCL_NET": "Socket"}.items() <= nccl_variables(run).items()
    assert (me.direct.rates(), me.hosts.gpus()[0]) == (
        [None, None],
        {"persistence": False, "power_limit": 400},
    )


def test_a_run_covers_a_limit_set_by_hand_and_leaves_it_as_it_was(site):
    site.direct.set("tc", GBIT)
    covering = site.direct.start(bandwidth="2")
    assert site.direct.rates() == [2 * GBIT] * 2
    assert reasons(site, covering) == ""
    under = site.direct.start()
    assert [seen["asked"] for seen in site.direct.finish(under)["conditions"]] == [GBIT] * 2
    assert under.result["valid"]
    assert nccl_variables(under)["NCCL_NET"] == "Socket"


@pytest.mark.parametrize(
    ("tampering", "reason"),
    [
        ("tc qdisc del dev eth0 root", "the qdisc was removed"),
        ("tc class change dev eth0 classid b9f:1 htb rate 2gbit", "the rate reads 2 Gbit/s"),
    ],
)
def test_a_limit_that_was_tampered_with(site, tampering, reason):
    run = site.direct.start(bandwidth="1")
    site.lab.run("node2", tampering)
    assert f"node2: the tc limit was changed mid-run: {reason}" in reasons(site, run)


def test_a_limit_that_was_removed_after_its_watcher_was_killed(site):
    site.direct.set("tc", GBIT)
    watchers = " ".join(site.hosts.watchers())  # before the job, whose monitor looks the same
    run = site.direct.start()
    site.direct.await_samples(run)
    site.lab.run("node1", f"kill -KILL {watchers}; tc qdisc del dev eth0 root")
    site.direct.await_samples(run)
    said = reasons(site, run)
    assert "node1: the tc limit is unproven" in said
    assert "node2" not in said


def test_a_limit_that_was_set_for_only_some_of_the_jobs_hosts(make_lab, tmp_path):
    site = Workspace(tmp_path, make_lab(hosts=3, docker=False, bin=STANDINS))
    site("tc", "add", "1", "-l", "node1,node3")
    with site.direct.cluster:
        run = site.direct.start()
        said = reasons(site, run)
    site.lab.down()
    assert "node1, node3: the tc limit does not cover the link to node2" in said
    assert run.row()["bandwidth_bps"] is None


def test_a_limit_that_was_reset_and_another_that_was_set(site):
    run = site.direct.start(bandwidth="1")
    site.direct.await_samples(run, 1)
    site.direct.reset()
    site.direct.set("ip_connections", 500)
    site.direct.await_samples(run)
    said = reasons(site, run)
    assert "the tc limit ended mid-run" in said
    assert "the ip connections limit was set mid-run" in said


def test_traffic_that_never_met_the_limit(site):
    assert "the tc limit never mattered" in reasons(site, site.direct.start(datagrams=0, bandwidth="1"))


def test_traffic_that_left_by_another_interface(site):
    run = site.direct.start(datagrams=0, bandwidth="1")
    site.lab.run(
        "node1",
        """ip link add side0 up type veth peer name side1; ip link set side1 up
        ip address add 198.19.255.1/30 dev side0
        ip neighbour add 198.19.255.2 lladdr 02:00:00:00:00:09 dev side0
        bash -c 'head -c 20000000 /dev/zero >/dev/udp/198.19.255.2/9'""",
    )
    said = reasons(site, run)
    site.lab.run("node1", "ip link del side0")
    assert re.search(r"node1: the job's traffic bypassed the tc limit: \d+ MB went another way", said)


def test_a_job_that_stays_on_rdma_under_tc(site):
    run = site.direct.start(says="NCCL INFO Using network IBext", bandwidth="1")
    assert "bypassed the tc limit: it used RDMA" in reasons(site, run)
    assert run.result["transport"] == "rdma"


def test_tc_is_refused_on_a_job_that_is_using_rdma(site):
    with site.hosts.hardware(mellanox("eth0", "mlx5_0")):
        run = site.direct.start(says="NCCL INFO Using network IB")
        log = site.lab.path("node1", f"{run.record['hosts'][0]['out']}/rank0.log")
        eventually(lambda: log.exists() and "NCCL" in log.read_text())
        with pytest.raises(InputError, match=r"sends over RDMA.*`bpfkit mlnx add`"):
            site.direct.set("tc", GBIT)
        site.direct.finish(run)
    assert "NCCL_NET" not in nccl_variables(run)


@pytest.mark.parametrize(
    ("adapter", "transport", "reason"),
    [("mlx5_0", "IB", ""), ("mlx5_1", "IB", "MB went another way"), ("mlx5_0", "Socket", "it used sockets")],
)
def test_rdma_under_mlnx(site, adapter, transport, reason):
    site.hosts.give("mlnx_qos", {"eth0": {}})
    with site.hosts.hardware(mellanox("eth0", "mlx5_0") | mellanox("eth1", "mlx5_1")):
        run = site.direct.start(says=f"NCCL INFO Using network {transport}", bandwidth="10", limiter="mlnx")
        for name in site.hosts.names:
            site.hosts.write_sysfs(name, COUNTER(adapter), 25_000_000)
        said = reasons(site, run)
    assert reason in said if reason else not said
    assert run.record["hosts"][0]["rdma_bytes"] == 100_000_000
    assert nccl_variables(run)["NCCL_IB_HCA"] == "=mlx5_0"
    assert "NCCL_IB_DISABLE" not in nccl_variables(run)


def test_a_host_with_no_mlnx_limit_uses_the_same_adapters(site):
    site.hosts.give("mlnx_qos", {"eth0": {}})
    with site.hosts.hardware(mellanox("eth0", "mlx5_0") | mellanox("eth1", "mlx5_1")):
        run = site.direct.start(bandwidth={"node1": "10"}, limiter="mlnx")
        assert [seen["host"] for seen in site.direct.finish(run)["conditions"]] == ["node1"]
    assert nccl_variables(run)["NCCL_IB_HCA"] == "=mlx5_0"


def test_rdma_in_another_traffic_class(site):
    site.hosts.give("mlnx_qos", {"eth0": {}})
    with site.hosts.hardware(mellanox("eth0", "mlx5_0")):
        run = site.direct.start(bandwidth="1", limiter="mlnx")
        site.hosts.write_sysfs("node1", COUNTER("mlx5_0"), 10**11)
        await_reading(site, run, lambda seen: seen["bytes"])
        assert "node1: the job's traffic bypassed the mlnx limit: it reached" in reasons(site, run)


def test_iptables_counts_only_once_it_has_dropped_something(site):
    assert "never slowed the job" in reasons(site, site.direct.start(bandwidth="1", limiter="ip"))
    run = site.direct.start(datagrams=100, bandwidth="2mbit", limiter="ip")
    eventually(lambda: all(site.hosts.ledger(name)[0]["dropped_bytes"] for name in site.hosts.names))
    assert reasons(site, run) == ""
    assert nccl_variables(run)["NCCL_NET"] == "Socket"


def test_a_clock_that_sagged_and_a_stranger_on_the_gpu(site):
    site.hosts.give("nvidia-smi", {"gpus": [{"sags_to": 1005, "busy": True}]})
    run = site.direct.start(gpu_clock=1410)
    state = site.hosts.state_of("nvidia-smi")
    state["gpus"][0]["pids"] = [1]
    site.hosts.give("nvidia-smi", state, ["node1"])
    site.direct.await_samples(run, 5)
    eventually(lambda: any(sample.get("strangers") for sample in site.direct.samples(run)))
    said = reasons(site, run)
    assert "the clock of GPU 0 sagged from 1410 to 1005 MHz (heat)" in said
    assert "node1: a stranger's process shared a GPU: GPU 0 is in use by root" in said


def test_a_colleagues_limit_is_no_baseline(me, colleague):
    colleague.direct.set("tc", GBIT)
    assert reasons(me, me.direct.start()) == "node1, node2: it ran under the tc limit that colleague had set"


def test_nor_is_a_qdisc_that_bpfkit_did_not_make(site):
    site.lab.run("node2", "tc qdisc add dev eth0 root tbf rate 1gbit burst 500000 latency 70ms")
    run = site.direct.start()
    site.lab.run("node2", "tc qdisc del dev eth0 root")
    assert reasons(site, run) == "node2: it ran under a qdisc that bpfkit did not make: tbf on eth0"


def test_sockets_beside_an_active_adapter_withhold_the_times_unless_a_limit_asked_for_them(site):
    def state_of_the_check(**settings):
        run = site.direct.start(says="NCCL INFO Using network Socket", **settings)
        checks = site.direct.finish(run)["result"]["checks"]
        return next(check["state"] for check in checks if check["name"] == "rdma_not_missed")

    site.hosts.give("nvidia-smi", {"gpus": [{}]})
    with site.hosts.hardware({**mellanox("eth0", "mlx5_0"), "infiniband/mlx5_0/ports/1/state": "4: ACTIVE"}):
        assert (state_of_the_check(), state_of_the_check(bandwidth="1")) == ("unchecked", "held")
