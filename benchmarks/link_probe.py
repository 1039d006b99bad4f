"""A job for two hosts that measures the link between them with plain sockets, and prints what it found.

Its arguments say what to measure: rate, round_trips or loss. With `busy`, each core also runs a loop.
"""

import json
import os
import socket
import statistics
import struct
import subprocess
import sys
import time
from contextlib import suppress

FIRST = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
ONLY_HANDSHAKES = (FIRST[0], FIRST[1] + 1)
STREAMS_FOR_S, SETTLES_IN_S = 3, 1
HANDSHAKES = 100
DATAGRAMS = 10_000
_RTT_AT = 68  # in struct tcp_info


def send(line: socket.socket, wanted: list[str]) -> None:
    if "round_trips" in wanted:
        times = [handshake_ms() for _ in range(HANDSHAKES)]
        say(round_trip_ms=statistics.mean(times), deviation_ms=statistics.stdev(times))
    line.sendall(b".")
    if "loss" in wanted:
        with socket.socket(type=socket.SOCK_DGRAM) as datagrams:
            for _ in range(DATAGRAMS):
                datagrams.sendto(bytes(100), FIRST)
                time.sleep(0.0002)
    if "rate" in wanted:
        with suppress(ConnectionError):
            while True:
                line.sendall(bytes(1 << 20))


def handshake_ms() -> float:
    """Read the kernel's own time, which does not hold this process's wait for a core."""
    time.sleep(0.003)
    with socket.create_connection(ONLY_HANDSHAKES) as line:
        info = line.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 128)
    return float(struct.unpack_from("I", info, _RTT_AT)[0] / 1000)


def receive(line: socket.socket, datagrams: socket.socket, wanted: list[str]) -> None:
    line.recv(1)
    if "loss" in wanted:
        datagrams.settimeout(0.5)
        arrived = 0
        with suppress(TimeoutError):
            while datagrams.recv(100):
                arrived += 1
        say(loss_pct=100 * (1 - arrived / DATAGRAMS))
    if "rate" in wanted:
        rate_bps(line, SETTLES_IN_S)
        say(rate_bps=rate_bps(line, STREAMS_FOR_S))


def rate_bps(line: socket.socket, seconds: float) -> float:
    began, received, buffer = time.monotonic(), 0, bytearray(1 << 22)
    while (taken := time.monotonic() - began) < seconds:
        received += line.recv_into(buffer)
    return 8 * received / taken


def say(**found: float) -> None:
    print("found", json.dumps(found))


def connect() -> socket.socket:
    while True:
        with suppress(ConnectionRefusedError):
            return socket.create_connection(FIRST)
        time.sleep(0.05)


def main(wanted: list[str]) -> None:
    if os.environ["RANK"] != "0":
        with connect() as line:
            send(line, wanted)
        return
    with (
        socket.socket(type=socket.SOCK_DGRAM) as datagrams,
        socket.create_server(ONLY_HANDSHAKES, backlog=HANDSHAKES),
        socket.create_server(FIRST) as server,
    ):
        datagrams.bind(FIRST)
        with server.accept()[0] as line:
            receive(line, datagrams, wanted)


if __name__ == "__main__":
    cores = len(os.sched_getaffinity(0)) if "busy" in sys.argv else 0
    loops = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(cores)]
    try:
        main(sys.argv[1:])
    finally:
        for loop in loops:
            loop.kill()
