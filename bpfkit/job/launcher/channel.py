"""How a run's launchers talk: all hear all messages, their own too, in one order and on their own clocks.

One launcher is the hub, which the others connect to. Nothing here ever blocks.
"""

from __future__ import annotations

import contextlib
import hmac
import json
import selectors
import socket
import time
from abc import ABC, abstractmethod
from collections import deque
from typing import Any, NamedTuple

from bpfkit.job.launch_spec import LaunchError, Spec

VANISHED = "vanished"  # the channel's own message: a launcher is gone, and has not said goodbye

_BYE = "bye"
_LONGEST_LINE = 64 << 10
_MOST_UNSENT_BYTES = 16 << 20
_MOST_STRANGERS = 64
_DIAL_EVERY_S = 0.05
_PING_EVERY_S = 1.0
_PINGS_AT_FIRST = 5
_PINGS_KEPT = 32


class Message(NamedTuple):
    kind: str
    host: str  # its sender
    time: float
    body: dict[str, Any]


class ClockOffset:
    """How far the hub's clock is ahead. The quickest recent round trip leaves the least doubt."""

    def __init__(self) -> None:
        self._trips: deque[tuple[float, float]] = deque(maxlen=_PINGS_KEPT)

    def add(self, sent: float, at_hub: float, received: float) -> None:
        self._trips.append((abs(received - sent), at_hub - (sent + received) / 2))

    @property
    def is_known(self) -> bool:
        return len(self._trips) >= _PINGS_AT_FIRST

    @property
    def seconds(self) -> float:
        return min(self._trips)[1]


class Line:
    """A connection that carries lines of JSON. What is put before it is made waits for it."""

    def __init__(self, selector: selectors.BaseSelector) -> None:
        self.socket: socket.socket | None = None
        self.is_broken = False
        self.heard_at = time.monotonic()
        self.unsent = bytearray()
        self._selector = selector
        self._unread = b""

    def attach(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._selector.register(connection, selectors.EVENT_READ)
        self.socket = connection

    def put(self, *fields: object) -> None:
        if not self.is_broken:
            self.unsent += json.dumps(fields).encode() + b"\n"
            self.flush()

    def flush(self) -> None:
        if self.socket and self.unsent:
            with contextlib.suppress(OSError):  # reading tells of a break, after the last that was said
                del self.unsent[: self.socket.send(self.unsent)]
        self.is_broken |= len(self.unsent) > _MOST_UNSENT_BYTES

    def take(self) -> list[Any]:
        self.flush()
        if self.socket is None:
            return []
        try:
            data = self.socket.recv(_LONGEST_LINE)
            *lines, self._unread = (self._unread + data).split(b"\n")
            self.is_broken |= not data or len(self._unread) > _LONGEST_LINE
            self.heard_at = time.monotonic()
            return [json.loads(line) for line in lines]
        except BlockingIOError:
            pass
        except (OSError, ValueError, RecursionError):
            self.is_broken = True
        return []

    def close(self) -> None:
        if self.socket:
            self._selector.unregister(self.socket)
            self.socket.close()
        self.socket = None


class Channel(ABC):
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._selector = selectors.DefaultSelector()
        self._address = spec.hub.address, spec.channel_port
        self._family = socket.AF_INET6 if ":" in spec.hub.address else socket.AF_INET
        self._present = {host.name for host in spec.hosts}

    @staticmethod
    def open(spec: Spec) -> Channel:
        return _Hub(spec) if spec.host == spec.hub else _Spoke(spec)

    def fileno(self) -> int:
        """Give what becomes readable when there is something to receive."""
        return self._selector.fileno()

    def send(self, kind: str, at: float | None = None, **body: object) -> None:
        self._send(Message(kind, self._spec.host.name, time.time() if at is None else at, body))

    def receive(self) -> list[Message]:
        """Give the new messages. Call it often: it also keeps the connections going."""
        messages = []
        for message in self._receive():
            if message.kind != _BYE and (message.kind != VANISHED or message.host in self._present):
                messages.append(message)
            if message.kind in (_BYE, VANISHED):
                self._present.discard(message.host)
        return messages

    def say_goodbye(self) -> None:
        self.send(_BYE)

    @property
    def is_deserted(self) -> bool:
        """Whether there is nobody left to hear from."""
        return not self._present

    def _greeting(self, host: str) -> str:
        """Give what proves a launcher to the hub. It serves once, and does not give the secret away."""
        return hmac.new((self._spec.channel_secret or "").encode(), host.encode(), "sha256").hexdigest()

    def _is_lost(self, line: Line) -> bool:
        # The hosts may start as far apart as a start may wait for its confirmation.
        return line.is_broken or time.monotonic() > line.heard_at + 2 * self._spec.confirm_within_s

    @abstractmethod
    def _send(self, message: Message) -> None: ...

    @abstractmethod
    def _receive(self) -> list[Message]: ...


class _Hub(Channel):
    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._lines = {host.name: Line(self._selector) for host in spec.hosts if host != spec.host}
        self._strangers: deque[Line] = deque()
        self._heard: list[Message] = []
        self._door: socket.socket | None = None
        if self._lines:
            try:
                self._door = socket.create_server(self._address, family=self._family, backlog=1024)
            except OSError as error:
                raise LaunchError(f"cannot listen for the run's other launchers: {error}") from None
            self._door.setblocking(False)
            self._selector.register(self._door, selectors.EVENT_READ)

    def _send(self, message: Message) -> None:
        self._heard.append(message)
        for line in self._lines.values():
            line.put(*message)

    def _receive(self) -> list[Message]:
        self._admit()
        for host, line in list(self._lines.items()):
            for kind, at, body in line.take():
                if kind == "ping":
                    line.put("pong", host, time.time(), {"sent": at})
                else:
                    self._send(Message(kind, host, at, body))
            if self._is_lost(line):
                self._lines.pop(host).close()
                self._send(Message(VANISHED, host, time.time(), {}))
        heard, self._heard = self._heard, []
        return heard

    def _admit(self) -> None:
        if self._door is None:
            return
        with contextlib.suppress(OSError):
            stranger = Line(self._selector)
            stranger.attach(self._door.accept()[0])
            self._strangers.append(stranger)
        for stranger in list(self._strangers):
            said = stranger.take()
            if said or stranger.is_broken or len(self._strangers) > _MOST_STRANGERS + len(self._lines):
                self._strangers.remove(stranger)
                if not (said and self._join(stranger, said[0])):
                    stranger.close()
        if all(line.socket for line in self._lines.values()):
            self._selector.unregister(self._door)
            self._door.close()
            self._door = None
            while self._strangers:
                self._strangers.pop().close()

    def _join(self, stranger: Line, said: object) -> bool:
        for host, awaited in self._lines.items():
            if awaited.socket is None and hmac.compare_digest(ascii(said), ascii([self._greeting(host)])):
                stranger.put("welcome", host, time.time(), {})
                stranger.unsent += awaited.unsent
                self._lines[host] = stranger
                return True
        return False


class _Spoke(Channel):
    """On the wire, times are on the hub's clock. So messages wait, both ways, until that has been read."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._line = Line(self._selector)
        self._clock = ClockOffset()
        self._unsent: list[Message] = []
        self._heard: list[Message] = []
        self._is_welcome = False
        self._due_at = 0.0  # the next try to connect, or the next ping
        self._lost_by = time.monotonic() + 2 * spec.confirm_within_s

    def _send(self, message: Message) -> None:
        self._unsent.append(message)
        self._pass_on()

    def _pass_on(self) -> None:
        if self._clock.is_known:
            for kind, _, at, body in self._unsent:
                self._line.put(kind, at + self._clock.seconds, body)
            self._unsent = []

    def _receive(self) -> list[Message]:
        if self.is_deserted:
            return []
        for message in map(Message._make, self._line.take()):
            if message.kind == "pong":
                self._clock.add(message.body["sent"], message.time, time.time())
            elif message.kind != "welcome":
                self._heard.append(message)
            if message.kind in ("welcome", "pong") and not self._clock.is_known:
                self._is_welcome, self._due_at = True, 0.0
        if time.monotonic() >= self._due_at:
            if self._is_welcome:
                self._ping()
            else:
                self._dial()
        if self._line.is_broken and not self._is_welcome:
            self._line.close()  # or it would wake the launcher without end
        self._pass_on()
        heard = []
        if self._clock.is_known:
            heard = [message._replace(time=message.time - self._clock.seconds) for message in self._heard]
            self._heard = []
        if self._is_lost(self._line) if self._is_welcome else time.monotonic() > self._lost_by:
            self._line.close()
            heard.append(Message(VANISHED, self._spec.hub.name, time.time(), {}))
            heard += [Message(_BYE, host, time.time(), {}) for host in self._present]
        return heard

    def _ping(self) -> None:
        self._due_at = time.monotonic() + _PING_EVERY_S
        self._line.put("ping", time.time(), {})

    def _dial(self) -> None:
        """Try again if the last try was refused: the hub may not be listening yet."""
        self._due_at = time.monotonic() + _DIAL_EVERY_S
        if self._line.socket is None:
            self._line = Line(self._selector)
            connection = socket.socket(self._family)
            self._line.attach(connection)
            connection.connect_ex(self._address)
            self._line.put(self._greeting(self._spec.host.name))
