"""Times and counts datagrams between two network namespaces, without bpfkit."""

import ctypes
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

_SO_RCVBUFFORCE, _UDP_SEGMENT = 33, 103
BURST = 20


def socket_in(namespace, address, sort=socket.SOCK_DGRAM, port=0):
    def make():  # in a thread of its own, which alone changes its namespace
        with open(namespace) as file:
            assert ctypes.CDLL(None).setns(file.fileno(), 0) == 0
        return socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, sort)

    with ThreadPoolExecutor(1) as thread:
        made = thread.submit(make).result()
    made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    made.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 64 << 20)
    made.settimeout(5)
    made.bind((address, port))
    return made


class Wire:
    """Each end is the path of a network namespace, and an address in it."""

    def __init__(self, near, far):
        self.near, self.far = near, far

    def round_trips_ms(self, count=15):
        with socket_in(*self.near) as near, socket_in(*self.far) as far:
            near.connect(far.getsockname())
            far.connect(near.getsockname())
            return _there_and_back(near, far, count)

    def least_over_tcp_ms(self, port):
        with socket_in(*self.far, socket.SOCK_STREAM, port) as server:
            server.listen()
            with socket_in(*self.near, socket.SOCK_STREAM) as near:
                near.connect(server.getsockname())
                with server.accept()[0] as far:
                    return min(_there_and_back(near, far, 5))

    def exchanges_ms(self, size, count, pause_s=0.01):
        """Time a message over TCP and its echo, each time after both directions have been idle."""
        with (
            socket_in(*self.far, socket.SOCK_STREAM) as server,
            socket_in(*self.near, socket.SOCK_STREAM) as near,
        ):
            server.listen()
            near.connect(server.getsockname())
            with server.accept()[0] as far, ThreadPoolExecutor(1) as thread:
                for end in (near, far):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    end.settimeout(30)
                thread.submit(lambda: [far.sendall(_receive(far, size)) for _ in range(count)])
                times = []
                for _ in range(count):
                    time.sleep(pause_s)
                    began = time.perf_counter()
                    near.sendall(bytes(size))
                    _receive(near, size)
                    times.append(1000 * (time.perf_counter() - began))
                return times

    def stream_round_trips_ms(self, count, every_s):
        """Send datagrams without waiting for their echoes, and time each."""
        with socket_in(*self.near) as near, socket_in(*self.far) as far, ThreadPoolExecutor(2) as threads:
            near.connect(far.getsockname())
            far.connect(near.getsockname())
            threads.submit(lambda: [far.send(far.recv(99)) for _ in range(count)])
            times = threads.submit(
                lambda: [-1000 * (float(near.recv(99)) - time.perf_counter()) for _ in range(count)]
            )
            for _ in range(count):
                near.send(str(time.perf_counter()).encode())
                time.sleep(every_s)
            return times.result()

    def handshake_ms(self):
        """Time a connection from the client's second packet, a bare acknowledgement, until it is accepted."""
        with socket_in(*self.far, socket.SOCK_STREAM) as server:
            server.listen()
            with socket_in(*self.near, socket.SOCK_STREAM) as near:
                near.connect(server.getsockname())
                began = time.perf_counter()
                with server.accept()[0]:
                    return 1000 * (time.perf_counter() - began)

    def arrivals(self, bursts):
        """Send numbered bursts, each as one merged packet. List the number of each datagram that arrives."""
        with socket_in(*self.near) as near, socket_in(*self.far) as far:
            near.setsockopt(socket.SOL_UDP, _UDP_SEGMENT, 1000)
            for number in range(bursts):
                near.sendto(number.to_bytes(1000, "little") * BURST, far.getsockname())
                time.sleep(0.001)
            far.settimeout(1)
            arrived = []
            with suppress(TimeoutError):
                while True:
                    arrived.append(int.from_bytes(far.recv(4), "little"))
            return arrived

    def loss(self, bursts=1000):
        """Give the percentage that was lost, and the number of bursts that were lost whole."""
        arrived = Counter(self.arrivals(bursts))
        return 100 * (1 - arrived.total() / (bursts * BURST)), bursts - len(arrived)


def on_the_wire_ms(size, rate_bps, header_bytes=66):
    """A TCP message's time on an Ethernet link, whose frames have 1514 bytes."""
    frames = -(-size // (1514 - header_bytes))
    return 8000 * (size + frames * header_bytes) / rate_bps


def _receive(end, size):
    message = bytearray()
    while len(message) < size:
        part = end.recv(min(size - len(message), 1 << 16))
        assert part, "the other end has closed"
        message += part
    return message


def _there_and_back(near, far, count):
    times = []
    for _ in range(count):
        began = time.perf_counter()
        near.send(b".")
        far.send(far.recv(1))
        near.recv(1)
        times.append(1000 * (time.perf_counter() - began))
    return times
