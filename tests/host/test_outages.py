import os
import socket
import time

import pytest

from bpfkit.host.outages import Connection, connections, parse_timeouts, silences


@pytest.mark.parametrize(
    ("listens_on", "address"), [("127.0.0.1",) * 2, ("::1",) * 2, ("::ffff:127.0.0.1", "127.0.0.1")]
)
def test_a_connection_is_listed_with_its_peer_and_its_silence(listens_on, address):
    is_v6 = ":" in listens_on
    try:
        family = socket.AF_INET6 if is_v6 else socket.AF_INET
        server = socket.create_server((listens_on, 0), family=family, dualstack_ipv6=is_v6)
    except (OSError, ValueError):
        pytest.skip("this machine has no IPv6")
    began = time.monotonic()
    with server, socket.create_connection((address, server.getsockname()[1])), server.accept()[0] as end:
        time.sleep(0.1)
        (seen,) = (seen for seen in connections() if seen.inode == os.fstat(end.fileno()).st_ino)
    assert (seen.address, seen.timeouts) == (address, 0)
    assert 0.08 <= seen.silent_s <= time.monotonic() - began + 0.02


def test_a_peer_is_silent_if_the_job_keeps_trying_it_and_nobody_hears_from_it():
    def found(*seen):
        return silences([Connection(*fields) for fields in seen], {1, 2}, {"b": "node2"})

    assert found(("b", 1, 3, 2.5), ("b", 9, 0, 60)) == [{"peer": "node2", "timeouts": 3, "seconds": 2.5}]
    assert found(("b", 1, 3, 2.5), ("b", 2, 0, 0.01)) == [], "one connection's bad luck"
    assert found(("b", 1, 0, 9), ("b", 9, 5, 9)) == [], "somebody else's connection"
    assert found(("elsewhere", 1, 5, 9)) == []
    assert found(("b", 1, 1, 9)) == [], "one lost packet, after a long step"


def test_the_hosts_timeouts_are_read_by_their_name():
    assert parse_timeouts("TcpExt: TW TCPTimeouts X\nTcpExt: 4 17 9\nIpExt: A\nIpExt: 1") == 17
    assert parse_timeouts("") == 0
