"""The pacer: a fork of the launcher that holds the job's connections to the host's budget."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import socket
import struct
import time
import traceback
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Callable

from bpfkit.job.pacing.borrowing import Borrower, Process, connections_opened
from bpfkit.job.pacing.budget import Budget
from bpfkit.job.pacing.connection import Connection
from bpfkit.job.pacing.lending import CATCH_UP, LEND, address_of
from bpfkit.job.writing import say, wait_for_room, write_json

if TYPE_CHECKING:
    from bpfkit.protocol.jobs import PacingSpec

_BALANCE_EVERY_S = 0.002
_TEND_EVERY_S = 0.02
_SEARCH_WITHIN_S = 1.0
_CORE_SHARE = 0.02  # the pacer rests longer where it would take more
_QUIET_AFTER_S = 10.0  # such a connection is only read when all are tended
_CREDENTIALS = struct.Struct("=iII")


class PacerProcess:
    """It ends with the launcher, however that ends."""

    def __init__(self, spec: PacingSpec) -> None:
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as door:
            door.bind(address_of(spec["name"]))
            door.listen(socket.SOMAXCONN)
            self._line, far_end = socket.socketpair()
            if os.fork() == 0:
                try:
                    self._line.close()
                    signal.set_wakeup_fd(-1)  # the launcher's handlers remain, and do nothing here
                    Pacer(spec, door).run(far_end)
                except Exception:
                    say(f"the pacer has failed: {traceback.format_exc()}")
                finally:
                    os._exit(0)
            far_end.close()

    def finish(self) -> None:
        """Have it write its last counts down, and wait for that."""
        with contextlib.suppress(OSError), self._line:
            self._line.settimeout(30)
            self._line.shutdown(socket.SHUT_WR)
            self._line.recv(1)


class Pacer:
    def __init__(self, spec: PacingSpec, door: socket.socket) -> None:
        self._spec = spec
        self._door = door
        self._borrower = Borrower(spec)
        self._budgets = {rate: Budget(rate / 8) for rate in spec["rates_bps"].values()}
        self._held: dict[int, tuple[Connection, Budget]] = {}  # by inode
        self._lively: list[tuple[Connection, Budget]] = []
        self._returned: dict[int, int] = {}  # the payload of those that another process may still have
        self._poll = select.epoll()
        self._handlers: dict[int, Callable[[], None]] = {}
        self._catching_up: list[socket.socket] = []  # the lines of ranks that wait for a search's end
        self._counts: Counter[str] = Counter()
        self._borrowed_at = 0.0
        self._balanced_at = self._changed_at = self._search_at = time.monotonic()
        self._opened: list[bytes] = []
        self._is_over = False

    def run(self, launcher: socket.socket) -> None:
        self._on(self._door, self._admit)
        self._on(launcher, self._end)
        tend_at, cost_s, spent_s = 0.0, 0.0, time.process_time()
        while not self._is_over:
            rest_s = max(_BALANCE_EVERY_S if self._lively else _TEND_EVERY_S, cost_s / _CORE_SHARE)
            for descriptor, _ in self._poll.poll(rest_s):
                self._handlers[descriptor]()
            while self._catching_up and not self._borrower.is_asking:
                self._hang_up(self._catching_up[0])
            now = time.monotonic()
            if now >= tend_at:
                self._tend(now)
                tend_at = now + max(_TEND_EVERY_S, 4 * rest_s)
            else:
                self._balance(now, self._lively)
            before_s, spent_s = spent_s, time.process_time()
            cost_s += (spent_s - before_s - cost_s) / 64
        file = Path(self._spec["last_counts"])
        wait_for_room(file)
        write_json(file, self._report())

    def _balance(self, now: float, held: list[tuple[Connection, Budget]]) -> None:
        seconds, self._balanced_at = now - self._balanced_at, now
        for budget in self._budgets.values():
            own = [connection for connection, its_budget in held if its_budget is budget]
            sent = 0
            for connection in own:
                self._counts["payload_bytes"] -= connection.payload_bytes
                sent += connection.read(now)
                self._counts["payload_bytes"] += connection.payload_bytes
            self._counts["bytes"] += sent
            budget.account(seconds, sent, [one.packet_bytes for one in own if one.is_waiting])
            share = budget.share
            for connection in own:
                connection.pace(share)

    def _tend(self, now: float) -> None:
        """Balance all connections, let go of those that the job has closed, and look for new ones."""
        closed = [one for one, _ in self._held.values() if not one.is_open_in_the_job()]
        self._balance(now, list(self._held.values()))
        for connection in closed:
            # Its end would queue behind the unsent bytes anyway, and those still need their share.
            if not connection.is_waiting:
                del self._held[connection.inode]
                self._returned[connection.inode] = connection.payload_bytes
                connection.socket.close()
                self._changed_at = self._search_at = now
        for connection, _ in self._held.values():
            connection.narrow_window()
        self._lively = [pair for pair in self._held.values() if now < pair[0].active_at + _QUIET_AFTER_S]
        opened = connections_opened()
        if opened != self._opened:
            self._opened, self._changed_at, self._search_at = opened, now, now
        if now >= self._search_at:  # ever more seldom, for a connection that is accepted late
            self._borrower.ask_for_new(self._held)
            self._search_at = now + min(now - self._changed_at, _SEARCH_WITHIN_S)

    def _on(self, source: socket.socket, handler: Callable[[], None]) -> None:
        if source.fileno() not in self._handlers:
            self._poll.register(source, select.EPOLLIN)
        self._handlers[source.fileno()] = handler

    def _hang_up(self, line: socket.socket) -> None:
        self._poll.unregister(line)
        del self._handlers[line.fileno()]
        if line in self._catching_up:
            self._catching_up.remove(line)
        self._borrower.processes.pop(line.fileno(), None)
        line.close()

    def _end(self) -> None:
        self._is_over = True

    def _admit(self) -> None:
        line, _ = self._door.accept()
        line.setblocking(False)
        credentials = line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        pid, uid, _ = _CREDENTIALS.unpack(credentials)
        if uid in (os.geteuid(), 0):
            self._on(line, lambda: self._greet(line, pid))
        else:
            line.close()

    def _greet(self, line: socket.socket, pid: int) -> None:
        with contextlib.suppress(OSError):
            said = line.recv(16)
            if said == CATCH_UP:
                self._borrower.ask_for_new(self._held)
                self._catching_up.append(line)
                return
            if said == LEND:
                process = self._borrower.processes[line.fileno()] = Process(line, pid)
                self._on(line, lambda: self._borrow_from(process))
                return
            line.send(json.dumps(self._report()).encode())
        self._hang_up(line)

    def _borrow_from(self, process: Process) -> None:
        try:
            borrowed = self._borrower.receive(process)
        except OSError:  # it has ended
            self._hang_up(process.line)
            return
        if borrowed is None:
            return
        connection, budget = borrowed[0], self._budgets[borrowed[1]]
        if connection.inode in self._held:
            connection.socket.close()
            return
        connection.read(time.monotonic())
        connection.pace(budget.share)
        connection.narrow_window()
        early = connection.payload_bytes - self._returned.pop(connection.inode, 0)
        self._counts.update(payload_bytes=early, early_bytes=early, connections=1)
        self._borrowed_at = time.time()
        connection.active_at = time.monotonic()
        self._held[connection.inode] = connection, budget
        self._lively.append((connection, budget))

    def _report(self) -> dict[str, float]:
        """Give the counts so far, as `Paced` in bpfkit/protocol/conditions.py describes them."""
        self._balance(time.monotonic(), list(self._held.values()))
        return {
            **{key: self._counts[key] for key in ("bytes", "payload_bytes", "early_bytes", "connections")},
            "borrowed_at": self._borrowed_at,
            "ahead_s": max(budget.ahead_s for budget in self._budgets.values()),
            "cpu_s": time.process_time(),
        }
