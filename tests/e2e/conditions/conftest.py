"""Every lab here has the stand-ins first on its PATH, so that no test can reach a real GPU or NIC."""

from contextlib import contextmanager

import pytest

from tests.harness import STANDINS, Workspace


@pytest.fixture(scope="session")
def root_lab(make_lab):
    lab = make_lab(docker=False, bin=STANDINS, ipv6=True)
    for host in lab.hosts:
        lab.run(
            host.name,
            """iptables -N ADMIN; iptables -A ADMIN -p udp --dport 7 -j DROP; iptables -A INPUT -j ADMIN
            ip link add other0 type veth peer name other1
            tc qdisc add dev other0 root tbf rate 5mbit burst 5000 latency 70ms""",
        )
    return lab


@pytest.fixture(scope="session")
def shared_lab(make_lab):
    options = {"user": "researcher", "sudo": "free", "colleague": True, "port": 2222, "multiqueue": True}
    return make_lab(docker=False, bin=STANDINS, **options)


@contextmanager
def left_as_found(site):
    found = site.hosts.everywhere("command -v nvidia-smi; command -v mlnx_qos")
    assert set(found) == {f"{STANDINS}/nvidia-smi\n{STANDINS}/mlnx_qos\n"}
    before = site.hosts.network_state()
    site.hosts.everywhere("rm -f /tmp/finish")  # the last test's, which would end this one's job at once
    with site.direct.cluster:
        yield site
        site.hosts.everywhere("touch /tmp/finish")
        site.direct.reset(force=True)
    site.hosts.everywhere("rm -f /tmp/nvidia-smi.json /tmp/mlnx_qos.json")
    assert site.hosts.network_state() == before


@pytest.fixture
def site(root_lab, tmp_path):
    """Two hosts as root, with IPv6, an administrator's chain, and a qdisc on another interface."""
    with left_as_found(Workspace(tmp_path, root_lab)) as site:
        yield site


@pytest.fixture
def me(shared_lab, tmp_path):
    """Two multiqueue hosts with sshd on port 2222, as a user with sudo."""
    with left_as_found(Workspace(tmp_path, shared_lab)) as site:
        yield site


@pytest.fixture
def colleague(me, tmp_path):
    (tmp_path / "colleague").mkdir()
    site = Workspace(tmp_path / "colleague", me.lab, me.lab.colleague_inventory)
    with site.direct.cluster:
        yield site
