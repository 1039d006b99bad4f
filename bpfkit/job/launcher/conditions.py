"""Has root's process on this host, bpfkit/host/conditions/changer.py, begin and end the network's cues."""

from __future__ import annotations

import json
import os
import select
import socket
import time
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bpfkit.job.launch_spec import Spec
    from bpfkit.protocol.timeline import Happening

_LAST_READINGS_WITHIN_S = 3
_GONE = "root's process that changes the conditions does not answer"


class ConditionClient:
    """Only `close` waits. Each `begin` is answered with `began` or `missed`.

    A cue that has begun gets its `ended` after `end`, when a lasting one replaces it, or at `close`.
    """

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._line = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._line.setblocking(False)
        self._stand_in: socket.socket | None = None  # the other end, once root's is gone
        self._unanswered: list[tuple[int, float]] = []
        try:
            self._line.connect(f"\0bpfkit-conditions-{spec.host_index}-{spec.run}"[:100])
        except OSError:  # as on a host that no such cue strikes
            self._go_on_alone()

    def fileno(self) -> int:
        return self._line.fileno()

    def begin(self, cue_index: int, due: float) -> None:
        self._unanswered.append((cue_index, due))
        if not self._send({"do": "begin", "cue": cue_index, "due": due}):
            self._miss(cue_index, due)

    def end(self, cue_index: int, due: float) -> None:
        if not self._send({"do": "end", "cue": cue_index, "due": due}):
            self._miss(cue_index, due)

    def answers(self) -> list[Happening]:
        found: list[Happening] = []
        while True:
            try:
                message = self._line.recv(1 << 16)
            except BlockingIOError:
                return found
            except OSError:
                message = b""
            if not message:
                self._go_on_alone()
                continue
            told: Happening = json.loads(message)
            with suppress(ValueError):
                self._unanswered.remove((told["cue"], told["due"]))
            found.append({**told, "host": self._spec.host.name, "what": self._spec.cues[told["cue"]]["what"]})

    def close(self) -> list[Happening]:
        """Get the last readings of the cues that still hold. The run's watcher then undoes them."""
        deadline = time.monotonic() + _LAST_READINGS_WITHIN_S
        self._send({"do": "close"})
        found = self.answers()
        while not self._stand_in and select.select([self], [], [], max(deadline - time.monotonic(), 0))[0]:
            found += self.answers()
        for end in filter(None, (self._line, self._stand_in)):
            end.close()
        return found

    def _send(self, request: dict[str, object]) -> bool:
        if self._stand_in:
            return False
        try:
            return bool(self._line.send(json.dumps(request).encode()))
        except OSError:
            return False

    def _go_on_alone(self) -> None:
        """Keep the descriptor, which the launcher waits on, and answer through it ourselves."""
        ours, self._stand_in = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with ours:
            os.dup2(ours.fileno(), self._line.fileno(), inheritable=False)
        self._line.setblocking(False)
        self._stand_in.setblocking(False)
        for cue_index, due in self._unanswered:
            self._miss(cue_index, due)

    def _miss(self, cue_index: int, due: float) -> None:
        if not self._stand_in:
            self._go_on_alone()
            return
        missed = {"kind": "missed", "cue": cue_index, "due": due, "time": time.time(), "why": _GONE}
        with suppress(BlockingIOError):
            self._stand_in.send(json.dumps(missed).encode())
