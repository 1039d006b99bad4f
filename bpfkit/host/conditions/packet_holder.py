"""A process that holds packets back. They stay in the kernel's NFQUEUE, and it says when each may go on.

It is a fork of the root process that made the change. If it dies, traffic flows with no delay.
"""

from __future__ import annotations

import gc
import json
import os
import select
import signal
import socket
import struct
import time
from abc import ABC, abstractmethod
from collections import deque
from contextlib import suppress
from typing import Any, Callable, Generic, NamedTuple, TypeVar

from bpfkit.common.files import read_if_there, read_json, write_json
from bpfkit.errors import Problem
from bpfkit.host import processes
from bpfkit.host.conditions.ledger import FOLDER
from bpfkit.host.conditions.own_work import remove_files
from bpfkit.host.cores import HELPER
from bpfkit.host.punctual import CoreWaits, make_punctual

_ANSWER_WITHIN_S = 5
_MOST_PACKETS = 200_000
_BUFFER_BYTES = 128 << 20
_READS_IN_A_ROW = 64

# From linux/netfilter/nfnetlink_queue.h.
_NETLINK_NETFILTER, _SO_RCVBUFFORCE = 12, 33
_PACKET, _VERDICT, _CONFIG, _VERDICT_BATCH = range(0x300, 0x304)
_DROP, _ACCEPT = 0, 1
_VERDICT_HEADER, _WHOLE_LENGTH = 2, 13
_COMMAND, _PARAMETERS, _QUEUE_LENGTH, _FLAG_MASK, _FLAGS = range(1, 6)
_BIND, _COPY_METADATA, _COPY_PACKET, _KEEP_MERGED = 1, 1, 2, 4
_TYPE_AT, _QUEUE_AT, _ATTRIBUTES_AT = 4, 18, 20
_TYPE = struct.Struct("=H")
_QUEUE_AND_ID = struct.Struct("!H4xI")


def _message(sort: int, queue: int, attributes: dict[int, bytes]) -> bytes:
    body = struct.pack("!BBH", socket.AF_UNSPEC, 0, queue)
    for attribute, value in attributes.items():
        body += struct.pack("=HH", 4 + len(value), attribute) + value + bytes(-len(value) % 4)
    return struct.pack("=IHHII", 16 + len(body), sort, 1, 0, 0) + body


def _length(message: bytes) -> int:
    """Find the length of the IP packet that a message tells of."""
    at = _ATTRIBUTES_AT
    while True:
        size, attribute = struct.unpack_from("=HH", message, at)
        if attribute == _WHOLE_LENGTH:
            return int.from_bytes(message[at + 4 : at + 8], "big")
        at += size + -size % 4


class Queue(ABC):
    """The packets of one NFQUEUE. They leave in the order in which they came."""

    needs_lengths = False

    def __init__(self, number: int) -> None:
        self.number = number
        self.waiting: deque[tuple[float, int]] = deque()  # when each is due, and its id
        self.packets = self.lost = 0
        self.late_s = 0.0
        # Each of these messages ends in a packet's id.
        self._drop = _message(_VERDICT, number, {_VERDICT_HEADER: struct.pack("!II", _DROP, 0)})[:-4]
        self._accept = _message(_VERDICT_BATCH, number, {_VERDICT_HEADER: struct.pack("!II", _ACCEPT, 0)})[
            :-4
        ]

    @abstractmethod
    def due(self, now: float, length: int) -> float:
        """Tell when a packet that arrives now may go on."""

    def admit(self, packet: int, length: int, arrived: float, unsure_s: float) -> None:
        """Take in a packet, which may have arrived up to `unsure_s` sooner."""
        self.waiting.append((self.due(arrived, length), packet))
        self.late_s += unsure_s

    def release(self, now: float) -> int:
        due, packet = self.waiting.popleft()
        self.packets += 1
        self.late_s += now - due
        return packet

    def is_lost(self) -> bool:
        return False

    def verdicts(self, now: float) -> bytes:
        """Take out the packets that are due, and write the messages that drop some and let the others go."""
        messages, packet = [], None
        for _ in range(_READS_IN_A_ROW):
            if not self.waiting or self.waiting[0][0] > now:
                break
            packet = self.release(now)
            if self.is_lost():
                self.lost += 1
                messages.append(self._drop + packet.to_bytes(4, "big"))
        if packet is not None:
            messages.append(self._accept + packet.to_bytes(4, "big"))
        return b"".join(messages)


QueueT = TypeVar("QueueT", bound=Queue)


class Holder(ABC, Generic[QueueT]):
    """What the process does."""

    def __init__(self) -> None:
        self.kernel = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_NETFILTER)
        try:
            self.kernel.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _BUFFER_BYTES)
        except PermissionError:  # in a user namespace, where net.core.rmem_max is the most
            self.kernel.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
        self.kernel.bind((0, 0))
        self.queues: dict[int, QueueT] = {}
        self.caught_up = time.monotonic()  # when the kernel last had no packet to tell of
        self._was_woken_by_a_packet = False
        self._core_waits = CoreWaits()

    @abstractmethod
    def report(self) -> object:
        """Answer `Service.ask`."""

    def serve(self, queue: QueueT, *, keep_merged: bool = True) -> None:
        """Take on a queue, or change whether the kernel cuts up its merged packets."""
        attributes = {}
        if queue.number not in self.queues:
            self.queues[queue.number] = queue
            attributes[_COMMAND] = struct.pack("!BxH", _BIND, socket.AF_UNSPEC)
        # The kernel gives a packet's length only along with a part of it.
        copied = (1, _COPY_PACKET) if queue.needs_lengths else (0, _COPY_METADATA)
        attributes[_PARAMETERS] = struct.pack("!IB", *copied)
        attributes[_QUEUE_LENGTH] = struct.pack("!I", _MOST_PACKETS)
        attributes[_FLAG_MASK] = struct.pack("!I", _KEEP_MERGED)
        attributes[_FLAGS] = struct.pack("!I", _KEEP_MERGED if keep_merged else 0)
        self.kernel.send(_message(_CONFIG, queue.number, attributes))

    def run(self, listener: socket.socket) -> None:
        while True:
            dues = [queue.waiting[0][0] for queue in self.queues.values() if queue.waiting]
            if self._read_arrivals():
                wait: float | None = 0
            else:
                wait = max(min(dues) - time.monotonic(), 0) if dues else None
            ready = self._wait(listener, wait)
            for queue in self.queues.values():
                if queue.waiting and (verdicts := queue.verdicts(time.monotonic())):
                    self.kernel.send(verdicts)
            if listener in ready:
                with suppress(OSError), listener.accept()[0] as asker:
                    asker.sendall(json.dumps(self.report()).encode())

    def _wait(self, listener: socket.socket, seconds: float | None) -> list[socket.socket]:
        """Wait for a packet or a question, and note when we were woken: a busy core runs us later."""
        began = time.monotonic()
        waited_before_s = self._core_waits.total_s()
        ready = select.select([self.kernel, listener], [], [], seconds)[0]
        woken = max(time.monotonic() - (self._core_waits.total_s() - waited_before_s), began)
        if seconds != 0 or self.kernel not in ready:
            self.caught_up = woken
        is_early = seconds is None or woken < began + seconds
        self._was_woken_by_a_packet = is_early and ready == [self.kernel]
        return ready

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
                queue = self.queues[number]
                arrived = self.caught_up if self._was_woken_by_a_packet else time.monotonic()
                self._was_woken_by_a_packet = False
                length = _length(message) if queue.needs_lengths else 0
                queue.admit(packet, length, arrived, arrived - self.caught_up)
        return True


class Service(NamedTuple):
    """How the process is started, asked and ended."""

    name: str  # of its files
    title: str

    @property
    def process_file(self) -> str:
        return f"{FOLDER}/{self.name}.json"

    @property
    def _socket_file(self) -> str:
        return f"{FOLDER}/{self.name}.sock"

    def start(self, make_holder: Callable[[], Holder[Any]]) -> None:
        process = processes.identify(processes.detach(lambda: self._serve(make_holder)))
        write_json(self.process_file, process, 0o644)
        deadline = time.monotonic() + _ANSWER_WITHIN_S
        while self.ask() is None:
            if time.monotonic() > deadline or not processes.is_alive(process):
                raise Problem(f"{self.title} could not start", "it needs the kernel's nfnetlink_queue module")
            time.sleep(0.01)

    def _serve(self, make_holder: Callable[[], Holder[Any]]) -> None:
        processes.leave_the_login_session()
        with open("/proc/self/comm", "w") as name:
            name.write(HELPER)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        gc.disable()  # it makes no cycles, and a collection would hold packets up
        make_punctual()
        os.umask(0o077)
        remove_files(self._socket_file)
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(self._socket_file)
        listener.listen()
        make_holder().run(listener)

    def ask(self) -> Any:
        """Get its report, or None if it does not answer."""
        with suppress(OSError, ValueError), socket.socket(socket.AF_UNIX) as line:
            line.settimeout(_ANSWER_WITHIN_S)
            line.connect(self._socket_file)
            return json.loads(b"".join(iter(lambda: line.recv(1 << 16), b"")))
        return None

    def is_running(self) -> bool:
        process = read_json(self.process_file)
        return bool(process) and processes.is_alive(process)

    def why_silent(self) -> str:
        return f"{self.title} {'does not answer' if self.is_running() else 'has ended'}"

    def stop(self) -> None:
        deadline = time.monotonic() + _ANSWER_WITHIN_S
        while self.is_running():
            if time.monotonic() > deadline:
                raise Problem(f"{self.title} does not end")
            with suppress(ProcessLookupError):
                os.kill(read_json(self.process_file)["pid"], signal.SIGKILL)
            time.sleep(0.01)
        remove_files(self._socket_file, self.process_file)


def overflows() -> dict[int, int]:
    """Count, for each queue that is in use, the packets that did not fit it or its process's socket."""
    rows = map(str.split, read_if_there("/proc/net/netfilter/nfnetlink_queue").splitlines())
    return {int(row[0]): int(row[5]) + int(row[6]) for row in rows}
