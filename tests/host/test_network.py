import ipaddress
import struct

from hypothesis import given, settings
from hypothesis import strategies as st

from bpfkit.host import network


def test_nfs_is_counted_once_for_each_export():
    mount = "device s:/x mounted on /x with fstype nfs4 statvers=1.1\n\tbytes:\t1 2 3 4 50 60 7 8 \n"
    assert network.parse_mountstats(mount * 2) == {"sent_bytes": 60, "received_bytes": 50}


def test_ipoib_is_not_rdma_and_roce_loses_nothing(tmp_path, monkeypatch):
    for adapter, nic, link_type in (("mlx5_0", "ib0", 32), ("mlx5_1", "eth1", 1)):
        files = {
            f"rdma/{adapter}/ports/1/counters/port_xmit_data": 250,  # in words of four bytes
            f"rdma/{adapter}/device/net/{nic}/type": link_type,
            f"net/{nic}/type": link_type,
            f"net/{nic}/statistics/tx_bytes": 900,
        }
        for name, value in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{value}\n")
    monkeypatch.setattr(network, "_RDMA", f"{tmp_path}/rdma")
    monkeypatch.setattr(network, "_NET", f"{tmp_path}/net")
    assert network.rdma_sent_bytes() == {"mlx5_0": 100, "mlx5_1": 1000}


def test_only_established_connections_with_other_machines_are_listed():
    table = """  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid
       0: 010012C6:0016 00000000:0000 0A 00000000:00000000 00:00000000 00000000     0        0 11 1
       1: 010012C6:733C 020012C6:C350 01 00000000:00000000 00:00000000 00000000  1001        0 12 1
       2: 010012C6:733C 010012C6:C351 01 00000000:00000000 00:00000000 00000000  1001        0 13 1
       3: 0100007F:733C 0101007F:C352 01 00000000:00000000 00:00000000 00000000  1001        0 14 1
       4: 010012C6:733C 020012C6:C353 06 00000000:00000000 03:00000A00 00000000     0        0 0 3
    """
    assert network.parse_connections(table) == [("198.18.0.2", (29500, 50000), 1001)]


@settings(derandomize=True, max_examples=50)
@given(st.ip_addresses(network="2001:db8::/32") | st.ip_addresses(network="198.18.0.0/15"))
def test_the_peer_of_an_ipv6_socket_is_written_as_ip_prints_it(peer):
    packed = ipaddress.ip_address(f"::ffff:{peer}" if peer.version == 4 else peer).packed
    digits = "%08X%08X%08X%08X" % struct.unpack("=4I", packed)  # noqa: UP031 - as the kernel prints it
    (found,) = network.parse_connections(f"7: {'F' * 32}:0001 {digits}:0002 01 0:0 0:0 0 5 0 9")
    assert found.peer == str(peer)
