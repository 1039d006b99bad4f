"""A process that holds packets back. They stay in the kernel's NFQUEUE, and it says when each may go on.

It is a fork of the root process that made the change. If it dies, traffic flows with no delay.
"""

from __future__ import annotations

import gc
import json
import os
import random
import select
import signal
import socket
import struct
import time
from collections import deque
from contextlib import suppress

from bpfkit.common.files import read_json, write_json
from bpfkit.errors import Problem
from bpfkit.host import processes
from bpfkit.host.conditions.delays.layout import Counts, Lane, load, remove_files
from bpfkit.host.conditions.ledger import FOLDER

FIRST_QUEUE = 0xB900
PROCESS_FILE = f"{FOLDER}/delay-line.json"
_SOCKET_FILE = f"{FOLDER}/delay-line.sock"
_ANSWER_WITHIN_S = 5
_MOST_PACKETS = 200_000
_BUFFER_BYTES = 128 << 20
_READS_IN_A_ROW = 64
_PRIORITY = 10

# From linux/netfilter/nfnetlink_queue.h.
_NETLINK_NETFILTER, _SO_RCVBUFFORCE = 12, 33
_PACKET, _VERDICT, _CONFIG, _VERDICT_BATCH = range(0x300, 0x304)
_DROP, _ACCEPT = 0, 1
_VERDICT_HEADER = 2
_COMMAND, _PARAMETERS, _QUEUE_LENGTH, _FLAG_MASK, _FLAGS = range(1, 6)
_BIND, _COPY_METADATA, _KEEP_MERGED = 1, 1, 4
_TYPE_AT, _QUEUE_AT = 4, 18
_TYPE = struct.Struct("=H")
_QUEUE_AND_ID = struct.Struct("!H4xI")


def _message(sort: int, queue: int, attributes: dict[int, bytes]) -> bytes:
    body = struct.pack("!BBH", socket.AF_UNSPEC, 0, queue)
    for attribute, value in attributes.items():
        body += struct.pack("=HH", 4 + len(value), attribute) + value + bytes(-len(value) % 4)
    return struct.pack("=IHHII", 16 + len(body), sort, 1, 0, 0) + body


class Queue:
    """One lane's packets. They leave in the order in which they came."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.lane = Lane()
        self.waiting: deque[tuple[float, int]] = deque()  # when each is due, and its id
        self.last_due = 0.0
        self.packets = self.lost = 0
        self.late_s = 0.0
        # Each of these messages ends in a packet's id.
        self._drop = _message(_VERDICT, number, {_VERDICT_HEADER: struct.pack("!II", _DROP, 0)})[:-4]
        self._accept = _message(_VERDICT_BATCH, number, {_VERDICT_HEADER: struct.pack("!II", _ACCEPT, 0)})[
            :-4
        ]

    def hold(self, packet: int, now: float) -> None:
        due = now + self.lane.one_way_s
        if self.lane.jitter_ms:
            due += random.uniform(-1, 1) * self.lane.spread_s
        self.last_due = max(due, self.last_due)
        self.waiting.append((self.last_due, packet))

    def verdicts(self, now: float) -> bytes:
        """Take out the packets that are due, and write the messages that drop some and let the others go."""
        messages, packet = [], None
        for _ in range(_READS_IN_A_ROW):
            if not self.waiting or self.waiting[0][0] > now:
                break
            due, packet = self.waiting.popleft()
            self.packets += 1
            self.late_s += now - due
            if self.lane.loss_pct and 100 * random.random() < self.lane.loss_pct:
                self.lost += 1
                messages.append(self._drop + packet.to_bytes(4, "big"))
        if packet is not None:
            messages.append(self._accept + packet.to_bytes(4, "big"))
        return b"".join(messages)


class _Line:
    def __init__(self, listener: socket.socket) -> None:
        self.listener = listener
        self.kernel = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_NETFILTER)
        with suppress(PermissionError):  # in a container; an overflow is counted either way
            self.kernel.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _BUFFER_BYTES)
        self.kernel.bind((0, 0))
        self.queues: dict[int, Queue] = {}
        self.peers: list[str] = []
        self.caught_up = time.monotonic()  # when the kernel last had no packet to tell of

    def run(self) -> None:
        while True:
            dues = [queue.waiting[0][0] for queue in self.queues.values() if queue.waiting]
            if self._read_arrivals():
                wait: float | None = 0
            else:
                wait = max(min(dues) - time.monotonic(), 0) if dues else None
            ready = select.select([self.kernel, self.listener], [], [], wait)[0]
            if wait != 0 or self.kernel not in ready:
                self.caught_up = time.monotonic()
            for queue in self.queues.values():
                if queue.waiting and (verdicts := queue.verdicts(time.monotonic())):
                    self.kernel.send(verdicts)
            if self.listener in ready:
                self._answer()

    def _read_arrivals(self) -> bool:
        """Take in new packets, and tell whether there were any."""
        for count in range(_READS_IN_A_ROW):
            try:
                message = self.kernel.recv(256, socket.MSG_DONTWAIT)
            except BlockingIOError:
                self.caught_up = time.monotonic()
                return count > 0
            except OSError:  # the buffer has overflowed, which the kernel counts
                continue
            if _TYPE.unpack_from(message, _TYPE_AT)[0] == _PACKET:
                number, packet = _QUEUE_AND_ID.unpack_from(message, _QUEUE_AT)
                queue, now = self.queues[number], time.monotonic()
                queue.hold(packet, now)
                queue.late_s += now - self.caught_up  # the longest that it can have waited to be read
        return True

    def _answer(self) -> None:
        with suppress(OSError), self.listener.accept()[0] as asker:
            self._follow_layout()
            report = {
                peer: [queue.lane, Counts(packets=queue.packets, lost=queue.lost, late_s=queue.late_s)]
                for peer, queue in zip(self.peers, self.queues.values())
            }
            asker.sendall(json.dumps(report).encode())

    def _follow_layout(self) -> None:
        layout = load()
        lanes = layout.lanes if layout else {}
        self.peers = list(lanes)
        for number, lane in enumerate(lanes.values(), FIRST_QUEUE):
            attributes = {}
            if number not in self.queues:
                self.queues[number] = Queue(number)
                attributes[_COMMAND] = struct.pack("!BxH", _BIND, socket.AF_UNSPEC)
            elif lane == self.queues[number].lane:
                continue
            self.queues[number].lane = lane
            attributes[_PARAMETERS] = struct.pack("!IB", 0, _COPY_METADATA)
            attributes[_QUEUE_LENGTH] = struct.pack("!I", _MOST_PACKETS)
            attributes[_FLAG_MASK] = struct.pack("!I", _KEEP_MERGED)
            # Merged packets are far less work, but each packet must be lost by itself.
            attributes[_FLAGS] = struct.pack("!I", 0 if lane.loss_pct else _KEEP_MERGED)
            self.kernel.send(_message(_CONFIG, number, attributes))


def start() -> None:
    process = processes.identify(processes.detach(_serve))
    write_json(PROCESS_FILE, process, 0o644)
    deadline = time.monotonic() + _ANSWER_WITHIN_S
    while ask() is None:
        if time.monotonic() > deadline or not processes.is_alive(process):
            raise Problem("this kernel has no usable netem, and the delay line could not start in its place")
        time.sleep(0.01)


def _serve() -> None:
    processes.leave_the_login_session()
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.disable()  # it makes no cycles, and a collection would hold packets up
    with suppress(OSError):  # without it the line may be late, which it counts
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(_PRIORITY))
    os.umask(0o077)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(_SOCKET_FILE)
    listener.listen()
    _Line(listener).run()


def ask() -> dict[str, tuple[Lane, Counts]] | None:
    """Have the line follow the layout, and get what it has for each peer. None if it does not answer."""
    with suppress(OSError, ValueError), socket.socket(socket.AF_UNIX) as line:
        line.settimeout(_ANSWER_WITHIN_S)
        line.connect(_SOCKET_FILE)
        report = json.loads(b"".join(iter(lambda: line.recv(1 << 16), b"")))
        return {peer: (Lane(*lane), Counts(*counts)) for peer, (lane, counts) in report.items()}
    return None


def is_running() -> bool:
    process = read_json(PROCESS_FILE)
    return bool(process) and processes.is_alive(process)


def stop() -> None:
    deadline = time.monotonic() + _ANSWER_WITHIN_S
    while is_running():
        if time.monotonic() > deadline:
            raise Problem("the delay line does not end")
        with suppress(ProcessLookupError):
            os.kill(read_json(PROCESS_FILE)["pid"], signal.SIGKILL)
        time.sleep(0.01)
    remove_files(_SOCKET_FILE, PROCESS_FILE)
