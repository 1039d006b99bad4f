from bpfkit.host import network, topology
from tests.harness import shapes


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
