"""A thread in each Python process of a paced job, which lends the pacer the sockets that it asks for.

The pacer cannot take them itself, since Yama and Docker's seccomp profile forbid `pidfd_getfd`. The thread
sleeps between requests, so it takes the GIL only when the process has a new socket.
"""

from __future__ import annotations

import _thread
import array
import contextlib
import os
import signal
import socket

# What a caller says first. To anything else, the pacer answers with its counts.
LEND, CATCH_UP = b"lend", b"catch up"
_CATCHES_UP_WITHIN_S = 1
MOST_AT_ONCE = 256


def address_of(name: str) -> str:
    """The address is abstract, so that it works where the run's folder is on NFS or has a long path."""
    return f"\0{name}"


def wait_for_pacer(name: str) -> None:
    """Return once the pacer has all the connections that are open now."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as pacer:
        pacer.settimeout(_CATCHES_UP_WITHIN_S)
        pacer.connect(address_of(name))
        pacer.send(CATCH_UP)
        pacer.recv(1)


class Lender:
    def __init__(self, name: str) -> None:
        self._name = name
        self._start()
        os.register_at_fork(after_in_child=self._start_anew)

    def _start_anew(self) -> None:
        self._pacer.close()  # or the pacer would not see the parent end
        self._start()

    def _start(self) -> None:
        """A process that cannot reach the pacer goes on, and the run's proof finds what it sends."""
        with contextlib.suppress(OSError, RuntimeError):
            self._pacer = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            self._pacer.settimeout(None)  # whatever default the script has set
            self._pacer.connect(address_of(self._name))
            self._pacer.send(LEND)
            _thread.start_new_thread(_serve, (self._pacer,))


def _serve(pacer: socket.socket) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # they are for the script's threads
    with contextlib.suppress(OSError):
        inode = os.fstat(pacer.fileno()).st_ino
        # A daemon closes all its descriptors, and our number may then be one of its own.
        while (asked := pacer.recv(4 * MOST_AT_ONCE)) and os.fstat(pacer.fileno()).st_ino == inode:
            for number in array.array("i", asked):
                packed = array.array("i", [number]).tobytes()
                try:
                    pacer.sendmsg([packed], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, packed)])
                except OSError:  # it was closed meanwhile
                    pacer.send(packed)
