import random

import pytest

from bpfkit.host import network, topology
from bpfkit.runs import network_choice
from tests.harness import GBIT, shapes


def test_the_data_interface_follows_the_route_and_never_dockers_bridge():
    def probe(number, nic, interface=None):
        text = f"""2: {nic}    inet 10.0.0.{number}/24 scope global {nic}
            3: docker0    inet 172.17.0.1/16 scope global docker0
            4: ib0    inet 10.9.0.{number}/24 scope global ib0
            172.17.0.0/16 dev docker0 proto kernel
            10.0.0.0/24 dev {nic} proto kernel
            10.9.0.0/24 dev ib0 proto kernel"""
        return shapes.probe(number, login_address=f"10.0.0.{number}", interface=interface) | network.parse_ip(
            text
        )

    peers = [probe(1, "eno1"), probe(2, "ens5")]
    assert [topology.link_of(peer, peers).interface for peer in peers] == ["eno1", "ens5"]
    peers = [probe(1, "eno1", "ib0"), probe(2, "ens5")]
    assert [topology.link_of(peer, peers).address for peer in peers] == ["10.9.0.1", "10.9.0.2"]


def host(number, interface=None, **nics):
    """Each NIC is its address, its speed in Gbit/s and any more words of its route. SSH comes in on eno1."""
    nics = {"eno1": (f"10.0.0.{number}", 1), **nics}
    lines = []
    for name, (address, _, *words) in nics.items():
        lines.append(f"2: {name} inet {address}/24 scope global {name}")
        lines.append(f"{address.rpartition('.')[0]}.0/24 dev {name} proto kernel {' '.join(words)}")
    speeds = {name: gbit * GBIT for name, (_, gbit, *_) in nics.items() if gbit}
    found = network.parse_ip("\n".join([*lines, "default via 10.0.0.254 dev eno1"]))
    return shapes.probe(number, login_address=f"10.0.0.{number}", interface=interface, speeds=speeds) | found


def chosen(*peers):
    return [topology.link_of(peer, peers).interface for peer in peers]


@pytest.mark.parametrize(
    ("first", "second", "interface", "warning"),
    [
        pytest.param(("10.9.0.1", 400), ("10.9.0.2", 400), "ib0", None, id="faster"),
        pytest.param(("10.9.0.1", 1), ("10.9.0.2", 1), "eno1", None, id="as fast"),
        pytest.param(("10.9.0.1", 400), ("10.9.0.1", 400), "eno1", "no subnet", id="one address on all"),
        pytest.param(("10.9.0.1", 400), ("10.8.0.2", 400), "eno1", "no subnet", id="two subnets"),
        pytest.param(("10.9.0.1", 400), ("10.9.0.2", 0, "linkdown"), "eno1", "absent on gpu2", id="down"),
        pytest.param(("10.9.0.1", 0), ("10.9.0.2", 0), "eno1", "not known", id="unknown speed"),
        pytest.param(("10.0.0.11", 400), ("10.0.0.12", 400), "eno1", "no subnet", id="routed through eno1"),
    ],
)
def test_a_second_network_is_used_only_if_it_is_shared_and_faster(first, second, interface, warning):
    peers = [host(1, ib0=first), host(2, ib0=second)]
    assert chosen(*peers) == [interface] * 2
    warnings = [line for line in network_choice.notes(peers) if "warning" in line]
    assert [warning in line for line in warnings] == ([True] if warning else [])


def test_a_real_card_beats_a_login_link_of_unknown_speed():
    peers = [host(n, eno1=(f"10.0.0.{n}", 0), ens1=(f"10.9.0.{n}", 10)) for n in (1, 2)]
    assert chosen(*peers) == ["ens1"] * 2


def test_one_named_interface_draws_all_hosts_to_its_network():
    peers = [
        host(n, "ens1" * (n == 3), ib0=(f"10.9.0.{n}", 400), ens1=(f"10.8.0.{n}", 25)) for n in (1, 2, 3)
    ]
    assert chosen(*peers) == ["ens1"] * 3


@pytest.mark.parametrize("seed", range(20))
def test_all_hosts_take_the_network_whose_slowest_card_is_fastest(seed):
    chance = random.Random(seed)
    count = chance.randint(2, 8)
    gbits = chance.sample(range(2, 400), 4 * count)
    speeds = {net: gbits[net - 1 :: 4] for net in range(1, 5)}
    peers = []
    for n in range(count):
        nics = {
            f"x{n}n{net}": (f"10.{net}.0.{n + 1}", speeds[net][n]) for net in chance.sample(list(speeds), 4)
        }
        peers.append(host(n + 1, docker0=("172.17.0.1", 800), **nics))
    best = max(speeds, key=lambda net: min(speeds[net]))
    assert chosen(*peers) == [f"x{n}n{best}" for n in range(count)]
