"""The lab's ProxyCommand: `proxy.py HUB_PID MARK ADDRESS PORT` connects from inside the hub's namespace.

It runs at every login, under `python -IS`, so it imports as little as it can.
"""

import _socket
import ctypes
import os
import stat
import sys

CLONE_NEWNET = 0x40000000
CONNECT_TIMEOUT_S = 20


def enter_hub(pid: str, mark: str) -> None:
    try:
        namespace = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
        with open(f"/proc/{pid}/environ", "rb") as environment:
            is_hub = mark.encode() in environment.read().split(b"\0")
    except PermissionError:
        sys.exit("only root can connect to the lab")
    except OSError:
        is_hub = False
    if not is_hub or ctypes.CDLL(None).setns(namespace, CLONE_NEWNET) != 0:
        sys.exit("the lab is down; start it with `bpfkit lab up`")


def hand_over(connection: _socket.socket) -> None:
    """Give ssh the connection itself (ProxyUseFdpass), so that no process copies its bytes."""
    descriptor = connection.fileno().to_bytes(4, sys.byteorder)
    _socket.socket(fileno=1).sendmsg([b"\0"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptor)])


def relay(connection: _socket.socket) -> None:
    """Copy bytes both ways, for clients that cannot take a descriptor, such as Paramiko."""
    import select

    while True:
        for source in select.select([0, connection.fileno()], [], [])[0]:
            data = os.read(source, 65536)
            if not data:
                return
            if source == 0:
                connection.sendall(data)
            else:
                sys.stdout.buffer.write(data)
                sys.stdout.buffer.flush()


def main(pid: str, mark: str, address: str, port: str) -> None:
    enter_hub(pid, mark)
    connection = _socket.socket()
    try:
        connection.settimeout(CONNECT_TIMEOUT_S)
        connection.connect((address, int(port)))
        connection.settimeout(None)
        if stat.S_ISSOCK(os.fstat(1).st_mode):
            hand_over(connection)
        else:
            relay(connection)
    except OSError as error:
        sys.exit(f"ssh: connect to host {address} port {port}: {error.strerror or 'Connection timed out'}")


if __name__ == "__main__":
    main(*sys.argv[1:])
