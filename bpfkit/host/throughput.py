"""Measures TCP throughput and the round trip to another host, with nothing installed on either."""

from __future__ import annotations

import socket
import struct
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Callable

from bpfkit.errors import Problem
from bpfkit.host import topology
from bpfkit.host.conditions.kinds import kind_named
from bpfkit.host.conditions.ledger import Ledger
from bpfkit.host.conditions.links import SocketLimit, is_left_free, value_towards

if TYPE_CHECKING:
    from bpfkit.protocol.admin import Flow, FlowRequest, LinkLimit, Sink, SinkRequest
    from bpfkit.protocol.hosts import HostSettings

STREAMS = 4  # one does not fill a fast link
_WARM_UP_S = 1.0  # slow start, and a limiter's burst
_WARM_UP_ROUND_TRIPS = 15  # slow start takes longer on a long link
_MOST_PINGS, _LEAST_PINGS, _PING_FOR_S = 100, 3, 1.0
_CONNECT_WITHIN_S = 20
_BLOCK = 1 << 20

_listener: socket.socket  # stays open between a session's two requests


def open_sink(host: HostSettings, request: SinkRequest) -> Sink:
    global _listener
    address = topology.own_link(host, request["peers"]).address
    _listener = socket.create_server(
        (address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET
    )
    return {"address": address, "port": _listener.getsockname()[1]}


def _limits(direction: str, other_end: str) -> list[LinkLimit]:
    """Find this host's limits on TCP in one direction, and whether each bears on an address."""
    limits: list[LinkLimit] = []
    for entry in Ledger().in_force():
        kind, setting = kind_named(entry["kind"]), entry["setting"]
        if (
            isinstance(kind, SocketLimit)
            and kind.direction == direction
            and not is_left_free(setting, other_end)
        ):
            rate, covers_link = value_towards(setting, other_end), kind.covers(setting, other_end)
            limits.append({"kind": kind.name, "rate_bps": rate, "covers_link": covers_link})
    return limits


def drain_sink(host: HostSettings, request: FlowRequest) -> Flow:
    """Receive, and count: the sender's buffers would flatter a slow link."""
    with _listener:
        _listener.settimeout(_CONNECT_WITHIN_S)
        try:
            rtt_s = _least_round_trip_s(_listener.accept()[0])
            streams = [_listener.accept()[0] for _ in range(STREAMS)]
        except socket.timeout:
            raise Problem(f"no connection came from {request['sender']}") from None
    limits = _limits("incoming", streams[0].getpeername()[0])
    received = dict.fromkeys(streams, 0)

    def receive(stream: socket.socket) -> None:
        buffer = bytearray(_BLOCK)
        for count in iter(lambda: stream.recv_into(buffer), 0):
            received[stream] += count

    _in_background(receive, streams)
    time.sleep(_WARM_UP_S + _WARM_UP_ROUND_TRIPS * rtt_s)
    began, before = time.monotonic(), sum(received.values())
    time.sleep(request["seconds"])
    rate = 8 * (sum(received.values()) - before) / (time.monotonic() - began)
    _reset(streams)
    return {"measured_bps": round(rate), "rtt_ms": round(1000 * rtt_s, 3), "limits": limits}


def flood_sink(host: HostSettings, request: FlowRequest) -> Flow:
    target = (request["sink"]["address"], request["sink"]["port"])
    try:
        echoed_for_s = _echo(socket.create_connection(target, _CONNECT_WITHIN_S))
        streams = [socket.create_connection(target, _CONNECT_WITHIN_S) for _ in range(STREAMS)]
    except OSError as error:
        raise Problem(
            f"cannot connect to {request['receiver']} at {target[0]} ({error})", "is a firewall in the way?"
        ) from None

    def send(stream: socket.socket) -> None:
        block = bytes(_BLOCK)
        stream.settimeout(None)
        while True:
            stream.sendall(block)

    longest_warm_up_s = _WARM_UP_S + _WARM_UP_ROUND_TRIPS * echoed_for_s
    deadline = time.monotonic() + longest_warm_up_s + request["seconds"] + _CONNECT_WITHIN_S
    for thread in _in_background(send, streams):  # they end when the receiver has had enough
        thread.join(max(0, deadline - time.monotonic()))
    _reset(streams)
    return {"measured_bps": None, "rtt_ms": None, "limits": _limits("outgoing", target[0])}


def _least_round_trip_s(stream: socket.socket) -> float:
    """Time single bytes there and back, while the link is idle. The least is the one that met no queue."""
    times: list[float] = []
    with stream:
        stream.settimeout(_CONNECT_WITHIN_S)
        while len(times) < _LEAST_PINGS or (len(times) < _MOST_PINGS and sum(times) < _PING_FOR_S):
            began = time.perf_counter()
            stream.sendall(b".")
            if not stream.recv(1):
                raise Problem("the other host hung up while the round trip was timed")
            times.append(time.perf_counter() - began)
    return min(times)


def _echo(stream: socket.socket) -> float:
    """Send back what comes until the other end has had enough, and tell how long that took."""
    began = time.monotonic()
    with stream:
        while ping := stream.recv(1):
            stream.sendall(ping)
    return time.monotonic() - began


def _in_background(
    work: Callable[[socket.socket], None], streams: list[socket.socket]
) -> list[threading.Thread]:
    def until_reset(stream: socket.socket) -> None:
        with suppress(OSError):
            work(stream)

    threads = [threading.Thread(target=until_reset, args=(stream,), daemon=True) for stream in streams]
    for thread in threads:
        thread.start()
    return threads


def _reset(streams: list[socket.socket]) -> None:
    """Close them, and drop what is still queued, which would otherwise slow the next measurement."""
    for stream in streams:
        with suppress(OSError), stream:
            stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            stream.shutdown(socket.SHUT_RDWR)
